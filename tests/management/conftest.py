import uuid

import pytest

from tests.management.api import Api


@pytest.fixture
def api(single):
    return Api(single.nodes[0].ports["http"])


@pytest.fixture
def vhost(api):
    name = f"v{uuid.uuid4().hex[:8]}"
    api.put(f"vhosts/{name}")
    api.get(f"queues/{name}")  # Waits until it serves.
    yield name
    api.send("DELETE", f"vhosts/{name}")
