"""The h2 library, with a direct path for DATA frames, and bounds on what a peer can make it spend.

h2 takes 15 µs over each frame and copies it five times. So it keeps the headers, the settings, the streams'
states and the peer's windows, but never sees a payload, and our own windows are counted outside it.
"""

import struct
from typing import Any

import hpack
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes, Settings
from hyperframe.frame import SettingsFrame

MAX_CALLS = 10_000  # At once, on one connection.
FRAME_BYTES = 1 << 16
HEADER_BYTES = 1 << 14
FIRST_WINDOW = 65_535

FRAME_HEAD = struct.Struct(">IBI")  # The length and the type in one word; the flags; the stream.
DATA, GOAWAY, WINDOW_UPDATE = 0, 7, 8
END_STREAM, PADDED = 1, 8
STREAM_BITS = (1 << 31) - 1
PREFACE_BYTES = 24  # From a client, before its first frame.

_HEEDED = (SettingCodes.MAX_CONCURRENT_STREAMS, SettingCodes.INITIAL_WINDOW_SIZE, SettingCodes.MAX_FRAME_SIZE)


def unpadded(payload: memoryview) -> memoryview:
    if not payload or payload[0] >= len(payload):
        raise ProtocolError("a frame has more padding than bytes")
    return payload[1 : len(payload) - payload[0]]


class _Decoder(hpack.Decoder):
    def decode(self, data: bytes, raw: bool = False) -> Any:
        if len(data) > HEADER_BYTES:  # hpack checks the size only after decoding a field, which is slow.
            raise hpack.OversizedHeaderListError(f"the headers have {len(data)} bytes")
        # h2 would hold a length against the payloads that it has seen.
        return [header for header in super().decode(data, raw) if header[0] != b"content-length"]


class Http2(H2Connection):
    """Its user keeps to the limit on streams, which h2 would count anew for each one."""

    def __init__(self, client_side: bool) -> None:
        # A client must know a late answer to a call that it has cancelled.
        self.MAX_CLOSED_STREAMS = 2 * MAX_CALLS if client_side else 1024
        # Headers are only looked up, and never passed on as HTTP, so their form does not matter.
        super().__init__(
            H2Configuration(
                client_side,
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
                validate_inbound_headers=False,
                normalize_inbound_headers=False,
            )
        )
        self.local_settings = Settings(
            client_side,
            {
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.MAX_CONCURRENT_STREAMS: MAX_CALLS,
                SettingCodes.MAX_FRAME_SIZE: FRAME_BYTES,
                SettingCodes.MAX_HEADER_LIST_SIZE: HEADER_BYTES,
            },
        )
        self.max_inbound_frame_size = FRAME_BYTES
        self.decoder = _Decoder(HEADER_BYTES)
        self._sweep_at = 0

    @property
    def unsent(self) -> int:
        return len(self._data_to_send)

    def take_unsent(self) -> bytearray:
        unsent, self._data_to_send = self._data_to_send, bytearray()
        return unsent

    def put_data(self, stream_id: int, data: memoryview) -> int:
        """Sends one frame of as much as the peer has room for, and returns how much that is."""
        stream = self.streams[stream_id]
        windows = self.outbound_flow_control_window, stream.outbound_flow_control_window
        if (size := min(len(data), self.max_outbound_frame_size, FRAME_BYTES, *windows)) <= 0:
            return 0
        self.outbound_flow_control_window -= size
        stream.outbound_flow_control_window -= size
        self._data_to_send += FRAME_HEAD.pack(size << 8 | DATA, 0, stream_id)
        self._data_to_send += data[:size]
        return size

    def grant(self, stream_id: int, size: int) -> None:
        """Lets the peer send `size` more bytes on a stream, or with 0 on the connection."""
        self._data_to_send += FRAME_HEAD.pack(4 << 8 | WINDOW_UPDATE, 0, stream_id) + size.to_bytes(4)

    def announce_leaving(self) -> None:
        """h2's own GOAWAY would end the calls that may still finish."""
        last = self.highest_inbound_stream_id
        self._data_to_send += FRAME_HEAD.pack(8 << 8 | GOAWAY, 0, 0) + last.to_bytes(4) + bytes(4)

    def reset_unless_closed(self, stream_id: int, code: int) -> None:
        if (stream := self.streams.get(stream_id)) and not stream.closed:
            self.reset_stream(stream_id, code)

    def _receive_settings_frame(self, frame: SettingsFrame) -> Any:
        """h2 would keep every unknown setting, and let the peer choose how large a table we search."""
        asked = frame.settings.get(SettingCodes.HEADER_TABLE_SIZE, self.encoder.header_table_size)
        frame.settings = {code: value for code, value in frame.settings.items() if code in _HEEDED}
        if asked < self.encoder.header_table_size:
            self.encoder.header_table_size = 0
        return super()._receive_settings_frame(frame)

    def _terminate_connection(self, error_code: ErrorCodes) -> None:
        """Its user sends the GOAWAY, and gives the cause."""

    def _open_streams(self, remainder: int) -> int:
        if len(self.streams) > self._sweep_at:
            self._sweep_at = 2 * super()._open_streams(remainder) + 16  # That also forgets the closed ones.
        return 0
