import os
import secrets
import subprocess

import pytest

from tests.cli.conftest import LEVERET
from tests.management.api import Api


@pytest.fixture
def node(single):
    return single.nodes[0]


@pytest.fixture
def api(node):
    return Api(node.ports["http"])


@pytest.fixture
def unique_name(api):
    """A name for a user and a virtual host, which are deleted after the test."""
    name = f"accounts-{secrets.token_hex(4)}"
    yield name
    for path in (f"users/{name}", f"vhosts/{name}/deletion/protection", f"vhosts/{name}"):
        api.send("DELETE", path)


@pytest.fixture
def run_cli():
    def run(url, *arguments, stdin=""):
        environment = os.environ | {"LEVERET_URL": url}
        process = subprocess.run(
            [LEVERET, *arguments], input=stdin, capture_output=True, text=True, env=environment, timeout=120
        )
        assert "Traceback" not in process.stderr
        return process

    return run
