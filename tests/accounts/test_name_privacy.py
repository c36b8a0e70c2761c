"""A user learns nothing of virtual hosts and users that it has no right to see."""

import pytest

from leveret.client import Client
from leveret.model.errors import BrokerError
from tests.broker.tenants import RefusedError, Tenant
from tests.management.api import Api


def test_refusal_does_not_reveal_whether_a_vhost_exists(api, node, unique_name):
    api.put(f"users/{unique_name}", password="guest", tags="management")
    tenant = Tenant(node, unique_name, unique_name)
    attempts = (
        lambda: tenant.grpc("ListQueues"),
        lambda: tenant.amqp("queue_declare", "q"),
        lambda: tenant.stomp(),
        lambda: tenant.http("PUT", "queues/{vhost}/q"),
        lambda: tenant.http("GET", "queues/{vhost}"),
    )

    def get_refusal(attempt):
        with pytest.raises(RefusedError) as refusal:
            attempt()
        return str(refusal.value)

    def collect_refusals():
        return list(map(get_refusal, attempts))

    refusals_while_absent = collect_refusals()
    api.put(f"vhosts/{unique_name}")
    assert collect_refusals() == refusals_while_absent


def test_administrator_is_told_that_a_vhost_is_absent(node, unique_name):
    with (
        pytest.raises(BrokerError, match="there is no virtual host"),
        Client(node.url(vhost=unique_name)) as client,
    ):
        client.queues()


def test_consumers_of_other_users_are_anonymous(api, node, unique_name):
    api.put(f"vhosts/{unique_name}")
    api.add_user(unique_name, "management", unique_name)
    queue_path = f"queues/{unique_name}/q"
    with Client(node.url(vhost=unique_name)) as client:
        client.declare_queue("q")
        client.publish("q", b"one")
        with client.consume("q") as consumer:
            next(iter(consumer))

            def get_visible_names(viewer):
                return (
                    [row["channel_details"]["user"] for row in viewer.get(f"consumers/{unique_name}")],
                    [row["channel_details"]["user"] for row in viewer.get(queue_path)["consumer_details"]],
                    [row["holder"].split(" at ")[0] for row in viewer.get(f"{queue_path}/messages")["items"]],
                )

            assert get_visible_names(api) == (["guest"], ["guest"], ["guest"])
            assert get_visible_names(Api(api.port, unique_name, "secret")) == ([], [""], ["another user"])
