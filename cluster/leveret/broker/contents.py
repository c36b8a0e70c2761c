"""Looks inside a queue, and moves what is there: browse, redrive, delete, release and rewind."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec.structs import replace

from leveret.broker.deliveries import decorated
from leveret.broker.line import Line
from leveret.broker.operator import has_role
from leveret.broker.pacing import PROPERTIES_AT_ONCE
from leveret.machine.clock import NEVER, Clock
from leveret.machine.inspection import BROWSABLE, Found, browse
from leveret.machine.moves import Progress
from leveret.machine.queues.queue import STATES, Queue
from leveret.machine.virtual_host import VirtualHost
from leveret.model import commands, limits
from leveret.model.arguments import Position
from leveret.model.commands import State
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Table, comparable
from leveret.model.info import Browsed, Page
from leveret.model.message import Message
from leveret.model.names import check_name
from leveret.model.properties import decode_properties

PAGE_MESSAGES = 1000
_PAGE_BYTES = 2 * limits.MiB
_EXAMINED_MESSAGES = 2000  # For one page, however few of them match.
_EXAMINED_BYTES = 16 * limits.MiB


class Contents:
    def __init__(self, line: Line) -> None:
        self._line = line

    def check_read(self, queue: str) -> None:
        check_name("queue name", queue)
        self._line.access.check("read", "queue", queue)

    async def browse(
        self,
        queue: str,
        *,
        states: Sequence[str] = (),
        cursor: int = 0,
        count: int = 100,
        key: str | None = None,
        headers: Table | None = None,
        contains: bytes = b"",
    ) -> Page:
        """Messages by id, from `cursor` on. With no `states`: all that are not acked, or a stream's all."""
        self.check_read(queue)
        if unknown := set(states) - set(BROWSABLE):
            raise BrokerError(Code.INVALID, f"unknown state {min(unknown)!r}: use {', '.join(BROWSABLE)}")
        if not 0 < count <= PAGE_MESSAGES or not 0 <= cursor < NEVER:
            raise BrokerError(
                Code.INVALID, f"a page has 1 to {PAGE_MESSAGES} messages, from a cursor of 0 or more"
            )

        def matches(message: Message) -> bool:
            if key not in (None, message.key) or contains not in message.body:
                return False
            given = (decode_properties(message.properties).headers or {}) if headers else {}
            return all(
                n in given and comparable(given[n]) == comparable(f) for n, f in (headers or {}).items()
            )

        user = self._line.lease.number, self._line.id
        page = await self._line.read(
            lambda host: _page(host, host.queues.find(queue, user), states, cursor, count, matches)
        )
        return Page(list(map(self._redact_holder, page.messages)), page.cursor)

    def _redact_holder(self, message: Browsed) -> Browsed:
        """Only a user who may list all connections learns the name and address of another user."""
        access = self._line.access
        if not message.holder or message.holder.rpartition(" at ")[0] == access.user:
            return message
        return (
            message if has_role(access.get_tags(), "monitoring") else replace(message, holder="another user")
        )

    async def redrive(
        self, queue: str, ids: Sequence[int] = (), *, state: State | None = None, target: str | None = None
    ) -> int:
        """Move the chosen messages at once, or all that are in `state` a thousand at a time.

        Without a `target`, a parked or delayed message becomes ready, and a dead letter goes back to the
        queue that it came from. Like a publish to that queue, it needs the default exchange.
        """
        self._line.access.check("write", "exchange", "")
        if target is not None:
            check_name("queue name", target)
        return await self._move(queue, "redrive", ids, state, target)

    async def delete(self, queue: str, ids: Sequence[int] = (), *, state: State | None = None) -> int:
        return await self._move(queue, "delete", ids, state, None)

    async def _move(
        self,
        queue: str,
        action: Literal["redrive", "delete"],
        ids: Sequence[int],
        state: State | None,
        target: str | None,
    ) -> int:
        self.check_read(queue)
        if bool(ids) == bool(state) or state not in (None, *STATES):
            raise BrokerError(Code.INVALID, f"choose messages either by id, or by state: {', '.join(STATES)}")
        command = commands.Move(
            queue, action, _checked(ids), state, await self._end(queue) if state else 0, target, self._line.id
        )
        moved = 0
        while True:
            progress: Progress = await self._line.call(command)
            moved += progress.count
            if progress.resume is None:
                return moved

    async def _end(self, queue: str) -> int:
        """Work in many steps stops here, so that it ends however fast messages arrive."""
        return await self._line.read(lambda host: host.queues.find(queue).row.next_id)

    async def release(self, queue: str, ids: Sequence[int]) -> None:
        """Take messages from whoever holds them, and make them ready."""
        self.check_read(queue)
        await self._line.call(commands.Release(queue, _checked(ids), self._line.id))

    async def rewind(self, queue: str, position: Position) -> int:
        """Make the retained messages from `position` on ready again, and return how many."""
        self.check_read(queue)
        before, restored = await self._end(queue), 0
        while True:
            progress: Progress = await self._line.call(
                commands.Rewind(queue, position, before, self._line.id)
            )
            restored += progress.count
            if progress.resume is None:
                return restored
            position = Position("offset", progress.resume)


def _checked(ids: Sequence[int]) -> list[int]:
    if len(ids) > limits.CHOSEN_MESSAGES or not all(0 <= one < NEVER for one in ids):
        raise BrokerError(
            Code.INVALID, f"choose {limits.CHOSEN_MESSAGES} messages at most, by ids of 0 or more"
        )
    return list(ids)


def _page(
    host: VirtualHost,
    queue: Queue,
    states: Sequence[str],
    cursor: int,
    count: int,
    matches: Callable[[Message], bool],
) -> Page:
    default = ["retained"] if queue.settings.type == "stream" else [*STATES, "held"]
    page: list[Browsed] = []
    size = read = properties = 0
    for examined, found in enumerate(browse(host, queue, list(dict.fromkeys(states)) or default, cursor)):
        body = found.span.sizes[found.place]
        full = len(page) >= count or (page and size + body > _PAGE_BYTES)
        spent = examined > _EXAMINED_MESSAGES or read > _EXAMINED_BYTES or properties > PROPERTIES_AT_ONCE
        if (full or spent) and found.id > cursor:
            return Page(page, found.id)
        (message,) = decorated(
            found.span.cut(found.place, found.place + 1),
            host.messages(found.span.record, [found.span.slots[found.place]]),
            queue.row.name,
            queue.counts_deliveries,
            is_delayed=found.state == "delayed" and not found.span.marks.redelivered,
        )
        read, properties, cursor = read + body, properties + len(message.properties), found.id
        if matches(message):
            page.append(_browsed(found, message, host.clock))
            size += body + len(message.properties)
    return Page(page, None)


def _browsed(found: Found, message: Message, clock: Clock) -> Browsed:
    marks = found.span.marks
    expires = found.span.expires[found.place] if found.span.expires else NEVER
    due = clock.service_to_log_time(found.due) if found.due and found.state == "held" else found.due

    def to_wall_time(time: int | None) -> int | None:
        if time is None or time >= NEVER:
            return None
        return time if marks.uses_wall_time else clock.log_to_wall_time(time)

    return Browsed(
        *(found.id, found.state, message, clock.log_to_wall_time(marks.enqueued_at)),
        *(marks.redelivered, marks.failures),
        due_at=to_wall_time(due),
        expires_at=to_wall_time(expires),
        reason=marks.parked_for,
        holder=found.holder,
    )
