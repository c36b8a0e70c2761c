"""The same frames must get the same answers from Leveret and RabbitMQ, but for the differences listed here.

RABBITMQ_STOMP_PORT names a running RabbitMQ 4.2, or RABBITMQ_PREFIX an installed one.
DIFFERENTIAL_SEEDS, as first:last, picks other random runs.
"""

import os
import random
import socket
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from benchmarks.rabbitmq import rabbitmq
from tests.stomp.raw import Raw, frame, fresh

pytestmark = pytest.mark.interop

SEEDS = range(*map(int, os.environ.get("DIFFERENTIAL_SEEDS", "0:8").split(":")))
STEPS = 80
# RabbitMQ finishes some steps after it has answered, so a difference must outlast slower runs.
PAUSES = (0, 0.02, 0.2)


@pytest.fixture(scope="module")
def ports(single, tmp_path_factory):
    if port := os.environ.get("RABBITMQ_STOMP_PORT"):
        yield single.nodes[0].ports["stomp"], int(port)
        return
    with rabbitmq(Path(os.environ["RABBITMQ_PREFIX"]), tmp_path_factory.mktemp("rabbitmq")) as [node]:
        yield single.nodes[0].ports["stomp"], node["stomp"]


class Witness(Raw):
    """A connection that reports all that it hears because of a step."""

    def __init__(self, port, version="1.2"):
        super().__init__(port)
        self.fence = f"/topic/{fresh('fence')}"
        self.connect(version).subscribe(self.fence, id="fence")
        self.version, self.held, self.ended = version, [], False

    def hear(self, pause, at_least=0):
        time.sleep(pause)
        heard, deadline = self._up_to_fence() + self._up_to_fence(), time.monotonic() + 2
        while len(heard) < at_least and not self.ended and time.monotonic() < deadline:
            heard += self._up_to_fence()
        # Order counts only within a subscription.
        return sorted(heard, key=lambda event: event if event[0] == "receipt" else event[:1])

    def _up_to_fence(self):
        """The fence is a message to itself. An ERROR's wording is not compared."""
        heard = []
        with suppress(ConnectionError):
            self.write(frame("SEND", destination=self.fence))
        while not self.ended:
            answer = None
            with suppress(ConnectionError):
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # RabbitMQ waits for it.
                answer = self.read()
            if answer is None or answer.command == "ERROR":
                self.ended = True
                heard.append(("refused",))
            elif answer.headers.get("subscription") == "fence":
                break
            elif answer.command == "MESSAGE":
                self.held.append(answer)
                heard.append(
                    (answer.headers.get("subscription", ""), answer.body, comparable(answer.headers))
                )
            else:
                heard.append(("receipt", answer["receipt-id"]))
        return heard

    def leave(self, pause):
        self.call("DISCONNECT").close()
        time.sleep(0.1 + 10 * pause)  # RabbitMQ requeues and deletes after its receipt.

    def id_of(self, place):
        return {"id" if self.version == "1.2" else "message_id": self.held[place]["message-id"]}


def comparable(headers):
    """RabbitMQ omits a length of 0, and passes on a SEND's receipt and transaction. Ids are arbitrary."""
    kept = {n: v for n, v in headers.items() if n not in ("content-length", "receipt", "transaction")}
    for name in kept.keys() & {"message-id", "ack"}:
        kept[name] = "an id"
    for name in kept.keys() & {"reply-to", "destination"}:
        kept[name] = kept[name].partition("amq.gen-")[0]
    return kept


def send(destination="/queue/@", body=b"x", **headers):
    return lambda _: frame("SEND", body=body, destination=destination, **headers)


def subscribe(destination="/queue/@", id="s", **headers):
    return lambda _: frame("SUBSCRIBE", destination=destination, id=id, **headers)


def settle(command, place, **headers):
    return lambda link: frame(command, **link.id_of(place), **headers)


def plain(command, **headers):
    return lambda _: frame(command, **headers)


def reply(link):
    return frame("SEND", body=b"answer", destination=link.held[0]["reply-to"])


RECONNECT = None
DURABLE = {"durable": "true", "auto_delete": "false"}
PROPERTIES = {
    **dict.fromkeys(("content_type", "content_encoding", "correlation_id", "type", "app_id"), "v"),
    "amqp_message_id": "m",
    "priority": 3,
    "timestamp": 7,
    "expiration": 60_000,
    "user_id": "guest",
}
BAD_DESTINATIONS = [
    "",
    "/",
    "/queue",
    "/queue/",
    "/queue/a/b",
    "/topic/",
    "/topic/a/b",
    "/exchange//a",
    "/a/b",
]
BEGIN, COMMIT, ABORT = (plain(command, transaction="t") for command in ("BEGIN", "COMMIT", "ABORT"))

