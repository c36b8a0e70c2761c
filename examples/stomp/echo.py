"""A stomp.py worker that returns each message to its reply-to, exactly once, through any failover.

python examples/stomp/echo.py QUEUE [HOST:PORT ...]
"""

import sys
import threading
from contextlib import suppress

import stomp

OF_THE_DELIVERY = ("destination", "subscription", "message-id", "ack", "redelivered", "content-length")


class Echo(stomp.ConnectionListener):
    def __init__(self, connection):
        self.connection = connection
        self.lost = threading.Event()

    def on_message(self, frame):
        headers = {name: value for name, value in frame.headers.items() if name not in OF_THE_DELIVERY}
        with suppress(stomp.exception.NotConnectedException, OSError):  # The message will come again.
            transaction = self.connection.begin()
            if reply_to := headers.pop("reply-to", None):
                self.connection.send(reply_to, frame.body, headers=headers, transaction=transaction)
            self.connection.ack(frame.headers["ack"], transaction=transaction)
            self.connection.commit(transaction)

    def on_error(self, frame):
        print(frame.headers["message"], file=sys.stderr)

    def on_disconnected(self):
        self.lost.set()


queue, *addresses = sys.argv[1:]
nodes = [(host, int(port)) for host, port in (one.split(":") for one in addresses or ["127.0.0.1:61613"])]
while True:
    for node in nodes:
        connection = stomp.Connection12([node], vhost="/", heartbeats=(10_000, 10_000), auto_decode=False)
        connection.set_listener("echo", echo := Echo(connection))
        with suppress(stomp.exception.StompException, OSError):
            connection.connect("guest", "guest", wait=True)
            connection.subscribe(f"/queue/{queue}", "echo", "client-individual", {"prefetch-count": 20})
            print("connected to {}:{}".format(*node), flush=True)
            echo.lost.wait()
    threading.Event().wait(1)
