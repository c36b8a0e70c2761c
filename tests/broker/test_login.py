import asyncio

import pytest

from leveret.broker import login
from leveret.machine.catalog_commands import Account
from leveret.model.errors import BrokerError, Code
from leveret.node.passwords import hash_password, verify_password

HOST = "192.0.2.1"


class Door:
    def __init__(self):
        self.accounts, self.elsewhere, self.hashed = {}, {}, 0
        self.login = login.Logins(self.accounts.get, self.refresh).login

    async def refresh(self):
        self.accounts.update(self.elsewhere)

    async def verify(self, password_hash, password):
        self.hashed += 1
        return await verify_password(password_hash, password)

    async def outcome(self, *attempt):
        try:
            return (await self.login(*attempt)).name
        except BrokerError as error:
            return error.code


@pytest.fixture
async def door(monkeypatch):
    door = Door()
    monkeypatch.setattr(login, "verify_password", door.verify)
    door.accounts["ann"] = Account("ann", await hash_password("sesame"), ())
    return door


async def test_password_is_hashed_once_however_many_log_in(door):
    for _ in range(2):
        assert set(await asyncio.gather(*(door.outcome("ann", "sesame", HOST) for _ in range(200)))) == {
            "ann"
        }
    assert door.hashed == 1


@pytest.mark.parametrize(
    ("name", "password"), [("ann", "wrong"), ("ann", ""), ("bob", "sesame"), ("\ud800", "\ud800")]
)
async def test_wrong_login_is_refused(door, name, password):
    assert await door.outcome("ann", "sesame", HOST) == "ann"
    assert await door.outcome(name, password, HOST) == Code.LOGIN_REFUSED


async def test_old_password_ends_with_its_change(door):
    assert await door.outcome("ann", "sesame", HOST) == "ann"
    door.accounts["ann"] = Account("ann", await hash_password("barley"), ())
    assert await door.outcome("ann", "sesame", HOST) == Code.LOGIN_REFUSED
    assert await door.outcome("ann", "barley", HOST) == "ann"


async def test_user_just_made_through_another_node_logs_in(door):
    door.elsewhere["bob"] = Account("bob", await hash_password("barley"), ())
    assert await door.outcome("bob", "barley", HOST) == "bob"


async def test_default_guest_logs_in_from_loopback_only(door):
    door.accounts["guest"] = Account("guest", await hash_password("guest"), (), loopback_only=True)
    for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        assert await door.outcome("guest", "guest", host) == "guest"
    for host in (HOST, "", "localhost"):
        assert await door.outcome("guest", "guest", host) == Code.LOGIN_REFUSED


async def test_flood_of_failures_is_turned_away_and_other_hosts_go_on(door, monkeypatch):
    monkeypatch.setattr(login, "LONGEST_WAIT", 0.6)
    await door.login("ann", "sesame", "192.0.2.2")
    attempts = [door.outcome("ann", f"typo {n}", HOST) for n in range(100)]
    *outcomes, other = await asyncio.gather(*attempts, door.outcome("ann", "sesame", "192.0.2.2"))
    assert other == "ann"
    assert set(outcomes) == {Code.LOGIN_REFUSED, Code.UNAVAILABLE}
    assert door.hashed < 20
