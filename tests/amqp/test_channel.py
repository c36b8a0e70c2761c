from leveret.client import Client, Message
from leveret.model.fields import Field, decode_table
from leveret.model.properties import decode_properties
from leveret.wire.amqp import methods
from tests.amqp.raw import properties, publication, table
from tests.cluster import wait_until


def fill(link, queue, count):
    link.write(b"".join(publication(1, b"%d" % number, key=queue) for number in range(count)))


def answers(link, count):
    """The name of the answer to each of the first `count` publishes. Each must get exactly one."""
    names = {}
    while len(names) < count:
        got = link.expect("basic.ack", "basic.nack")
        assert got["tag"] not in names
        for tag in range(1 if got["multiple"] else got["tag"], got["tag"] + 1):
            names.setdefault(tag, got.name)
    return [names[tag] for tag in range(1, count + 1)]


def test_pipelined_methods_are_carried_out_in_order(link):
    link.write(
        methods.encode(1, "queue.declare", exclusive=True)
        + methods.encode(1, "queue.bind", exchange="amq.direct", key="pipelined", no_wait=True)
        + publication(1, b"one", exchange="amq.direct", key="pipelined")
        + methods.encode(1, "basic.get")
        + methods.encode(1, "basic.ack", tag=1)
        + methods.encode(1, "channel.close")
        + methods.encode(1, "channel.open")
    )
    assert [link.read().name for _ in range(4)] == [
        "queue.declare-ok",
        "basic.get-ok",
        "channel.close-ok",
        "channel.open-ok",
    ]


def test_consume_ok_comes_before_deliveries_and_cancel_ok_after_them(link, queue):
    fill(link, queue, 50)
    link.send(1, "basic.consume", queue=queue, consumer="c")
    link.send(1, "basic.cancel", consumer="c")
    names = [link.read().name for _ in range(52)]
    assert names == ["basic.consume-ok", *["basic.deliver"] * 50, "basic.cancel-ok"]
    link.send(1, "basic.ack", tag=50, multiple=True)
    link.call(1, "channel.close")
    link.call(1, "channel.open")
    assert link.count(queue) == 0


def test_unroutable_mandatory_message_returns_before_its_confirm(link, queue):
    link.call(1, "confirm.select")
    link.write(
        publication(1, b"routed", key=queue, mandatory=True)
        + publication(1, b"lost", properties(type="t"), key="nowhere", mandatory=True)
        + publication(1, b"dropped", key="nowhere")
    )
    while (got := link.read()).name != "basic.return":
        assert got["tag"] == 1
    assert (got["code"], got["key"], got.properties, got.body) == (
        312,
        "nowhere",
        properties(type="t"),
        b"lost",
    )
    while link.expect("basic.ack")["tag"] < 3:
        pass
    assert not link.skipped


def test_status_counts_the_messages_that_were_dropped_as_unroutable(single, link):
    def counted():
        return next(vhost.unroutable for vhost in single.nodes[0].status(60).vhosts if vhost.name == "/")

    before = counted()
    link.write(publication(1, b"x", key="nowhere") * 3)
    link.call(1, "channel.close")
    assert counted() == before + 3


def test_each_publish_gets_one_answer_and_a_refused_one_a_nack(link, queue):
    full = link.declare({"x-max-length": 1, "x-overflow": "reject-publish"})
    link.publish(1, b"before confirms", key=queue)
    link.call(1, "confirm.select")
    link.write(b"".join(publication(1, b"x", key=key) for key in (full, queue, full, full, queue)))
    assert answers(link, 5) == ["basic.ack", "basic.ack", "basic.nack", "basic.nack", "basic.ack"]


def test_publishes_before_a_bad_one_are_kept(link, queue):
    link.write(
        publication(2, b"good", key=queue) + publication(2, b"bad", properties(expiration="x"), key=queue)
    )
    closed = link.expect("channel.close")
    assert (closed["code"], closed["class_id"], closed["method_id"]) == (406, 60, 40)
    wait_until(lambda: link.count(queue) == 1)


def test_publish_to_a_missing_exchange_is_never_confirmed(link):
    link.call(1, "confirm.select")
    link.publish(1, b"x", exchange="missing")
    assert link.read().fields["code"] == 404


def test_failed_channel_ignores_all_until_close_ok_and_spares_the_others(link, queue):
    link.send(2, "basic.ack", tag=5)
    assert link.expect("channel.close")["code"] == 406
    link.publish(2, b"ignored", key=queue)
    link.call(2, "channel.close")
    link.send(2, "channel.close-ok")
    link.call(2, "channel.open")
    assert link.count(queue) == 0


def test_acks_before_a_double_ack_count(link, queue):
    fill(link, queue, 3)
    link.call(2, "basic.consume", queue=queue)
    link.deliveries(3)
    link.write(b"".join(methods.encode(2, "basic.ack", tag=tag) for tag in (3, 1, 1, 2)))
    assert link.expect("channel.close")["code"] == 406
    wait_until(lambda: link.count(queue) == 1)
    assert link.call(1, "basic.get", queue=queue).body == b"1"


def test_shared_prefetch_spans_the_consumers_of_a_channel(link, queue):
    other = link.declare()
    fill(link, queue, 3)
    fill(link, other, 3)
    link.call(1, "basic.qos", count=4, shared=True)
    for name in (queue, other):
        link.call(1, "basic.consume", queue=name)
    link.deliveries(4)
    assert link.count(queue) + link.count(other) == 2
    link.send(1, "basic.ack", tag=0, multiple=True)
    assert [got["tag"] for got in link.deliveries(2)] == [5, 6]


