"""A client's bytes as events. The SENDs of one read become one event, and so do its ACKs."""

import re

from msgspec import Struct

from leveret.model import limits
from leveret.model.errors import BrokerError
from leveret.wire.stomp import frames
from leveret.wire.stomp.frames import Headers, Receipt, invalid
from leveret.wire.stomp.messages import Envelope, envelope_of

HEAD_BYTES = limits.PROPERTIES_BYTES  # A frame's command and headers together.

_CONNECTS = ("CONNECT", "STOMP")
_COMMANDS = ("SEND", "SUBSCRIBE", "UNSUBSCRIBE", "ACK", "NACK", "BEGIN", "COMMIT", "ABORT", "DISCONNECT")
_REMEMBERED_HEADS = 64
_REMEMBERED_BYTES = 1024

_MAX_PADDING_BYTES = 256

_SEPARATORS = frozenset(b"\r\n\0")  # Ignored between frames.
_NOT_SEPARATOR = re.compile(rb"[^\r\n\0]")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_NEEDS_CARE = re.compile(rb"[\0 :\\\x80-\xff]")
_PLAIN_ACK = re.compile(rb"ACK\nid:([0-9a-f.]{1,64})\n\n\0\n?")


class Frame(Struct):
    command: str
    headers: Headers
    receipt: Receipt


class Sends(Struct):
    """SENDs of one transaction, or of none."""

    transaction: str | None
    envelopes: list[Envelope] = []
    bodies: list[bytes] = []
    receipts: list[Receipt] = []
    size: int = 0


class Acks(Struct):
    """ACKs outside any transaction. They may have come before some of the SENDs that precede the event."""

    ids: list[bytes] = []
    receipts: list[bytes] = []


class Fault(Struct):
    """Always the last event."""

    error: BrokerError
    receipt: Receipt


Event = Frame | Sends | Acks | Fault


def weight(event: Event) -> int:
    """About the memory that an event takes."""
    if isinstance(event, Sends):
        return event.size + 300 * len(event.bodies)
    if isinstance(event, Acks):
        return 200 + sum(100 + len(text) for text in event.ids + event.receipts)
    headers = event.headers if isinstance(event, Frame) else {}
    return 500 + len(event.receipt or b"") + sum(150 + len(name + text) for name, text in headers.items())


def receipt_of(event: Event) -> Receipt:
    """Of the first frame in the event that asked for one."""
    if isinstance(event, Frame | Fault):
        return event.receipt
    return next((receipt for receipt in event.receipts if receipt is not None), None)


def ack_id(headers: Headers, command: str, version: str) -> bytes:
    return frames.required(headers, "id" if version == "1.2" else "message-id", command).encode()


