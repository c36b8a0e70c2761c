"""A direct reply-to address is not a queue: no limit, policy, total or queue method applies to it."""

import uuid

import pytest

from leveret.model.properties import decode_properties
from tests.amqp.raw import properties
from tests.management.api import Api

REPLY_TO = "amq.rabbitmq.reply-to"


@pytest.fixture
def api(single):
    return Api(single.nodes[0].ports["http"])


@pytest.fixture
def vhost(api):
    name = uuid.uuid4().hex
    api.put(f"vhosts/{name}")
    api.put(f"permissions/{name}/guest", configure=".*", write=".*", read=".*")
    yield name
    api.ok("DELETE", f"vhosts/{name}")


@pytest.fixture
def link(dial, url, vhost):
    link = dial(f"{url.rpartition('/')[0]}/{vhost}").open((1, 2))
    link.declare(queue="requests")
    return link


def open_reply_address(link):
    link.call(2, "basic.consume", queue=REPLY_TO, no_ack=True, consumer="replies")
    link.publish(2, b"question", properties=properties(reply_to=REPLY_TO), key="requests")
    return decode_properties(link.call(2, "basic.get", queue="requests", no_ack=True).properties).reply_to


def assert_reply_arrives(link, address):
    link.socket.settimeout(10)
    link.publish(1, b"answer", key=address)
    assert link.expect("basic.deliver").body == b"answer"


def test_reply_consumer_works_at_max_queues(api, vhost, link):
    api.put(f"vhost-limits/{vhost}/max-queues", value=1)
    assert_reply_arrives(link, open_reply_address(link))


def test_reply_consumer_does_not_count_towards_max_queues(api, vhost, link):
    api.put(f"vhost-limits/{vhost}/max-queues", value=2)
    open_reply_address(link)
    link.declare()
    link.send(1, "queue.declare", queue="third", durable=True)
    assert link.expect("channel.close")["code"] == 406


def test_policy_does_not_apply_to_replies(api, vhost, link):
    definition = {"max-length": 0, "overflow": "reject-publish"}
    api.put(f"policies/{vhost}/full", pattern="^amq", definition=definition)
    assert_reply_arrives(link, open_reply_address(link))


def test_totals_leave_out_reply_addresses(api, vhost, link):
    before = api.get("overview")["object_totals"]
    address = open_reply_address(link)
    after = api.get("overview")["object_totals"]
    assert after["queues"] <= before["queues"] and after["consumers"] <= before["consumers"]
    assert api.get(f"vhosts/{vhost}")["queues"] == 1
    assert api.get(f"exchanges/{vhost}/amq.default")["bindings"] == 1
    assert api.status("GET", f"queues/{vhost}/{address}") == 404


@pytest.mark.parametrize("method", ["queue.purge", "queue.delete"])
def test_purge_and_delete_of_an_address_do_nothing(link, method):
    address = open_reply_address(link)
    assert link.call(1, method, queue=address)["messages"] == 0
    assert_reply_arrives(link, address)


@pytest.mark.parametrize("method", ["basic.consume", "basic.get"])
def test_another_channel_cannot_take_replies(link, method):
    link.send(1, method, queue=open_reply_address(link))
    closed = link.read()
    assert (closed.name, closed["code"]) == ("channel.close", 406)


def test_declare_reports_that_the_requester_has_gone(link):
    address = open_reply_address(link)
    link.call(2, "basic.cancel", consumer="replies")
    link.send(1, "queue.declare", queue=address, passive=True)
    closed = link.read()
    assert (closed.name, closed["code"]) == ("channel.close", 404)