def test_recover_delivers_again_with_new_tags(link, queue):
    fill(link, queue, 2)
    link.call(1, "basic.consume", queue=queue)
    link.deliveries(2)
    link.call(1, "basic.recover", requeue=True)
    again = [(got["tag"], got["redelivered"], got.body) for got in link.deliveries(2)]
    assert again == [(3, True, b"0"), (4, True, b"1")]


def test_transaction_joins_acks_and_publishes(link, queue):
    target = link.declare()
    fill(link, queue, 1)
    wait_until(lambda: link.count(queue))
    link.call(2, "tx.select")
    link.call(2, "basic.get", queue=queue)
    for end, arrived in (("tx.rollback", 0), ("tx.commit", 1)):
        link.send(2, "basic.ack", tag=1)
        link.publish(2, b"result", key=target)
        link.call(2, end)
        assert link.count(target) == arrived
    link.call(2, "channel.close")
    assert link.count(queue) == 0


def test_open_transactions_of_a_connection_share_one_limit(dial, make_cluster):
    link = dial(make_cluster(1).nodes[0].url("amqp")).open(range(1, 7))

    def hold_48_mebibytes(channel):
        link.call(channel, "tx.select")
        for _ in range(3):
            link.publish(channel, bytes(16 << 20), key="nowhere", step=128_000)

    for channel in range(1, 7):
        hold_48_mebibytes(channel)
    assert "open transactions" in link.expect("channel.close")["text"]
    link.send(6, "channel.close-ok")
    link.call(1, "channel.close")
    link.call(6, "channel.open")
    hold_48_mebibytes(6)
    link.call(6, "tx.rollback")


def test_transaction_that_a_queue_refuses_changes_nothing(link, queue):
    full = link.declare({"x-max-length": 0, "x-overflow": "reject-publish"})
    link.call(2, "tx.select")
    link.publish(2, b"x", key=queue)
    link.publish(2, b"x", key=full)
    link.send(2, "tx.commit")
    assert link.expect("channel.close")["code"] == 406
    assert link.count(queue) == 0


def test_deleting_a_queue_tells_the_consumers_that_can_be_told(dial, url, link, queue):
    plain = dial(url).open(capabilities=())
    for each in (link, plain):
        each.call(1, "basic.consume", queue=queue, consumer="c")
    link.call(2, "queue.delete", queue=queue)
    assert link.expect("basic.cancel").fields == {"consumer": "c", "no_wait": True}
    plain.declare(exclusive=True)
    assert not plain.skipped


def test_consumer_timeout_closes_the_channel_of_a_client_that_cannot_be_told(dial, url, link):
    plain, queue = dial(url).open(capabilities=()), link.declare({"x-consumer-timeout": 50})
    fill(link, queue, 1)
    plain.call(1, "basic.consume", queue=queue)
    assert plain.expect("channel.close")["code"] == 406
    assert link.call(1, "basic.get", queue=queue)["redelivered"]


def test_every_header_type_passes_byte_for_byte_and_survives_grpc(single, link, queue):
    headers = {kind: Field(kind, 1) for kind in "tbBsuIilfdT"}
    headers |= {
        "D": Field("D", (2, 314)),
        "S": Field("S", b"\xff"),
        "x": b"\0",
        "A": [1, None],
        "F": {"a": {}},
    }
    given = properties(headers, correlation_id="\udcff", timestamp=1, priority=3, app_id="a")
    link.write(publication(1, b"", given, key=queue) * 2)
    assert link.call(1, "basic.get", queue=queue).properties == given
    with Client(single.url()) as client:
        (pulled,) = client.pull(queue, wait=60)
        client.wait(client.send(Message(queue, pulled.body, properties=pulled.properties)))
    assert decode_properties(link.call(1, "basic.get", queue=queue).properties) == decode_properties(given)


def test_cc_and_bcc_add_queues_and_bcc_is_hidden(link, queue):
    copied, blind = link.declare(), link.declare()
    link.publish(1, b"x", properties=properties({"CC": [copied], "BCC": [blind]}), key=queue)
    for name in (queue, copied, blind):
        got = link.call(1, "basic.get", queue=name)
        assert decode_properties(got.properties).headers == decode_table(table({"CC": [copied]}))


def test_direct_reply_to_crosses_nodes(dial, urls):
    server, caller = dial(urls[0]).open(), dial(urls[1]).open()
    queue = server.declare()
    server.call(1, "basic.consume", queue=queue, no_ack=True)
    caller.call(1, "basic.consume", queue="amq.rabbitmq.reply-to", no_ack=True)
    caller.publish(1, b"question", properties=properties(reply_to="amq.rabbitmq.reply-to"), key=queue)
    address = decode_properties(server.expect("basic.deliver").properties).reply_to
    assert server.call(1, "queue.declare", queue=address, passive=True)["consumers"] == 1
    server.publish(1, b"answer", key=address)
    assert caller.expect("basic.deliver").body == b"answer"


def test_clients_on_surviving_nodes_notice_no_failover(dial, make_cluster):
    cluster = make_cluster()
    leader = cluster.leader()
    publisher, consumer = (dial(node.url("amqp")).open() for node in cluster.nodes if node is not leader)
    queue = publisher.declare()
    consumer.call(1, "basic.consume", queue=queue)
    publisher.call(1, "confirm.select")
    for number in range(2000):
        publisher.publish(1, b"%d" % number, key=queue)
        if number == 1000:
            leader.kill()
    assert set(answers(publisher, 2000)) == {"basic.ack"}
    received = [(got.body, got["redelivered"]) for got in consumer.deliveries(2000)]
    assert received == [(b"%d" % number, False) for number in range(2000)]
