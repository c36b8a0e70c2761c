"""A node's settings: defaults, then a TOML file, then LEVERET_* variables."""

import difflib
import ipaddress
import logging
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from leveret.model.paths import parse_local_path
from leveret.node.addresses import NODE_NAME, PEER_PORT, parse_address
from leveret.node.sockets import is_loopback_name

log = logging.getLogger(__name__)

PREFIX = "LEVERET_"
DEFAULT_PORTS = {"grpc": 7672, "amqp": 5672, "http": 15672, "stomp": 61613, "peer": PEER_PORT}
MIN_SECRET_LENGTH = 16

Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
Text = Annotated[str, msgspec.Meta(min_length=1)]
NodeName = Annotated[str, msgspec.Meta(pattern=NODE_NAME)]
FrontEnd = Literal["grpc", "amqp", "http", "stomp"]
Size = Annotated[int, msgspec.Meta(ge=0)]

_SIZES = ("max_message_size", "disk_free_limit", "memory_limit")
_TABLES = ("peers", "advertised_ports")
_LISTS = (
    "websocket_origins",
    "tls_listeners",
    "tls_client_certificates",
    "trusted_proxies",
    "proxy_protocol_listeners",
)
_PATHS = (
    "data_dir",
    "pid_file",
    "secret_file",
    "admin_password_file",
    "tls_cert_file",
    "tls_key_file",
    "tls_ca_file",
)
_UNITS = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")  # As in UTF-16 without a BOM, or terminal output.
_MIN_TYPO_SIMILARITY = 0.8
_CLIENT_VARIABLES = ("LEVERET_URL", "LEVERET_FROM")

# Kubernetes sets these for each Service, and Docker for each link, whose name is or begins with "leveret".
# NAME_PORT and NAME_NAME can have the name of a setting, so they are recognized by their values.
_SERVICE_LINK_VARIABLE = re.compile(
    r"""
    \w+_PORT=(tcp|udp|sctp)://.*
    | \w+_NAME=/[^/]+/[^/]+
    | \w+_(SERVICE_HOST | SERVICE_PORT(_\w+)? | PORT_[0-9]+_(TCP|UDP|SCTP)(_\w+)? | ENV_[^=]+)=.*
    """,
    re.VERBOSE | re.DOTALL,
)


class ConfigError(Exception):
    """A setting is wrong. The message names where it came from."""


class Config(msgspec.Struct, frozen=True, kw_only=True):
    """docs/configuration.md describes each key."""

    name: NodeName = "node1"
    data_dir: Text = "leveret-data"
    pid_file: str = ""
    host: Text = "127.0.0.1"
    grpc_port: Port = DEFAULT_PORTS["grpc"]
    amqp_port: Port = DEFAULT_PORTS["amqp"]
    http_port: Port = DEFAULT_PORTS["http"]
    stomp_port: Port = DEFAULT_PORTS["stomp"]
    peer_port: Port = DEFAULT_PORTS["peer"]
    advertised_host: str = ""
    advertised_ports: dict[FrontEnd, Port] = {}
    websocket_origins: list[Text] = []
    trusted_proxies: list[Text] = []
    proxy_protocol_listeners: list[FrontEnd] = []
    peers: dict[NodeName, str] = {}
    secret: str = ""
    secret_file: str = ""
    peer_encryption: bool = True
    admin_user: str = ""
    admin_password: str = ""
    admin_password_file: str = ""
    tls_cert_file: str = ""
    tls_key_file: str = ""
    tls_ca_file: str = ""
    tls_listeners: list[Literal[FrontEnd, "peer"]] | None = None
    tls_client_certificates: list[FrontEnd] = []
    tls_certificate_login: bool = False
    max_message_size: Annotated[int, msgspec.Meta(ge=1, le=64 << 20)] = 16 << 20
    max_connections: Annotated[int, msgspec.Meta(ge=1)] = 20_000
    disk_free_limit: Size = 256 << 20
    memory_limit: Size | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_json: bool = False

    def __repr__(self) -> str:  # The generated one would show the secrets.
        return f"<Config of {self.name}>"

    def port(self, listener: str) -> int:
        return int(getattr(self, f"{listener}_port"))

    def uses_tls(self, listener: str) -> bool:
        return bool(self.tls_cert_file) and (self.tls_listeners is None or listener in self.tls_listeners)

    def peer_addresses(self) -> dict[str, tuple[str, int]]:
        """Where this node dials each of the others."""
        return {name: parse_address(text or name) for name, text in self.peers.items() if name != self.name}


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Config)}


