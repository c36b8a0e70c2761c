"""One HTTP/2 socket, as both ends see it: it carries calls, and notices a silent peer."""

import asyncio
import logging
import time
from collections import OrderedDict
from typing import Generic, NamedTuple, TypeVar, cast

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import FrameTooLargeError, ProtocolError
from h2.settings import SettingCodes

from leveret.calls.call import Call
from leveret.calls.http2 import (
    DATA,
    END_STREAM,
    FIRST_WINDOW,
    FRAME_BYTES,
    FRAME_HEAD,
    GOAWAY,
    PADDED,
    PREFACE_BYTES,
    STREAM_BITS,
    Http2,
    unpadded,
)
from leveret.calls.status import Status, StatusError
from leveret.calls.turns import Turns

log = logging.getLogger(__name__)

C = TypeVar("C", bound=Call)

UNREAD_REPLIES = 1 << 23  # Messages wait for room. A peer that lets this much else pile up is dropped.

_SOCKET_WINDOW = 1 << 30  # Never used up, so that a call that is not being read holds up no other.
_WORTH_A_WRITE = 1 << 17
_GRANT_SECONDS = 0.25  # A grant shows a slow sender its progress, while its ping waits behind its data.


class Keepalive(NamedTuple):
    """Counted in beats, so that a stall of this process is not blamed on the peer."""

    beat: float
    patience: int  # Beats without an answer to a ping.


