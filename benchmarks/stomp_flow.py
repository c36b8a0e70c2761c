"""A flow over raw STOMP, on one queue. Each SEND asks for a receipt, and each MESSAGE gets its own ACK."""

import re
from typing import Self

from benchmarks.flow import Flow, Plan, Traffic
from benchmarks.ledger import Ledger
from benchmarks.link import Link, Script
from benchmarks.stage import Stage
from benchmarks.topology import declare_flow

_RECEIPT = re.compile(rb"RECEIPT\nreceipt-id:([0-9]+)\n")
_ACK = re.compile(rb"\nack:([^\n]+)")


class StompLink(Link):
    """No body has a NUL, so one ends every frame."""

    ledger: Ledger

    @classmethod
    async def open(cls, stage: Stage, node: int) -> Self:
        link = await cls.dial(stage, stage.port("stomp", node))
        await link.call(b"CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n\0")
        return link

    async def call(self, frame: bytes) -> None:
        self.write(frame)
        await self.replies.get()

    def read(self, data: bytes) -> bytes:
        *frames, rest = data.split(b"\0")
        if self.published and (receipts := _RECEIPT.findall(data, 0, len(data) - len(rest))):
            self.confirmed(map(int, receipts))
            if len(receipts) == len(frames):
                return rest
        acks, bodies = [], []
        for frame in frames:
            head, _, body = frame.partition(b"\n\n")
            if ack := _ACK.search(head):
                acks.append(b"ACK\nid:%b\n\n\0" % ack[1])
                bodies.append(body)
            elif head.lstrip().startswith(b"ERROR"):
                raise RuntimeError(f"the broker sent {frame!r}")
            else:
                self.replies.put_nowait(frame)
        if bodies:
            self.ledger.add(bodies)
            self.write(b"".join(acks))
        return rest


class StompTraffic(Traffic):
    def __init__(self, flow: Flow, stage: Stage, ack: str = "client-individual") -> None:
        super().__init__(flow, stage)
        self._ack = ack.encode()
        self._destination = b"destination:/amq/queue/%b\n" % self.queues[0].encode()
        self._ends = [filler + b"\0" for filler in self.bodies.fillers]

    async def open(self) -> None:
        await declare_flow(self)
        self._publisher, self._reader = [await StompLink.open(self.stage, node) for node in range(2)]
        self._reader.ledger = self.ledgers[0]
        self.stage.tidying.callback(self._reader.abort)

    async def subscribe(self) -> None:
        options = b"id:0\nack:%b\nprefetch-count:%d\nreceipt:0\n" % (self._ack, self.flow.prefetch)
        await self._reader.call(b"SUBSCRIBE\n%b%b\n\0" % (self._destination, options))

    def script(self, publisher: int, plan: Plan) -> Script:
        start = b"SEND\n%bpersistent:true\ncontent-length:%d\n" % (self._destination, self.flow.size)
        script: Script = []
        for receipt, (_, number, name) in enumerate(plan, self._publisher.published + 1):
            headers = self.flow.properties(number)["headers"] if self.flow.properties else {}
            own = "".join([f"{key}:{value}\n" for key, value in headers.items()]).encode()
            script += (
                b"%b%breceipt:%d\n\n%b" % (start, own, receipt, name),
                self._ends[number % len(self._ends)],
            )
        return script

    async def publish(self, publisher: int, script: Script) -> None:
        await self._publisher.publish(script, self.flow.window)
