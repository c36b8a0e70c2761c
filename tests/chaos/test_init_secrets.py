import os
import subprocess
import sys
from pathlib import Path

import pytest

from leveret.server import config

SCRIPT = Path(__file__).parents[2] / "deploy" / "init_secrets.py"


def init(directory, **variables):
    environment = os.environ | {"LEVERET_ADMIN": "", "LEVERET_SECRET": ""} | variables
    return subprocess.run(
        [sys.executable, SCRIPT, directory], env=environment, capture_output=True, text=True
    )


def settings(directory):
    loaded = config.load(directory / "leveret.toml", {})
    return loaded.admin_user, loaded.admin_password, loaded.secret


def test_secrets_are_generated_once_and_kept_private(tmp_path):
    init(tmp_path)
    user, password, secret = first = settings(tmp_path)
    assert (user, len(password), len(secret)) == ("admin", 32, 64)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    assert "changes nothing" in init(tmp_path, LEVERET_ADMIN="guest:guest").stdout
    assert settings(tmp_path) == first


@pytest.mark.parametrize("bind_address", ["0.0.0.0", "10.0.0.1", "[::]"])
def test_guest_is_never_published_beyond_loopback(tmp_path, bind_address):
    result = init(tmp_path, LEVERET_ADMIN="guest:guest", LEVERET_BIND=bind_address)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert f"LEVERET_BIND={bind_address} would let the network log in as guest/guest" in result.stderr


def test_cluster_with_guest_is_published_only_under_another_administrator(tmp_path):
    assert init(tmp_path, LEVERET_ADMIN="guest:guest", LEVERET_BIND="[::1]").returncode == 0
    for admin in ("", "guest:a password that would not be applied"):
        assert init(tmp_path, LEVERET_ADMIN=admin, LEVERET_BIND="0.0.0.0").returncode == 1
    assert init(tmp_path, LEVERET_ADMIN="ann:secret", LEVERET_BIND="0.0.0.0").returncode == 0
    assert settings(tmp_path)[:2] == ("ann", "secret")


def test_supplied_values_arrive_as_typed(tmp_path):
    init(tmp_path, LEVERET_ADMIN='zoë "z":a:b\\c', LEVERET_SECRET="sixteen characters")
    assert settings(tmp_path) == ('zoë "z"', "a:b\\c", "sixteen characters")


def test_administrator_without_a_password_is_refused(tmp_path):
    result = init(tmp_path, LEVERET_ADMIN="guest")
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "user:password" in result.stderr
