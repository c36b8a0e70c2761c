"""An administrator's backups, and the way past an entry that stops every replica of a virtual host."""

import asyncio
import logging
import secrets
from functools import partial
from typing import NamedTuple

from leveret.broker.inquiry import Inquiry
from leveret.broker.line import resolve
from leveret.machine import catalog_commands
from leveret.machine.catalog import CATALOG_GROUP
from leveret.machine.catalog_commands import Placement
from leveret.model import commands
from leveret.model.errors import BrokerError, Code
from leveret.model.names import check_named
from leveret.node.backup import Backup
from leveret.node.node import Node

log = logging.getLogger(__name__)

_IDLE_SECONDS = 60
_AT_ONCE = 4


class _Question(NamedTuple):
    group: int
    entry: int
    holding: bool | None  # Whether to hold the entry back. None only asks.


class _Standing(NamedTuple):
    applied: int | None  # None if it has stopped at an index that nobody noted.
    stopped: bool = False  # On the next entry.


class Rescue:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._backups: dict[str, tuple[Backup, asyncio.TimerHandle]] = {}  # By cursor.
        self._inquiry = Inquiry(node, "standing", (_Question, _Standing), self._standing)

    async def read_backup(self, vhost: str, backup_id: str, cursor: str) -> tuple[bytes, str, float]:
        """A piece, the cursor for the next, and the progress. A cursor serves once."""
        if cursor and cursor not in self._backups:
            raise BrokerError(Code.CONFLICT, f"{self._node.name} has no such backup under way: take it again")
        if cursor:
            backup, timer = self._backups.pop(cursor)
            timer.cancel()
        else:
            backup = await self._begin(vhost, backup_id)
        try:
            piece = backup.read()
        except BaseException:
            backup.close()
            raise
        if not piece:
            backup.close()
            return b"", "", 1.0
        cursor = secrets.token_hex(16)
        timer = asyncio.get_running_loop().call_later(
            _IDLE_SECONDS, lambda: self._backups.pop(cursor)[0].close()
        )
        self._backups[cursor] = backup, timer
        return piece, cursor, backup.progress

    async def _begin(self, vhost: str, backup_id: str) -> Backup:
        node = self._node
        check_named("backup's id", backup_id)
        if len(self._backups) >= _AT_ONCE:
            raise BrokerError(Code.LIMIT, f"{node.name} has {_AT_ONCE} backups under way")
        await node.change_catalog(catalog_commands.Barrier())
        number = (await node.founded_catalog()).vhost(vhost).group if vhost else CATALOG_GROUP
        if number not in node.groups.running:
            raise BrokerError(Code.CONFLICT, f"{node.name} runs no replica of virtual host {vhost!r}")
        group = await node.serving(number, f"virtual host {vhost!r}")
        if vhost:  # So that it has all that was confirmed through other nodes.
            answer: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            group.lease.submit(commands.Barrier(), partial(resolve, answer))
            await answer
        backup = Backup(group, number, vhost, backup_id)
        try:
            await backup.open()
        except BaseException:
            backup.close()
            raise
        return backup

    def _standing(self, question: _Question) -> _Standing:
        groups, (number, index, holding) = self._node.groups, question
        if number in groups.stopped_at:
            standing = _Standing(groups.stopped_at[number] - 1, stopped=True)
        elif number in groups.failed:
            standing = _Standing(None)
        else:
            standing = _Standing(
                groups.running[number].replica.applied_index if number in groups.running else 0
            )
        if holding is False or (holding and standing.applied is not None and standing.applied < index):
            groups.hold(number, index, holding)
        return standing

    async def skip_entry(self, user: str, vhost: str, index: int) -> None:
        """Every replica first promises not to apply it. One might restart on a release that can."""
        placement = await self._placement(vhost)
        if index not in placement.skipped:
            for holding in (None, True):
                await self._check_replicas(placement, _Question(placement.group, index, holding))
            await self._node.change_catalog(catalog_commands.SkipEntry(vhost, index))
            log.warning("%r had entry %d of virtual host %r skipped", user, index, vhost)

    async def _placement(self, vhost: str) -> Placement:
        await self._node.change_catalog(catalog_commands.Barrier())
        return (await self._node.founded_catalog()).vhost(vhost)

    async def _check_replicas(self, placement: Placement, question: _Question) -> None:
        names, index, stopped = (*placement.nodes, *placement.leaving), question.entry, 0
        for name in names:
            standing = await self._inquiry.ask_one(name, question)
            if standing is None or standing.applied is None:
                why = "has stopped for another cause" if standing else "does not answer"
                text = f"{name} may have applied entry {index}, and {why}: restart it, and repeat this"
                raise BrokerError(Code.CONFLICT, text)
            if standing.applied >= index:
                if index in (await self._placement(placement.name)).skipped:  # By a call beside this one.
                    return
                for each in names:  # It can never be skipped now, so promises would only stop the others.
                    await self._inquiry.ask_one(each, question._replace(holding=False))
                raise BrokerError(Code.CONFLICT, f"{name} has applied entry {index}, so it cannot be skipped")
            stopped += name in placement.nodes and standing == (index - 1, True)
        if not question.holding and 2 * stopped < len(placement.nodes):
            raise BrokerError(Code.CONFLICT, f"only {stopped} of the replicas have stopped at entry {index}")
