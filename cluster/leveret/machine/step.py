"""What the parts of a virtual host share while one entry is applied."""

from msgspec import Struct, field

from leveret.machine.clock import Clock
from leveret.machine.machine import Effect, Messages
from leveret.machine.references import References
from leveret.machine.rows import Kind, Numbered, Rows, codec
from leveret.model.info import Counters

NUMBER = codec(int)

# About 10 ms of work that nobody is waiting for. The rest goes to the next tick.
_BUDGET = 1000
# The same for settlements, counted in acks. It is larger, because deliveries wait for what is left over.
_SETTLING = 40_000


class HostRow(Struct, array_like=True):
    last_number: int = 0
    unroutable: int = 0
    queue_limit: int | None = None
    default_type: str = "classic"
    deleted_queue_counters: Counters = field(default_factory=Counters)  # Keeps the totals monotonic.


class Step:
    def __init__(
        self, rows: Rows, messages: Messages, effects: list[Effect], clock: Clock, version: int
    ) -> None:
        self.clock = clock
        self.version = version  # Of the machine.
        self.rows = rows
        self.messages = messages
        self.effects = effects
        self.references = References(rows)
        self.now = self.service_time = 0  # `now` is log time.
        self.budget = self.settling = 0
        self.touched: dict[int, None] = {}  # Ids of the queues that must run before the step ends.
        self._host_rows = Numbered[HostRow](rows, Kind.HOST, codec(HostRow))
        self.host = self._host_rows.get(0) or HostRow()

    def begin(self) -> None:
        self.now, self.service_time = self.clock.log_time, self.clock.service_time
        self.budget, self.settling = _BUDGET, _SETTLING

    def new_number(self) -> int:
        """Never the same twice in this virtual host."""
        self.host.last_number += 1
        self.save_host()
        return self.host.last_number

    def save_host(self) -> None:
        self._host_rows.put(0, self.host)
