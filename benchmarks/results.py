"""What was measured, as it is kept in results.json."""

from pathlib import Path
from statistics import median
from typing import Self

import msgspec

LEVERET, RABBITMQ, NATS = "Leveret", "RabbitMQ", "NATS"


class Run(msgspec.Struct):
    count: int  # Messages, or whatever else the row counts.
    seconds: float
    client_cpu: float  # In cores, as are the next two.
    node_cpu: list[float]
    bystander_cpu: float  # The other brokers, which should be idle.
    p99: float | None  # Milliseconds from publish to confirm.

    @property
    def rate(self) -> float:
        return self.count / self.seconds


class Cell(msgspec.Struct):
    """One row on one broker."""

    runs: list[Run] = []
    failure: str = ""
    spent: float = 0  # Seconds, with the set-up and the warm-up.

    @property
    def rate(self) -> float:
        return median(run.rate for run in self.runs)

    @property
    def p99(self) -> float | None:
        waits = [run.p99 for run in self.runs if run.p99]
        return median(waits) if waits else None

    @property
    def client_cpu(self) -> float:
        return median(run.client_cpu for run in self.runs)

    @property
    def node_cpu(self) -> float:
        return median(sum(run.node_cpu) for run in self.runs)

    @property
    def client_bound(self) -> bool:
        """The client all but fills a core, or takes more than the three nodes together."""
        return self.client_cpu >= min(0.8, self.node_cpu)


class Results(msgspec.Struct):
    comparison: dict[str, dict[str, Cell]] = {}  # By row, then by broker.
    growth: dict[str, Cell] = {}  # Each has a run of the usual size, and one of ten times that.

    @classmethod
    def load(cls, path: Path) -> Self:
        return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".new")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1))
        draft.replace(path)

    def cell(self, row: str, broker: str) -> Cell | None:
        """None unless it has figures."""
        found = self.comparison.get(row, {}).get(broker)
        return found if found and not found.failure else None

    def ratio(self, row: str, peer: str, by_latency: bool) -> float | None:
        """Above 1, Leveret does better."""
        ours, theirs = self.cell(row, LEVERET), self.cell(row, peer)
        if not (ours and theirs):
            return None
        return theirs.p99 / ours.p99 if by_latency else ours.rate / theirs.rate
