from contextlib import nullcontext

import pytest

from leveret.broker.access import Access
from leveret.machine.catalog_commands import Account, Permissions, TopicPermissions
from leveret.model.errors import BrokerError, Code
from leveret.model.patterns import compile_pattern


def account(**permissions):
    return {"ann": Account("ann", "", (), permissions={"shop": Permissions(**permissions)})}


def allowed(access, *question):
    try:
        access.check(*question)
    except BrokerError as error:
        assert error.code == Code.FORBIDDEN
        return False
    return True


@pytest.mark.parametrize(
    ("pattern", "kind", "name", "expected"),
    [
        (".*", "queue", "orders", True),
        ("", "queue", "orders", False),
        ("^$", "exchange", "", False),
        (r"^amq\.default$", "exchange", "", True),
        ("der", "queue", "orders", True),
        ("^der", "queue", "orders", False),
        ("^订.$", "queue", "订单", True),
        ("^(a+)+$", "queue", "a" * 250 + "!", False),
    ],
)
def test_pattern_covers_names_as_in_rabbitmq(pattern, kind, name, expected):
    assert allowed(Access("ann", "shop", account(write=pattern).get), "write", kind, name) == expected


def test_rights_are_separate_and_belong_to_one_virtual_host():
    accounts = account(configure="", write="")
    access = Access("ann", "shop", accounts.get)
    assert [allowed(access, right, "queue", "q") for right in ("read", "write", "configure")] == [
        True,
        False,
        False,
    ]
    assert not allowed(Access("ann", "bank", accounts.get), "read", "queue", "q")


@pytest.mark.parametrize("after", [account(read="")["ann"], None])
def test_revoked_right_ends_at_once(after):
    accounts = account()
    access = Access("ann", "shop", accounts.get)
    assert allowed(access, "read", "queue", "q")
    accounts["ann"] = after
    assert not allowed(access, "read", "queue", "q")


@pytest.mark.parametrize("pattern", ["(", "(?<!x+)", "\ud800", "a" * 10_000])
def test_bad_pattern_is_refused(pattern):
    with pytest.raises(BrokerError, match="pattern"):
        compile_pattern(pattern)


@pytest.mark.parametrize(
    ("pattern", "key", "expected"),
    [
        ("^{username}-{vhost}$", "a.b-{username}", True),
        ("^{username}-", "axb-", False),
        ("", "key", False),
        ("", "", True),
    ],
)
def test_topic_pattern_takes_names_as_plain_text(pattern, key, expected):
    topics = {"{username}": {"logs": TopicPermissions(write=pattern)}}
    access = Access("a.b", "{username}", {"a.b": Account("a.b", "", (), topics=topics)}.get)
    access.check_topic("read", "logs", [key])
    access.check_topic("write", "another", [key])
    with nullcontext() if expected else pytest.raises(BrokerError, match="no write permission for topic"):
        access.check_topic("write", "logs", [key])