class Reader:
    def __init__(self, body_limit: int) -> None:
        self.version = "1.0"  # Until CONNECT settles it. CONNECT itself has no escapes.
        self._body_limit = body_limit
        self._connected = self._failed = False
        self._unread = bytearray()  # The start of a frame.
        self._wanted = 0  # Reading that again is of no use until it is this long,
        self._ends_at_nul = False  # or until a NUL comes.
        self._envelopes: dict[bytes, Envelope] = {}
        self._receipt: Receipt = None  # Of the frame being read.
        self._events: list[Event] = []
        self._sends, self._acks = Sends(None), Acks()

    def feed(self, data: bytes) -> list[Event]:
        if self._failed:
            return []
        if self._unread:
            self._unread += data
            if len(self._unread) < self._wanted and not (self._ends_at_nul and 0 in data):
                return []
            data = bytes(self._unread)
        try:
            self._unread = bytearray(data[self._read(data) :])
            self._end_runs()
        except BrokerError as error:
            self._failed, self._unread = True, bytearray()
            self._end_runs()
            self._events.append(Fault(error.with_traceback(None), self._receipt))
        events, self._events = self._events, []
        return events

    def _end_runs(self, transaction: str | None = None) -> None:
        if self._sends.bodies:
            self._events.append(self._sends)
        if self._acks.ids:
            self._events.append(self._acks)
        self._sends, self._acks = Sends(transaction), Acks()

    def _read(self, data: bytes) -> int:
        """Returns where the first incomplete frame starts."""
        at, size = 0, len(data)
        while at < size:
            first = data[at]
            if first in _SEPARATORS:
                found = _NOT_SEPARATOR.search(data, at)
                at = found.start() if found else size
            elif first == 65 and self.version == "1.2" and (found := _PLAIN_ACK.match(data, at)):
                self._acks.ids.append(found[1])
                at = found.end()
            elif end := self._read_frame(data, at):
                at = end
            else:
                break
        return at

    def _read_frame(self, data: bytes, at: int) -> int:
        """Returns where the frame ends, or 0 if it is incomplete."""
        self._receipt = None
        if not (blank := _BLANK_LINE.search(data, at, at + HEAD_BYTES)):
            self._check_partial_head(data[at : at + HEAD_BYTES])
            self._wanted = 0
            return 0
        stop, start = blank.span()
        head = data[at:stop]
        if 13 in head:
            head = head.removesuffix(b"\r").replace(b"\r\n", b"\n")

        # Without the two headers that change from one SEND to the next, most heads have been seen before.
        head, found, rest = head.partition(b"\nreceipt:")
        if found:
            receipt, line_end, rest = rest.partition(b"\n")
            self._receipt = self._echo(receipt) if _NEEDS_CARE.search(receipt) else receipt
            head += line_end + rest
        head, found, rest = head.partition(b"\ncontent-length:")
        length, line_end, rest = rest.partition(b"\n")
        head += line_end + rest
        meaning = self._envelopes.get(head) or self._understand(head)

        if found:
            end = start + (int(length) if length.isdigit() and len(length) < 10 else _length(length))
        elif (end := data.find(0, start)) < 0:
            end = len(data)
        if end - start > self._body_limit and isinstance(meaning, Envelope):
            raise invalid(f"the body is larger than the limit, {self._body_limit} bytes (max_message_size)")
        if isinstance(meaning, Frame) and not _is_padding(data, start, end):
            raise invalid(f"{meaning.command} may not have a body")
        if end >= len(data):
            self._ends_at_nul = not found
            room = self._body_limit if isinstance(meaning, Envelope) else 0
            self._wanted = (end if found else start + room) + 1 - at
            return 0
        if data[end]:
            raise invalid(f"no NUL follows the {end - start} bytes that content-length announces")

        if isinstance(meaning, Frame):
            self._add_frame(meaning)
        else:
            if meaning.transaction != self._sends.transaction:
                self._end_runs(meaning.transaction)
            sends = self._sends
            sends.envelopes.append(meaning)
            sends.bodies.append(data[start:end])
            sends.receipts.append(self._receipt)
            sends.size += end - at
        return end + 1

    def _echo(self, receipt: bytes) -> bytes:
        return frames.escape(
            frames.unescape(frames.decode_text(receipt), self.version), self.version
        ).encode()

    def _check_partial_head(self, head: bytes) -> None:
        command, line_end, _ = head.partition(b"\n")
        if line_end or 0 in command:
            self._check_command(frames.decode_text(command.removesuffix(b"\r")))
        if 0 in head:
            frames.decode_text(head)
        if len(head) == HEAD_BYTES:
            raise invalid(f"a frame's command and headers may have {HEAD_BYTES} bytes at most")

    def _check_command(self, command: str) -> None:
        if command in (_COMMANDS if self._connected else _CONNECTS):
            return
        if command in _CONNECTS:
            raise invalid(f"{command} is out of place: this connection is already open")
        if command in _COMMANDS:
            raise invalid(f"{command} is out of place: log in with CONNECT first")
        raise invalid(f"unknown command {command!r:.40}")

    def _understand(self, head: bytes) -> Envelope | Frame:
        self._check_command(frames.decode_text(head.partition(b"\n")[0]))
        command, headers = frames.decode_head(head, self.version)
        if command != "SEND":
            return Frame(command, headers, self._receipt)
        envelope = envelope_of(headers)
        if len(head) <= _REMEMBERED_BYTES:
            if len(self._envelopes) >= _REMEMBERED_HEADS:
                self._envelopes.clear()
            self._envelopes[head] = envelope
        return envelope

    def _add_frame(self, frame: Frame) -> None:
        if frame.command == "ACK" and "transaction" not in frame.headers:
            self._acks.ids.append(ack_id(frame.headers, "ACK", self.version))
            if frame.receipt is not None:
                self._acks.receipts.append(frame.receipt)
            return
        if frame.command in _CONNECTS:
            self.version, self._connected = frames.negotiate(frame.headers), True
            frame.command = "CONNECT"
        self._end_runs()
        self._events.append(frame)


def _is_padding(data: bytes, start: int, end: int) -> bool:
    """Whether a body is empty but for line ends, which some clients write before the NUL of every frame."""
    return end - start <= _MAX_PADDING_BYTES and not data[start:end].strip(b"\r\n")


def _length(value: bytes) -> int:
    text = frames.decode_text(value)
    length = frames.literal(text)
    if type(length) is not int or length < 0:
        raise invalid(f"content-length must be a number of bytes, not {text!r:.40}")
    return length
