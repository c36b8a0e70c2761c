"""What the two streams share: one task reads requests while another writes responses."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any

from leveret.broker.connection import Connection
from leveret.model.errors import BrokerError
from leveret.rpc.incoming import Incoming
from leveret.v1 import metadata


class Stream(ABC):
    def __init__(self, connection: Connection, call: Incoming) -> None:
        self._connection = connection
        self._call = call
        self._wake_writer = asyncio.Event()
        self._error: BaseException | None = None

    @abstractmethod
    async def _read_requests(self) -> None:
        """The stream ends when this does, once what is owed has been written."""

    @abstractmethod
    def _next_response(self) -> Any:
        """None if there is none yet."""

    def _owes_response(self) -> bool:
        return False

    def _fail(self, error: BrokerError) -> None:
        self._error = self._error or error
        self._reading.cancel()

    async def run(self) -> None:
        self._reading = reading = asyncio.create_task(self._read_requests())
        reading.add_done_callback(self._done_reading)
        self._connection.on_shut = self._fail
        try:
            self._call.begin({metadata.ACCEPTED: "1"})
            while True:
                self._wake_writer.clear()
                if (response := self._next_response()) is not None:
                    await self._call.write(response.SerializeToString())
                elif reading.done() and not self._owes_response():
                    break
                else:
                    await self._wake_writer.wait()
        finally:
            reading.cancel()
        self._done_reading(reading)
        if self._error:
            raise self._error

    def _done_reading(self, reading: "asyncio.Task[None]") -> None:
        if not reading.cancelled() and (error := reading.exception()):
            self._error = self._error or error
        self._wake_writer.set()
