"""An operator's work that another node does, since it has a replica of the virtual host and this one not."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Raw, Struct, json

from leveret.broker.operator import Operator
from leveret.broker.relay import Pipe
from leveret.model.errors import BrokerError, Code
from leveret.node.node import Node

log = logging.getLogger(__name__)

Q = TypeVar("Q")
A = TypeVar("A")

encode_json = json.Encoder(decimal_format="number").encode

_PIECE = 128 << 10


class _Letter(Struct):
    user: str = ""
    content: Raw = Raw(b"null")
    stale: str = ""
    error: tuple[Code, str] | None = None


def serve_errand(
    node: Node, service: str, kind: type[Q], act: Callable[[Operator, Q], Awaitable[object]]
) -> None:
    """The other node has logged the user in. `act` checks the user's rights again."""
    running: set[asyncio.Task[None]] = set()

    async def answer(pipe: Pipe) -> None:
        try:
            letter = await _receive(pipe)
            operator = Operator(node, letter.user)
            result = await act(operator, json.decode(letter.content, type=kind))
            await _send(pipe, _Letter(content=Raw(encode_json(result)), stale=operator.stale))
        except BrokerError as error:
            await _send(pipe, _Letter(error=(error.code, error.text)))
        except Exception:
            log.exception("the errand %r failed", service)
        finally:
            pipe.transport.close()

    def accept() -> Pipe:
        task = asyncio.create_task(answer(pipe := Pipe()))
        running.add(task)
        task.add_done_callback(running.discard)
        return pipe

    node.tunnels.services[service] = accept


async def run_errand(operator: Operator, holder: str, service: str, question: object, kind: type[A]) -> A:
    if holder not in operator.node.peers.linked:
        raise BrokerError(Code.UNAVAILABLE, f"{operator.node.name} cannot reach {holder}")
    tunnel = operator.node.tunnels.open(holder, service, {}, pipe := Pipe())
    try:
        await _send(pipe, _Letter(operator.user, Raw(encode_json(question))))
        letter = await _receive(pipe)
    finally:
        tunnel.close()
    if letter.error:
        raise BrokerError(*letter.error)
    operator.stale = operator.stale or letter.stale
    return json.decode(letter.content, type=kind)


async def _send(pipe: Pipe, letter: _Letter) -> None:
    data = encode_json(letter)
    for start in range(0, len(data), _PIECE):
        await pipe.write(data[start : start + _PIECE])
    await pipe.write(b"")


async def _receive(pipe: Pipe) -> _Letter:
    pieces = []
    while piece := await pipe.read():
        pieces.append(piece)
    if piece is None:
        raise BrokerError(Code.UNAVAILABLE, "the link with the node that has the virtual host was lost")
    return json.decode(b"".join(pieces), type=_Letter)
