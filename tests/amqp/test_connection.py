import random
import socket
import struct

import pytest

from leveret.model.fields import decode_table, plain_table
from leveret.wire.amqp import frames, methods
from tests.amqp.raw import publication, table
from tests.cluster import wait_until


@pytest.mark.parametrize("greeting", [b"AMQP\x00\x01\x00\x00", b"GET / HTTP/1.1\r\n\r\n"])
def test_other_protocols_are_told_which_one_is_spoken(dial, url, greeting):
    link = dial(url)
    link.write(greeting)
    assert link.read_to_end() == frames.PROTOCOL_HEADER


def test_capabilities_are_announced(link):
    capabilities = plain_table(decode_table(link.start["properties"]))["capabilities"]
    assert all(capabilities[name] for name in ("publisher_confirms", "basic.nack", "per_consumer_qos"))


def test_amqplain_logs_in(dial, url):
    link = dial(url)
    link.write(frames.PROTOCOL_HEADER)
    response = table({"LOGIN": "guest", "PASSWORD": "guest"})
    link.send(0, "connection.start-ok", mechanism="AMQPLAIN", response=response)
    assert link.expect("connection.tune")["frame_max"] == 131072


def test_wrong_password_is_explained_to_clients_that_ask_for_it(dial, url):
    asking, silent = dial(url), dial(url)
    asking.log_in("wrong")
    assert asking.expect("connection.close")["code"] == 403
    silent.log_in("wrong", capabilities=())
    assert silent.read_to_end() == b""


def test_unknown_virtual_host_is_refused(dial, url):
    link = dial(url)
    link.log_in()
    link.send(0, "connection.tune-ok", **link.expect("connection.tune").fields)
    link.send(0, "connection.open", vhost="nowhere")
    assert link.expect("connection.close")["code"] == 530


@pytest.mark.parametrize("tuning", [{"frame_max": 4095}, {"frame_max": 131073}, {"channel_max": 2048}])
def test_tuning_outside_the_offer_is_refused(dial, url, tuning):
    link = dial(url)
    link.log_in()
    link.send(0, "connection.tune-ok", **link.expect("connection.tune").fields | tuning)
    assert link.expect("connection.close")["code"] == 530


@pytest.mark.parametrize("data", [methods.encode(1, "channel.open"), publication(1, b"early")])
def test_nothing_is_served_before_the_login(dial, url, data):
    link = dial(url)
    link.write(frames.PROTOCOL_HEADER + data)
    assert link.expect("connection.close")["code"] == 504


def test_channel_max_counts_the_open_channels(dial, url):
    link = dial(url).open((1, 65535), channel_max=2)
    link.call(1, "channel.close")
    link.call(3, "channel.open")
    link.send(4, "channel.open")
    assert link.expect("connection.close")["code"] == 530


def test_large_message_is_cut_to_the_smallest_frames(dial, url, queue):
    link, body = dial(url).open(frame_max=4096), random.randbytes(300_000)
    link.call(1, "basic.consume", queue=queue, no_ack=True)
    link.publish(1, body, key=queue)
    assert link.expect("basic.deliver").body == body
    assert link.largest_frame == 4096


def test_silent_client_gets_heartbeats_and_then_loses_its_deliveries(dial, url, link, queue):
    link.publish(1, b"held", key=queue)
    silent = dial(url).open(heartbeat=1)
    silent.call(1, "basic.consume", queue=queue)
    silent.expect("basic.deliver")
    assert frames.HEARTBEAT_FRAME in silent.read_to_end()
    link.call(1, "basic.consume", queue=queue)
    assert link.expect("basic.deliver")["redelivered"]


def test_client_that_answers_heartbeats_stays(dial, url):
    link = dial(url).open(heartbeat=1)
    for _ in range(6):
        assert link.socket.recv(8) == frames.HEARTBEAT_FRAME
        link.write(frames.HEARTBEAT_FRAME)
    link.call(1, "tx.select")


def test_close_ok_comes_after_earlier_publishes_and_acks_are_safe(dial, make_cluster):
    cluster = make_cluster(1)
    link = dial(cluster.nodes[0].url("amqp")).open()
    queue = link.declare()
    link.publish(1, b"acked", key=queue)
    link.call(1, "basic.get", queue=queue)
    ack, close = methods.encode(1, "basic.ack", tag=1), methods.encode(0, "connection.close", code=200)
    link.write(ack + publication(1, bytes(1000), key=queue) * 500 + close)
    link.expect("connection.close-ok")
    cluster.kill()
    cluster.start()
    cluster.wait_ready()
    assert dial(cluster.nodes[0].url("amqp")).open().count(queue) == 500


