import secrets

import pytest

from leveret.client import AsyncClient


@pytest.fixture
async def client(trio):
    async with AsyncClient(trio.url()) as client:
        yield client


@pytest.fixture
async def queue(client):
    return (await client.declare_queue(f"client-{secrets.token_hex(4)}")).name
