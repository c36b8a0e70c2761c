"""Raw AMQP work that waits for an answer at each step."""

import asyncio

from benchmarks.amqp_wire import Wire, publications, settlements
from benchmarks.single_queue import SingleQueue
from benchmarks.stage import Stage, Step
from benchmarks.topology import Topology
from leveret.wire.amqp import methods

_TRANSACTION = 10


def _inbox(wire: Wire) -> asyncio.Queue[tuple[range, list[bytes]]]:
    inbox: asyncio.Queue[tuple[range, list[bytes]]] = asyncio.Queue()
    wire.on_bodies = lambda *deliveries: inbox.put_nowait(deliveries)
    return inbox


async def pull(stage: Stage) -> Step:
    queue, wire = await SingleQueue.declare(stage), await Wire.open(stage, 1)
    inbox, get = _inbox(wire), methods.encode(1, "basic.get", queue=queue.name)

    async def run(count: int) -> None:
        await queue.fill(count)
        with stage.timing(count):
            for _ in range(count):
                wire.write(get)
                tags, bodies = await inbox.get()
                queue.ledger.add(bodies)
                wire.write(settlements("basic.ack", tags))

    return run


async def transactions(stage: Stage) -> Step:
    queue, wire = await SingleQueue.declare(stage), await Wire.open(stage, 0)
    await wire.call("tx.select")

    async def run(count: int) -> None:
        commits = max(1, count // _TRANSACTION)
        script = [b"".join(publications(queue.name, queue.bodies(_TRANSACTION))) for _ in range(commits)]
        with stage.timing(commits * _TRANSACTION):
            for messages in script:
                wire.write(messages)
                await wire.call("tx.commit")
        await queue.drain()

    return run


async def rpc(stage: Stage) -> Step:
    requests, answers = await SingleQueue.declare(stage), f"{stage.name}-answers"
    await (await Topology.open(stage)).declare([answers])
    server, caller = await Wire.open(stage, 0), await Wire.open(stage, 1)
    server.on_bodies = lambda tags, bodies: server.write(
        b"".join(publications(answers, bodies)) + settlements("basic.ack", tags)
    )
    inbox = _inbox(caller)
    await server.call("basic.consume", queue=requests.name)
    await caller.call("basic.consume", queue=answers, no_ack=True)

    async def run(count: int) -> None:
        script = [b"".join(publications(requests.name, [body])) for body in requests.bodies(count)]
        with stage.timing(count):
            for request in script:
                caller.write(request)
                requests.ledger.add((await inbox.get())[1])

    return run


async def connection_each(stage: Stage) -> Step:
    queue = await SingleQueue.declare(stage)

    async def run(count: int) -> None:
        scripts = [publications(queue.name, [body]) for body in queue.bodies(count)]
        with stage.timing(count):
            for script in scripts:
                wire = await Wire.open(stage, 0, confirms=True)
                await wire.publish(script, 1)
                await wire.close()
        await queue.drain()

    return run


async def declares(stage: Stage, connections: int) -> Step:
    topology = await Topology.open(stage, connections)

    async def run(count: int) -> None:
        with stage.timing(count):
            await topology.declare([f"{stage.name}-{len(stage.runs)}-{n}" for n in range(count)])
        await topology.delete_queues()

    return run
