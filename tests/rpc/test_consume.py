from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.rpc.api import eventually, fails, messages


def seen(deliveries):
    return [(delivery.body, delivery.redelivered) for delivery in deliveries]


def test_prefetch_is_credit_that_acks_give_back(apis, queue):
    apis[0].fill(queue, b"a", b"b", b"c")
    stream = apis[1].Consume(subscribe={"queue": queue, "prefetch": 2})
    assert [delivery.tag for delivery in stream.deliveries(2)] == [1, 2]
    assert apis[0].counts(queue) == (1, 2)
    stream.send(settlements=[{"ranges": [{"first": 1, "last": 2}]}])
    assert seen(stream.deliveries(1)) == [(b"c", False)]
    stream.send(settlements=[{"tags": [3]}])
    while stream.read().settled < 2:
        pass
    assert apis[2].counts(queue) == (0, 0)
    stream.finish()


@pytest.mark.parametrize("ending", ["finish", "cancel"])
def test_unsettled_deliveries_return_in_order(apis, queue, ending):
    apis[0].fill(queue, b"a", b"b", b"c")
    stream = apis[1].Consume(subscribe={"queue": queue, "prefetch": 2})
    stream.deliveries(2)
    getattr(stream, ending)()
    eventually(lambda: apis[0].counts(queue) == (3, 0))
    assert seen(apis[0].Pull(queue=queue, max_messages=9).deliveries) == [
        (b"a", True),
        (b"b", True),
        (b"c", False),
    ]


def test_deadline_ends_a_stream_and_frees_its_messages(api, queue):
    api.fill(queue, b"a")
    with pytest.raises(grpc.RpcError) as raised:
        api.Consume(subscribe={"queue": queue}, timeout=0.5).deliveries(2)
    assert raised.value.code() is grpc.StatusCode.DEADLINE_EXCEEDED
    eventually(lambda: api.counts(queue) == (1, 0))


def test_requeue_and_reject(api, queue):
    api.fill(queue, b"again", b"gone")
    stream = api.Consume(subscribe={"queue": queue})
    stream.deliveries(2)
    stream.send(
        settlements=[{"outcome": "OUTCOME_REJECT", "tags": [2]}, {"outcome": "OUTCOME_REQUEUE", "tags": [1]}]
    )
    assert seen(stream.deliveries(1)) == [(b"again", True)]
    assert api.counts(queue) == (0, 1)
    stream.finish()


@pytest.mark.parametrize("auto_ack", [False, True])
def test_limit_takes_no_more_than_it_names(api, queue, auto_ack):
    api.fill(queue, *(b"%d" % n for n in range(9)))
    stream = api.Consume(subscribe={"queue": queue, "limit": 5, "prefetch": 2, "auto_ack": auto_ack})
    bodies, cancelled = [], False
    while not cancelled:
        response = stream.read()
        bodies += [delivery.body for delivery in response.deliveries]
        cancelled = response.cancelled
        if not auto_ack:
            stream.send(settlements=[{"tags": [delivery.tag for delivery in response.deliveries]}])
    stream.finish()
    assert bodies == [b"0", b"1", b"2", b"3", b"4"]
    assert seen(api.Pull(queue=queue, max_messages=9).deliveries) == [(b"%d" % n, False) for n in range(5, 9)]
    assert api.counts(queue) == (0, 4)


def test_exclusive_queue_is_private_and_goes_with_its_stream(apis, queue):
    binding = {"source": "amq.topic", "routing_key": f"{queue}.*"}
    stream = apis[0].Consume(subscribe={"declare": {"exclusive": True}, "bindings": [binding]})
    name = stream.read().subscribed.queue
    apis[1].Publish(messages=[{"exchange": "amq.topic", "routing_key": f"{queue}.a", "body": b"hi"}])
    assert seen(stream.deliveries(1)) == [(b"hi", False)]
    with fails("FAILED_PRECONDITION", "LOCKED"):
        apis[0].Pull(queue=name)
    stream.cancel()
    eventually(lambda: name not in [each.name for each in apis[1].ListQueues().queues])


def test_deleting_the_queue_fails_the_stream(apis, queue):
    stream = apis[0].Consume(subscribe={"queue": queue})
    stream.read()
    apis[1].DeleteQueue(name=queue)
    with fails("NOT_FOUND", "NOT_FOUND", queue):
        stream.read()


