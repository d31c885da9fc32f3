"""Where an alert leads, during and after the fault."""

from functools import partial

from playwright.async_api import expect

from spanjudge.store.catalog import EntryKey
from spanjudge.store.features import alerts
from tests.browser import in_browser
from tests.clients import kept_client
from tests.fake_provider import error
from tests.features.alerts.test_alerts import alert, check, traffic
from tests.judging import add_judge, by_tone
from tests.traffic import PROJECT, apology, trace_id
from tests.web.test_dashboard import DASHBOARD, read

HISTORY = f"/v1/projects/{PROJECT}/alert-history"


async def history(app, **query):
    return (await kept_client(app).get(HISTORY, params=query)).json()["data"]


async def follow(app, link):
    return await kept_client(app).get(link, follow_redirects=True)


async def fault(app):
    """Gives the numbers of the bad traces, once the alert has fired and resolved."""
    app.now += 3600
    bad = await traffic(app, bad=40)
    assert (await check(app)).firing
    await traffic(app, good=60)
    assert not (await check(app)).firing
    return bad


async def test_a_link_keeps_its_range_after_the_alert_resolves_and_is_removed(app):
    await app.apply(attachments=[apology("span")], alerts=[alert("below", threshold=0.5)])
    first = await fault(app)
    before = await follow(app, "/alerts/1")
    app.now += 2 * 86_400
    assert (await follow(app, "/alerts/1")).url == before.url
    second = await fault(app)
    await app.context.editor.remove(EntryKey("alert", PROJECT, "watch"))

    later, earlier = await history(app)
    assert "is 0 (95% interval" in earlier["summary"]
    assert await history(app, before=later["fired_at"]) == [earlier]
    for listed, shown, hidden in [(earlier, first, second), (later, second, first)]:
        page = (await follow(app, listed["link"])).text
        assert all(trace_id(n) in page for n in shown)
        assert not any(trace_id(n) in page for n in hidden)
    for address in (DASHBOARD, f"{DASHBOARD}/alert-history"):
        assert (await read(app, address)).count("watch resolved") == 2


@in_browser
async def test_the_page_that_a_link_leads_to_opens_that_firing_as_a_queue(site, page):
    await site.apply(attachments=[apology("span")], alerts=[alert("below", threshold=0.5)])
    first = await fault(site)
    site.now += 86_400
    await fault(site)
    _, earlier = await history(site)

    await page.goto(earlier["link"])
    await page.get_by_role("link", name="Newest first").click()
    await page.get_by_role("button", name="Review as a queue").click()

    await expect(page.get_by_role("heading", name="The alert watch")).to_be_visible()
    items = await kept_client(site).get(f"/v1/projects/{PROJECT}/queues/1/items")
    assert {each["trace_id"] for each in items.json()["data"]} >= set(map(trace_id, first))


async def test_only_the_latest_firings_of_an_alert_are_kept(app, monkeypatch):
    monkeypatch.setattr(alerts, "KEPT_FIRINGS", 2)
    for at in (1, 2, 3):
        firing = alerts.FiringRow(1, at, PROJECT, alert("no_data"), at, f"Number {at}.")
        await app.database.write(partial(alerts.save_firing, firing=firing))
    assert [each["summary"] for each in await history(app)] == ["Number 3.", "Number 2."]


async def test_the_history_of_a_pause_keeps_none_of_the_providers_words(
    judging_app, provider_server
):
    await judging_app.apply(alerts=[alert("paused", "tone")])
    provider_server.respond = lambda _: error(401, "You sent: Where is my order?")
    await traffic(judging_app, 1)
    assert "my order" in (await check(judging_app)).summary
    (firing,) = await history(judging_app)
    assert "is paused: " in firing["summary"]
    assert "my order" not in firing["summary"]


async def test_the_cause_of_an_outage_is_on_each_page_until_it_ends(judging_app, provider_server):
    app, pages = judging_app, ("/", DASHBOARD, f"{DASHBOARD}/attachments/tone")
    provider_server.respond = lambda _: error(503)
    await traffic(app, 8)
    for address in pages:
        assert "8 runs waiting: provider 'local' is unavailable (HTTP 503)" in await read(
            app, address
        )
    assert "No run has failed for good" in await read(app, f"{pages[-1]}?status=failed")

    provider_server.respond = by_tone
    for _ in range(2):
        await app.wait(400)
    for address in pages:
        assert "is unavailable" not in await read(app, address)


@in_browser
async def test_in_an_outage_the_failing_alert_leads_to_the_runs_and_the_cause(
    site, page, provider_server
):
    await add_judge(site, provider_server)
    await site.apply(alerts=[alert("failing", "tone", window="5m")])
    provider_server.respond = lambda _: error(503, "Our servers are overloaded")
    await traffic(site, 8)
    assert (await check(site)).firing

    await page.goto(DASHBOARD)
    await page.get_by_role("link", name=f"{PROJECT}/watch").click()
    await expect(page.locator(".runs tbody tr").first).to_contain_text("HTTP 503")

    provider_server.respond = by_tone
    await site.wait(400)
    await site.wait(60)
    assert not (await check(site)).firing
    await page.goto(DASHBOARD)
    await page.get_by_role("region", name="Past alerts").get_by_role("link", name="watch").click()
    await expect(page.locator("#runs-range")).to_contain_text("until")
    await expect(page.get_by_role("button", name="Review as a queue")).to_have_count(1)
    await expect(page.locator(".runs tbody tr").first).to_contain_text("attempts")


async def test_an_outage_fires_although_most_waiting_runs_are_never_tried(
    judging_app, provider_server
):
    app = judging_app
    await app.apply(alerts=[alert("failing", "tone", threshold=0.4)])
    await traffic(app, 30)
    provider_server.respond = lambda _: error(503)
    await traffic(app, 6)
    *_, untried = await traffic(app, 54)

    found = await check(app, 90)

    assert found.firing
    assert found.summary.startswith("60 of the last 90 runs")
    explained = await kept_client(app).get(f"/v1/projects/{PROJECT}/explain/{trace_id(untried)}")
    (finding,) = explained.json()["attachments"][0]["findings"]
    assert finding["runs"][0]["attempts"] == 0
    assert "provider 'local' is unavailable (HTTP 503)" in finding["why"]
    provider_server.respond = by_tone
    await app.wait(400)
    assert not (await check(app, 400)).firing
