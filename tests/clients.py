"""The ASGI app, called inside the test's process."""

from functools import lru_cache

import httpx
import pytest

from spanjudge.web import create_site


def client_for(harness):
    transport = httpx.ASGITransport(create_site(harness.processors))
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:4318")


kept_client = lru_cache(1)(client_for)
"""For many requests after the last `configure`, since building the routes takes a while."""


@pytest.fixture
async def client(app):
    async with client_for(app) as opened:
        yield opened