@pytest.mark.parametrize(
    "settlement",
    [
        {"tags": [0]},
        {"ranges": [{"first": 2, "last": 1}]},
        {"tags": [2**64 - 1]},
        {"outcome": 9, "tags": [1]},
    ],
)
def test_bad_settlement_fails_the_stream_and_loses_nothing(api, queue, settlement):
    api.fill(queue, b"kept")
    stream = api.Consume(subscribe={"queue": queue})
    stream.deliveries(1)
    stream.send(settlements=[settlement])
    with fails("INVALID_ARGUMENT", "INVALID"):
        stream.read()
    eventually(lambda: api.counts(queue) == (1, 0))


def test_stream_must_subscribe_first_and_once(api, queue):
    with fails("INVALID_ARGUMENT", "INVALID", "subscribe"):
        api.Consume(cancel=True).read()
    with fails("NOT_FOUND", "NOT_FOUND", "missing"):
        api.Consume(subscribe={"queue": "missing"}).read()
    stream = api.Consume(subscribe={"queue": queue})
    stream.send(subscribe={"queue": queue})
    with fails("INVALID_ARGUMENT", "INVALID", "subscribe"):
        stream.finish()


def test_responses_fit_the_default_receive_limit(apis, queue):
    for _ in range(4):
        apis[0].fill(queue, bytes(900_000), bytes(3_500_000))
    assert 1 <= len(apis[1].Pull(queue=queue, max_messages=8, hold_ms=1).deliveries) < 8
    stream = apis[1].Consume(subscribe={"queue": queue})
    assert len(stream.deliveries(8)) == 8
    apis[0].DeleteQueue(name=queue)
    stream.cancel()


def test_streamed_delivery_is_acked_by_a_transaction_on_another_node(apis, queue):
    apis[0].fill(queue, b"in")
    stream = apis[1].Consume(subscribe={"queue": queue, "prefetch": 1})
    first = stream.read()
    stream.deliveries(1 - len(first.deliveries))
    apis[2].Publish(
        messages=messages(queue, b"out"), acks=[{"session": first.subscribed.session, "tags": [1]}]
    )
    assert seen(stream.deliveries(1)) == [(b"out", False)]
    stream.finish()
    assert apis[0].drain(queue) == [b"out"]


def test_pulled_message_returns_when_its_time_is_up(apis, queue):
    apis[0].fill(queue, b"slow")
    first = apis[0].Pull(queue=queue, hold_ms=50)
    second = apis[1].Pull(queue=queue, wait_ms=30_000)
    assert seen(second.deliveries) == [(b"slow", True)]
    with fails("ABORTED", "STALE"):
        apis[2].Settle(session=first.session, settlements=[{"tags": [1]}])
    apis[2].Settle(session=second.session, settlements=[{"tags": [1]}])
    assert apis[0].counts(queue) == (0, 0)


def test_pull_waits_for_a_message(apis, queue):
    assert not apis[0].Pull(queue=queue, wait_ms=20).deliveries
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(apis[0].Pull, queue=queue, wait_ms=30_000)
        apis[1].fill(queue, b"late")
        assert seen(waiting.result().deliveries) == [(b"late", False)]


@pytest.mark.parametrize("through", [0, 1], ids=["the stream's node", "another node"])
def test_what_a_stream_was_never_sent_cannot_be_acked_from_outside_it(apis, queue, through):
    count, api = 60, apis[through]
    stream = apis[0].Consume(subscribe={"queue": queue})
    session = stream.read().subscribed.session
    for _ in range(count):  # Far more than gRPC buffers for a client that does not read.
        api.fill(queue, bytes(1 << 20))
    assert api.counts(queue) == (0, count)

    with fails("ABORTED", "STALE"):
        api.Publish(acks=[{"session": session, "tags": [1, count]}])
    with fails("ABORTED", "STALE"):
        api.Settle(session=session, settlements=[{"tags": [count]}])
    assert api.counts(queue) == (0, count)

    assert len(stream.deliveries(count)) == count
    api.Publish(acks=[{"session": session, "tags": [1, count]}])
    api.Settle(session=session, settlements=[{"ranges": [{"first": 2, "last": count - 1}]}])
    assert api.counts(queue) == (0, 0)
    stream.finish()
