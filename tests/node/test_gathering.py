from types import SimpleNamespace

import pytest

from leveret.node.gathering import Gathering


class Bench:
    def __init__(self):
        self.now, self.proposed, self.timers = 0.0, [], []
        self.gathering = Gathering(self.proposed.append, lambda: self.now, self.after)

    def after(self, seconds, action):
        self.timers.append(timer := (seconds, action))
        return SimpleNamespace(cancel=lambda: self.timers.remove(timer))

    def add(self, proposal, later=0.0005, local=None):
        """By default the publisher is on the leader, and the consumer is not."""
        self.now += later
        awaited = proposal.startswith(b"publish")
        self.gathering.add(proposal, awaited, awaited if local is None else local)

    def streaming(self):
        for _ in range(10):
            self.add(b"publish")
        self.proposed.clear()
        return self


def test_a_publisher_alone_is_never_held():
    bench = Bench()
    for count in range(1, 20):
        bench.add(b"publish")
        assert (bench.proposed, bench.timers) == ([b"publish"] * count, [])


def test_acks_go_with_the_next_of_a_stream_of_publishes():
    bench = Bench().streaming()
    bench.add(b"ack 1")
    bench.add(b"ack 2")
    assert bench.proposed == []
    bench.add(b"publish")
    assert (bench.proposed, bench.timers) == ([b"ack 1", b"ack 2", b"publish"], [])


def test_one_late_publish_does_not_end_a_stream():
    bench = Bench().streaming()
    bench.add(b"publish", later=0.1)
    bench.add(b"ack")
    assert bench.proposed == [b"publish"]


def test_acks_do_not_wait_for_a_slow_publisher():
    bench = Bench()
    for _ in range(20):
        bench.add(b"publish", later=0.003)
        bench.add(b"ack")
        assert bench.proposed[-1] == b"ack"


def test_the_end_of_the_stream_holds_one_ack_briefly():
    bench = Bench().streaming()
    bench.add(b"ack 1")
    ((seconds, fire),) = bench.timers
    assert 0 < seconds <= 0.003
    fire()
    bench.add(b"ack 2", later=seconds + 0.0001)
    assert (bench.proposed, bench.timers) == ([b"ack 1", b"ack 2"], [])


def in_step():
    bench = Bench().streaming()
    bench.add(b"ack")
    bench.add(b"publish")
    bench.proposed.clear()
    return bench


def test_a_publish_waits_a_moment_for_acks_that_keep_coming():
    bench = in_step()
    for _ in range(50):
        bench.add(b"publish")
        ((seconds, _),) = bench.timers
        assert seconds < 0.0005
        bench.add(b"ack", later=0.0001)
    assert (bench.proposed, bench.timers) == ([b"publish", b"ack"] * 50, [])


@pytest.mark.parametrize("local", [False, True])
def test_a_publish_waits_for_acks_only_between_the_leader_and_a_follower(local):
    bench = Bench().streaming()
    for proposal in (b"ack", b"publish", b"publish"):
        bench.add(proposal, local=local)
    assert bench.proposed == [b"ack", b"publish", b"publish"]


def test_it_stops_waiting_for_acks_that_can_only_follow():
    bench, waits = in_step(), 0
    for _ in range(50):
        bench.add(b"publish: an answer")
        for _, fire in list(bench.timers):
            waits += 1
            fire()
        bench.add(b"ack")
        bench.add(b"publish: a question")
    assert 0 < waits < 10
    assert len(bench.proposed) == 150


def test_a_large_batch_goes_at_once_behind_what_was_held():
    bench = Bench().streaming()
    bench.add(b"ack")
    bench.add(bytes(1 << 20))
    assert bench.proposed == [b"ack", bytes(1 << 20)]
