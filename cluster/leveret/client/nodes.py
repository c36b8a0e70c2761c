"""The connections to a cluster's nodes, and the choice of which to try next."""

import asyncio
import copy
import re
import time
from base64 import b64encode
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote, urlsplit

from google.protobuf.message import DecodeError, Message

from leveret.calls.dialling import DialledCall, DialledConnection, RefusedError, dial
from leveret.calls.status import Status, StatusError, write_metadata
from leveret.client import tls
from leveret.client.url import Url
from leveret.model.errors import BrokerError, Code
from leveret.v1 import metadata

T = TypeVar("T")

FIRST_CONTACT = 5.0  # A cluster that has never answered is more likely a wrong URL than a passing fault.
ATTEMPT = 15.0  # Longer than a node takes to say that it has no majority.

# The calls that do nothing more when they are carried out twice.
_REPEATABLE = re.compile(
    r"\w+/((List|Get|Set|Declare|Create|Update|Limit|Export|Import)\w+"
    r"|Status|Browse|Backup|Bind|Unbind|Settle|Extend|(Add|Drain|Resume)Node|Delete\w*Permission)"
)
# For failures that gRPC itself reports. Any other leaves the outcome unknown.
_TRANSPORT_CODES = {Status.RESOURCE_EXHAUSTED: Code.LIMIT, Status.UNIMPLEMENTED: Code.INVALID}


