import os
import secrets
import subprocess
import sysconfig
from pathlib import Path

import pytest

from leveret.client import Client

LEVERET = Path(sysconfig.get_path("scripts"), "leveret")


@pytest.fixture
def leveret(trio):
    def run(*words, stdin=b"", status=0):
        env = os.environ | {"LEVERET_URL": trio.url()}
        done = subprocess.run([LEVERET, *words], input=stdin, capture_output=True, env=env, timeout=200)
        assert done.returncode == status, done.stderr
        assert b"Traceback" not in done.stderr
        return done.stderr.decode() if status else done.stdout

    return run


@pytest.fixture
def client(trio):
    with Client(trio.url()) as client:
        yield client


@pytest.fixture
def queue(client):
    return client.declare_queue(f"cli-{secrets.token_hex(4)}").name
