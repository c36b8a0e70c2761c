"""Serialized properties, between the API's encoding and the broker's. Publishers mostly repeat theirs."""

from collections.abc import Callable

from leveret.model import limits
from leveret.model.errors import BrokerError, Code
from leveret.model.properties import NO_PROPERTIES, decode_properties, encode_properties
from leveret.rpc.errors import parse
from leveret.v1.values import parse_properties, serialize_properties

_CACHED = 4096
_CACHED_BYTES = 512


class _Conversions(dict[bytes, bytes]):
    """A hit is one dict lookup, with no Python call."""

    def __init__(self, convert: Callable[[bytes], bytes]) -> None:
        self._convert = convert

    def __missing__(self, data: bytes) -> bytes:
        converted = self._convert(data)
        if len(data) <= _CACHED_BYTES:
            if len(self) >= _CACHED:
                self.clear()
            self[data] = converted
        return converted


def _to_broker(data: bytes) -> bytes:
    if len(data) > 4 * limits.PROPERTIES_BYTES:  # Certainly too large, and slow to convert.
        raise BrokerError(
            Code.INVALID, f"the properties are over the limit of {limits.PROPERTIES_BYTES} bytes"
        )
    return encode_properties(parse(parse_properties, data))


def _to_api(data: bytes) -> bytes:
    return b"" if data == NO_PROPERTIES else serialize_properties(decode_properties(data))


TO_BROKER = _Conversions(_to_broker)
TO_API = _Conversions(_to_api)
