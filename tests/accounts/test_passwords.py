"""An empty, removed or replaced password admits nobody."""

import asyncio

import pytest
from argon2 import PasswordHasher

from leveret.broker import login
from leveret.machine.catalog_commands import Account
from leveret.model.errors import BrokerError
from leveret.node.passwords import hash_password, verify_password
from tests.accounts.logins import (
    ALL_PROTOCOLS,
    create_rabbitmq_hash,
    get_accepting_protocols,
    try_http_authorization,
)
from tests.management.api import Api

HOST = "127.0.0.1"
EMPTY_PASSWORD_HASHES = {
    "rabbit_password_hashing_sha256": create_rabbitmq_hash(""),
    "argon2id": PasswordHasher(time_cost=1, memory_cost=64, parallelism=1).hash(""),
}


@pytest.mark.parametrize("algorithm", EMPTY_PASSWORD_HASHES)
def test_imported_hash_of_empty_password_is_refused(api, node, unique_name, algorithm):
    user = {"password_hash": EMPTY_PASSWORD_HASHES[algorithm], "hashing_algorithm": algorithm}
    api.post(
        "definitions",
        users=[{"name": unique_name, "tags": "management", **user}],
        permissions=[{"user": unique_name, "vhost": "/", "configure": "", "write": "", "read": ""}],
    )
    assert get_accepting_protocols(HOST, node.ports, unique_name, "") == []


async def test_stored_hash_of_empty_password_matches_nothing():
    assert not await verify_password(await hash_password(""), "")


@pytest.mark.parametrize("fields", [{}, {"password": None}, {"password_hash": None}], ids=str)
@pytest.mark.parametrize("request_kind", ["put", "import"])
def test_user_object_without_password_clears_it(api, node, unique_name, request_kind, fields):
    token = api.add_user(unique_name, "management", "/").post("login")["token"]
    assert get_accepting_protocols(HOST, node.ports, unique_name, "secret") == ALL_PROTOCOLS
    if request_kind == "put":
        api.put(f"users/{unique_name}", tags="management", **fields)
    else:
        api.post("definitions", users=[{"name": unique_name, "tags": "management", **fields}])
    assert get_accepting_protocols(HOST, node.ports, unique_name, "secret", ["http"]) == []
    assert not try_http_authorization(HOST, api.port, f"Bearer {token}")


@pytest.mark.parametrize(
    ("body", "expected_reason"),
    [
        ({"password": "other", "password_hash": create_rabbitmq_hash("x"), "tags": ""}, "not both"),
    ],
)
def test_ambiguous_user_object_is_refused(api, unique_name, body, expected_reason):
    user = api.add_user(unique_name, "management")
    response = api.send("PUT", f"users/{unique_name}", body)
    assert response.status == 400 and expected_reason in response.body["reason"]
    assert user.get("whoami")["tags"] == ["management"]


def test_token_stays_invalid_when_an_earlier_hash_is_restored(api, unique_name):
    token = api.add_user(unique_name, "management").post("login")["token"]
    stored = api.get(f"users/{unique_name}?columns=password_hash,hashing_algorithm")
    api.put(f"users/{unique_name}", tags="monitoring", **stored)
    assert try_http_authorization(HOST, api.port, f"Bearer {token}")
    api.put(f"users/{unique_name}", tags="monitoring", password="other")
    api.put(f"users/{unique_name}", tags="monitoring", **stored)
    assert not try_http_authorization(HOST, api.port, f"Bearer {token}")


def test_cached_login_ends_on_every_node_before_the_change_returns(trio):
    ports = [node.ports["http"] for node in trio.nodes]
    for index, port in enumerate(ports):
        name, other_port = f"cached-login-{index}", ports[index - 1]
        Api(port).add_user(name, "management")
        assert Api(other_port, name, "secret").status("GET", "/api/whoami") == 200
        Api(port).put(f"users/{name}", tags="management", password_hash="")
        assert Api(other_port, name, "secret").status("GET", "/api/whoami") == 401


async def test_password_that_changes_during_verification_is_refused(monkeypatch):
    accounts = {"ann": Account("ann", await hash_password("sesame"), ())}

    async def verify_then_clear(password_hash, password):
        accounts["ann"] = Account("ann", "", ())
        return await verify_password(password_hash, password)

    monkeypatch.setattr(login, "verify_password", verify_then_clear)
    with pytest.raises(BrokerError, match="wrong user name or password"):
        await login.Logins(accounts.get, lambda: asyncio.sleep(0)).login("ann", "sesame", HOST)
