"""From a seed to a list of faults."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

from chaos.faults import Fault

HOLDS = (1, 2, 2, 3, 3, 5, 8, 14)  # Seconds. The longest outlasts a node's lease.
RECOVERY = 3  # Seconds set aside after each fault. A run that needs more takes longer, and skips nothing.
OVERLAPPED = 0.3


class Step(NamedTuple):
    seed: int  # For the fault's own choices.
    fault: Fault
    hold: float
    alongside: Fault | None


def plan(
    seed: int, duration: float, faults: list[Fault], whole_deck: bool = False, rest: float = RECOVERY
) -> list[Step]:
    """With `whole_deck`, every fault strikes at least once, however long that takes."""
    rng = random.Random(seed)
    mild = [fault for fault in faults if fault.mild]
    steps: list[Step] = []
    for fault in _deal(seed, rng, faults):
        if duration <= RECOVERY and len(steps) >= (len(faults) if whole_deck else 1):
            break
        # Two faults of one family, such as `clock-jump` and `clock-jump-restart`, change the same setting.
        others = [other for other in mild if not fault.name.startswith(other.name)]
        alongside = rng.choice(others) if others and rng.random() < OVERLAPPED else None
        hold = min(max(rng.choice(HOLDS), fault.min_hold), max(duration - RECOVERY, 1))
        steps.append(Step(rng.getrandbits(32), fault, hold, alongside))
        duration -= hold + rest
    return steps


def _deal(seed: int, rng: random.Random, faults: list[Fault]) -> Iterator[Fault]:
    """Whole shuffled decks. The seed picks the first card, so consecutive seeds cover every fault."""
    first = faults[seed % len(faults)]
    yield first
    for deck in itertools.chain([[each for each in faults if each is not first]], itertools.repeat(faults)):
        yield from rng.sample(deck, len(deck))
