"""One virtual host's machine, with dictionaries for its disk and a clock that the test moves."""

from bisect import bisect_left
from collections import Counter
from itertools import count

from msgspec import msgpack, structs

from leveret.broker.deliveries import deliveries_of
from leveret.machine.entries import TIME_BYTES, Batch, EndLease, OpenLease, Tick, Upgrade
from leveret.machine.inspection import BROWSABLE, browse, queue_info
from leveret.machine.queues.session import Cancelled, Deliver
from leveret.machine.rows import Rows
from leveret.machine.virtual_host import VirtualHost
from leveret.model import commands as c
from leveret.model.arguments import consumer_settings
from leveret.model.errors import BrokerError
from leveret.model.fields import encode_table, typed_table
from leveret.model.message import Message, traits_of
from leveret.model.properties import Properties, decode_properties, encode_properties

START = 1_800_000_000_000
_MOST_TICKS = 20_000


def table(values):
    return encode_table(typed_table(values))


def arguments(**values):
    """`max_length=1` is `x-max-length`."""
    return {"x-" + name.replace("_", "-"): value for name, value in values.items()}


def message(key, body, exchange="", headers=None, **properties):
    headers = typed_table(headers) if headers else None
    return Message(exchange, key, encode_properties(Properties(headers=headers, **properties)), body)


def publish_command(messages, first=0, sequence=None):
    columns = (
        [one.exchange for one in messages],
        [one.key for one in messages],
        [traits_of(decode_properties(one.properties), START) for one in messages],
    )
    shortened = [column[:1] if len(set(column)) == 1 else column for column in columns]
    return c.Publish(len(messages), *shortened, sequence, first)


def holder(session):
    return c.Holder(session, session, "guest", f"client {session}")


class Disk:
    def __init__(self):
        self.rows = {}
        self._keys = []

    def write(self, changes):
        self.rows = {key: value for key, value in (self.rows | changes).items() if value is not None}
        self._keys = sorted(self.rows)

    def get(self, key):
        return self.rows.get(key)

    def scan(self, start, stop, rows, size):
        at, page = bisect_left(self._keys, start), []
        for key in self._keys[at : at + rows]:
            if key >= stop or size <= 0:
                break
            page.append((key, self.rows[key]))
            size -= len(self.rows[key])
        return page


class Replica:
    """Like a node's, it restarts from its last durable checkpoint, and applies the rest of its log."""

    def __init__(self):
        self.disk = Disk()
        self.log = [None]
        self.records = {}
        self._saving = []
        self._durable = 0
        self.restart()

    def restart(self):
        self._saving.clear()
        self.host = VirtualHost(Rows(self.disk), self._read)
        for index in range(self._durable + 1, len(self.log)):
            self._apply(index)

    def append(self, payload, messages):
        self.records[len(self.log)] = messages
        self.log.append(payload)
        return self._apply(len(self.log) - 1)

    def _apply(self, index):
        self._applying = index
        applied = self.host.apply(index, self.log[index])
        self._applying = None
        return applied

    def _read(self, record, slots):
        live = self.host.live_slots(record)
        assert self.host.live_records(range(record, record + 1)) == ({record: live} if live else {})
        assert record == self._applying or all(live >> slot & 1 for slot in slots), "read a released message"
        return [self.records[record][slot] for slot in slots]

    def begin_checkpoint(self):
        self._saving.append([len(self.log) - 1, self.host.rows.freeze()])

    def write_checkpoint(self):
        """Reads see a write a moment before the machine is told of it."""
        if self._saving:
            self._durable, rows = self._saving[0]
            self.disk.write(rows)

    def finish_checkpoint(self):
        if self._saving:
            self.write_checkpoint()
            del self._saving[0]
            self.host.rows.stored()

    def checkpoint(self):
        self.begin_checkpoint()
        while self._saving:
            self.finish_checkpoint()

    def stored(self, span):
        return [self.records[span.record][slot] for slot in span.slots]

    def found(self, queue, *states):
        return list(browse(self.host, self.host.queues.find(queue), states or BROWSABLE, 0))

    def check_references(self):
        """Holds while no purged rows wait in the trash."""
        spans = [held.span for session in self.host.sessions.all.values() for held in session.held]
        for queue in self.host.queues.by_id.values():
            for shelf in (queue.shelf(state) for state in BROWSABLE if state != "held"):
                shelved = [span for _, span in shelf.spans.items()]
                assert shelf.total.count == sum(len(span.ids) for span in shelved)
                assert shelf.total.size == sum(sum(span.sizes) for span in shelved)
                spans += shelved
        counted = Counter()
        for record, planes in self.host.step.references._planes.items():
            for level, plane in enumerate(planes):
                counted.update({(record, s): 1 << level for s in range(plane.bit_length()) if plane >> s & 1})
        assert counted == Counter((span.record, slot) for span in spans for slot in span.slots)


