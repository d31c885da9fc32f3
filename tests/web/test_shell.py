import httpx
import pytest
from fastapi import FastAPI
from playwright.async_api import expect

from spanjudge.web import create_site
from spanjudge.web.rendering import static_url
from spanjudge.web.urls import PROJECT, page_url
from tests.browser import in_browser
from tests.clients import client_for

NAMES = ["shop", "team/bot", "a/traces", "x:y z", ".", "..", "~2F", "%2F", "?a=#b", "é\\\n", "/"]


@pytest.mark.parametrize("name", NAMES)
async def test_any_text_comes_back_from_an_address_as_it_went_in(name):
    app = FastAPI()

    @app.get(PROJECT + "/sessions/{session:text}")
    async def echo(project: str, session: str, label: str):
        return [project, session, label]

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://x") as client:
        reply = await client.get(page_url("projects", name, "sessions", name, label=name, no=None))
    assert reply.json() == [name] * 3


async def test_pages_fail_in_html_and_the_api_in_json(sqlite_app):
    async with client_for(sqlite_app) as client:
        page, api = await client.get("/nowhere"), await client.get("/v1/nowhere")
        encoded = await client.get("/projects/team%2Fbot/traces?label=x")
    assert (page.status_code, api.status_code) == (404, 404)
    assert "no page at this address" in page.text
    assert api.json() == {"detail": "Not Found"}
    assert encoded.headers["location"] == page_url("projects", "team/bot", "traces", label="x")


async def test_a_crash_gives_a_page_that_keeps_the_cause_to_the_log(sqlite_app, monkeypatch):
    monkeypatch.setattr(sqlite_app.context.editor, "state", None)
    transport = httpx.ASGITransport(create_site(sqlite_app.processors), raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        page = await client.get("/prompts")
    assert (page.status_code, "<h1>Internal Server Error" in page.text) == (500, True)
    assert "NoneType" not in page.text


async def test_static_files_are_kept_for_ever_only_under_their_digest(sqlite_app):
    async with client_for(sqlite_app) as client:
        current = await client.get(static_url("app.css"))
        other = await client.get("/static/0123/app.css")
    assert "immutable" in current.headers["cache-control"]
    assert (other.text, other.headers["cache-control"]) == (current.text, "no-store")


async def test_only_the_web_role_serves_pages(sqlite_app):
    sqlite_app.configure(roles=["runner"])
    async with client_for(sqlite_app) as client:
        assert (await client.get(static_url("app.css"))).status_code == 404


@in_browser
async def test_the_keyboard_reaches_the_content_and_the_search_box(page):
    page.expected_statuses.add(404)
    await page.goto("/nowhere")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("main")).to_be_focused()
    await page.keyboard.press("/")
    await expect(page.get_by_role("searchbox")).to_be_focused()
