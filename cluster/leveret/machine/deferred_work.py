"""Keeps a destructive command from overtaking work that the budget has left for later ticks.

A message that is due for a dead-letter exchange, or that a closed session is still returning, may stay where
it is for several entries. A command that would delete it, or change its route, must have the same outcome as
if that work had been done at once. So the command is not executed until then: its sender gets `TryAgain`.
"""

from typing import Any

from msgspec import Struct

from leveret.machine.queues.registry import Queues
from leveret.machine.sessions.registry import Sessions
from leveret.machine.sessions.settling import Settling
from leveret.machine.step import Step
from leveret.model import commands as c


class TryAgain(Struct):
    """The result of a command that was not executed, and must be submitted again."""


class DeferredWork:
    def __init__(self, step: Step, queues: Queues, sessions: Sessions, settling: Settling) -> None:
        self._step = step
        self._queues = queues
        self._sessions = sessions
        self._settling = settling

    def blocks_command(self, command: Any) -> bool:
        """Do as much of the work that `command` must follow as the budget allows. True if some is left."""
        match command:
            case c.Purge():
                return not self._finish_queue_work(command.name)
            case c.Move():
                return not self._finish_queue_work(command.queue)
            case c.DeleteQueue() | c.UpdateQueue():  # It may also be another queue's dead-letter target.
                return not (self._finish_queue_work(command.name) and self._finish_all_work())
            case c.SetPolicy() | c.DeletePolicy() | c.DeleteExchange() | c.Unbind():
                return not self._finish_all_work()
        return False

    def _finish_queue_work(self, name: str) -> bool:
        queue = self._queues.by_name.get(name)
        if queue is None:
            return True
        if queue.has_pending_dead_letters():
            queue.touch()
            self._queues.run_touched()
        return not queue.row.returning and not queue.has_pending_dead_letters()

    def _finish_all_work(self) -> bool:
        for part in (self._settling, self._queues):
            part.advance()
            self._queues.run_touched()
        return self._sessions.due() > self._step.service_time and not self._queues.has_pending_dead_letters()