class Rig(Replica):
    """A replica that is its own leader, with the words that a story needs."""

    def __init__(self, version=VirtualHost.newest_version):
        super().__init__()
        self.now = START
        self.effects = []
        self._tokens = count(1)
        self.enter(Upgrade(version, []))
        self.lease = self.open_lease("node1")

    def enter(self, entry, messages=()):
        applied = self.append(self.now.to_bytes(TIME_BYTES) + msgpack.encode(entry), list(messages))
        self.effects += applied.effects
        return applied

    def open_lease(self, member):
        self.enter(OpenLease(member, next(self._tokens)))
        return max(self.host.leases)

    def end_lease(self, lease):
        return self.enter(EndLease(lease))

    def batch(self, commands, messages=(), lease=None):
        lease = lease or self.lease
        sizes = [len(one.body) for one in messages]
        return self.enter(Batch(lease, self.host.leases[lease].applied + 1, commands, sizes, None), messages)

    def catch_up(self):
        """Tick until nothing is due, and return how many ticks that took."""
        for ticks in range(_MOST_TICKS):
            if self.host.due() > self.now:
                return ticks
            self.enter(Tick())
        raise AssertionError("the machine asks for ticks without end")

    def wait(self, milliseconds):
        end = self.now + milliseconds
        self.catch_up()
        while self.now < end:
            self.now = min(end, self.host.due())
            self.catch_up()

    def do(self, command, messages=()):
        (result,) = self.batch([command], messages).results
        if isinstance(result, BrokerError):
            raise result
        return result

    def declare(self, name, **values):
        return self.do(c.DeclareQueue(1, name, arguments=table(arguments(**values))))

    def send(self, *messages, sequence=None):
        return self.do(publish_command(messages, 0, sequence), messages)

    def publish(self, key, *bodies, **options):
        return self.send(*(message(key, body, **options) for body in bodies))

    def consume(self, queue, session=1, prefetch=0, **values):
        settings = consumer_settings(typed_table(arguments(**values)))
        self.do(c.Consume(holder(session), queue, queue, prefetch, settings=settings))

    def settle(self, *tags, outcome=c.Outcome.ACK, session=1):
        return self.do(c.Settle(session, outcome, [(tag, tag) for tag in tags]))

    def messages_for(self, session=1):
        """What the session has been sent since the last call, with the headers that the broker adds."""
        sent = [e for e in self.effects if isinstance(e, Deliver) and e.session == session]
        self.effects = [e for e in self.effects if not (isinstance(e, Deliver) and e.session == session)]
        return [one for effect in sent for one in deliveries_of(effect, self.stored(effect.span)).messages]

    def received(self, session=1):
        return [one.body for one in self.messages_for(session)]

    def cancelled(self):
        return [effect.session for effect in self.effects if isinstance(effect, Cancelled)]

    def bodies(self, queue, state="ready"):
        return [self.records[f.span.record][f.span.slots[f.place]].body for f in self.found(queue, state)]

    def info(self, queue):
        return queue_info(self.host, self.host.queues.find(queue), self.now)

    def counted(self, queue):
        return {name: total for name, total in structs.asdict(self.info(queue).counters).items() if total}
