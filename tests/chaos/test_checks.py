"""Each check passes a sound history and fails one that breaks its promise."""

import itertools

import pytest

from chaos.checks import CHECKS, judge
from chaos.history import (
    BackedUp,
    Churned,
    Compared,
    Confirmed,
    Copy,
    Crashed,
    Delivered,
    History,
    IdleQueueObserved,
    Message,
    Opened,
    Overdue,
    Reader,
    Receipt,
    Recorder,
    Requested,
    Restored,
    RolledBack,
    Sampled,
    Struck,
)

MIB = 1 << 20


class Story:
    """A history that passes, to which a test adds its own ending. Session "a.1" is of client "a"."""

    def __init__(self):
        self.history = History()
        self.clock = itertools.count(0, 0.001)
        self.add(Struck("kill-one", "node 1", landed=True, ended=0, recovered=0))
        self.add(Compared("/", 9, {1: "same", 2: "same"}))
        for number in range(20):
            self.publish(f"usual{number}", queues="qr")
            self.consume(f"usual{number}", redelivered=True)
            self.consume(f"usual{number}", queue="r")

    def add(self, event):
        event.at = next(self.clock)
        self.history.add(event)

    def open(self, session, protocol="grpc"):
        if session not in self.history.sessions:
            self.add(Opened(session, session.partition(".")[0], protocol, 1))

    def publish(self, *ids, queues="q", session="p.1", acks=(), outcome="confirmed", transaction=False):
        self.open(session)
        request = str(len(self.history.requests))
        messages = [Message(each, 7, tuple(queues)) for each in ids]
        self.add(Requested(request, session, messages, list(acks), transaction=transaction))
        if outcome != "unknown":
            self.add(Confirmed(request, list(ids)) if outcome == "confirmed" else RolledBack(request))

    def deliver(self, message, queue="q", session="c.1", digest=7, redelivered=False):
        self.open(session)
        self.add(Delivered(session, queue, [Receipt(message, digest, redelivered)]))

    def consume(self, message, queue="q", session="c.1", outcome="unknown", **receipt):
        self.deliver(message, queue, session, **receipt)
        self.publish(session=session, acks=[Copy(queue, message)], outcome=outcome)

    def relay(self, source, result, redelivered=False):
        self.deliver(source, redelivered=redelivered)
        self.publish(result, queues="r", acks=[Copy("q", source)], outcome="unknown", transaction=True)

    def back_up(self, during=lambda: None, **queues):
        """Each queue is restored with these messages."""
        began = next(self.clock)
        during()
        self.history.add(BackedUp("b", next(self.clock), 0, "", verifies=True, at=began))
        held = {queue: [Receipt(each, 7, False) for each in ids] for queue, ids in queues.items()}
        self.add(Restored("b", held))

    def drain(self):
        for copy, seen in self.history.arrivals(self.history.messages.values()).items():
            if not seen and self.history.request_of[copy.message].request not in self.history.rolled_back:
                self.consume(copy.message, copy.queue)

    def soak(self, process=lambda share: 1, **rises):
        """Each rise maps the share of the run that is over to what is then added to a figure."""
        self.add(Churned("grpc", "completed"))
        for step in range(200):
            usage = {"memory": 60 * MIB, "descriptors": 50, "threads": 15, "disk": 4 * MIB}
            for name, rise in rises.items():
                usage[name] += int(rise(step / 200))
            self.add(Sampled(1, process(step / 200), True, usage))

    def failed(self):
        return {finding.check for finding in judge(self.history) if finding.breaches}


ENDINGS = []


def breaks(*checks):
    return lambda ending: ENDINGS.append(pytest.param(ending, set(checks), id=ending.__name__))


@breaks()
def unconfirmed_message_never_arrives(story):
    story.publish("m", queues="qr", outcome="unknown")


@breaks("nothing-lost")
def confirmed_message_never_arrives(story):
    story.publish("m")


@breaks("nothing-lost")
def unacked_message_never_returns(story):
    story.publish("m")
    story.deliver("m")


@breaks("nothing-lost")
def rolled_back_ack_takes_effect(story):
    story.publish("m")
    story.consume("m", outcome="rolled back")


