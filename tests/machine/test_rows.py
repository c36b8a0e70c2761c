"""Every kind of table behaves as a dictionary, wherever its rows are."""

import weakref
from random import Random

import pytest

from leveret.machine import rows as rows_module
from leveret.machine.queues.shelf import SPAN
from leveret.machine.rows import Kind, Numbered, Ordered, Resident, Rows, Table, codec
from leveret.machine.span import Marks, Span
from tests.machine.rig import Disk


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("kind", [Table, Resident, Numbered, Ordered])
def test_table_equals_a_dictionary_through_checkpoints_and_restarts(monkeypatch, kind, seed):
    limits = {"_WINDOW_ROWS": 4, "_ALL_WINDOW_ROWS": 3, "_RESIDENT_ROWS": 12, "_ALL_RESIDENT_ROWS": 8}
    for limit, value in limits.items():
        monkeypatch.setattr(rows_module, limit, value)
    random, disk, saving, expected = Random(seed), Disk(), [], {}
    keys = [0, *random.sample(range(1, 1 << 20), 40), 2**127]
    keys = keys if issubclass(kind, Numbered) else [b"", b"\0", b"\xff" * 500, *(b"%d" % key for key in keys)]

    def opened():
        rows = Rows(disk)
        for neighbour in (6, 8):
            Numbered(rows, Kind.SPANS, codec(int), neighbour).put(0, -1)
        return rows, kind(rows, Kind.SPANS, codec(int), 7)

    rows, table = opened()
    for value in range(400):
        key, roll = random.choice(keys), random.random()
        if roll < 0.08:
            saving.append(rows.freeze())
        elif roll < 0.12 and saving:
            disk.write(saving[0])  # Visible a moment before it is known to be durable.
        elif roll < 0.2 and saving:
            disk.write(saving.pop(0))
            rows.stored()
        elif roll < 0.22:
            for changes in [*saving, rows.freeze()]:
                disk.write(changes)
            saving, (rows, table) = [], opened()
        elif key in expected and roll < 0.8:
            table.remove(key)
            del expected[key]
        else:
            (table.put if key in expected else table.add)(key, value)
            expected[key] = value

        start = random.choice(keys)
        following = [row for row in sorted(expected.items()) if row[0] >= start]
        assert table.get(start) == expected.get(start)
        assert list(table.items(start, page_rows=3)) == following
        if kind is Ordered:
            assert table.seek(start) == next(iter(following), None)
            assert roll > 0.5 or table.first() == min(expected.items(), default=None)


def test_table_that_is_dropped_with_rows_in_its_window_leaves_memory():
    rows = Rows(Disk())
    table = Ordered(rows, Kind.SPANS, codec(int), empty=True)
    table.add(1, 1)
    rows.freeze()
    rows.stored()
    dropped = weakref.ref(table)
    del table
    assert dropped() is None


@pytest.mark.parametrize(("messages", "kept"), [(10, 20 * 64), (2000, 0)])
def test_windows_are_bounded_by_the_messages_in_them(messages, kept):
    rows = Rows(Disk())
    span = Span(range(messages), 1, [0] * messages, [0] * messages, Marks(0))
    tables = [Ordered(rows, Kind.SPANS, SPAN, owner, empty=True) for owner in range(20)]
    for table in tables:
        for key in range(64):
            table.add(key, span)
    rows.freeze()
    assert sum(len(table.window) for table in tables) == kept
    assert tables[0].first() == (0, span)


def test_resident_tables_are_bounded_together_and_the_smallest_stay(monkeypatch):
    monkeypatch.setattr(rows_module, "_ALL_RESIDENT_ROWS", 100)
    rows = Rows(Disk())
    tables = {size: Resident(rows, Kind.ORDER_KEY, codec(int), size) for size in (70, 10, 60, 20)}
    for size, table in tables.items():
        for number in range(size):
            table.add(b"%d" % number, number)
    rows.freeze()
    assert [table.size() for table in tables.values()] == [0, 10, 60, 20]
    assert tables[70].get(b"69") == 69


def test_row_that_comes_and_goes_between_checkpoints_is_never_written():
    rows = Rows(Disk())
    table = Numbered(rows, Kind.SPANS, codec(int))
    table.add(1, 1)
    table.remove(1)
    assert rows.freeze() == {}
