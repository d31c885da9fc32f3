"""Slices and versions of the application, in routes, on pages and in alerts."""

from itertools import count

import pytest
from playwright.async_api import expect

from spanjudge.catalog import Catalog
from spanjudge.catalog.models.catalog import read_catalog
from spanjudge.config import ConfigError
from spanjudge.evals import EvaluationError
from spanjudge.features.charts.releases import read_releases
from spanjudge.store.columns import utc
from spanjudge.store.engine.rollups import DAY, MAX_VALUES
from tests.browser import in_browser
from tests.clients import kept_client
from tests.features.alerts.test_alerts import alert, check
from tests.sending import deliver
from tests.traffic import PROJECT, apology, span, trace_id
from tests.web.test_alert_pages import follow, history
from tests.web.test_dashboard import DASHBOARD, MARKUP, get, read

NUMBERS = count(1)
SERIES = f"/v1/projects/{PROJECT}/series"
ALWAYS = {"name": "sorry", "since": "2020-01-01", "until": "2030-01-01"}


def spans(app, n, version=None, user=None, plan=None, *, output="sorry", ago=60):
    """Each is a trace of its own, and by default scores 1."""
    start = int((app.now - ago) * 1e9)
    more = {"start_time_unix_nano": start, "end_time_unix_nano": start + 1, "output": output}
    more |= {"attributes": {"service.version": version, "user.id": user}}
    return [span(next(NUMBERS), 1, metadata={"plan": plan}, **more) for _ in range(n)]


async def send(app, *groups):
    await app.send(*(each for group in groups for each in group))
    await app.settle()


async def two_releases(app, user="urn:ann"):
    async def refuse(text):
        if text == "garbled":
            raise EvaluationError("it cannot be read")

    app.configure(projects={PROJECT: {"metadata_keys": ["plan"]}})
    app.contains.before_call = refuse
    await app.attach(apology("span"))
    await send(
        app,
        spans(app, 5, "1.4", user, "enterprise", ago=1800),
        spans(app, 3, "1.5", user, "enterprise", output="fine", ago=600),
        spans(app, 1, "1.5", user, "enterprise", output="garbled"),
        spans(app, 2, "1.5", "bob", "free"),
        spans(app, 1, "1.5", "bob", "free", output="garbled"),
        spans(app, 1),
    )


async def answer(app, route, *where, **query):
    reply = await kept_client(app).get(
        f"{SERIES}/{route}", params=ALWAYS | query | {"where": where}
    )
    assert reply.status_code == 200, reply.text
    return reply.json()


async def test_each_route_answers_for_the_slice(app):
    await two_releases(app)
    for where, expected in [
        (["version:1.5"], (5, 2)),
        (["version:1.5", "metadata.plan:enterprise"], (3, 1)),
        (["version:1.5", "version:(none)"], (6, 2)),
        (["user:urn:ann"], (8, 1)),
        (["user:(none)"], (1, 0)),
        (["user:bob", "version:1.4"], (0, 0)),
        (["user:\0", 'metadata.a"b\0:%'], (0, 0)),
    ]:
        overall = (await answer(app, "estimate", *where))["overall"]
        assert (overall["count"], overall["failed"]) == expected, where
        whole = (await answer(app, "timeline", *where))["whole"]
        assert (whole["overall"]["count"] if whole else 0) == expected[0]
        assert len((await answer(app, "cases", *where))["data"]) == expected[0]

    for split, expected in [
        ("user", {"urn:ann": (3, 1), "bob": (2, 1)}),
        ("metadata.plan", {"enterprise": (3, 1), "free": (2, 1)}),
        ('metadata.a"b\0', {"(none)": (5, 2)}),
    ]:
        found = (await answer(app, "estimate", "version:1.5", split=split))["split"]
        assert {value: (x["count"], x["failed"]) for value, x in found.items()} == expected
    assert len((await answer(app, "cases", "version:1.5", split="user", value="bob"))["data"]) == 2
    during = {key: ALWAYS[key] for key in ("since", "until")}
    (listed,) = (await kept_client(app).get(SERIES, params=during)).json()["data"]
    assert {"user", "version"} <= set(listed["splits"])
    for address in (f"{SERIES}/estimate", f"{DASHBOARD}/cases", DASHBOARD):
        assert "expected DIMENSION:VALUE" in await get(app, address, 422, **ALWAYS, where="1.5")


async def test_a_split_by_user_keeps_the_commonest_apart(app):
    await app.attach(apology("span"))
    await send(app, *(spans(app, 1, user=f"rare-{n}") for n in range(30)))
    await send(app, spans(app, 4, user="regular"), spans(app, 2))
    found = {
        x: each["count"]
        for x, each in (await answer(app, "estimate", split="user"))["split"].items()
    }
    assert len(found) == MAX_VALUES + 2
    assert (found["regular"], found["(other)"], found["(none)"]) == (4, 11, 2)


async def test_a_page_says_why_a_slice_is_empty_or_may_be_incomplete(sqlite_app):
    app = sqlite_app
    await two_releases(app)
    assert "No score in this range is in the slice where user is eve." in await read(
        app, where="user:eve"
    )
    assert "None has a value for metadata.tier" in await read(app, where="metadata.tier:gold")
    assert "Annotations are kept" not in await read(app, where="user:bob", last="200d")
    app.now += 100 * DAY
    assert "Annotations are kept for 90" in await read(app, where="user:bob", last="200d")
    assert "Annotations are kept" not in await read(app, last="200d")