@breaks("nothing-invented")
def message_from_nowhere(story):
    story.consume("m")


@breaks("nothing-invented")
def altered_body(story):
    story.publish("m")
    story.consume("m", digest=8)


@breaks("nothing-invented")
def wrong_queue(story):
    story.publish("m", outcome="unknown")
    story.consume("m", queue="r")


@breaks("nothing-invented")
def rolled_back_publish_arrives(story):
    story.publish("m", outcome="rolled back", transaction=True)
    story.consume("m")


@breaks("publisher-order")
def swapped_pair(story):
    story.publish("m", "n", outcome="unknown")
    story.consume("n")
    story.consume("m")


@breaks("publisher-order")
def confirmed_message_overtaken_after_a_reconnection(story):
    story.publish("m")
    story.publish("n", session="p.2")
    story.consume("n")
    story.consume("m", session="c.2")


@breaks()
def unconfirmed_message_overtaken_after_a_reconnection(story):
    story.publish("m", outcome="unknown")
    story.publish("n", session="p.2")
    story.consume("n")
    story.consume("m")


@breaks("repeats-marked")
def unmarked_repeat(story):
    story.publish("m")
    story.deliver("m")
    story.consume("m", session="d.1")


@breaks("repeats-marked")
def unmarked_after_marked(story):
    story.publish("m")
    story.deliver("m", redelivered=True)
    story.consume("m")


@breaks()
def frozen_node_hands_over_an_old_delivery(story):
    story.publish("m")
    story.open("d.1")
    story.consume("m", redelivered=True, outcome="confirmed")
    story.consume("m", session="d.1")


@breaks("acks-final")
def delivery_to_a_later_session_after_a_confirmed_ack(story):
    story.publish("m")
    story.consume("m", outcome="confirmed")
    story.consume("m", session="d.1", redelivered=True)


@breaks("acks-final")
def delivery_to_the_same_session_after_a_confirmed_ack(story):
    story.publish("m")
    story.consume("m", outcome="confirmed")
    story.consume("m", redelivered=True)


@breaks("acks-final")
def two_confirmed_acks(story):
    story.publish("m")
    story.open("d.1")
    story.consume("m", outcome="confirmed")
    story.consume("m", session="d.1", redelivered=True, outcome="confirmed")


@breaks("fanout-atomic")
def half_a_fanout(story):
    story.publish("m", queues="qr", outcome="unknown")
    story.consume("m")


@breaks("transactions-atomic")
def half_a_transaction(story):
    story.publish("m", "n", outcome="unknown", transaction=True)
    story.consume("m")


@breaks("transactions-atomic")
def ack_without_its_publish(story):
    story.publish("m")
    story.relay("m", "n")


@breaks("transactions-atomic")
def publish_without_its_ack(story):
    story.publish("m")
    story.relay("m", "n")
    story.relay("m", "o", redelivered=True)
    story.consume("n", queue="r")
    story.consume("o", queue="r")


@breaks()
def transaction_that_failed_whole_is_done_again(story):
    story.publish("m")
    story.relay("m", "n")
    story.relay("m", "o", redelivered=True)
    story.consume("o", queue="r")


@breaks("replicas-equal")
def replicas_differ(story):
    story.add(Compared("/", 10, {1: "same", 2: "other"}))


@breaks("replicas-equal")
def replicas_never_compared(story):
    story.history.comparisons.clear()


@breaks("repeats-dropped")
def repeated_deduplication_id_arrives(story):
    story.publish("m", queues=())
    story.consume("m")


@breaks("repeats-dropped")
def deduplication_window_ends_in_a_clock_jump(story):
    story.add(Struck("clock-jump", "all nodes", landed=True, ended=0, recovered=0))
    story.publish("m", queues=())
    story.consume("m")


@breaks("not-early")
def delayed_message_arrives_at_once(story):
    for number in range(20):
        story.publish(f"later{number}", queues=["later"])
        story.consume(f"later{number}", "later")