class Nodes:
    def __init__(self, url: Url, timeout: float) -> None:
        self.timeout = timeout
        self.addresses = url.nodes
        self.preferred = 0  # The one that answered last.
        self.reached = False
        self.tls = tls.context(url.tls) if url.tls else None
        self._connections: dict[int, DialledConnection] = {}
        self._dialling: dict[int, asyncio.Task[DialledConnection | str]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False
        given = {"user-agent": "leveret-python", metadata.VHOST: quote(url.vhost)}
        if url.user:
            given[metadata.AUTHORIZATION] = (
                "Basic " + b64encode(f"{url.user}:{url.password}".encode()).decode()
            )
        self._metadata = write_metadata(given)

    def copy_unconnected(self) -> "Nodes":
        nodes = copy.copy(self)
        nodes._connections, nodes._dialling, nodes._loop = {}, {}, None
        return nodes

    def check_loop(self) -> None:
        """The client's tasks and sockets belong to the loop that first used it: another would never wake."""
        loop = asyncio.get_running_loop()
        self._loop = self._loop or loop
        if loop is not self._loop:
            text = "this AsyncClient belongs to another event loop: create one in each loop and each process"
            raise BrokerError(Code.INVALID, text)

    async def open(self, node: int, method: str) -> DialledCall:
        """Raises RefusedError."""
        self.check_loop()
        if self._closed:
            raise BrokerError(Code.INVALID, "the client is closed")
        connection = self._connections.get(node)
        if not (connection and connection.usable):
            if node not in self._dialling:
                self._dialling[node] = asyncio.create_task(self._dial(node))
            await asyncio.wait([dialling := self._dialling[node]])  # Others may share it.
            if dialling.cancelled():
                raise BrokerError(Code.INVALID, "the client is closed")
            if isinstance(dialled := dialling.result(), str):
                raise RefusedError(dialled)
            connection = dialled
        return await connection.call(f"/leveret.v1.{method}", self._metadata)

    async def _dial(self, node: int) -> DialledConnection | str:
        """The connection, or why there is none."""
        address = urlsplit(f"//{self.addresses[node]}")
        try:
            connection = self._connections[node] = await dial(
                address.hostname or "", address.port or 0, self.tls
            )
        except RefusedError as error:
            return error.details
        finally:
            del self._dialling[node]
        return connection

    async def call(
        self, method: str, request: Message, parse: Callable[[bytes], T], wait: float = 0, once: bool = False
    ) -> T:
        """Tries one node after another. `wait` is how long the call is meant to take.

        A call that is not known to be repeatable, or is made `once`, ends when its outcome is in doubt.
        """
        attempts, patience = Attempts(self), wait + min(ATTEMPT, self.timeout)
        once = once or not _REPEATABLE.fullmatch(method)
        while True:
            try:
                response = await self._call_once(attempts.node, method, request.SerializeToString(), patience)
            except StatusError as failure:
                error = attempts.explain(failure)
                untouched = isinstance(failure, RefusedError) or metadata.UNTOUCHED in failure.trailers
                if once and error.code is Code.UNAVAILABLE and not untouched:
                    self.preferred = (attempts.node + 1) % len(self.addresses)
                    text = f"{self.addresses[attempts.node]} may or may not have carried this out: {error}"
                    raise BrokerError(error.code, text) from None
                await attempts.failed(error)
            else:
                attempts.succeeded()
                try:
                    return parse(response)
                except DecodeError as cause:
                    raise wrap_unexpected_error(method, cause) from cause

    async def _call_once(self, node: int, method: str, request: bytes, patience: float) -> bytes:
        call = None
        try:
            async with asyncio.timeout(patience):
                call = await self.open(node, method)
                call.send(request)
                call.end()
                if not (responses := await call.read()) or await call.read():
                    raise StatusError(Status.INTERNAL, "the call did not get one response")
                return responses[0]
        except TimeoutError:
            text = f"no answer within {patience:g} s"
            raise (StatusError(Status.DEADLINE_EXCEEDED, text) if call else RefusedError(text)) from None
        finally:
            if call:
                call.hang_up()

    async def close(self) -> None:
        self._closed = True
        for dialling in list(self._dialling.values()):
            await stop(dialling)
        for connection in self._connections.values():
            connection.abort("the client was closed")
            await connection.gone.wait()


def wrap_unexpected_error(operation: str, cause: BaseException) -> BrokerError:
    """For a malformed response, a cancelled task or a bug. The outcome of the operation is unknown."""
    error = BrokerError(Code.UNAVAILABLE, f"{operation} failed unexpectedly: {cause!r}")
    error.__cause__ = cause
    return error


async def stop(task: "asyncio.Task[object]") -> None:
    task.cancel()
    await asyncio.wait([task])


class Attempts:
    """One job's way round the nodes, until it makes progress or runs out of time."""

    def __init__(self, nodes: Nodes) -> None:
        self.node = nodes.preferred
        self.failures = 0
        self._nodes = nodes
        self._since = time.monotonic()
        self._reasons: dict[str, str] = {}

    def restart_clock(self) -> None:
        self._since = time.monotonic()

    def succeeded(self) -> None:
        self._nodes.preferred, self._nodes.reached = self.node, True
        self.failures = 0
        self._reasons.clear()
        self.restart_clock()

    def explain(self, error: StatusError) -> BrokerError:
        details = error.details or error.status.name
        if name := error.trailers.get(metadata.ERROR):
            self._nodes.reached = True
            return BrokerError(Code.__members__.get(name.removeprefix("ERROR_CODE_"), Code.INVALID), details)
        return BrokerError(_TRANSPORT_CODES.get(error.status, Code.UNAVAILABLE), details)

    async def failed(self, error: BrokerError) -> None:
        """Moves on to the next node. Raises if that cannot help, or if time is up."""
        if error.code not in (Code.UNAVAILABLE, Code.BLOCKED):
            raise error from None
        nodes = self._nodes
        self._reasons[nodes.addresses[self.node]] = error.text
        self.failures += 1
        self.node = (self.node + 1) % len(nodes.addresses)
        rounds, place = divmod(self.failures, len(nodes.addresses))
        limit = nodes.timeout if nodes.reached else min(nodes.timeout, FIRST_CONTACT)
        if rounds and time.monotonic() - self._since >= limit:
            reasons = "; ".join(f"{address}: {reason}" for address, reason in self._reasons.items())
            if not nodes.reached and "the connection" in reasons:
                reasons += (
                    "; the node may need cert=FILE and key=FILE from its own authority"
                    if nodes.tls
                    else "; check that the port is gRPC's, and use grpcs:// for a node with TLS"
                )
            raise BrokerError(
                error.code, f"no node served the request within {limit:g} s ({reasons})"
            ) from None
        if place == 0:
            await asyncio.sleep(min(0.05 * rounds, 0.25))
