"""The address of a client that may be behind a proxy.

Only a trusted proxy can state its client's address. Any client can add a forwarding header, but that only
loses it the rights of loopback. Where a proxy on loopback has a client whose address is not known, the
client's host is `via-` and the proxy's address, which is not an IP address and so never loopback.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_network

from leveret.node.addresses import parse_address
from leveret.node.sockets import is_loopback, parse_ip_address

_UNKNOWN_CLIENT_PREFIX = "via-"
_FORWARDING_HEADER = re.compile(r"forwarded|(real|client|connecting)[-_]?ip|^via$|^x-envoy-", re.IGNORECASE)
_ADDRESS_HEADERS = ("x-forwarded-for", "forwarded", "x-real-ip")
_FORWARDED_FOR = re.compile(r'(?:^|;)\s*for="?([^";]*)', re.IGNORECASE)
_MAX_HOP_COUNT = 16  # Of one header, from its end: a client can make the start of the list any length.


class Proxies:
    def __init__(self, networks: Iterable[str] = (), proxy_protocol_ports: Collection[int] = ()) -> None:
        self.networks = [ip_network(network) for network in networks]
        self.proxy_protocol_ports = proxy_protocol_ports  # Where a trusted proxy must send a PROXY header.

    def is_trusted(self, host: str) -> bool:
        address = parse_ip_address(host)
        return address is not None and any(address in network for network in self.networks)

    def get_client_host(self, socket_host: str, headers: Iterable[tuple[str, str]]) -> str:
        """Of an HTTP request or a gRPC call with these `headers`, on a socket from `socket_host`."""
        forwarding_headers = [(name.lower(), value) for name, value in headers if _is_forwarding_header(name)]
        if not forwarding_headers:
            return socket_host
        proxy_host = socket_host.removeprefix(_UNKNOWN_CLIENT_PREFIX)
        if not self.is_trusted(proxy_host):
            return mask_loopback(proxy_host)
        # A proxy passes on the headers that it does not set itself, so the client may have written any of
        # them. An address is used only if all agree.
        client_hosts = {
            self._find_client(proxy_host, _parse_hops(name, ",".join(values)))
            for name in _ADDRESS_HEADERS
            if (values := [value for header_name, value in forwarding_headers if header_name == name])
        }
        return client_hosts.pop() if len(client_hosts) == 1 else mask_loopback(proxy_host)

    def _find_client(self, proxy_host: str, hops: list[str]) -> str:
        """Each proxy appends its own client to `hops`, so the last one that is not trusted is the client."""
        host = proxy_host
        for hop in reversed(hops):
            if not self.is_trusted(host):
                break
            host = accept_client_host(host, hop)
            if parse_ip_address(host) != parse_ip_address(hop):
                break
        # A proxy that passes headers through would let any client claim loopback.
        return mask_loopback(proxy_host) if is_loopback(host) else host


def accept_client_host(proxy_host: str, stated_host: str) -> str:
    """The host of a client that a trusted proxy has stated. Another machine's loopback is not this one's."""
    address = parse_ip_address(stated_host)
    if address is None or (address.is_loopback and not is_loopback(proxy_host)):
        return mask_loopback(proxy_host)
    return str(address)


def mask_loopback(proxy_host: str) -> str:
    """The host of an unknown client of the proxy at `proxy_host`."""
    return _UNKNOWN_CLIENT_PREFIX + proxy_host if is_loopback(proxy_host) else proxy_host


@lru_cache(maxsize=256)
def _is_forwarding_header(name: str) -> bool:
    return _FORWARDING_HEADER.search(name) is not None


def _parse_hops(name: str, value: str) -> list[str]:
    hops = value.rsplit(",", _MAX_HOP_COUNT)[-_MAX_HOP_COUNT:]
    if name == "forwarded":
        hops = [match[1] if (match := _FORWARDED_FOR.search(hop)) else "" for hop in hops]
    return [_strip_port(hop.strip()) for hop in hops]


def _strip_port(hop: str) -> str:
    """A bare IPv6 address has no port. A zone is dropped too: it is free text of the sender's."""
    with suppress(ValueError):
        hop = parse_address(hop)[0]
    return hop.partition("%")[0]
