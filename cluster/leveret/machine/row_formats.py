"""Brings a stored row to this release's encoding, so that audits compare values and not bytes.

A release may add fields to a row, with defaults. After an upgrade, one replica can have a row as the old
release stored it, while another has replayed the same entry and stored it with the new fields.
"""

from leveret.machine.catalog_commands import Account
from leveret.machine.queues.queue import QueueRow
from leveret.machine.queues.session import SessionRow
from leveret.machine.queues.shelf import SPAN
from leveret.machine.rows import Kind, codec, get_table_prefix
from leveret.machine.step import HostRow

# By key prefix: the tables whose rows have gained fields. Spans have one table for each owner.
_CODECS = {
    get_table_prefix(Kind.CATALOG, owner=1): codec(Account),
    get_table_prefix(Kind.HOST): codec(HostRow),
    get_table_prefix(Kind.QUEUE): codec(QueueRow),
    get_table_prefix(Kind.SESSION): codec(SessionRow),
}
_PREFIX_BYTES = len(get_table_prefix(Kind.HOST))


def reencode_row(key: bytes, value: bytes) -> bytes:
    row_codec = SPAN if key[0] == Kind.SPANS else _CODECS.get(key[:_PREFIX_BYTES])
    return row_codec.encode(row_codec.decode(value)) if row_codec else value