# "@" becomes a fresh name.
SAME = {
    "properties": [send(persistent="true", **PROPERTIES), send(persistent="false"), subscribe()],
    "bare name": [send("@"), subscribe()],
    "escaped name": [send("/queue/@%2Fa b é"), subscribe("/amq/queue/@%2Fa b é")],
    "escaped headers": [send(**{"a:\n": "\\\r\n:", "empty": "", "pad": " p "}), subscribe()],
    "bodies": [send(body=b""), send(body=bytes(range(256))), send(body=b"x" * 300_000), subscribe()],
    "reply-to": [send(reply_to="name"), send(reply_to="/queue/a"), send(reply_to="/topic/a"), subscribe()],
    "temp queue": [subscribe(), send(reply_to="/temp-queue/t"), reply, reply],
    "exchange": [subscribe("/exchange/amq.direct/@"), send("/exchange/amq.direct/@"), send("/topic/@")],
    "topic as exchange": [subscribe("/topic/@.#"), send("/exchange/amq.topic/@.a"), send("/topic/@")],
    "nobody listens": [send("/topic/@", receipt=1), send("/reply-queue/@", receipt=2)],
    "durable": [
        subscribe("/topic/@", **DURABLE),
        RECONNECT,
        send("/topic/@"),
        subscribe("/topic/@", **DURABLE),
    ],
    "durable ends": [
        *(subscribe("/topic/@", **DURABLE), plain("UNSUBSCRIBE", id="s", **DURABLE)),
        *(send("/topic/@"), subscribe("/topic/@", **DURABLE)),
    ],
    "durable but auto-delete": [
        *(
            subscribe("/topic/@", durable="true"),
            RECONNECT,
            send("/topic/@"),
            subscribe("/topic/@", durable="true"),
        )
    ],
    "named": [
        subscribe("/topic/@", x_queue_name="@", **DURABLE),
        RECONNECT,
        send("/topic/@"),
        subscribe("/amq/queue/@"),
    ],
    "max length": [*(send(body=body, x_max_length=1) for body in (b"1", b"2")), subscribe(x_max_length=1)],
    "priorities": [*(send(priority=n, x_max_priority=5) for n in (1, 5, 3)), subscribe(x_max_priority=5)],
    "quorum": [send(x_queue_type="quorum"), subscribe(x_queue_type="quorum", ack="client"), settle("ACK", 0)],
    "other arguments": [send(x_max_length=1), RECONNECT, subscribe(x_max_length=2)],
    "bad argument": [subscribe(x_message_ttl="soon")],
    "receipt at commit": [subscribe(), BEGIN, send(transaction="t", receipt=1), COMMIT],
    "no receipt at abort": [subscribe(), BEGIN, send(transaction="t", receipt=1), ABORT],
    "acked twice": [send(), subscribe(ack="client-individual"), settle("ACK", 0), settle("ACK", 0)],
    "acked though auto": [send(), subscribe(), settle("ACK", 0)],
    "same id": [subscribe(), subscribe("/topic/@")],
    "reserved id": [subscribe(id="/temp-queue/a")],
    "unknown id": [plain("UNSUBSCRIBE", id="s")],
    "unknown ack mode": [subscribe(ack="sometimes")],
    "unknown command": [plain("PUBLISH")],
    "unknown transaction": [send(transaction="t")],
    "own message-id": [send(message_id="m")],
    "another's user-id": [send(user_id="other")],
    "bad priority": [send(priority="high")],
    "bad expiration": [send(expiration="soon")],
    "undefined escape": [lambda _: b"SEND\ndestination:/topic/a\na:\\t\n\n\0"],
    "wrong length": [lambda _: b"SEND\ndestination:/topic/a\ncontent-length:1\n\nabc\0"],
    "no exchange to send to": [send("/exchange/@/a")],
    "no exchange to bind to": [subscribe("/exchange/@/a")],
    "no queue": [subscribe("/amq/queue/@")],
    "send to temp queue": [send("/temp-queue/a")],
    "subscribe to temp queue": [subscribe("/temp-queue/a")],
    **{f"send to {text!r}": [send(text)] for text in BAD_DESTINATIONS},
}

# Each has its steps, then what Leveret and RabbitMQ hear at the last. See docs/compatibility.md.
DIFFERENT = {
    "a message for a missing queue is refused": ([send("/amq/queue/@", receipt=1)], ["refused"], ["receipt"]),
    "a queue serves as it was declared": ([send(x_max_length=5), RECONNECT, subscribe()], ["s"], ["refused"]),
    "a cumulative ack stays in its subscription": (
        [
            *(send(), subscribe(ack="client"), send("/queue/@2"), subscribe("/queue/@2", "2", ack="client")),
            *(settle("ACK", 1), RECONNECT, subscribe()),
        ],
        ["s"],
        [],
    ),
    "unsubscribing requeues": (
        [send(), subscribe(ack="client"), plain("UNSUBSCRIBE", id="s"), subscribe()],
        ["s"],
        [],
    ),
    "a late ack is ignored": (
        [send(), subscribe(ack="client"), plain("UNSUBSCRIBE", id="s"), settle("ACK", 0)],
        [],
        ["refused"],
    ),
    "a prefetch is one subscription's": (
        [subscribe("/topic/@", "2", prefetch_count=1), send(), send(), subscribe(ack="client")],
        ["s", "s"],
        ["s"],
    ),
    "a transaction begins once": ([BEGIN, BEGIN], ["refused"], []),
    "a subscription needs an id": ([subscribe(id=None)], ["refused"], []),
    "only SEND has a body": ([plain("BEGIN", transaction="t", body=b"x")], ["refused"], []),
    "a header has no NUL": ([send(a="\0")], ["refused"], []),
}


