"""Tells from a soak's samples whether what a node uses is flat."""

from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct

from chaos.history import Sampled

STRETCHES = 10  # Each counts by its median, which a fault's burst does not move.
WARM_UP = 2  # Stretches in which caches and windows fill.


class Figure(NamedTuple):
    label: str
    unit: int
    allowed: float
    step: float  # A heap or a file keeps its high-water mark, so one step of up to this is forgiven.
    outlives_restart: bool = False


FIGURES = {
    "memory": Figure("memory, MiB", 1 << 20, 8, 32),
    "descriptors": Figure("descriptors", 1, 12, 24),
    "threads": Figure("threads", 1, 4, 8),
    # A store grows while a snapshot or a backup reads it, and keeps up to 256 MiB of spare space.
    "disk": Figure("disk, MiB", 1 << 20, 16, 256, outlives_restart=True),
}


class Growth(Struct):
    node: int
    processes: int
    led: float  # The share of the time.
    figure: str
    stretches: list[float]
    first: float  # After the warm-up.
    last: float
    peak: float
    allowed: float
    verdict: Literal["flat", "grows", "restarted"]


def measure(samples: list[Sampled]) -> list[Growth]:
    """Leaves out a node that has too few samples."""
    rows = []
    for node in sorted({sample.node for sample in samples}):
        own = [sample for sample in samples if sample.node == node]
        if len(own) >= STRETCHES:
            rows += [_growth(own, name, figure) for name, figure in FIGURES.items()]
    return rows


def _growth(samples: list[Sampled], name: str, figure: Figure) -> Growth:
    values = [sample.usage[name] / figure.unit for sample in samples]
    edges = [len(values) * index // STRETCHES for index in range(STRETCHES + 1)]
    stretches = [round(median(values[start:end]), 2) for start, end in pairwise(edges)]
    judged = stretches[WARM_UP:]
    step = max(0, *(later - earlier for earlier, later in pairwise(judged)))
    grows = judged[-1] - judged[0] - min(step, figure.step) > figure.allowed
    processes = len({sample.process for sample in samples})
    return Growth(
        samples[0].node,
        processes,
        sum(sample.leads for sample in samples) / len(samples),
        figure.label,
        stretches,
        judged[0],
        judged[-1],
        max(values),
        figure.allowed,
        "restarted" if processes > 1 and not figure.outlives_restart else "grows" if grows else "flat",
    )
