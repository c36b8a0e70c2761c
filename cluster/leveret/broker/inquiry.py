"""A question that every node answers for itself."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import msgpack

from leveret.node.node import Node
from leveret.node.requests import NoReplyError

Q = TypeVar("Q")
A = TypeVar("A")


class Inquiry(Generic[Q, A]):
    def __init__(
        self,
        node: Node,
        topic: str,
        types: tuple[type[Q], type[A]],
        answer: Callable[[Q], A],
        patience: float = 1.0,
    ) -> None:
        self._node = node
        self._topic = topic
        self._answer = answer
        self._patience = patience
        self._decode = msgpack.Decoder(types[1]).decode
        node.peers.requests.handlers[topic] = lambda body: msgpack.encode(
            answer(msgpack.decode(body, type=types[0]))
        )

    async def ask(self, question: Q) -> dict[str, A]:
        """The answers by node. Those that are down or too slow are left out."""
        others, own = list(self._node.peers.linked), self._answer(question)
        given = await asyncio.gather(*(self.ask_one(name, question) for name in others))
        answers = {name: answer for name, answer in zip(others, given, strict=True) if answer is not None}
        return dict(sorted((answers | {self._node.name: own}).items()))

    async def ask_one(self, name: str, question: Q) -> A | None:
        """None if it is down or too slow."""
        if name == self._node.name:
            return self._answer(question)
        try:
            body = msgpack.encode(question)
            return self._decode(await self._node.peers.requests.ask(name, self._topic, body, self._patience))
        except NoReplyError:
            return None
