"""A large message travels in pieces, so that its transfer is not mistaken for silence."""

from xxhash import xxh3_64_intdigest

from leveret.consensus.messages import Message, Piece, encode


def split(message: Message, size: int) -> list[bytes]:
    whole = encode(message)
    if len(whole) <= size:
        return [whole]
    view, digest = memoryview(whole), xxh3_64_intdigest(whole)
    return [
        encode(Piece(message.term, digest, len(whole), start, view[start : start + size]))
        for start in range(0, len(whole), size)
    ]


class Assembler:
    """Takes pieces in order only. A message with a piece missing is lost, like any other."""

    def __init__(self) -> None:
        self._digest: int | None = None
        self._received = bytearray()

    def add(self, piece: Piece) -> bytearray | None:
        """The whole message, once this piece completes it."""
        if piece.start == 0:
            self._digest, self._received = piece.digest, bytearray()
        if (piece.digest, piece.start) != (self._digest, len(self._received)):
            return None
        self._received += piece.content
        if len(self._received) < piece.total:
            return None
        whole, self._received = self._received, bytearray()
        return whole
