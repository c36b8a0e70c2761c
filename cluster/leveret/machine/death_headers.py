"""The headers that record a dead letter's history. Consumers and dead-letter routing see the same ones."""

from leveret.machine.span import Death, Trail
from leveret.model.fields import Field, Table, typed_table
from leveret.model.message import Message
from leveret.model.properties import Properties


def add_death_headers(properties: Properties, message: Message, trail: Trail) -> None:
    """Changes `properties`, which are the decoded properties of `message`."""
    headers = properties.headers = properties.headers or {}
    copies = [item.value for item in headers.get("CC", Field("A", [])).value]
    entries = [_describe_death(death, message, copies, properties.expiration) for death in trail.deaths]
    headers["x-death"] = Field("A", [Field("F", entry) for entry in entries])
    for which, death in (("first", trail.first), ("last", trail.deaths[0])):
        exchange = message.exchange if death.exchange is None else death.exchange
        for name, value in (("exchange", exchange), ("queue", death.queue), ("reason", death.reason)):
            headers[f"x-{which}-death-{name}"] = Field("S", value)
    properties.expiration = None


def _describe_death(death: Death, message: Message, copies: list[object], expiration: str | None) -> Table:
    as_published = death.exchange is None
    entry = {
        "count": death.count,
        "reason": death.reason,
        "queue": death.queue,
        "time": Field("T", death.time // 1000),
        "exchange": message.exchange if as_published else death.exchange,
        "routing-keys": [message.key, *(k for k in copies if isinstance(k, str))]
        if death.key is None
        else [death.key],
    }
    if as_published and expiration is not None:
        entry["original-expiration"] = expiration
    return typed_table(entry)
