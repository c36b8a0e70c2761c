"""Streams a checkpoint and the records beneath it to a follower that the log can no longer reach."""

from collections import deque
from collections.abc import Iterator

import msgspec
from xxhash import xxh3_64_intdigest

from leveret.consensus.context import Context
from leveret.consensus.following import Following
from leveret.consensus.log import Outline, record_key, table_names
from leveret.consensus.messages import Chunk, ChunksStored, Rows, encode
from leveret.consensus.pieces import split
from leveret.storage.store import Change, Reader, Row, View


class OutgoingSnapshot:
    """While one exists the replica is pinned."""

    def __init__(self, context: Context, follower: str, number: int) -> None:
        self._context = context
        self._follower = follower
        self._number = number
        self._view: View | None = None
        self._rows: Iterator[Rows] = iter(())
        self._unstored: deque[list[bytes]] = deque()
        self._stored = 0
        self._last_entry, self._busy_until = context.log.last, 0.0
        self.index = context.log.checkpoint
        self.progress_at = self._resent_at = context.clock()
        # Deletions queued before the pin belong to a checkpoint that the view must include.
        context.disk.write([], self._open)

    def close(self) -> None:
        if self._view is not None:
            self._view.close()
            self._view = None

    def send_more(self) -> None:
        context = self._context
        if self._has_room() and (rows := next(self._rows, None)):
            content = encode(rows)
            number = self._stored + len(self._unstored)
            chunk = Chunk(context.ballot.term, self._number, number, content, xxh3_64_intdigest(content))
            self._unstored.append(split(chunk, context.tuning.piece_bytes))
            context.send_pieces(self._follower, self._unstored[-1])
            context.wake()

    def resend_if_stuck(self) -> None:
        context = self._context
        now = context.clock()
        # Waits twice as long each time, so that a slow link is not buried in repeats.
        if now - self._resent_at > max(context.tuning.election_max, self._resent_at - self.progress_at):
            self._resent_at = now
            for chunk in self._unstored:
                context.send_pieces(self._follower, chunk)

    def stored(self, reply: ChunksStored) -> bool:
        """False when the follower has lost what it was sent."""
        if reply.snapshot != self._number:
            return True
        if reply.count is None:
            return False
        while self._stored < reply.count:
            self._unstored.popleft()
            self._stored += 1
            self.progress_at = self._resent_at = self._context.clock()
        return True

    def _has_room(self) -> bool:
        tuning = self._context.tuning
        # The first chunk goes alone, because the follower may turn out not to need the rest.
        window = tuning.window if self._stored and not self._clients_are_busy() else 1
        size = sum(len(piece) for chunk in self._unstored for piece in chunk)
        return len(self._unstored) < window and size < tuning.window_bytes

    def _clients_are_busy(self) -> bool:
        """Then a full window would take most of the leader's time and of the disks from them."""
        context, now = self._context, self._context.clock()
        if context.log.last != self._last_entry:
            self._last_entry, self._busy_until = context.log.last, now + context.tuning.heartbeat
        return now < self._busy_until

    def _open(self) -> None:
        self._rows = self._read()

    def _read(self) -> Iterator[Rows]:
        view = self._view = self._context.disk.store.view()
        outline = Outline.read(view)
        assert outline is not None
        self.index = outline.checkpoint
        checkpoint = outline.mark_at(outline.checkpoint)
        records_table, state_table = table_names(outline.tables)
        history = tuple(self._context.log.outline.term_history)
        for rows in self._scan(view, state_table, None):
            yield Rows(checkpoint, rows, [], False, history)
        self.close()
        for rows in self._scan(self._context.disk.store, records_table, record_key(checkpoint.index + 1)):
            yield Rows(checkpoint, [], rows, False, history)
        yield Rows(checkpoint, [], [], True, history)

    def _scan(self, reader: Reader, table: str, stop: bytes | None) -> Iterator[list[Row]]:
        tuning = self._context.tuning
        start = b""
        while rows := reader.scan(table, start, stop, tuning.batch_entries, tuning.batch_bytes):
            yield rows
            start = rows[-1][0] + b"\0"


class IncomingSnapshots:
    """Fills the spare pair of tables, and switches to it with one write."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._current: tuple[int, int] | None = None  # Its term and number.
        self._received = 0
        self._heard_at = 0.0
        self.installing = False  # The log must not change, for it is about to be replaced.
        self.written: Outline | None = None  # Durable, and waiting for `switch`.
        if any(context.disk.store.keys(table, b"", None, 1) for table in self._spare_tables()):
            self._clear_spare_tables()

    def receive(self, following: Following, chunk: Chunk) -> None:
        context = self._context
        snapshot = chunk.term, chunk.snapshot
        if xxh3_64_intdigest(chunk.content) != chunk.checksum or snapshot < (self._current or snapshot):
            return
        rows = msgspec.msgpack.decode(chunk.content, type=Rows)
        following.check_history(rows.term_history)
        if context.log.holds(rows.checkpoint.index, rows.checkpoint.term):
            # Installing would drop the entries after it, which may have been acknowledged.
            following.verify(rows.checkpoint.index)
            return
        if snapshot != self._current:
            if chunk.number:
                context.send(following.leader, ChunksStored(*snapshot, None))
                return
            self._current, self._received = snapshot, 0
            self._clear_spare_tables()
        self._heard_at = context.clock()
        changes = []
        if chunk.number == self._received:
            if rows.last:
                index = rows.checkpoint.index
                history = [start for start in rows.term_history if start.index <= index]
                self._install(Outline(self._spare_pair(), [rows.checkpoint], index, term_history=history))
                return
            self._received += 1
            records_table, state_table = self._spare_tables()
            changes = [Change(records_table, dict(rows.records)), Change(state_table, dict(rows.state))]
        reply = ChunksStored(*snapshot, self._received)
        context.disk.write(changes, lambda: context.send(following.leader, reply))

    def drop_if_abandoned(self) -> None:
        context = self._context
        if self._current and context.clock() - self._heard_at > context.tuning.snapshot_stall:
            self._current = None
            self._clear_spare_tables()

    def switch(self) -> None:
        """Start to use the snapshot that has been written."""
        assert self.written is not None
        self._context.log.load(self.written)
        self._context.library.commit = self.written.checkpoint
        self.installing, self.written = False, None
        self._clear_spare_tables()

    def _install(self, outline: Outline) -> None:
        def written() -> None:
            self.written = outline

        self._current = None
        self.installing = True
        self._context.log.write()
        self._context.disk.write([outline.change()], written)

    def _spare_pair(self) -> int:
        return 1 - self._context.log.outline.tables

    def _spare_tables(self) -> tuple[str, str]:
        return table_names(self._spare_pair())

    def _clear_spare_tables(self) -> None:
        self._context.disk.write([Change(table, {}, clear=True) for table in self._spare_tables()])
