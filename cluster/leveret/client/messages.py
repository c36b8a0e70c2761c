"""What is published, and what is delivered."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct, structs

from leveret.model.fields import plain_table, typed_table
from leveret.model.properties import Properties
from leveret.v1 import contents_pb2
from leveret.v1.values import parse_properties, serialize_properties


class Message(Struct, gc=False):
    """`headers` are plain Python values, and are added to any that `properties` has."""

    key: str
    body: bytes
    exchange: str = ""
    headers: Mapping[str, object] | None = None
    properties: Properties | None = None

    def serialized_properties(self) -> bytes:
        properties = self.properties or Properties()
        if self.headers:
            headers = (properties.headers or {}) | typed_table(self.headers)
            properties = structs.replace(properties, headers=headers)
        return serialize_properties(properties)


class Queued(Struct, gc=False):
    """A message that came from a queue."""

    body: bytes
    key: str
    exchange: str
    redelivered: bool
    delivery_count: int  # Earlier deliveries that failed.
    serialized_properties: bytes

    @property
    def properties(self) -> Properties:
        """With each header's exact type, so that it can be published again unchanged."""
        return parse_properties(self.serialized_properties)

    @property
    def headers(self) -> dict[str, Any]:
        return plain_table(self.properties.headers or {})


class Delivery(Queued, gc=False):
    session: int
    tag: int


class Browsed(Queued, gc=False):
    """Times are milliseconds since 1970, or 0 for none."""

    id: int
    state: str
    enqueued_at: int
    due_at: int  # When a delayed message becomes ready, or a held one is taken back.
    expires_at: int
    reason: str  # Why it is parked.
    holder: str


def read_browsed(found: contents_pb2.Browsed) -> Browsed:
    message = found.message
    return Browsed(
        message.body,
        message.routing_key,
        message.exchange,
        found.redelivered,
        found.delivery_count,
        message.properties.SerializeToString(),
        found.id,
        found.state,
        found.enqueued_at,
        found.due_at,
        found.expires_at,
        found.reason,
        found.holder,
    )


def read_deliveries(deliveries: Iterable[Any], session: int) -> list[Delivery]:
    return [
        Delivery(
            d.body, d.routing_key, d.exchange, d.redelivered, d.delivery_count, d.properties, session, d.tag
        )
        for d in deliveries
    ]


def tags_by_session(deliveries: Iterable[Delivery]) -> dict[int, list[int]]:
    tags: dict[int, list[int]] = {}
    for delivery in deliveries:
        tags.setdefault(delivery.session, []).append(delivery.tag)
    return tags