def deliver_after_clock_jump(story, queue, wait_seconds):
    story.add(Struck("clock-jump", "all nodes", landed=True, ended=0, recovered=0))
    ids = [f"timed{number}" for number in range(20)]
    story.publish(*ids, queues=[queue])
    story.clock = itertools.count(next(story.clock) + wait_seconds, 0.001)
    story.drain()
    story.publish(*(f"filler{number}" for number in range(50)))  # Keeps the rate that `enough-work` requires.
    story.drain()


@breaks("not-early")
def delay_ends_in_a_clock_jump(story):
    deliver_after_clock_jump(story, "later", 0.5)


@breaks("no-early-expiry")
def message_expires_in_a_clock_jump(story):
    deliver_after_clock_jump(story, "expired", 0.5)


@breaks("no-early-expiry")
def message_expires_early_in_an_outage(story):
    deliver_after_clock_jump(story, "outage-dead-letters", 5)


@breaks()
def message_expires_after_its_ttl(story):
    deliver_after_clock_jump(story, "outage-dead-letters", 6)


@breaks("idle-queues-kept")
def idle_queue_expires_during_an_outage(story):
    story.add(IdleQueueObserved("idle", service_seconds=2, confirmed_count=10, ready_count=0))


@breaks()
def idle_queue_survives_an_outage(story):
    story.add(IdleQueueObserved("idle", service_seconds=2, confirmed_count=10, ready_count=10))


@breaks()
def idle_queue_expires_after_enough_time_in_service(story):
    story.add(IdleQueueObserved("idle", service_seconds=7, confirmed_count=10, ready_count=0))


def take_turns_at_a_key(story):
    for number in range(20):
        story.publish(f"turn{number}", queues=["keyed"])
        story.consume(f"turn{number}", "keyed")


breaks()(take_turns_at_a_key)


@breaks("one-of-a-key")
def two_of_a_key_are_in_flight(story):
    take_turns_at_a_key(story)
    story.publish("m", "n", queues=["keyed"])
    story.deliver("m", "keyed")
    story.consume("n", "keyed", session="d.1")
    story.publish(session="c.1", acks=[Copy("keyed", "m")])


@breaks("service-returns")
def node_never_serves_again(story):
    story.add(Overdue("node 2 did not serve"))


@breaks("no-crashes")
def crash_on_a_sound_disk(story):
    story.add(Crashed(2, "ended with status 1"))


@breaks("faults-landed")
def fault_misses(story):
    story.add(Struck("slow-disk", "no sync", landed=False, ended=0, recovered=0))


@breaks("enough-work")
def one_protocol_gets_nothing_done(story):
    story.open("a.1", protocol="amqp")


@breaks("enough-work")
def a_long_run_confirms_little(story):
    story.clock = itertools.count(60)
    story.publish("m", outcome="unknown")


@breaks()
def backup_has_what_was_confirmed_and_may_have_what_was_in_doubt(story):
    story.publish("m", "n", "o", queues="qr")
    story.consume("m", outcome="confirmed")
    story.consume("n")
    story.back_up(lambda: (story.publish("p", "s"), story.consume("o")), q="nop", r="mno")
    story.drain()


@breaks("restores-exact")
def backup_lacks_a_confirmed_message(story):
    story.publish("m", "n")
    story.back_up(q="m")
    story.drain()


@breaks("restores-exact")
def backup_has_a_message_whose_ack_was_confirmed(story):
    story.publish("m")
    story.consume("m", outcome="confirmed")
    story.back_up(q="m")


@breaks("restores-exact")
def backup_has_a_message_from_later(story):
    story.back_up(q="m")
    story.publish("m")
    story.drain()


@breaks("restores-exact")
def backup_has_a_message_that_was_rolled_back(story):
    story.publish("m", outcome="rolled back", transaction=True)
    story.back_up(q="m")


@breaks("restores-exact")
def backup_has_a_message_in_another_queue(story):
    story.publish("m")
    story.back_up(q="m", r="m")
    story.drain()


@breaks("restores-exact")
def backup_has_a_message_twice(story):
    story.publish("m")
    story.back_up(q="mm")
    story.drain()


@breaks("restores-exact")
def backup_alters_a_message(story):
    story.publish("m")
    story.back_up(q="m")
    story.history.restores[0].queues["q"][0].digest = 8
    story.drain()


