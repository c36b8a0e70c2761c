"""Sends one connection's publishes and transactions to the machine, and explains what came of them."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from msgspec import msgpack, structs
from xxhash import xxh3_64_digest

from leveret.broker.line import Line, isolated, resolve
from leveret.broker.screening import REUSED_SEQUENCE, Screened
from leveret.machine.publishers import WHOLE_REQUEST
from leveret.model import commands
from leveret.model.errors import BrokerError, Code
from leveret.model.message import Message
from leveret.model.names import check_name

Failures = dict[int, BrokerError]  # By place in the request. Empty if all are confirmed.
OnPublished = Callable[[Failures | BrokerError], object]  # An error is about the whole request.


NO_SESSION = 0  # A settlement of this session makes its transaction fail as stale.

_encode = msgpack.Encoder().encode


def _compute_digests(messages: Sequence[Message], counts: tuple[int, ...], extra: object) -> bytes:
    """One for each joined request. It covers only what the client sent, so every node gets the same."""
    if not counts:
        return xxh3_64_digest(_encode((messages, extra)))
    bounds = pairwise(accumulate(counts, initial=0))
    return b"".join([xxh3_64_digest(_encode((messages[start:stop], extra))) for start, stop in bounds])


class Publishing:
    def __init__(self, line: Line, body_limit: int, awaits_bindings: bool) -> None:
        self._awaits_bindings = awaits_bindings
        self._line = line
        self._body_limit = body_limit

    def screen(
        self, messages: Sequence[Message], reply_queue: str = "", stop_at_failure: bool = False
    ) -> Screened:
        return Screened(self._line, messages, self._body_limit, reply_queue, stop_at_failure)

    def _own(
        self, sequence: commands.Sequence | None, screened: Screened, acks: object = None
    ) -> commands.Sequence | None:
        """One user cannot use up another's numbers. The digests tell a retry from a reused number."""
        if sequence is None:
            return None
        if len(sequence.publisher.encode()) > 128 or sequence.number < 1:
            raise BrokerError(
                Code.INVALID, "a publisher id has 128 bytes at most, and its requests start at 1"
            )
        check_name("user name", self._line.access.user)
        return structs.replace(
            sequence,
            publisher=f"{self._line.access.user}\0{sequence.publisher}",
            digests=_compute_digests(screened.request, sequence.counts, acks),
        )

    def publish(
        self, screened: Screened, done: OnPublished, sequence: commands.Sequence | None = None
    ) -> None:
        def finished(result: Any) -> None:
            if not isinstance(result, BrokerError):
                is_reused = result.get(WHOLE_REQUEST) == Code.CONFLICT
                result = (
                    BrokerError(Code.CONFLICT, REUSED_SEQUENCE) if is_reused else screened.explain(result)
                )
            isolated(done, result)

        command = screened.command(self._own(sequence, screened), self._awaits_bindings)
        self._line.lease.submit_messages(
            command, screened.messages, screened.sizes, screened.weight, finished
        )

    def transact(
        self,
        screened: Screened,
        settlements: list[commands.Settle],
        allow_unroutable: bool,
        sequence: commands.Sequence | None = None,
        must_route: Sequence[int] = (),
    ) -> asyncio.Future[Failures]:
        future: asyncio.Future[Failures] = asyncio.get_running_loop().create_future()

        def finished(result: Any) -> None:
            if not isinstance(result, BrokerError):
                whole, result = result.get(WHOLE_REQUEST), screened.explain(result)
                if whole == Code.INVALID and result:
                    result = result[min(result)]
                elif whole == Code.CONFLICT:
                    result = BrokerError(whole, REUSED_SEQUENCE)
                elif whole:
                    cause = (
                        result[min(result)].text if result else "a delivery that it settles is no longer held"
                    )
                    result = BrokerError(whole, f"the transaction did nothing: {cause}")
            resolve(future, result)

        acks = sorted((one.session, one.tags) for one in settlements if one.session != NO_SESSION)
        publish = screened.command(self._own(sequence, screened, acks), self._awaits_bindings)
        self._line.lease.submit_messages(
            lambda first: commands.Transact(publish(first), settlements, allow_unroutable, list(must_route)),
            screened.messages,
            screened.sizes,
            screened.weight,
            finished,
        )
        return future
