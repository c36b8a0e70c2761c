"""What all frames share: versions, the escaping of headers, and the reading of their values."""

import re
from collections.abc import Iterable, Iterator, Mapping

from leveret.model.errors import BrokerError, Code

VERSIONS = ("1.0", "1.1", "1.2")
_OFFERS_LATER_VERSION = re.compile(rb"\naccept-version:(?:1\.0,)?1\.[12]")
HEARTBEAT = b"\n"
MOST_HEADERS = 1000

Headers = dict[str, str]
Receipt = bytes | None  # The value of a `receipt` header, escaped as it goes back.

_UNESCAPED = {"\\\\": "\\", "\\c": ":", "\\n": "\n", "\\r": "\r"}
_ESCAPE = re.compile(r"\\.?")
_SPECIAL = re.compile(r"[\\:\n\r]")
_ESCAPES = {
    # 1.0 has no escapes, but a line end in a value must not start a header.
    "1.0": str.maketrans({"\n": "\\n", "\r": "\\r"}),
    "1.1": str.maketrans({plain: code for code, plain in _UNESCAPED.items() if plain != "\r"}),
    "1.2": str.maketrans({plain: code for code, plain in _UNESCAPED.items()}),
}
_CONTENT_LENGTH = re.compile(rb"\ncontent-length:([0-9]+)")
_INTEGER = re.compile(r"-?[0-9]{1,19}")


def invalid(text: str) -> BrokerError:
    return BrokerError(Code.INVALID, text)


class VersionError(BrokerError):
    pass


def negotiate(headers: Headers) -> str:
    offered = headers.get("accept-version", "1.0")
    if common := {version.strip() for version in offered.split(",")}.intersection(VERSIONS):
        return max(common)
    raise VersionError(Code.INVALID, f"the supported versions are {','.join(VERSIONS)}, not {offered!r:.80}")


def decode_text(data: bytes) -> str:
    if 0 in data:
        raise invalid("a NUL comes before the blank line that ends the headers")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise invalid("the command and headers must be UTF-8") from None


def decode_head(head: bytes, version: str) -> tuple[str, Headers]:
    """The command and headers in lines that end in LF. Of a repeated header, the first counts."""
    command, *lines = decode_text(head).split("\n", MOST_HEADERS + 1)
    if len(lines) > MOST_HEADERS:
        raise invalid(f"a frame may have {MOST_HEADERS} headers at most")
    if version != "1.0":
        verbatim = b"\\" not in head
    else:  # CONNECT has no escapes, and from 1.1 on no padding: a password may start with a space.
        verbatim = command in ("CONNECT", "STOMP") and _OFFERS_LATER_VERSION.search(head) is not None
    headers: Headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not name or not colon:
            raise invalid("a header line is not name:value")  # Not quoted: it may hold a password.
        if not verbatim:
            name, value = unescape(name, version), unescape(value, version)
        headers.setdefault(name, value)
    return command, headers


def unescape(text: str, version: str) -> str:
    if version == "1.0":
        return text.lstrip(" ")  # Its specification pads the values in its examples.
    try:
        return _ESCAPE.sub(lambda found: _UNESCAPED[found[0]], text)
    except KeyError as error:
        raise invalid(f"a header has the undefined escape {error.args[0]}: write a backslash twice") from None


def escape(text: str, version: str) -> str:
    return text.translate(_ESCAPES[version]) if _SPECIAL.search(text) else text


def encode_headers(headers: Mapping[str, str], version: str) -> bytes:
    if not _SPECIAL.search("".join([*headers, *headers.values()])):
        return "".join([f"{name}:{value}\n" for name, value in headers.items()]).encode()
    lines = [
        escape(name, version).replace(":", "\\c") + ":" + escape(value, version) + "\n"
        for name, value in headers.items()
    ]
    return "".join(lines).encode()


def connected(headers: Headers) -> bytes:
    return b"CONNECTED\n%b\n\0\n" % encode_headers(headers, "1.0")


def receipts(ids: Iterable[Receipt]) -> bytes:
    return b"".join([b"RECEIPT\nreceipt-id:%b\n\n\0\n" % receipt for receipt in ids if receipt is not None])


def error(cause: BrokerError, receipt: Receipt, version: str) -> bytes:
    body = cause.text.replace("\0", "\\0").encode(errors="backslashreplace")
    headers = {"message": body.decode(), "content-type": "text/plain", "content-length": str(len(body))}
    if isinstance(cause, VersionError):
        headers["version"] = ",".join(VERSIONS)
    about = b"" if receipt is None else b"receipt-id:%b\n" % receipt
    return b"ERROR\n%b%b\n%b\0\n" % (about, encode_headers(headers, version), body)


def split(data: bytes) -> Iterator[bytes]:
    """Each frame and heart-beat in what the broker has written."""
    at = 0
    while at < len(data):
        end = at + 1
        if data[at:end] != HEARTBEAT:
            body = data.index(b"\n\n", at) + 2
            length = _CONTENT_LENGTH.search(data, at, body)
            end = body + (int(length[1]) if length else 0) + len(b"\0\n")
        yield data[at:end]
        at = end


def required(headers: Headers, name: str, command: str) -> str:
    if name not in headers:
        raise invalid(f"{command} needs the header {name!r}")
    return headers[name]


def literal(text: str) -> int | bool | str:
    """The integer or boolean that the text spells, or else the text."""
    word = text.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    return int(word) if _INTEGER.fullmatch(word) else text


def integer(headers: Headers, name: str) -> int | None:
    value = literal(headers[name]) if name in headers else None
    if isinstance(value, bool | str):
        raise invalid(f"the header {name} must be an integer, not {headers[name]!r:.80}")
    return value


def boolean(headers: Headers, name: str, default: bool) -> bool:
    value = literal(headers[name]) if name in headers else default
    if not isinstance(value, bool):
        raise invalid(f"the header {name} must be true or false, not {headers[name]!r:.80}")
    return value