@breaks("restores-exact")
def backup_swaps_two_messages(story):
    story.publish("m", "n")
    story.back_up(q="nm")
    story.drain()


@breaks("restores-exact")
def backup_has_half_a_fanout(story):
    story.back_up(lambda: story.publish("m", queues="qr"), q="m")
    story.drain()


@breaks("restores-exact")
def backup_has_half_a_transaction(story):
    story.back_up(lambda: story.publish("m", "n", transaction=True), q="m")
    story.drain()


def backup_meets_a_relay(story, **queues):
    story.publish("m")
    story.back_up(lambda: story.relay("m", "n"), **queues)
    story.drain()


@breaks()
def backup_is_from_before_a_transaction(story):
    backup_meets_a_relay(story, q="m")


@breaks()
def backup_is_from_after_a_transaction(story):
    backup_meets_a_relay(story, r="n")


@breaks("restores-exact")
def backup_has_a_publish_without_its_ack(story):
    backup_meets_a_relay(story, q="m", r="n")


@breaks("restores-exact")
def backup_has_an_ack_without_its_publish(story):
    backup_meets_a_relay(story)


@breaks("restores-exact")
def backup_cannot_be_restored(story):
    story.back_up()
    story.history.restores[0].error = "node1 is not ready"


@breaks()
def broken_backup_fails_cleanly(story):
    story.back_up()
    story.add(BackedUp("c", 0, 1, "leveret: take it again", verifies=False))


@breaks("backups-honest")
def broken_backup_verifies(story):
    story.back_up()
    story.add(BackedUp("c", 0, 1, "leveret: take it again", verifies=True))


@breaks("backups-honest")
def broken_backup_ends_in_a_traceback(story):
    story.back_up()
    story.add(BackedUp("c", 0, 1, "Traceback (most recent call last)", verifies=False))


@breaks("backups-honest")
def no_backup_succeeds(story):
    story.add(BackedUp("c", 0, 1, "leveret: take it again", verifies=False))


@breaks()
def soak_warms_up_has_bursts_and_takes_one_step(story):
    story.soak(
        memory=lambda share: min(share, 0.2) * 200 * MIB,
        descriptors=lambda share: 500 * (share > 0.97),
        disk=lambda share: 40 * MIB * (share > 0.6),
    )


@breaks("stays-flat")
def memory_creeps_up(story):
    story.soak(memory=lambda share: share * 15 * MIB)


@breaks("stays-flat")
def descriptors_creep_up(story):
    story.soak(descriptors=lambda share: share * 25)


@breaks("stays-flat")
def threads_creep_up(story):
    story.soak(threads=lambda share: share * 10)


@breaks("stays-flat")
def disk_creeps_up(story):
    story.soak(disk=lambda share: share * 30 * MIB)


@breaks("stays-flat")
def memory_leaps_late(story):
    story.soak(memory=lambda share: 50 * MIB * (share > 0.9))


@breaks("stays-flat")
def restart_hides_whatever_leaked(story):
    story.soak(process=lambda share: 1 + (share > 0.5))


@breaks("churn-served")
def short_lived_queue_delivers_something_else(story):
    story.add(Churned("grpc", "wrong", "other bodies"))


@breaks("churn-served")
def churn_keeps_failing(story):
    story.soak()
    story.add(Churned("grpc", "failed"))


@pytest.mark.parametrize(("ending", "checks"), ENDINGS)
def test_ending_fails_exactly_its_checks(ending, checks):
    story = Story()
    ending(story)
    assert story.failed() == checks


def test_every_check_is_seen_to_fail():
    assert set().union(*(ending.values[1] for ending in ENDINGS)) == set(CHECKS.load())


def test_history_waits_for_the_rest_of_a_torn_line(tmp_path):
    record = Recorder(tmp_path, "whole")
    record(Overdue("first"))
    record.close()
    line, reader = (tmp_path / "whole.jsonl").read_bytes(), Reader(tmp_path)
    for written in line[:9], line:
        (tmp_path / "torn.jsonl").write_bytes(written)
        assert [event.what for event in reader.news()] == ["first"]
