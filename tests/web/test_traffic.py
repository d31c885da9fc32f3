import re

from playwright.async_api import expect

from spanjudge.web import traffic
from spanjudge.web.urls import page_url, target_url
from tests.browser import in_browser
from tests.fake_provider import verdict
from tests.judging import add_judge, judged
from tests.traffic import PROJECT, apology, span, span_id, trace_id

pytestmark = in_browser

MARKUP = """"'><img src=x onerror=alert(1)><b>{{7*7}}"""


async def test_markup_in_spans_names_and_explanations_shows_as_text(site, page, provider_server):
    project = session = f"a/{MARKUP}"
    await add_judge(site, provider_server, judged("trace", project=project, name=MARKUP))
    provider_server.respond = lambda _: verdict("rude", f"because {MARKUP}")
    sent = span(1, 1, name=f"named {MARKUP}", output=f"said {MARKUP}", session=session)
    sent.status.message = f"status {MARKUP}"
    await site.send(sent, project=project)
    await site.wait(10)

    for address, shown in [
        (page_url("projects", project, "traces", label="rude"), ["named", "said"]),
        (target_url(project, trace_id(1), span_id(1)), ["named", "said", "because", "status"]),
        (page_url("search", q=session), ["said"]),
        (page_url("projects", project, "attachments", MARKUP), []),
        (page_url("projects", project, "sessions", filter=MARKUP), []),
    ]:
        await page.goto(address)
        text = await page.get_by_role("main").inner_text()
        assert all(each in text for each in (project, *(f"{x} {MARKUP}" for x in shown)))
        assert await page.locator("main img, main b").count() == 0


async def test_a_bad_filter_shows_its_error_in_place_and_can_be_mended(site, page):
    await site.send(span(1, 1, name="fine"), span(2, 2, name="broken", error=True))
    await page.goto(page_url("projects", PROJECT, "traces"))
    box = page.get_by_label("Filter")
    await box.fill("error_cont > 0")
    await box.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("did you mean 'error_count'")
    await expect(box).to_have_value("error_cont > 0")
    await expect(box).to_be_focused()

    await box.fill("error_count > 0")
    await box.press("Enter")
    await expect(page.locator("tbody a")).to_have_text(["broken"])
    await expect(page.locator("footer")).to_contain_text("1 trace found among 2 traces")


async def test_a_verdict_is_found_and_corrected_by_keyboard(site, page, provider_server):
    await add_judge(site, provider_server, judged("span", filter="span_kind == 'LLM'"))
    await site.send(span(1, 1), span(1, 2, 1, kind="LLM", output="Go away"), span(1, 3, 1))
    await site.wait(10)
    keys = page.keyboard
    await page.goto(page_url("projects", PROJECT, "traces"))
    await keys.press("/")
    await keys.insert_text(span_id(2))
    await keys.press("Enter")
    await expect(page.locator(".span")).to_contain_text("Go away")
    await expect(page.locator("#annotations .badge.bad")).to_have_text("rude")

    await page.locator(f"#span-{span_id(2)} > a").focus()
    await keys.press("Enter")
    await expect(page.locator(".span")).to_have_count(0)
    await keys.press("Tab")
    await keys.press("Enter")
    await expect(page.locator(".span")).to_contain_text(span_id(3))
    await expect(page.locator(f"#span-{span_id(3)} > a")).to_be_focused()

    opener = page.locator("summary", has_text="correction to tone")
    await opener.focus()
    for key in ("Enter", "Tab", "Tab"):
        await keys.press(key)
    await keys.insert_text("It was a joke")
    await keys.press("Tab")
    await keys.press("Enter")
    await expect(page.locator("#annotations .badge.good")).to_have_text("polite")
    await expect(opener).to_be_focused()

    human, judge = sorted(await site.annotations(name="tone"), key=lambda x: x.annotator_kind)
    assert (human.annotator_kind, human.span_id) == ("HUMAN", span_id(2))
    assert (human.label, human.score, human.explanation) == ("polite", 1, "It was a joke")
    assert judge.label == "rude"


async def test_what_has_no_score_says_why_and_can_be_judged(site, page, monkeypatch):
    monkeypatch.setattr(traffic, "SPANS_PER_PAGE", 2)
    await site.attach(apology("trace", filter="error_count > 0"))
    await site.send(span(1, 1), span(1, 2, 1), span(1, 3, 1), span(1, 4, 2))
    await site.wait(10)
    await page.goto(target_url(PROJECT, trace_id(1), span_id(3)))
    await expect(page.locator(".tree .line")).to_have_text(["span-4", "span-3"])
    await expect(page.locator("#unscored")).to_contain_text(
        re.compile("filtered out.*error_count is 0", re.S)
    )

    await page.get_by_role("button", name="Judge now").click()
    await expect(page.locator("#unscored")).to_contain_text("waiting for a runner")
    await site.settle()
    await expect(page.locator("#annotations .badge")).to_have_text("false")
