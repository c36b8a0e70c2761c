"""The timeouts and bounds of a replica."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True, slots=True)
class Tuning:
    """Times are in seconds and sizes in bytes. A batch, chunk or step always takes at least one item."""

    heartbeat: float = 0.1
    election_min: float = 0.4
    election_max: float = 0.7
    disk_stall: float = 3.0  # A leader whose disk completes nothing for this long steps down.
    slow_disk: float = 0.25  # One whose syncs take longer than this hands over to much faster followers.
    prompt_disk: float = 0.005  # A follower that syncs within this is left to work out what is committed.
    rest: float = 0.01  # Small appends to a follower that nothing waits for are held this long at a time.

    batch_bytes: int = MIB  # One append, or one chunk of a snapshot.
    batch_entries: int = 1024
    window: int = 8  # Batches that a follower may have unacknowledged.
    window_bytes: int = 32 * MIB  # No batch is added once this much is unacknowledged.
    piece_bytes: int = 2 * MIB  # A larger message is split.
    jot_bytes: int = 64 << 10  # Fewer new entries than this go through the store's journal.

    apply_bytes: int = 4 * MIB  # One flush applies no more than this, and for no longer than `apply_time`.
    apply_time: float = 0.01
    memory_bytes: int = 16 * MIB  # Durable entries kept in memory, once they are applied.

    tail_bytes: int = 32 * MIB  # Kept behind a checkpoint, so that a short absence needs no snapshot.
    tail_entries: int = 20_000
    catch_up_bytes: int = 1024 * MIB  # Kept for a follower that is answering.

    absence: float = 5.0  # A follower silent for this long holds back neither compaction nor the collector.
    snapshot_stall: float = 60.0  # A snapshot that makes no progress for this long is given up.
