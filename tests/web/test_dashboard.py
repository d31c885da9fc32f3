import asyncio
import html
import re

from playwright.async_api import expect

from spanjudge.evals import EvaluationError
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.store.catalog import EntryKey
from spanjudge.store.columns import utc
from spanjudge.store.engine import runs
from tests.browser import in_browser
from tests.clients import kept_client
from tests.fake_provider import verdict
from tests.judging import add_judge, judged
from tests.traffic import PROJECT, apology, span, trace_id

DASHBOARD = f"/projects/{PROJECT}"
MARKUP = "<img src=x onerror=alert(1)>'\""


def ago(app, seconds, trace, model=None, **more):
    start = int((app.now - seconds) * 1e9)
    times = {"start_time_unix_nano": start, "end_time_unix_nano": start + 10**6}
    return span(trace, 1, kind="LLM", attributes={"llm.model_name": model}, **times, **more)


async def get(app, address, status=200, **query):
    reply = await kept_client(app).get(address, params=query or None)
    assert reply.status_code == status, reply.text
    return reply.text


async def read(app, address=DASHBOARD, **query):
    """What the page says, without its markup."""
    text = re.sub("<[^>]*>", " ", (await get(app, address, **query)).partition("<main")[2])
    return " ".join(html.unescape(text).split())


async def test_five_passes_and_five_failures_are_not_a_bare_hundred_per_cent(sqlite_app):
    async def refuse(text):
        if text == "garbled":
            raise EvaluationError("it cannot be read")

    app = sqlite_app
    app.contains.before_call = refuse
    await app.attach(apology("span"))
    outputs = enumerate(["sorry", "garbled"] * 5, 1)
    await app.send(*(ago(app, 30, n, "small", output=output) for n, output in outputs))
    await app.settle()
    for page in (await read(app), await read(app, "/")):
        assert "51.1% to 100% · 5 of 10 scored, 5 failed" in page
    assert "small 100% 51.1% to 100% · 5 of 10 scored" in await read(app, split="model")
    cases = await read(
        app, f"{DASHBOARD}/cases", name="sorry", since="1970-01-01", until="2100-01-01"
    )
    assert "Scored 5 of 10" in cases
    assert cases.count("could not judge the input") == 5


async def test_scores_of_two_versions_are_all_shown_and_the_change_is_marked(
    sqlite_app, provider_server
):
    app = sqlite_app
    await add_judge(app, provider_server)
    await app.send(*(ago(app, 1, n) for n in (1, 2, 3)))
    await app.wait(600)
    await app.context.editor.change(EntryKey("evaluator", "", "tone"), {"max_output_tokens": 99})
    await app.send(*(ago(app, 1, n) for n in (4, 5)))
    await app.wait(60)
    page = await read(app)
    assert "5 scored" in page
    assert "evaluator v2" in page
    link = re.search(r'href="([^"]*/cases[^"]*)"', await get(app, DASHBOARD))[1]
    cases = await read(app, html.unescape(link))
    assert (cases.count("tone v1"), cases.count("tone v2")) == (3, 2)
    assert "Judges' own traces judge:shop:tone" in await read(app, "/")


async def test_the_oldest_waiting_run_is_visible_until_another_runner_finishes_it(sqlite_app):
    app = sqlite_app
    await app.attach(apology("span"))
    await app.send(ago(app, 1, 1))
    (run,) = await app.runs()
    await app.database.write(lambda tx: runs.claim(tx, run["attachment_id"], 1, 15))
    app.now += 90
    assert "Oldest waiting run 1.5 min 1 run waiting" in await read(app, "/")
    assert "1 waiting, oldest 1.5 min" in await read(app)
    await app.settle()
    assert "Oldest waiting run None" in await read(app, "/")
    assert "1 scored" in await read(app)


async def test_mondays_span_backfilled_on_friday_is_plotted_on_monday(sqlite_app):
    app = sqlite_app
    await app.send(ago(app, 1, 1, output="sorry"))
    monday = utc(app.now - 1)
    app.now += 4 * 86400
    await app.attach(apology("span"))
    await start_backfill(app.context, PROJECT, "sorry", 0, int(app.now * 1e9))
    await app.finish_backfills()
    assert "Nothing that happened in this range has a score" in await read(app)
    assert f"{monday:%b %d}, 06:00:00 UTC 100%" in await read(app, last="7d", view="tables")


async def test_a_regression_shows_as_a_trend_in_the_colour_of_its_direction(sqlite_app):
    app = sqlite_app
    await app.attach(apology("span", output={"threshold": 0.1, "direction": "minimize"}))
    said = ["fine"] * 60 + ["sorry"] * 20
    await app.send(*(ago(app, 2400 - 30 * n, n + 1, output=x) for n, x in enumerate(said)))
    await app.settle()
    page = await get(app, DASHBOARD)
    assert re.search('trend bad">↑ 100% lately, from 0%', page)
    assert '<strong class="bad">25%' in page


