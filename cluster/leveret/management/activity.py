"""Rates and recent history, from a look at every queue's counts every few seconds."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from operator import sub
from typing import cast

from msgspec.structs import astuple

from leveret.machine.queues.queue import QueueRow
from leveret.machine.virtual_host import VirtualHost
from leveret.model.info import Counters
from leveret.node.group import Group
from leveret.node.node import Node

COUNTERS: tuple[str, ...] = Counters.__struct_fields__
DEPTHS = ("ready", "held", "delayed", "parked")

_INTERVAL = 2.0
_PROCESSOR_SHARE = 0.005  # With very many queues the looks are further apart, to stay under this.
_SAMPLES = 300
_QUEUE_TRENDS = 200
_ACKED, _REDELIVERED, _READY, _HELD = map(
    (COUNTERS + DEPTHS).index, ("acked", "redelivered", "ready", "held")
)

Figures = tuple[int, ...]  # The counters, then the depths.
_ZERO: Figures = (0,) * (len(COUNTERS) + len(DEPTHS))


def _figures(row: QueueRow) -> Figures:
    ready = row.ready.count + row.waiting.count
    return (*astuple(row.counters), ready, row.held, row.delayed.count, row.parked.count)


def _sum(figures: Iterable[Figures]) -> Figures:
    return tuple(map(sum, zip(_ZERO, *figures, strict=True)))


class Trend:
    """Only changes are kept, so what is idle costs nothing."""

    def __init__(self, since: float = 0.0) -> None:
        self.since = since
        self.changes: deque[tuple[float, Figures]] = deque(maxlen=_SAMPLES)


class HostActivity:
    def __init__(self, group: Group | None = None) -> None:
        self.group = group
        self.caught_up = False  # The replica has served since it started, so its counters cannot be too low.
        self.totals = _ZERO  # The counters go on counting the queues that were deleted.
        self.change = _ZERO  # In the last interval.
        self.trend = Trend()
        self.queues: dict[int, Figures] = {}
        self.queue_changes: dict[int, Figures] = {}
        self.unacked_since: dict[int, float] = {}  # For queues that have work to do.
        self.serving = False

    def look(self, host: VirtualHost, now: float, serving: bool) -> None:
        before, unacked = self.queues, self.unacked_since
        self.queues = {number: _figures(queue.row) for number, queue in host.queues.by_id.items()}
        changes = {}
        for number, figures in self.queues.items():
            if figures != (earlier := before.pop(number, _ZERO)):
                change = changes[number] = tuple(map(sub, figures, earlier))
                just_taken = figures[_HELD] and not earlier[_HELD] and not change[_REDELIVERED]
                if not (figures[_READY] or figures[_HELD]):
                    unacked.pop(number, None)
                elif change[_ACKED] or just_taken or number not in unacked:
                    unacked[number] = now
        for number in before:
            unacked.pop(number, None)
        deleted = astuple(host.step.host.deleted_queue_counters) + (0,) * len(DEPTHS)
        totals = _sum([deleted, *self.queues.values()])
        total, self.totals = tuple(map(sub, totals, self.totals)), totals
        self.caught_up |= serving
        # What a replica replays while it catches up is not today's traffic.
        self.change, self.queue_changes = (total, changes) if serving and self.serving else (_ZERO, {})
        self.serving = serving
        if self.change != _ZERO:
            self.trend.changes.append((now, self.change))


class Activity:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._hosts: dict[int, HostActivity] = {}  # By group.
        self._times = deque([time.monotonic()], maxlen=_SAMPLES)
        self._interval = _INTERVAL
        self._trends: dict[tuple[int, int], Trend] = {}  # By group and queue; least recently wanted first.
        self._crowded_at = 0.0  # When a queue's change last found no room.

    async def run(self) -> None:
        while True:
            began = time.thread_time()
            self.look()
            await asyncio.sleep(max(_INTERVAL, (time.thread_time() - began) / _PROCESSOR_SHARE))

    def look(self) -> None:
        node, now = self._node, time.monotonic()
        self._interval = max(now - self._times[-1], 0.001)
        self._times.append(now)
        groups = {n: one for n, one in node.groups.running.items() if isinstance(one.machine, VirtualHost)}
        self._hosts = {number: self._get_activity(number, group) for number, group in groups.items()}
        for number, activity in self._hosts.items():
            activity.look(cast(VirtualHost, groups[number].machine), now, not node.problem(number))
        self._trends = {
            (group, queue): trend
            for (group, queue), trend in self._trends.items()
            if group in self._hosts
            and queue in self._hosts[group].queues
            and max(trend.since, trend.changes[-1][0] if trend.changes else 0) >= self._times[0]
        }
        for number, activity in self._hosts.items():
            for queue, change in activity.queue_changes.items():
                if (number, queue) not in self._trends and len(self._trends) >= _QUEUE_TRENDS:
                    self._crowded_at = now
                else:
                    self._trends.setdefault((number, queue), Trend(self._crowded_at)).changes.append(
                        (now, change)
                    )

    def _group(self, vhost: str) -> int:
        catalog = self._node.catalog
        return catalog.vhosts[vhost].group if catalog and vhost in catalog.vhosts else -1

    def of(self, vhost: str) -> HostActivity:
        number = self._group(vhost)
        if (group := self._node.groups.running.get(number)) is None:
            return HostActivity()
        activity = self._hosts[number] = self._get_activity(number, group)
        if not activity.caught_up and not self._node.problem(number):  # Its last sample is of the replay.
            activity.look(cast(VirtualHost, group.machine), self._times[-1], serving=True)
        return activity

    def _get_activity(self, number: int, group: Group) -> HostActivity:
        """A new one if the replica has restarted since the last sample."""
        activity = self._hosts.get(number)
        return activity if activity and activity.group is group else HostActivity(group)

    def totals(self, vhosts: Iterable[str]) -> dict[str, int]:
        return dict(zip(COUNTERS + DEPTHS, _sum(self.of(name).totals for name in vhosts), strict=True))

    def rates(self, vhosts: Iterable[str]) -> dict[str, float]:
        return self._per_second(_sum(self.of(name).change for name in vhosts))

    def queue_rates(self, vhost: str, queue: int) -> dict[str, float]:
        return self._per_second(self.of(vhost).queue_changes.get(queue, _ZERO))

    def queue_rate(self, vhost: str, queue: int, counter: str) -> float:
        return self.of(vhost).queue_changes.get(queue, _ZERO)[COUNTERS.index(counter)] / self._interval

    def _per_second(self, change: Figures) -> dict[str, float]:
        return {name: round(n / self._interval, 1) for name, n in zip(COUNTERS + DEPTHS, change, strict=True)}

    def unacked_for(self, vhost: str, queue: int) -> float:
        """For how many seconds the queue has had work to do, and nothing was acked."""
        return self._times[-1] - self.of(vhost).unacked_since.get(queue, self._times[-1])

    def history(self, vhosts: Iterable[str]) -> dict[str, list[float]]:
        hosts = list(map(self.of, vhosts))
        return self._series([one.trend for one in hosts], _sum(one.totals for one in hosts))

    def queue_history(self, vhost: str, queue: int) -> dict[str, list[float]]:
        key = self._group(vhost), queue
        trend = self._trends[key] = self._trends.pop(key, Trend(self._crowded_at))
        if len(self._trends) > _QUEUE_TRENDS:
            del self._trends[next(iter(self._trends))]
            self._crowded_at = self._times[-1]
        return self._series([trend], self.of(vhost).queues.get(queue, _ZERO))

    def _series(self, trends: list[Trend], latest: Figures) -> dict[str, list[float]]:
        """Columns: `at` in milliseconds since 1970, each counter's rate, and each depth."""
        changes: dict[float, list[Figures]] = {}
        for trend in trends:
            for at, change in trend.changes:
                changes.setdefault(at, []).append(change)
        since = max((trend.since for trend in trends), default=0.0)
        to_wall = time.time() - time.monotonic()
        rows: list[list[float]] = []
        for earlier, at in reversed(list(pairwise(self._times))):
            if at <= since:
                break
            change = _sum(changes[at]) if at in changes else _ZERO
            rates = [n and round(n / (at - earlier), 1) for n in change[: len(COUNTERS)]]
            rows.append([int((at + to_wall) * 1000), *rates, *(max(0, n) for n in latest[len(COUNTERS) :])])
            latest = tuple(map(sub, latest, change))
        return {name: [row[at] for row in rows[::-1]] for at, name in enumerate(("at", *COUNTERS, *DEPTHS))}
