import asyncio

import pytest

from benchmarks.amqp_wire import Probe
from benchmarks.stage import Node, Stage
from benchmarks.topology import Topology


async def test_probe_tries_until_the_stream_takes_a_consumer_and_does_not_fail_the_row(single):
    stage = Stage([Node(node.ports, node.process.pid) for node in single.nodes], None, lambda: 0)
    async with stage.closing, stage.tidying:
        with pytest.raises(RuntimeError, match="still refuses a consumer: NOT_FOUND"):
            await (await Probe.open(stage, 0)).wait_for_stream(stage.name, patience=0.2)

        probe, topology = await Probe.open(stage, 0), await Topology.open(stage)
        waiting = asyncio.create_task(probe.wait_for_stream(stage.name))
        await asyncio.sleep(0.2)
        assert not waiting.done()
        await topology.declare([stage.name], {"x-queue-type": "stream"})
        await waiting
        await probe.close()
        assert not stage.failure.done()
