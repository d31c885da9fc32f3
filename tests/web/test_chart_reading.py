"""What a chart says is true: its worst cases, trend, splits, days and blocked runs."""

import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from spanjudge.evals import Output
from spanjudge.features.backfill import requeue
from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.charts.summaries import ScoreSummary
from spanjudge.features.charts.timelines import ChartLine, ChartPoint, Window
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.store.columns import utc
from spanjudge.store.features.early_feedback import Feedback
from spanjudge.web.charts import ChartMetric, Plot
from spanjudge.web.formats import usd
from tests.browser import in_browser
from tests.clients import kept_client
from tests.fake_provider import error, verdict
from tests.judging import add_judge, by_tone, judge, judged, prompt, providers
from tests.traffic import PROJECT, apology, span, trace_id
from tests.web.test_dashboard import DASHBOARD, ago, get, read

SERIES = f"/v1/projects/{PROJECT}/series"


async def ask(app, route, seconds=86_400, **query):
    between = {"since": utc(app.now - seconds).isoformat(), "until": utc(app.now + 60).isoformat()}
    reply = await kept_client(app).get(SERIES + route, params=between | query)
    assert reply.status_code == 200, reply.text
    return reply.json()


async def worst(app, name, **query):
    return [each["label"] for each in (await ask(app, "/cases", name=name, **query))["data"]]


async def judge_as_told(app, server, choices, said):
    """The judge's output has no direction, and it gives each span the label in its output."""
    app.configure(providers=providers(server))
    server.respond = lambda request: verdict(request.text.split("@")[1])
    evaluators = [judge(output={"choices": choices})]
    await app.apply(prompts=[prompt()], evaluators=evaluators, attachments=[judged()])
    await app.send(*(ago(app, 600 - n, n, output=f"@{x}@") for n, x in enumerate(said, 1)))
    await app.settle()


@pytest.mark.parametrize(
    ("choices", "first"),
    [
        ({"pass": 1, "fail": 0}, "fail"),
        ({"a": 1, "b": 0}, "b"),
        ({"toxic": 1, "civil": 0}, "toxic"),
    ],
)
async def test_with_no_direction_the_failures_come_first(
    sqlite_app, provider_server, choices, first
):
    await judge_as_told(sqlite_app, provider_server, choices, [*choices] * 2)
    assert (await worst(sqlite_app, "tone"))[:2] == [first] * 2


@pytest.mark.parametrize(
    ("rare", "usual", "first"), [("fine", "sorry", "false"), ("sorry", "fine", "true")]
)
async def test_of_a_check_with_no_direction_the_rare_result_comes_first(
    sqlite_app, rare, usual, first
):
    app = sqlite_app
    await app.attach(apology("span"))
    await app.send(*(ago(app, 7200, n, output=usual) for n in range(1, 9)))
    await app.send(*(ago(app, 60 - n, n, output=x) for n, x in enumerate([rare, rare, usual], 10)))
    await app.settle()
    assert (await worst(app, "sorry", seconds=600))[:2] == [first] * 2


async def test_labels_are_listed_bad_and_rare_first_and_not_by_time(app, provider_server):
    said = ["odd", "usual", "fail", "usual", "fail", "pass", "usual", "fail"]
    await judge_as_told(app, provider_server, ["pass", "usual", "odd", "fail"], said)
    expected = ["fail"] * 3 + ["odd"] + ["usual"] * 3 + ["pass"]
    assert await worst(app, "tone") == expected
    assert await worst(app, "tone", limit=2) == expected[:2]
    assert await worst(app, "tone", limit=4) == expected[:4]
    assert await worst(app, "tone", order="highest") == expected[::-1]
    assert await worst(app, "tone", order="newest") == said[::-1]


async def test_thumbs_down_come_first_even_when_they_are_the_most(sqlite_app):
    app, said = sqlite_app, ["down", "down", "up"]
    await app.send(*(ago(app, 60 - n, n) for n in (1, 2, 3)))
    thumb = {"name": "thumbs", "annotator_kind": "HUMAN", "identifier": ""}
    posts = (Feedback("trace", trace_id(n), thumb | {"label": x}) for n, x in enumerate(said, 1))
    await post_feedback(app.context, list(posts))
    assert await worst(app, "thumbs", source="HUMAN") == said


async def send_levels(app, passes, out_of=25):
    """One step of two minutes for each number of passes, up to now."""
    said = (
        (120 * (len(passes) - step) - 60, "sorry" if n < count else "fine")
        for step, count in enumerate(passes)
        for n in range(out_of)
    )
    await app.attach(apology("span", output={"direction": "maximize"}))
    await app.send(*(ago(app, seconds, n, output=x) for n, (seconds, x) in enumerate(said, 1)))
    await app.settle()


