"""Publishes from the suite's own process, for a fault that needs many confirmed messages at one moment."""

import asyncio
import contextlib
import itertools
import random
from pathlib import Path

from chaos.history import Opened, Recorder
from chaos.protocols import Access, grpc
from chaos.session import Client, Draft, Session
from leveret.client import BrokerError

BATCH_SIZE = 100


class BulkPublisher:
    def __init__(self, access: Access, record: Recorder, drain_signal: Path) -> None:
        self._access = access
        self._record = record
        self._drain_signal = drain_signal
        self._client_numbers = itertools.count(1)

    async def publish_messages(self, node: int, draft: Draft, message_count: int) -> bool:
        """Records the publishes in the history, and returns whether all were confirmed.

        Each call is a new client, because messages that pass through different queues have no common order.
        """
        name, access = f"bulk-publisher{next(self._client_numbers)}", self._access
        client = Client(name, random.Random(name), self._record, 1, self._drain_signal, access, node)
        self._record(Opened(session_id := client.new_id("s"), name, "grpc", node))
        batch = [draft] * BATCH_SIZE
        async with grpc.connect(access, node) as connection:
            session = Session(client, session_id, connection)
            confirms = [session.publish(batch) for _ in range(message_count // BATCH_SIZE)]
            with contextlib.suppress(BrokerError, TimeoutError):
                await asyncio.gather(*confirms)
                return True
        return False
