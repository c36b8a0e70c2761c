import re
import socket

import pytest

from leveret.management import metrics
from leveret.management.api import ROUTES
from tests.management.api import Api

ALL_ROUTES = [*ROUTES, *metrics.routes]


def filled(route, vhost):
    url = route.path.replace("{vhost}", vhost).replace("{kind:[qe]}", "q").replace("{limit}", "max-queues")
    return re.sub(r"\{[^}]+\}", "x", url)


def test_every_route_needs_a_login_and_its_tag(api, vhost):
    stranger = Api(api.port)
    stranger.authorization = ""
    untagged = api.add_user(f"{vhost}-untagged", "", vhost)
    manager = api.add_user(f"{vhost}-manager", "management", vhost)
    for route in ALL_ROUTES:
        request = route.method, filled(route, vhost), {}
        assert stranger.send(*request).headers["WWW-Authenticate"].startswith("Basic"), route
        assert untagged.status(*request) == 401, route
        if route.role != "management":
            assert manager.status(*request) == 401, route


def test_no_route_reaches_into_another_virtual_host(api, vhost):
    api.put(f"queues/{vhost}/x")
    outsider = api.add_user(f"{vhost}-outsider", "policymaker", "/")
    bodies = {"publish": {"routing_key": "x", "payload": ""}, "get": {"ackmode": "ack_requeue_true"}}
    bodies |= {"release": {"ids": [0]}, "rewind": {"offset": 0}}
    for route in ALL_ROUTES:
        if "{vhost}" in route.path:
            body = bodies.get(route.path.rpartition("/")[2], {})
            if "policies" in route.path:
                body = {"pattern": ".", "definition": {"max-length": 0}}
            body = {"paused": True} if route.method == "PATCH" else body
            assert outsider.status(route.method, filled(route, vhost), body) == 401, route
    for listed in ("vhosts", "queues", "exchanges", "bindings", "pulse"):
        assert vhost not in str(outsider.get(listed)).replace(f"{vhost}-outsider", "")


def test_a_tag_shows_queues_but_only_permissions_touch_them(api, vhost):
    for name in ("mine", "theirs"):
        api.put(f"queues/{vhost}/{name}")
    narrow = api.add_user(f"{vhost}-narrow", "policymaker", vhost, "^mine$")
    watcher = api.add_user(f"{vhost}-watcher", "monitoring")
    for user, name, status in ((narrow, "mine", 200), (narrow, "theirs", 401), (watcher, "mine", 401)):
        assert user.status("GET", f"queues/{vhost}/{name}") == 200
        assert user.status("GET", f"queues/{vhost}/{name}/messages") == status
    policy = {"pattern": ".", "definition": {"max-length": 9}}
    assert narrow.status("PUT", f"policies/{vhost}/p", policy) == 201
    assert narrow.status("PUT", f"operator-policies/{vhost}/p", policy) == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
    ids=str,
)
def test_another_sites_request_cannot_act(api, headers):
    assert api.status("PUT", "queues/%2F/forged", {}, headers) in (401, 403)
    assert api.status("GET", "queues/%2F/forged") == 404


def test_topic_permissions_narrow_a_publish_until_they_are_deleted(api, vhost):
    user, url = api.add_user(f"{vhost}-eu", "management", vhost), f"topic-permissions/{vhost}/{vhost}-eu"
    api.put(url, exchange="amq.topic", write="^eu", read="")

    def publish(key):
        return user.status(
            "POST", f"exchanges/{vhost}/amq.topic/publish", {"routing_key": key, "payload": ""}
        )

    assert (publish("eu.paid"), publish("us.paid")) == (200, 401)
    api.ok("DELETE", f"{url}/amq.topic")
    assert publish("us.paid") == 200


def test_a_token_ends_with_logout_or_a_new_password(api):
    user, holder = api.add_user("token-user", "management"), Api(api.port)
    for end in (
        lambda: holder.ok("DELETE", "login"),
        lambda: api.put("users/token-user", password="new", tags="management"),
    ):
        holder.authorization = f"Bearer {user.post('login')['token']}"
        assert holder.get("whoami") == {"name": "token-user", "tags": ["management"]}
        assert holder.status("POST", "login") == 401
        end()
        assert holder.status("GET", "whoami") == 401


def test_the_console_loads_only_its_own_files(api):
    page = api.send("GET", "/")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert api.send("GET", "/static/app.js").headers.get_content_type() == "text/javascript"
    assert api.status("GET", "/static/../server.py") == 404


@pytest.mark.parametrize(
    "data",
    [
        b"AMQP\0\0\x09\x01\r\n\r\n",
        b"GET /api/queues/%ff%00/\xff HTTP/1.1\r\nHost: localhost\r\n"
        b"Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n",
        b"GET /api/queues HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic \xff\r\n\r\n",
        b"GET /api/whoami HTTP/1.1\r\nHost: [\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n",
        b"PUT /api/queues/%2F/z HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
        b"Content-Encoding: gzip\r\nContent-Length: 4\r\n\r\nnope",
    ],
    ids=range(5),
)
def test_a_malformed_request_gets_an_error(api, data):
    with socket.create_connection(("127.0.0.1", api.port), timeout=30) as link:
        link.sendall(data)
        assert link.recv(4096).split()[1].startswith(b"4")
