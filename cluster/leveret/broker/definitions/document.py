"""The shape of a definitions file. The HTTP API takes each of its objects in the same shape."""

import json
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from leveret.model.errors import BrokerError, Code

T = TypeVar("T")

MAX_BYTES = 32 << 20

# Erlang writes an empty object as an empty array.
Object = dict[str, Any] | tuple[()] | None

Tags = list[str] | str | None  # A string is a comma-separated list.

INSIDE_VHOST = ("parameters", "policies", "exchanges", "queues", "bindings")


def parse(data: bytes, kind: type[T], what: str) -> T:
    """Numbers and booleans may be quoted, as RabbitMQ's own tools send them."""
    try:
        return msgspec.json.decode(data.decode("utf-8-sig"), type=kind, strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        reason = str(error)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        reason = _describe_malformed_json(data) or str(error)
    raise BrokerError(Code.INVALID, f"cannot read {what}: {reason}")


def _describe_malformed_json(data: bytes) -> str:
    """Names the encoding or the line, where msgspec reports only a byte offset. Empty if neither is known."""
    if not (encoding := json.detect_encoding(data)).startswith("utf-8"):
        return f"the encoding is {encoding.upper()}: save the file as UTF-8"
    try:
        # This parser accepts NaN and Infinity, which are not JSON. In lower case it reports their position.
        json.loads(
            data.decode("utf-8-sig").replace("NaN", "nan").replace("Infinity", "infinity"), parse_int=str
        )
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        return f"line {line_number} is not valid UTF-8: save the file as UTF-8"
    except json.JSONDecodeError as error:
        return f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
    except RecursionError as error:
        return str(error)
    return ""


def split_tags(tags: Tags) -> list[str] | None:
    if isinstance(tags, str):
        return [tag for tag in map(str.strip, tags.split(",")) if tag]
    return tags


class User(Struct, omit_defaults=True):
    name: str = ""
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: Tags = None
    limits: dict[str, int] | tuple[()] | None = None


class VhostMetadata(Struct, omit_defaults=True):
    description: str | None = None
    tags: Tags = None
    default_queue_type: str | None = None
    protected_from_deletion: bool | None = None


class Vhost(Struct, omit_defaults=True):
    """RabbitMQ writes some of the metadata beside `metadata` too. That copy takes precedence."""

    name: str
    description: str | None = None
    tags: Tags = None
    default_queue_type: str | None = None
    metadata: VhostMetadata | tuple[()] | None = None
    limits: Any = None


class Permission(Struct):
    configure: str
    write: str
    read: str
    user: str = ""
    vhost: str = ""


class TopicPermission(Struct):
    exchange: str
    write: str
    read: str
    user: str = ""
    vhost: str = ""


class Parameter(Struct):
    name: str
    value: Any
    component: str = ""
    vhost: str | None = None


class Policy(Struct):
    pattern: str
    definition: Object
    name: str = ""
    vhost: str | None = None
    apply_to: str | None = field(default="all", name="apply-to")
    priority: int = 0


class Queue(Struct):
    name: str = ""
    vhost: str | None = None
    durable: bool = True
    auto_delete: bool = False
    arguments: Object = {}


class Exchange(Struct):
    name: str = ""
    vhost: str | None = None
    type: str = "direct"
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Object = {}


class Binding(Struct):
    source: str = ""
    vhost: str | None = None
    destination: str = ""
    destination_type: Literal["queue", "exchange"] = "queue"
    routing_key: str = ""
    arguments: Object = {}


class Document(Struct):
    leveret_version: str | None = None
    users: list[User] = []
    vhosts: list[Vhost] = []
    permissions: list[Permission] = []
    topic_permissions: list[TopicPermission] = []
    parameters: list[Parameter] = []
    global_parameters: list[Parameter] = []
    policies: list[Policy] = []
    queues: list[Queue] = []
    exchanges: list[Exchange] = []
    bindings: list[Binding] = []
    # Only in the export of one virtual host.
    metadata: VhostMetadata | tuple[()] | UnsetType | None = UNSET
    limits: Any = UNSET
