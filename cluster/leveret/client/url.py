"""The address of a cluster: grpc://USER:PASSWORD@HOST:PORT,HOST:PORT/VHOST.

With grpcs:// it uses TLS, and may end in ?ca=FILE&cert=FILE&key=FILE.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

DEFAULT_PORT = 7672
DEFAULT_URL = f"grpc://guest:guest@127.0.0.1:{DEFAULT_PORT}"

# urlsplit alone cannot read a list of hosts.
_URL = re.compile(
    r"grpc(?P<tls>s)?://(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?(?P<nodes>[^/@?]+)"
    r"(?:/(?P<vhost>[^@?]*))?(?:\?(?P<query>.*))?"
)


class TlsFiles(NamedTuple):
    ca: str = ""  # With none, the system's authorities are trusted.
    cert: str = ""
    key: str = ""


@dataclass(frozen=True)
class Url:
    nodes: tuple[str, ...]
    user: str  # Empty when the certificate is the login.
    password: str = field(repr=False)
    vhost: str
    tls: TlsFiles | None = None

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Raises ValueError, which never quotes the text: it may hold a password."""
        match = _URL.fullmatch(text.strip())
        if match is None:
            raise ValueError(
                "the URL must look like grpc://USER:PASSWORD@HOST:PORT,HOST:PORT/VHOST, "
                "with any '/', '?' or '@' inside a part percent-encoded"
            )
        if match["query"] is not None and not match["tls"]:
            raise ValueError("only a grpcs:// URL takes options; write a '?' in a name as %3F")
        tls = _tls_files(match["query"] or "") if match["tls"] else None
        unnamed = ("", "") if tls and tls.cert else ("guest", "guest")
        user, password = unnamed if match["user"] is None else (match["user"], match["password"])
        return cls(
            nodes=tuple(_node(part, number) for number, part in enumerate(match["nodes"].split(","), 1)),
            user=unquote(user),
            password=unquote(password or ""),
            vhost=unquote(match["vhost"] or "/"),
            tls=tls,
        )


def _tls_files(query: str) -> TlsFiles:
    options = (option.partition("=") for option in query.split("&") if option)
    files = {name: unquote(file) for name, _, file in options}
    if not all(name in TlsFiles._fields and file for name, file in files.items()):
        raise ValueError("the URL's options are ca=FILE, cert=FILE and key=FILE")
    if ("cert" in files) != ("key" in files):
        raise ValueError("the URL must have both cert=FILE and key=FILE, or neither")
    return TlsFiles(**files)


def _node(text: str, number: int) -> str:
    try:
        parts = urlsplit(f"//{text.strip()}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host:
        raise ValueError(f"node {number} in the URL must be HOST or HOST:PORT, with a port up to 65535")
    return f"{f'[{host}]' if ':' in host else host}:{port or DEFAULT_PORT}"