class Connection(asyncio.Protocol, Generic[C]):
    def __init__(self, client_side: bool, turns: Turns, keepalive: Keepalive) -> None:
        self.h2 = Http2(client_side)
        self.calls: dict[int, C] = {}
        self.ended = ""  # Why, once it has.
        self.delivered = 0  # Grows with the bytes of messages that the peer has taken in.
        self._turns = turns
        self._keepalive = keepalive
        self._loop = asyncio.get_running_loop()
        self._unparsed = b""
        self._awaits_turn = self._flush_due = False
        self._writable = True
        self._senders: OrderedDict[Call, None] = OrderedDict()  # They take turns, a frame each.
        self._enders: OrderedDict[Call, None] = OrderedDict()  # These need no room in a window.
        self._silent_beats = 0
        self._preface_left = 0 if client_side else PREFACE_BYTES
        self._ungranted = 0
        self._grant_at = time.monotonic() + _GRANT_SECONDS

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.h2.initiate_connection()
        self.h2.grant(0, _SOCKET_WINDOW - FIRST_WINDOW)
        self.flush_soon()
        self._timer = self._loop.call_later(self._keepalive.beat, self._beat)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._end(f"the connection broke: {exc}" if exc else "the connection was closed")

    def abort(self, reason: str = "this end hung up") -> None:
        self._end(reason)
        self.transport.abort()

    def _end(self, reason: str) -> None:
        self.ended = self.ended or reason
        for call in list(self.calls.values()):
            call.on_lost(StatusError(Status.UNAVAILABLE, self.ended))

    def forget(self, call: Call) -> None:
        del self.calls[call.id]
        self._senders.pop(call, None)
        self._enders.pop(call, None)

    # Reading.

    def data_received(self, data: bytes) -> None:
        self._silent_beats = -1
        self._unparsed += data
        if not self._awaits_turn and not self._turns.run(self._parse):
            self._awaits_turn = True
            self.transport.pause_reading()

    def _parse(self, deadline: float) -> bool:
        if self.ended or self.transport.is_closing():
            return True
        try:
            finished = self._take_frames(deadline)
        except Exception as error:  # On some input h2 fails an assertion, and not with an error of its own.
            log.debug("dropping a gRPC peer", exc_info=True)
            code = getattr(error, "error_code", ErrorCodes.PROTOCOL_ERROR)
            self.h2.close_connection(code, str(error)[:200].encode(errors="replace"))
            self._write()
            self._end(f"the other end does not speak gRPC's HTTP/2: {error}")
            self.transport.close()
            return True
        if self._ungranted and (deadline > self._grant_at or self._ungranted > _SOCKET_WINDOW // 2):
            self.h2.grant(0, self._ungranted)
            self._ungranted, self._grant_at = 0, deadline + _GRANT_SECONDS
            self.flush_soon()
        if finished and self._awaits_turn:
            self._awaits_turn = False
            self.transport.resume_reading()
        return finished

    def _take_frames(self, deadline: float) -> bool:
        data, end, finished = memoryview(self._unparsed), min(self._preface_left, len(self._unparsed)), True
        if end:
            self._preface_left -= end
            self.h2.receive_data(data[:end])
        while (start := end) + FRAME_HEAD.size <= len(data):
            word, flags, stream_id = FRAME_HEAD.unpack_from(data, start)
            length, kind = divmod(word, 256)
            if length > FRAME_BYTES:
                raise FrameTooLargeError(f"a frame has {length} bytes")
            if (end := start + FRAME_HEAD.size + length) > len(data):
                break
            if not (finished := time.monotonic() < deadline):
                break
            if kind == DATA:
                self._take_data(stream_id & STREAM_BITS, flags, data[end - length : end])
            elif kind == GOAWAY:
                self._on_leaving(int.from_bytes(data[end - length : end][:4]) & STREAM_BITS)
            else:
                self._take_control(data[start:end])
        self._unparsed = self._unparsed[start:]
        return finished

    def _take_data(self, stream_id: int, flags: int, payload: memoryview) -> None:
        self._ungranted += len(payload)
        if call := self.calls.get(stream_id):
            call.on_data(unpadded(payload) if flags & PADDED else payload, len(payload))
            if flags & END_STREAM:
                self._take_control(FRAME_HEAD.pack(DATA, END_STREAM, stream_id))
        elif not 0 < stream_id <= max(self.h2.highest_inbound_stream_id, self.h2.highest_outbound_stream_id):
            raise ProtocolError(f"stream {stream_id} has data, but was never opened")

    def _take_control(self, frame: bytes | memoryview) -> None:
        for event in self.h2.receive_data(frame):
            self._handle(event)
        if self.h2.unsent:
            self.flush_soon()

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, events.StreamEnded):
            if call := self.calls.get(event.stream_id):
                call.on_end()
        elif isinstance(event, events.WindowUpdated):
            if not event.stream_id:
                self.delivered += event.delta
            self.flush_soon(self.calls.get(event.stream_id))
        elif isinstance(event, events.RemoteSettingsChanged):
            if SettingCodes.INITIAL_WINDOW_SIZE in event.changed_settings:
                for call in self.calls.values():
                    self.flush_soon(call)
            self._on_settings()
        else:
            self._on_event(event)

    def _on_settings(self) -> None:
        pass

    def _on_event(self, event: events.Event) -> None:
        raise NotImplementedError

    def _on_leaving(self, last_served: int) -> None:
        pass

    # Writing. All that one turn of the loop sends shares a system call.

    def flush_soon(self, call: Call | None = None) -> None:
        if call:
            (self._senders if call.unsent else self._enders)[call] = None
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._turns.run, self._flush)

    def _flush(self, deadline: float) -> bool:
        h2 = self.h2
        while self._writable and (
            calls := self._enders or (h2.outbound_flow_control_window > 0 and self._senders)
        ):
            if time.monotonic() > deadline:
                self._write()
                return False
            call, _ = calls.popitem(last=False)
            if call.send_frame():
                self._senders[call] = None
            if h2.unsent >= _WORTH_A_WRITE:
                self._write()
        self._flush_due = False
        self._write()
        return True

    def _write(self) -> None:
        if self.transport.is_closing():
            self._writable = False
        elif data := self.h2.take_unsent():
            self.transport.write(data)
            if not self._writable and self.transport.get_write_buffer_size() > UNREAD_REPLIES:
                self.abort("the other end does not read")

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self.flush_soon()

    # Liveness.

    def _expects_life(self) -> bool:
        return True

    def _beat(self) -> None:
        beat, patience = self._keepalive
        counts = (self._expects_life() or self._silent_beats > 0) and not self._awaits_turn
        self._silent_beats = self._silent_beats + 1 if counts else 0
        if self._silent_beats > patience:
            self.abort(f"no answer to a ping for {beat * patience:g} s")
            return
        if self._silent_beats == 1 and not self.ended:
            self.h2.ping(bytes(8))
            self.flush_soon()
        self._timer = self._loop.call_later(beat, self._beat)