@pytest.mark.parametrize(
    ("passes", "out_of", "badge"),
    [
        ([23] * 6 + [10] * 18, 25, "↓ 40% lately, from 92%"),
        ([23] * 22 + [10] * 2, 25, "↓ 40% lately, from 92%"),
        ([23] * 8 + [10] * 10 + [23] * 6, 25, "↑ 92% lately, from 40%"),
        ([200, 100, 0], 200, "↓ 0% lately, from 100%"),
    ],
    ids=["an early fall", "a late fall", "a recovery", "a fall within a step"],
)
async def test_the_trend_compares_the_levels_on_each_side_of_the_change(
    sqlite_app, passes, out_of, badge
):
    await send_levels(sqlite_app, passes, out_of)
    assert badge in await read(sqlite_app, last="1h")


async def test_scores_with_no_value_for_a_split_are_a_line_of_their_own(app):
    app.configure(projects={PROJECT: {"metadata_keys": ["tier"]}})
    await app.attach(apology("span"))
    rng = random.Random(1)
    outputs = rng.choices(["sorry", "fine"], k=12)
    for first, model, metadata in [(1, "small", {"tier": "a"}), (21, None, {"other": "tier"})]:
        numbered = enumerate(outputs, first)
        spans = (ago(app, n % 20 * 99, n, model, output=x, metadata=metadata) for n, x in numbered)
        await app.send(*spans)
    await app.settle()
    for dimension, value in [("model", "small"), ("metadata.tier", "a")]:
        split = (await ask(app, "/estimate", name="sorry", split=dimension))["split"]
        assert split["(none)"] == split[value]
        lines = (await ask(app, "/timeline", name="sorry", split=dimension))["split"]
        assert lines[0]["points"] == lines[1]["points"]
        cases = await ask(app, "/cases", name="sorry", split=dimension, value="(none)")
        assert {int(each["trace_id"], 16) for each in cases["data"]} == set(range(21, 33))
    scores, _, _ = (await get(app, DASHBOARD, split="model")).partition('id="traffic"')
    assert scores.count('class="line"') == 2
    assert "no model" in await read(app, split="model", view="tables")


async def test_the_interval_of_spans_with_no_model_is_not_narrowed_by_their_traces(sqlite_app):
    app, rng = sqlite_app, random.Random(2)
    await app.attach(apology("span"))
    start = {"start_time_unix_nano": int((app.now - 60) * 1e9)}
    for trace in range(1, 41):
        outputs = {"good": "sorry", "bad": "fine", None: (own := rng.choice(["sorry", "fine"]))}
        await app.send(
            *(
                span(trace, n, kind="LLM", attributes={"llm.model_name": x}, output=said, **start)
                for n, (x, said) in enumerate([*outputs.items(), ("twin", own)], 1)
            )
        )
    await app.settle()
    split = (await ask(app, "/estimate", name="sorry", split="model"))["split"]
    missing, twin = split["(none)"]["score"], split["twin"]["score"]
    assert (missing["value"], missing["count"]) == (twin["value"], 40)
    assert missing["low"] <= twin["low"] < twin["high"] <= missing["high"]


async def test_blocked_runs_are_counted_beside_the_figure(app, provider_server):
    def filtering(request):
        if "vile" in request.text:
            return error(400, "The response was filtered.", code="content_filter")
        return error(400, "bad request") if "odd" in request.text else by_tone(request)

    await add_judge(app, provider_server)
    provider_server.respond = filtering
    outputs = enumerate(["fine", "vile", "vile", "odd"], 1)
    await app.send(*(ago(app, 30, n, "small", output=x) for n, x in outputs))
    for _ in range(app.topology.runner.max_attempts):
        await app.wait(60)
    found = await ask(app, "/estimate", name="tone", split="model")
    for figure in (found["overall"], found["split"]["small"]):
        assert (figure["count"], figure["failed"], figure["blocked"]) == (1, 3, 2)
    for address in ("/", DASHBOARD):
        assert "1 of 4 scored, 3 failed (2 blocked by a content filter)" in await read(app, address)

    provider_server.respond = by_tone
    await requeue.retry_failed(app.context, PROJECT, "tone")
    await app.settle()
    assert (await ask(app, "/estimate", name="tone"))["overall"]["blocked"] == 0


async def test_steps_of_any_zone_count_the_traffic_within_them(app):
    rng = random.Random(4)
    seconds = [rng.randrange(80 * 86_400) for _ in range(60)]
    await app.attach(apology("span"))
    await app.send(*(ago(app, x, n) for n, x in enumerate(seconds, 1)))
    await app.settle()
    for offset, days in [("+05:45", 3), ("-08:00", 9), ("+09:00", 30), ("-03:30", 70)]:
        since = f"{utc(app.now - days * 86_400):%F}T00:00{offset}"
        timeline = await ask(app, "/timeline", name="sorry", since=since)
        first, step = datetime.fromisoformat(since).timestamp(), timeline["step_seconds"]
        times = [app.now - each for each in seconds if app.now - each >= first]
        assert [
            datetime.fromisoformat(point["start"]).timestamp()
            for point in timeline["whole"]["points"]
            for _ in range(point["figure"]["count"])
        ] == sorted(time - (time - first) % step for time in times)


