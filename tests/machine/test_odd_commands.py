"""An exception in `apply` would stop every replica, so commands that make no sense must get an answer."""

from random import Random

import pytest
from msgspec import Struct, structs

from leveret.model import commands as c
from leveret.model import limits
from leveret.model.arguments import EXCHANGE_ARGUMENTS, QUEUE_ARGUMENTS
from leveret.model.fields import Field
from tests.machine.programs import Program
from tests.machine.rig import table
from tests.machine.trial import Twins, check_no_row_leaks

NAMES = ["", "q0", "q1", "fanout", "hash", "headers", "x-delayed-message", "é" * 127, "\0", "(", "#.#", "0"]
VALUES = [0, -1, 2**63 - 1, limits.LONGEST_MS, True, 1.5, float("nan"), "", "q0", "stream", "3650D", b"\xff"]
VALUES += [None, [], {"a": [1]}, Field("T", 2**64 - 1), Field("D", (255, -1)), Field("S", b"\xff")]
KEYS = [*QUEUE_ARGUMENTS, *(name[2:] for name in QUEUE_ARGUMENTS), *EXCHANGE_ARGUMENTS, "x-match", ""]
# The broker fills these in, or has checked them against the batch, before it proposes a command.
BROKERS_OWN = {
    "publish",
    "count",
    "first",
    "exchanges",
    "keys",
    "traits",
    "sequence",
    "by",
    "action",
    "state",
}


def _odd(random, name, value):
    match value:
        case Struct():
            return _bent(random, value)
        case bool():
            return not value
        case c.Outcome():
            return random.choice(list(c.Outcome))
        case int() if name == "timeout":
            return random.choice([1, limits.LONGEST_MS])
        case int():
            return random.choice([1, 2, 7, 2**62 - 1] + ([] if name == "session" else [0]))
        case str():
            return random.choice(NAMES)
        case bytes():
            encoded = table({random.choice(KEYS): random.choice(VALUES) for _ in range(2)})
            return random.choice([encoded, encoded, encoded, encoded[:-1], random.randbytes(6)])
        case list() if name == "tags":
            return random.choice([[], [(1, 2**62 - 1)], value * 2, value[::-1]])
        case list():
            return random.choice([[], value * 2])
    return value


def _bent(random, command):
    names = [name for name in command.__struct_fields__ if name not in BROKERS_OWN and random.random() < 0.3]
    return structs.replace(command, **{name: _odd(random, name, getattr(command, name)) for name in names})


@pytest.mark.parametrize("seed", range(25))
def test_odd_commands_get_answers_and_leave_nothing_behind(seed):
    rig, random = Twins(seed), Random(seed)
    program = Program(seed, rig)
    rig.batch(program.opening())
    for _ in range(100):
        commands, messages = program.batch(rig.lease)
        commands = [_bent(random, one) if random.random() < 0.6 else one for one in commands]
        assert len(rig.batch(commands, messages).results) == len(commands)
        rig.wait(random.choice([0, 0, 0, 100]))
    check_no_row_leaks(rig)
