"""What the parts of one replica share."""

from collections.abc import Callable
from dataclasses import dataclass

from leveret.consensus.ballot import Ballot
from leveret.consensus.disk import Disk
from leveret.consensus.library import Library
from leveret.consensus.log import Log
from leveret.consensus.messages import Message, encode
from leveret.consensus.tuning import Tuning


@dataclass(frozen=True, slots=True)
class Context:
    member: str
    tuning: Tuning
    clock: Callable[[], float]
    disk: Disk
    ballot: Ballot
    log: Log
    library: Library
    transmit: Callable[[str, bytes], None]
    wake: Callable[[], None]

    def send(self, member: str, message: Message) -> None:
        self.transmit(member, encode(message))

    def send_pieces(self, member: str, pieces: list[bytes]) -> None:
        for piece in pieces:
            self.transmit(member, piece)
