"""The AMQP listener."""

from leveret.amqp.connection import Connection
from leveret.broker.broker import Broker
from leveret.broker.listener import Listener


async def start(broker: Broker, host: str, port: int) -> Listener:
    listener = Listener(broker)
    await listener.listen(host, port, lambda: Connection(broker, listener.clients))
    return listener
