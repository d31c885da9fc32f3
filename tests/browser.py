"""The pages in real Chromium. A module of such tests sets `pytestmark = in_browser`."""

import shutil
from functools import cache

import pytest
import pytest_asyncio

from devtools import tools
from spanjudge.cli.listening import http_server, listen
from spanjudge.web import create_site
from tests.harness import Harness
from tests.services import skip_if_missing

# One browser serves all tests, so they share its event loop.
in_browser = pytest.mark.asyncio(loop_scope="session")

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
_PATIENCE_MS = 30_000


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    from playwright.async_api import async_playwright, expect

    with skip_if_missing():
        chromium = tools.find_chromium()
    expect.set_options(timeout=_PATIENCE_MS)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="session")
async def site(migrated_sqlite, tmp_path):
    """As `sqlite_app`, and served at `.address`, also after `configure`."""
    async with Harness.open(f"sqlite:///{shutil.copy(migrated_sqlite, tmp_path)}") as harness:
        site_of = cache(create_site)

        async def app(scope, receive, send):
            await site_of(harness.processors)(scope, receive, send)

        with listen("127.0.0.1", 0) as listener:
            harness.address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            async with http_server(app, listener):
                yield harness


@pytest_asyncio.fixture(loop_scope="session")
async def open_page(browser):
    """A function that opens a page on a server's address.

    The test fails on a console error, which a breach of the content security policy is too, and on
    a request to another origin. A test that provokes a refusal adds to `page.expected_statuses`.
    """
    contexts, faults = [], []

    async def open_on(address, **options):
        contexts.append(await browser.new_context(base_url=address, **options))
        page = await contexts[-1].new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.expected_statuses = set()

        def on_console(message):
            expected = any(f"status of {each}" in message.text for each in page.expected_statuses)
            # The browser asks for this by itself when it shows JSON, which can name no icon.
            expected = expected or message.location["url"].endswith("/favicon.ico")
            if message.type == "error" and not expected:
                faults.append(f"{message.text} at {message.location['url']}")

        def on_request(request):
            if not request.url.startswith((f"{address}/", "data:", "blob:")):
                faults.append(f"a request to {request.url}")

        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        return page

    yield open_on
    found = list(faults)
    for context in contexts:
        await context.close()
    assert not found


@pytest_asyncio.fixture(loop_scope="session")
async def page(site, open_page):
    """On `site`, so that `page.goto("/")` works."""
    return await open_page(site.address)
