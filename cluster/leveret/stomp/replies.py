"""How the parts of a connection answer its client."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from leveret.broker.link import Link
from leveret.wire.stomp import frames
from leveret.wire.stomp.frames import Receipt


class Replies(Struct):
    link: Link
    refuse: Callable[[Exception, Receipt], None]  # Ends the connection with an ERROR.

    def receipts(self, ids: Iterable[Receipt]) -> None:
        if data := frames.receipts(ids):
            self.link.reply(data)