def test_what_a_client_sent_before_hanging_up_is_carried_out(dial, url, link):
    hasty, queue = dial(url).open(), link.declare()
    declare = methods.encode(1, "queue.declare", queue=queue, durable=True, no_wait=True)
    hasty.write(declare + publication(1, b"last words", key=queue) * 3)
    hasty.socket.close()
    wait_until(lambda: link.count(queue) == 3)


def test_alarm_holds_back_the_channels_that_publish_and_no_others(dial, make_cluster):
    cluster = make_cluster()
    first, _, full = cluster.nodes
    link = dial(first.url("amqp")).open((1, 2))
    queue = link.declare()
    link.call(2, "confirm.select")
    link.publish(2, b"before", key=queue)
    link.expect("basic.ack")
    full.stop()
    full.settings["disk_free_limit"] = "1000000GB"
    full.start()
    wait_until(lambda: "publishers are blocked" in first.log(), "the alarm to spread")
    link.publish(2, b"during", key=queue)
    assert "disk_free_limit" in link.expect("connection.blocked")["reason"]
    link.send(1, "basic.ack", tag=link.call(1, "basic.get", queue=queue)["tag"])
    assert link.count(queue) == 0
    assert not link.skipped
    full.kill()
    link.expect("connection.unblocked")
    assert link.expect("basic.ack")["tag"] == 2
    assert link.call(1, "basic.get", queue=queue).body == b"during"


def nested(depth):
    data = b""
    for _ in range(depth):
        data = b"\x01nF" + struct.pack(">I", len(data)) + data
    return data


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (frames.HEAD.pack(frames.BODY, 1, 2**32 - 1), 501),
        (frames.frame(frames.METHOD, 1, b"\0\x3c\0\x01"), 501),
        (frames.frame(frames.METHOD, 1, b"\0\x32\0\x0a\0\0\xff"), 501),
        (methods.encode(1, "queue.declare", arguments=nested(5000)), 502),
        (methods.encode(1, "queue.declare", arguments=b"\x01a?"), 502),
        (publication(1, bytes((16 << 20) + 1), step=100_000), 406),
        (publication(1, b"x", b"\x20\0" + struct.pack(">I", 35_000) + nested(5000)), 406),
        (publication(1, b"x", b"\xff\xfc"), 406),
        (frames.frame(frames.BODY, 1, b"x"), 505),
        (publication(7, b"x"), 504),
        (methods.encode(0, "connection.open"), 504),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_bad_input_costs_its_sender_alone(dial, url, link, queue, data, code):
    sender = dial(url).open()
    sender.write(data)
    assert sender.expect("channel.close" if code < 500 else "connection.close")["code"] == code
    assert link.count(queue) == 0


def test_damaged_conversations_leave_the_node_serving(dial, url, link, queue):
    talk = [
        methods.encode(1, "queue.declare", exclusive=True, arguments=table({"x-max-length": 5})),
        methods.encode(1, "queue.bind", exchange="amq.topic", key="damaged.#"),
        methods.encode(1, "basic.consume", consumer="c", arguments=table({"x-priority": 1})),
        methods.encode(1, "confirm.select"),
        publication(1, b"body", exchange="amq.topic", key="damaged", mandatory=True) * 3,
        methods.encode(1, "basic.get"),
        methods.encode(1, "basic.nack", tag=1, multiple=True),
        methods.encode(1, "basic.cancel", consumer="c"),
        methods.encode(1, "channel.close") + methods.encode(1, "channel.open"),
        methods.encode(1, "tx.select") + methods.encode(1, "tx.commit"),
    ]
    for seed in range(100):
        chance = random.Random(seed)
        data = bytearray(b"".join(part for part in talk if chance.random() < 0.8))
        for _ in range(chance.randrange(3)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 2, 255, chance.randrange(256)])
        sender = dial(url).open()
        sender.write(data)
        sender.socket.shutdown(socket.SHUT_WR)
        assert b"INTERNAL_ERROR" not in sender.read_to_end(), seed
    assert link.count(queue) == 0


def test_client_that_never_reads_is_sent_a_bounded_share(dial, url, link, queue):
    deaf = dial(url).open()
    deaf.call(1, "basic.consume", queue=queue, no_ack=True)
    link.call(1, "confirm.select")
    for _ in range(12):
        link.write(publication(1, bytes(4000), key=queue) * 1000)
    while link.expect("basic.ack")["tag"] < 12_000:
        pass
    assert link.count(queue) > 3000
    assert [got["tag"] for got in deaf.deliveries(12_000)] == list(range(1, 12_001))


def test_client_that_never_reads_its_replies_is_no_longer_read(link, dial, url):
    link.socket.settimeout(1)
    with pytest.raises(TimeoutError):
        for _ in range(2000):
            link.write(publication(1, bytes(50_000), key="nowhere", mandatory=True) * 4)
    dial(url).open().declare(exclusive=True)
