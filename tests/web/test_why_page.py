"""The Why page, and the ways to it and from it."""

import html
import re
from urllib.parse import parse_qs, urlsplit

from playwright.async_api import expect

from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.web.charts import iso_time
from tests.browser import in_browser
from tests.clients import kept_client
from tests.features.alerts.test_alerts import check
from tests.features.insights.test_why import HOUR, rate, send, turn
from tests.traffic import PROJECT, apology
from tests.web.test_dashboard import DASHBOARD, read

MARKUP = "<img src=x> it's"
WHY = f"{DASHBOARD}/why?name=sorry"


async def bad_release(app):
    """For the last hour, version 1.5 has apologised to all on one plan. Gives those turns."""
    alert = {"project": PROJECT, "name": "worse", "watch": "sorry", "when": "rises"}
    await app.apply(
        attachments=[apology("trace", output={"direction": "minimize"})], alerts=[alert]
    )

    def turns(count, ago, has_fault):
        plans = ((n, MARKUP if n % 2 else "free") for n in range(count))
        return [
            turn(app, has_fault and x == MARKUP, ago - n * HOUR / 100, plan=x) for n, x in plans
        ]

    await send(app, turns(300, 4 * HOUR, False))
    await send(app, new := turns(99, HOUR, True), version="1.5")
    await app.wait(10)
    return new[1::2]


def last(app, seconds, ago=0):
    return f"since={iso_time(app.now - ago - seconds)}&until={iso_time(app.now - ago)}"


async def link(app, address, text):
    page = (await kept_client(app).get(address, follow_redirects=True)).text
    return html.unescape(re.search(rf'href="([^"]+)"[^>]*>(?:<strong>)?{text}<', page)[1])


async def test_a_chart_leads_to_the_change_its_release_and_the_cases_of_a_driver(app):
    failures = await bad_release(app)

    why = await link(app, DASHBOARD, r"Why\?")
    said = await read(app, why)
    assert re.search(r"rose from [\d.]+% to [\d.]+% at about .* Version 1.5 began at", said)
    assert f"plan is {MARKUP} got worse" in said
    assert "Drivers are associations" in said
    assert "<img src=x" not in (await kept_client(app).get(why)).text

    cases = (await kept_client(app).get(await link(app, why, r"\d+ cases"))).text
    listed = set(re.findall(r"/traces/(\w{32})", cases))
    assert len(listed) > 40
    assert listed <= {each.trace_id.hex() for each in failures}


async def test_an_alert_and_a_point_lead_there_with_a_baseline_from_before_the_change(sqlite_app):
    app = sqlite_app
    await bad_release(app)
    assert (await check(app)).firing

    from_point = await link(app, f"{DASHBOARD}/cases?name=sorry&{last(app, 1200)}", r"Why\?")
    for address in ("/alerts/1?why=1", from_point):
        page = await kept_client(app).get(address, follow_redirects=True)
        assert page.url.path.endswith("/why")
        assert "Version 1.5 began" in await read(app, str(page.url))
    assert "Failed in the baseline 0%" in await read(app, from_point)


async def test_conditions_are_worded_as_in_the_command_with_their_aliases(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"))
    spans = [turn(app, n % 4 == 0) for n in range(80)]
    for each in spans[::4]:
        each.status.code = each.status.STATUS_CODE_ERROR
    await send(app, spans)
    await app.wait(10)
    said = await read(app, f"{WHY}&{last(app, HOUR)}")
    assert "The cases where there is an error are also those where error.span is span-1" in said


async def test_steady_traffic_an_empty_range_and_a_wrong_name_each_say_so(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"))
    await send(app, [turn(app, n % 5 == 0, n * 10) for n in range(200)])
    await app.wait(10)

    steady = await read(app, f"{WHY}&{last(app, HOUR)}")
    assert "has not changed by more than chance" in steady
    assert "Nothing stands out" in steady
    assert "There are no scores in this range" in await read(
        app, f"{WHY}&{last(app, HOUR, ago=99 * HOUR)}"
    )
    unknown = await kept_client(app).get(f"{DASHBOARD}/why?name=sory&{last(app, HOUR)}")
    assert (unknown.status_code, "did you mean" in unknown.text) == (404, True)
    gone = await read(app, f"{DASHBOARD}/cases?name=sorry&{last(app, HOUR)}&ids=trace-999999")
    assert "These cases are no longer stored" in gone


async def test_cases_by_id_are_only_those_of_the_series(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"), apology("trace", project="other"))
    await app.send(turn(app, True), project="other")
    await app.wait(10)
    (other,) = await app.annotations("other")

    found = await kept_client(app).get(
        f"/v1{DASHBOARD}/series/cases?name=sorry&{last(app, HOUR)}&ids={other.id}"
    )

    assert found.json()["data"] == []


@in_browser
async def test_themes_arrive_and_lead_to_a_dataset_and_a_driver_to_the_builder(
    site, open_page, embedding_model
):
    failures = await bad_release(site)
    await rate(site, failures[:30], label={True: "down"}, explanation={True: "The parcel is late."})
    await rate(
        site, failures[30:], label={True: "down"}, explanation={True: "I was charged twice."}
    )
    page = await open_page(site.address)

    await page.goto(f"{DASHBOARD}/why?name=stars&{last(site, 2 * HOUR)}")
    themes = page.locator("#themes li")
    await expect(themes).to_contain_text(["30 cases", "19 cases"])
    erased = await find_subject(site.context, "trace", failures[-1].trace_id.hex())
    await erase(site.context, erased)  # The page is now out of date.
    await themes.nth(1).get_by_role("button", name="Add to a dataset").click()
    await page.get_by_label("Dataset", exact=True).fill("billing")
    await page.get_by_role("button", name="Add", exact=True).click()
    await expect(page.locator(".toast")).to_have_text("Added 18, 1 too large or expired")

    await themes.nth(1).get_by_role("button", name="Review as a queue").click()
    await expect(page.locator("#progress")).to_contain_text("0 of 18 labelled")

    await page.goto(f"{WHY}&{last(site, HOUR)}")
    await page.get_by_role("link", name="Attach an evaluator").first.click()
    await page.get_by_role("link", name="Blank judge").click()
    (wanted,) = parse_qs(urlsplit(page.url).query)["filter"]
    assert "plan" in wanted
    await expect(page.get_by_label("Filter")).to_have_value(wanted)
