"""Logs that earlier machine versions wrote must replay with the outcomes that they had.

`python -m tests.machine.test_stored_logs PATH` records seeded random programs on the current machine.
"""

import lzma
import sys
from pathlib import Path

import pytest
from msgspec import convert, msgpack, structs

from leveret.machine.queues.session import Deliver
from leveret.machine.row_formats import reencode_row
from leveret.model.errors import BrokerError
from leveret.model.message import Message
from tests.machine.rig import Replica

FIXTURES = Path(__file__).parent / "log_fixtures"
RECORDED_SEEDS = range(12)


def describe_outcome(host, applied):
    """What clients can observe after one entry, in a form that does not depend on the structs' fields."""
    errors = [result.code if isinstance(result, BrokerError) else 0 for result in applied.results or ()]
    deliveries = [
        [effect.session, effect.first_tag, effect.span.record, effect.span.slots, effect.span.marks.failures]
        for effect in applied.effects
        if isinstance(effect, Deliver)
    ]
    queues = {
        name: [
            queue.id,
            queue.row.held,
            *queue.load(),
            queue.row.history.count,
            *structs.astuple(queue.row.counters)[:8],
        ]
        for name, queue in sorted(host.queues.by_name.items())
    }
    return [errors, deliveries, queues]


def replay_log(entries):
    """The outcome of each entry, and the stored rows half way through the log."""
    replica, outcomes = Replica(), []
    for index, (payload, messages) in enumerate(entries):
        applied = replica.append(payload, convert(messages, list[Message]))
        outcomes.append(describe_outcome(replica.host, applied))
        if index == len(entries) // 2:
            replica.checkpoint()
    return outcomes, replica.disk.rows


def record_logs(path, seeds):
    from tests.machine.trial import compare_with_model, run_under_strain

    logs = []
    for seed in seeds:
        for rig in (compare_with_model(seed)[0], run_under_strain(seed)):
            entries = [(payload, rig.records[index]) for index, payload in enumerate(rig.log) if index]
            entries = msgpack.decode(msgpack.encode(entries))
            logs.append((entries, *replay_log(entries)))
    path.write_bytes(lzma.compress(msgpack.encode(logs)))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.xz")), ids=lambda path: path.name)
def test_stored_log_replays_as_it_was_written(path):
    logs = msgpack.decode(lzma.decompress(path.read_bytes()))
    assert logs
    for entries, expected_outcomes, expected_rows in logs:
        outcomes, rows = replay_log(entries)
        assert outcomes == expected_outcomes
        # An audit must find a replica that replayed the log equal to one that kept the old rows.
        assert rows == {key: reencode_row(key, value) for key, value in expected_rows.items()}


if __name__ == "__main__":
    record_logs(Path(sys.argv[1]), RECORDED_SEEDS)