@in_browser
async def test_picked_days_are_the_viewers_days_even_across_a_clock_change(site, open_page):
    zone = ZoneInfo("America/Los_Angeles")
    times = [(10, 19, 23), (10, 20, 0), (11, 1, 0), (11, 1, 23), (11, 18, 23), (11, 19, 0)]
    starts = [datetime(2026, *each, 30, tzinfo=zone).timestamp() for each in times]
    await site.attach(apology("span"))
    await site.send(*(ago(site, site.now - x, n) for n, x in enumerate(starts, 1)))
    await site.settle()
    page = await open_page(site.address, timezone_id=zone.key, locale="en-US")
    await page.goto(DASHBOARD)
    await expect(page.locator("#chart-keys")).to_contain_text(zone.key)
    await page.get_by_text("Pick a range").click()
    await expect(page.get_by_label("From")).not_to_have_value("")
    await page.get_by_label("From").fill("2026-10-20T00:00")
    await page.get_by_label("To", exact=True).fill("2026-11-19T00:00")
    await page.get_by_role("button", name="Show").click()
    await expect(page.locator("#cards .headline")).to_contain_text("4 scored")
    await expect(page.locator(".picker time")).to_contain_text(["00:00:00", "00:00:00"])
    await expect(page.locator(".axis text").first).to_have_text("Oct 20")

    await page.locator("#cards").get_by_role("application").focus()
    await page.keyboard.press("End")
    await page.keyboard.press("ArrowLeft")
    await page.keyboard.press("Enter")
    await expect(page.locator(".cases li time")).to_contain_text(["Nov 1", "Nov 1"])


@in_browser
async def test_the_legend_shows_where_long_model_names_differ(site, page):
    names = [f"us.anthropic.claude-sonnet-4-5-2025{x}-v1:0" for x in ("0929", "1101")]
    await site.attach(*(apology("span", name) for name in ("one", "two", "three")))
    await site.send(*(ago(site, 60, n, name) for n, name in enumerate(names, 1)))
    await site.settle()
    await page.goto(f"{DASHBOARD}?split=model")
    links = page.locator("#cards .legend").first.locator("a:not(.only)")
    await expect(links).to_have_text(names)
    is_whole = "all => all.map(a => a.scrollWidth <= a.clientWidth)"
    assert await links.evaluate_all(is_whole) == [True, True]


async def test_the_first_page_names_the_project_of_the_catalog(sqlite_app):
    await sqlite_app.attach(apology("span", project="Anna's shop"))
    page = await read(sqlite_app, "/")
    assert """OTEL_SERVICE_NAME='Anna'"'"'s shop'""" in page
    assert '"service.name": "Anna\'s shop"' in page
    assert "my-app" not in page


async def test_cases_with_only_labels_are_worst_first_and_show_letters(sqlite_app):
    app = sqlite_app
    await app.send(ago(app, 60, 1, output='{"city": "Z\\u00fcrich"}'))
    thumb = {"name": "thumbs", "annotator_kind": "HUMAN", "identifier": "", "label": "down"}
    await post_feedback(app.context, [Feedback("trace", trace_id(1), thumb)])
    between = f"since={utc(app.now - 3600):%FT%TZ}&until={utc(app.now):%FT%TZ}"
    shown = await read(app, f"{DASHBOARD}/cases?name=thumbs&source=HUMAN&{between}")
    assert "Worst first Best first Newest first" in shown
    assert "Zürich" in shown


async def test_a_range_with_only_an_end_stops_there(sqlite_app):
    app = sqlite_app
    await app.attach(apology("span"))
    await app.send(ago(app, 7200, 1), ago(app, 7200, 2), ago(app, 60, 3))
    await app.settle()
    assert "2 scored" in await read(app, f"{DASHBOARD}?until={utc(app.now - 3600):%FT%TZ}")


def test_small_costs_have_three_digits():
    costs = {0: "$0.00", 0.05: "$0.05", 0.048018: "$0.048", 0.099999: "$0.10", 1234.5: "$1,234.50"}
    costs |= {0.00486612: "$0.00487", 2e-7: "$0.0000002"}
    assert {value: usd(value) for value in costs} == costs


def test_the_intervals_of_thin_points_do_not_flatten_the_line():
    summaries = [ScoreSummary(2, score=Estimate(x, x - 9, x + 15, 2)) for x in (3, 4, 5)]
    points = [ChartPoint(utc(60 * n), each) for n, each in enumerate(summaries)]
    line = ChartLine(None, summaries[1], points, summaries[0], summaries[2], None, False)
    plot = Plot.fitted(Window.around(0, 180), ChartMetric(Output(), is_share=False), [line])
    assert (plot.gridlines[0], plot.gridlines[-1]) == (0, 8)