@in_browser
async def test_a_slice_is_built_by_clicks_and_kept_in_every_view(site, page):
    await two_releases(site, user=MARKUP)
    headline = page.locator("#cards .headline")
    await page.goto(DASHBOARD)
    await page.get_by_role("link", name="user", exact=True).click()
    await page.get_by_role("link", name=f"Chart only {MARKUP}").first.click()
    await expect(headline).to_contain_text("8 of 9 scored")
    await page.get_by_text("Add a condition").click()
    await page.get_by_label("Where").select_option("version")
    await expect(page.locator("#values option")).to_have_count(3)
    await page.get_by_label("Is", exact=True).fill("1.5")
    await page.keyboard.press("Enter")
    await expect(headline).to_contain_text("3 of 4 scored")

    await page.locator("#cards").get_by_role("application").focus()
    await page.keyboard.press("-")
    await expect(page.locator(".picker summary")).to_contain_text(" to ")
    await page.get_by_role("link", name="Tables").click()
    await send(site, spans(site, 1, "1.5", MARKUP), spans(site, 1, "1.5", "bob"))
    await expect(headline).to_contain_text("4 of 5 scored")
    await expect(page.get_by_text("Versions began: 1.5 at")).to_be_visible()
    await page.get_by_role("link", name="Cases").click()
    await expect(page.locator(".cases li")).to_have_count(5)
    await page.get_by_role("link", name="Remove version: 1.5").click()
    await expect(page.locator(".cases li")).to_have_count(10)
    await page.go_back()
    await page.go_back()
    await page.get_by_role("link", name="Remove user").click()
    await expect(headline).to_contain_text("7 of 9 scored")


async def test_a_version_begins_once_however_long_it_runs_beside_others(app):
    async def releases(seconds, until=0):
        async with app.database.read() as tx:
            found = await read_releases(tx, PROJECT, app.now - seconds, app.now - until)
        return [(version, (utc(app.now) - at).total_seconds()) for at, version in found]

    await app.attach(apology("span"))
    sent = [(None, 4 * DAY), ("1.3", 3 * DAY), ("1.4", DAY), ("1.3", 7200), ("1.5", 3600)]
    sent += [("1.4", 1800), ("1.6", 600), ("1.5", 60)]
    await send(app, *(spans(app, 1, version, ago=ago) for version, ago in sent))
    assert await releases(7 * DAY) == [("1.4", DAY), ("1.5", 3600), ("1.6", 600)]
    assert await releases(3 * 3600) == [("1.5", 3600), ("1.6", 600)]
    assert await releases(3600, until=600) == [("1.5", 3600)]
    assert await releases(3000) == [("1.6", 600)]
    assert await releases(300) == []


async def test_an_alert_watches_only_its_slice_and_names_it(app, open_destinations, receiver):
    sending = await open_destinations(app, webhooks={"pager": {"url": receiver.url}})
    watching = alert("drops", where={"version": ["1.10", "1.9"], "user": "ann"})
    await app.apply(attachments=[apology("span")], alerts=[watching])
    await send(
        app, spans(app, 60, "1.9", "ann", ago=2 * DAY), spans(app, 60, "1.10", "bob", output="no")
    )
    assert not (await check(app)).firing
    await send(app, bad := spans(app, 35, "1.10", "ann", output="no"))
    assert (await check(app)).firing
    await deliver(sending)

    message, (listed,) = receiver.taken[0].json(), await history(app)
    assert "'sorry' (where user is ann and version is 1.10 or 1.9) is 0 " in message["summary"]
    assert message["where"] == listed["where"] == {"user": ["ann"], "version": ["1.10", "1.9"]}
    cases = (await follow(app, listed["link"])).text
    assert cases.count("/traces/") == len(bad)
    assert trace_id(int.from_bytes(bad[0].trace_id)) in cases


async def test_an_alert_fires_when_its_slice_alone_has_no_data(sqlite_app):
    app = sqlite_app
    watching = alert("no_data", window="5m", where={"metadata.plan": "free"})
    applied = await app.apply(attachments=[apology("span")], alerts=[watching])
    assert "add its key to the project's metadata_keys" in str(applied.warnings[0])
    app.now += 600
    await send(app, spans(app, 1))
    assert (await check(app)).firing


def test_a_version_in_an_alert_stays_as_it_was_typed(tmp_path):
    def where_of(text, when="drops"):
        entry = f"{{project: p, name: a, watch: w, when: {when}, by: , where: {text}}}"
        (path := tmp_path / "catalog.yaml").write_text(f"alerts:\n  - {entry}\n")
        return read_catalog(path).catalog.alerts[0].where

    expected = {"metadata.paid": ["true"], "user": ["007", "7"], "version": ["1.10"]}
    assert where_of("{version: 1.10, user: [7, 007], metadata.paid: true}") == expected
    assert where_of("{}") is None
    for text, cause in [
        ("{release: 1}", "is no dimension"),
        ("{user: }", "user needs a value"),
        ("{user: []}", "user needs a value"),
        ("'user:ann'", "expected keys with values"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            where_of(text)
    with pytest.raises(ConfigError, match=r"where is for .* not for paused"):
        where_of("{user: ann}", "paused")
    with pytest.raises(ValueError, match="write it in quotes"):
        Catalog(alerts=[alert("drops", where={"version": 1.10})])