async def test_labels_alone_and_posted_feedback_are_charted(sqlite_app):
    app = sqlite_app
    await app.send(*(ago(app, 200 * n, n) for n in (1, 2, 3, 4)))
    assert "Nothing is scored yet" in await read(app)
    said = enumerate(["up", "up", "up", "down"], 1)
    data = [{"trace_id": trace_id(n), "name": "thumbs", "result": {"label": x}} for n, x in said]
    data += [{"trace_id": trace_id(1), "name": "note", "result": {"explanation": "Odd."}}]
    await kept_client(app).post("/v1/trace_annotations", json={"data": data})
    for view in ("charts", "tables"):
        assert "thumbs feedback 25% Share “down”" in await read(app, view=view)
    assert "up 75%" in await read(app)


async def test_a_firing_alert_is_shown_on_both_pages(sqlite_app):
    app = sqlite_app
    alert = {"project": PROJECT, "name": "quiet", "watch": "sorry", "when": "no_data"}
    await app.apply(attachments=[apology("span")], alerts=[alert])
    app.now += 86400
    await app.processors.alerts.step()
    for address in ("/", DASHBOARD):
        assert "shop/quiet is firing" in await read(app, address)


async def test_a_bad_address_says_what_is_wrong(sqlite_app):
    for query, cause in [
        ({"last": "soon"}, "Last"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "must be before"),
        ({"since": "0001-01-01"}, "1970"),
        ({"split": "colour"}, "metadata.KEY"),
    ]:
        assert cause in await get(sqlite_app, DASHBOARD, 422, **query)


async def test_with_no_data_the_first_page_says_how_to_send_some(sqlite_app):
    page = await read(sqlite_app, "/")
    assert re.search(r"OTEL_EXPORTER_OTLP_ENDPOINT=http://\S+ .*otlphttp/spanjudge", page)
    assert "No project is named" in await get(sqlite_app, DASHBOARD, 404)


@in_browser
async def test_a_score_appears_with_no_reload_and_zoom_and_focus_stay(site, page):
    await site.attach(apology("span"))
    await site.send(ago(site, 900, 1), ago(site, 600, 2))
    await site.settle()
    await page.goto(DASHBOARD)
    plot = page.locator("#cards").get_by_role("application")
    await plot.focus()
    await page.keyboard.press("+")
    await expect(page.locator(".picker summary")).to_contain_text(" to ")
    await page.keyboard.press("ArrowLeft")
    await expect(plot.get_by_role("status")).to_contain_text("0% to 83.3% · 1 scored")
    zoomed = page.url

    await site.send(ago(site, 900, 3, output="sorry"))
    await site.settle()
    await expect(page.locator("#cards .headline")).to_contain_text("3 scored")
    await expect(plot.get_by_role("status")).to_contain_text("50%")
    await expect(plot).to_be_focused()
    assert page.url == zoomed
    await page.keyboard.press("Enter")
    await expect(page.locator(".cases li")).to_contain_text(["true", "false"])


@in_browser
async def test_a_chart_leads_to_a_failing_trace_and_its_explanation(site, page, provider_server):
    await add_judge(site, provider_server, judged("trace", name="<i>'tone"))
    provider_server.respond = lambda request: (
        verdict("rude", f"Curt. {MARKUP}") if "Go away" in request.text else verdict("polite")
    )
    curt = ago(site, 1800, 1, MARKUP, output=f"Go away. {MARKUP}")
    await site.send(curt, ago(site, 1800, 2, MARKUP), ago(site, 1800, 3, "kind"))
    await site.wait(11)
    await page.goto("/")
    await page.get_by_role("link", name=PROJECT, exact=True).click()
    await page.get_by_role("link", name="model").click()
    await expect(page.locator("#cards .legend")).to_contain_text(MARKUP)

    box = await page.locator("#cards .canvas").bounding_box()
    await page.mouse.move(box["x"] + box["width"] * 0.3, box["y"] + 50)
    await page.mouse.down()
    await page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + 50, steps=3)
    await page.mouse.up()
    await expect(page.locator(".picker summary")).to_contain_text(" to ")
    dot = await page.locator("#cards .series-1 .dots").bounding_box()
    await page.mouse.move(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2)
    await expect(page.locator(".tip")).to_contain_text(MARKUP)
    await page.mouse.down()
    await page.mouse.up()

    await expect(page.locator(".cases li")).to_contain_text([f"Curt. {MARKUP}", "polite"])
    await page.locator(".cases a").first.click()
    await expect(page).to_have_url(f"{DASHBOARD}/traces/{trace_id(1)}")
    await expect(page.get_by_text(f"Curt. {MARKUP}").first).to_be_visible()


@in_browser
async def test_the_first_pages_snippet_makes_a_project_appear(page):
    await page.goto("/")
    snippet = await page.locator("pre", has_text="TracerProvider").text_content()
    await asyncio.to_thread(exec, snippet, {})
    await expect(page.get_by_role("region", name="my-app")).to_contain_text("1 trace · 1 span")
