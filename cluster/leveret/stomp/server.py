"""The STOMP listener."""

from functools import partial

from leveret.broker.broker import Broker
from leveret.broker.listener import Listener
from leveret.broker.tls import Tls
from leveret.stomp.connection import Connection


async def start(broker: Broker, host: str, port: int, tls: Tls | None = None) -> Listener:
    listener = Listener(broker)
    accept = partial(Connection, broker, listener.clients)
    broker.relay.accept("stomp", accept)
    await listener.listen(host, port, accept, tls)
    return listener