def load(path: Path | None, environment: Mapping[str, str]) -> Config:
    from_file = _from_file(path) if path else {}
    from_environment = read_environment(environment)
    for key in ("secret", "admin_password"):
        pair = (key, f"{key}_file")
        for source in (from_file, from_environment):
            if all(source.get(each) for each in pair):
                raise ConfigError(f"set either {key} or {key}_file, not both")
        if any(each in from_environment for each in pair):
            from_file = {name: value for name, value in from_file.items() if name not in pair}
    values = from_file | from_environment
    for key in ("secret", "admin_password"):
        if file := values.get(f"{key}_file"):
            values[key] = _read(Path(file), f"{key}_file").strip()
            if not values[key]:
                raise ConfigError(f"{key}_file {file} is empty")
            if match := _CONTROL_CHARACTER.search(values[key]):
                raise ConfigError(
                    f"{key}_file {file} contains the control character {match[0]!r}: "
                    "save it as plain UTF-8 text"
                )
    config = Config(**values)
    try:
        _check_together(config, named="name" in values)
        _check_tls(config)
        _check_peer_encryption(config)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}" if path else error) from None
    return config


def _read(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{what} {path} is not UTF-8 text: save it as UTF-8") from None


def _from_file(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(_read(path, "the configuration file"))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}") from None
    values = {}
    for key, value in document.items():
        if key not in _TYPES:
            raise ConfigError(f"{path}: unknown key {key!r}; the nearest is {_nearest(key, _TYPES)!r}")
        values[key] = _convert(key, value, f"{path}: {key}", strict=True)
        if key in _PATHS and value:
            values[key] = _parse_path(value, path.parent, f"{path}: {key}")
    return values


def read_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    """The settings that its variables give, by key."""
    keys = {PREFIX + key.upper(): key for key in _TYPES}
    values = {}
    for variable, text in environment.items():
        if not variable.startswith(PREFIX) or not text.strip():
            continue
        if _SERVICE_LINK_VARIABLE.fullmatch(f"{variable}={text}"):
            continue
        if key := keys.get(variable):
            values[key] = _convert(key, text.strip(), variable, strict=False)
            if key in _PATHS:
                values[key] = _parse_path(values[key], Path(), variable)
        elif variable not in _CLIENT_VARIABLES:
            _report_unknown_variable(variable)
    return values


def _report_unknown_variable(variable: str) -> None:
    """A misspelt setting is an error. Any other name may belong to a script that shares the environment."""
    name = variable.removeprefix(PREFIX).lower()
    nearest_key = _nearest(name, _TYPES)
    message = f"unknown variable {variable}; the nearest is {PREFIX}{nearest_key.upper()}"
    if difflib.SequenceMatcher(None, name, nearest_key).ratio() >= _MIN_TYPO_SIMILARITY:
        raise ConfigError(message)
    log.warning("ignoring %s", message)


def _parse_path(text: str, base_directory: Path, source: str) -> str:
    try:
        return str(parse_local_path(text, base_directory))
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None


def _nearest(word: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(valid), n=1, cutoff=0)[0]


def _convert(key: str, value: Any, where: str, strict: bool) -> Any:
    try:
        if key in _SIZES and isinstance(value, str | float):
            value = _size(str(value))
        elif key in _LISTS and not strict:
            value = [item.strip() for item in value.split(",") if item.strip()]
        elif key in _TABLES and not strict:
            pairs = (item.partition("=") for item in value.split(",") if item.strip())
            value = {name.strip(): text.strip() for name, _, text in pairs}
        for name in value if key in _TABLES and isinstance(value, dict) else ():
            if name in _TYPES and name not in ("host", "name"):
                raise ValueError(f"the key {name!r} belongs above the [{key}] line")
        if key == "name" and isinstance(value, str) and not re.match(NODE_NAME, value):
            raise ValueError(
                f"{value!r} must be 1 to 63 ASCII letters, digits, '.', '_' or '-', "
                "and start with a letter or digit"
            )
        value = msgspec.convert(value, _TYPES[key], strict=strict)
        if key == "peers":
            for name, text in value.items():
                parse_address(text or name)
        elif key == "trusted_proxies":
            value = [_parse_proxy_network(text) for text in value]
        elif key in ("host", "advertised_host"):
            value = value.removeprefix("[").removesuffix("]")
    except (msgspec.ValidationError, ValueError) as error:
        raise ConfigError(f"{where}: {error}") from None
    return value


def _parse_proxy_network(text: str) -> str:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address or a network such as 10.0.0.0/24") from None
    if not network.prefixlen:
        raise ValueError(f"{text!r} would let every client choose its own address: list the proxies only")
    return str(network)


def _size(text: str) -> int:
    match = re.fullmatch(r"([0-9]+) *([kmg]i?b)?", text.lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 1048576, 512MiB or 2GB")
    return int(match[1]) * _UNITS.get(match[2], 1)


def _check_together(config: Config, named: bool) -> None:
    if config.peers and not (named and config.name in config.peers):
        raise ConfigError(f"set name (LEVERET_NAME) to this node's entry in peers: {', '.join(config.peers)}")
    if (len(config.peers) > 1 or config.secret) and len(config.secret) < MIN_SECRET_LENGTH:
        raise ConfigError(
            f"the nodes of a cluster share a secret of at least {MIN_SECRET_LENGTH} characters: "
            "set secret (LEVERET_SECRET) or secret_file (LEVERET_SECRET_FILE)"
        )
    if bool(config.admin_user) != bool(config.admin_password):
        raise ConfigError("set admin_user together with admin_password or admin_password_file")
    if config.proxy_protocol_listeners and not config.trusted_proxies:
        raise ConfigError("proxy_protocol_listeners needs the addresses of the proxies in trusted_proxies")
    listeners: dict[int, str] = {}
    for listener in DEFAULT_PORTS:
        if (other := listeners.setdefault(config.port(listener), listener)) != listener:
            raise ConfigError(f"{other}_port and {listener}_port are both {config.port(listener)}")


def _check_peer_encryption(config: Config) -> None:
    if config.peer_encryption:
        return
    if config.uses_tls("peer"):
        raise ConfigError(
            "peer_encryption = false contradicts tls_cert_file: leave peer out of tls_listeners"
        )
    hosts = {"host": config.host} | {
        f"peers.{name}": host for name, (host, _) in config.peer_addresses().items()
    }
    for key, host in hosts.items():
        if not is_loopback_name(host):
            raise ConfigError(
                f"peer_encryption = false needs loopback addresses for host and all peers, "
                f"but {key} is {host!r}"
            )


def _check_tls(config: Config) -> None:
    """A setting that would quietly protect nothing is a mistake."""
    given = [key for key in _TYPES if key.startswith("tls_") and getattr(config, key)]
    if given and not (config.tls_cert_file and config.tls_key_file):
        raise ConfigError(f"{given[0]} needs both tls_cert_file and tls_key_file; `leveret tls` makes them")
    for listener in config.tls_client_certificates:
        if not config.uses_tls(listener):
            raise ConfigError(f"{listener} is in tls_client_certificates, but not in tls_listeners")
    if config.tls_certificate_login and not config.tls_client_certificates:
        raise ConfigError("tls_certificate_login needs the listeners to be named in tls_client_certificates")
    if not config.tls_ca_file and (
        config.tls_client_certificates or (config.secret and config.uses_tls("peer"))
    ):
        raise ConfigError("set tls_ca_file, against which the certificates of peers and clients are checked")