def play(port, steps, name, version, pause):
    link, story = Witness(port, version), []
    try:
        for step in steps:
            if step is RECONNECT:
                link.leave(pause)
                link = Witness(port, version)
            else:
                head, blank, body = step(link).partition(b"\n\n")
                # RabbitMQ's message ids have an @@ in them.
                head = b"@@".join(part.replace(b"@", name.encode()) for part in head.split(b"@@"))
                story.append(link.write(head + blank + body).hear(pause))
    finally:
        link.close()
    return story


def eventually(compare):
    for pause in PAUSES[:-1]:
        with suppress(AssertionError, LookupError):
            return compare(pause)
    return compare(PAUSES[-1])


@pytest.mark.parametrize(
    ("case", "version"),
    [(case, "1.2") for case in SAME]
    + [(case, version) for case in ("properties", "temp queue", "quorum") for version in ("1.0", "1.1")],
)
def test_same_answers(ports, case, version):
    def compare(pause):
        name = fresh("stomp")
        ours, theirs = (play(port, SAME[case], name, version, pause) for port in ports)
        assert ours == theirs

    eventually(compare)


@pytest.mark.parametrize("case", DIFFERENT)
def test_listed_differences(ports, case):
    steps, *expected = DIFFERENT[case]

    def compare(pause):
        stories = [play(port, steps, fresh("stomp"), "1.2", pause) for port in ports]
        assert [[event[0] for event in story[-1]] for story in stories] == expected

    eventually(compare)


def converse(port, seed, name, pause, counts):
    """Yields what a worker hears at each step. Its choices depend on the seed and on what it has heard."""
    rng = random.Random(seed)
    queue, mode = f"/queue/{name}", rng.choice(["client", "client-individual"])
    work = subscribe(queue, "work", ack=mode, prefetch_count=rng.choice([0, 1, 3]), x_expires=60_000)
    keys, patterns = ["a", "b", "a.b"], ["a", "*", "#", "a.*", "#.b"]
    for _ in range(2):  # The second connection gets what the first left unsettled.
        with closing(Witness(port)) as link:
            yield "subscribe", link.write(work(link)).hear(pause, next(counts, 0))
            topics, claimed, transaction = set(), [], None
            for number in range(STEPS // 2):
                link.held = [one for one in link.held if one["subscription"] == "work"]
                action, receipt = rng.random(), rng.choice([None, number])
                within = {"transaction": rng.choice([None, transaction])}
                if action < 0.45:
                    target = rng.choice([queue, queue, f"/topic/{name}.{rng.choice(keys)}"])
                    own = {"".join(rng.choices("a:\\é", k=2)): "".join(rng.choices("b:\\\n é", k=3))}
                    body = rng.randbytes(rng.choice([0, 1, 50]))
                    step = send(target, body, receipt=receipt, x_expires=60_000, **own, **within)(link)
                elif action < 0.75 and link.held and not (claimed and mode == "client"):
                    place = rng.randrange(len(link.held))
                    # RabbitMQ commits one frame at a time, so what it requeues can overtake the rest.
                    requeue = "false" if within["transaction"] else rng.choice([None, "false"])
                    command = rng.choice(["ACK", "NACK"])
                    step = settle(command, place, requeue=requeue, receipt=receipt, **within)(link)
                    taken = slice(0 if mode == "client" else place, place + 1)
                    claimed += link.held[taken] if within["transaction"] else []
                    del link.held[taken]
                elif action < 0.85:
                    topics ^= {pattern := rng.choice(patterns)}
                    command = "SUBSCRIBE" if pattern in topics else "UNSUBSCRIBE"
                    step = frame(command, id=pattern, destination=f"/topic/{name}.{pattern}", receipt=receipt)
                else:
                    command = rng.choice(["COMMIT", "ABORT"]) if transaction else "BEGIN"
                    step = frame(command, transaction="t", receipt=receipt)
                    link.held[:0] = claimed if command == "ABORT" else []
                    claimed, transaction = [], None if transaction else "t"
                yield step, link.write(step).hear(pause, next(counts, 0))
                if step.startswith(b"UNSUBSCRIBE"):  # RabbitMQ hangs up on a SEND to a queue that is going.
                    time.sleep(0.03 + 10 * pause)
            link.leave(pause)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_conversations(ports, seed):
    def compare(pause):
        name = fresh("stomp")
        ours = list(converse(ports[0], seed, name, 0, iter(())))
        theirs = converse(ports[1], seed, name, pause, (len(heard) for _, heard in ours))
        for (step, heard), (_, answer) in zip(ours, theirs, strict=True):
            assert heard == answer, step
        assert any(event[0] == "work" for _, heard in ours for event in heard)

    eventually(compare)
