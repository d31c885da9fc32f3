import random

from playwright.async_api import expect

from spanjudge.web.urls import page_url
from spanjudge.web.versions import difference
from tests.browser import in_browser
from tests.clients import client_for
from tests.fake_provider import error
from tests.judging import add_judge, judge, prompt
from tests.traffic import PROJECT, apology, span

SORRY = page_url("projects", PROJECT, "attachments", "sorry")


async def fail(text):
    if text == "bad":
        raise RuntimeError("out of order")


@in_browser
async def test_an_attachment_is_retried_disabled_enabled_and_backfilled(site, page):
    await site.send(span(1, 1), span(2, 2))
    await site.attach(apology("span"))
    site.contains.before_call = fail
    await site.send(*(span(n, n, output="bad" if n % 2 else "fine") for n in range(3, 13)))
    while (await site.funnel()).get("pending"):
        await site.wait(600)
    await page.goto(SORRY)
    await expect(page.locator("#funnel")).to_contain_text("5 of 10 scored")
    await page.get_by_role("link", name="Failed", exact=True).click()
    await expect(page.locator("#runs tbody tr")).to_have_count(5)
    await expect(page.locator("#runs")).to_contain_text("out of order")

    page.expected_statuses |= {409, 422}
    retry = page.get_by_role("button", name="Retry 5 failures")
    await page.get_by_role("button", name="Disable").press("Enter")
    await expect(page.get_by_role("button", name="Enable")).to_be_focused()
    await expect(page.locator("#v2 ins")).to_have_text("enabled: false")
    await retry.click()
    await expect(page.get_by_role("alert")).to_contain_text("enable it first")
    await page.get_by_role("button", name="Enable").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("enabled")
    site.contains.before_call = None
    await retry.click()
    await expect(page.locator("#funnel .stat.pending")).to_contain_text("Oldest run")
    await site.settle()

    since = page.get_by_label("Since")
    await since.fill("soon")
    await since.press("Enter")
    await expect(page.locator("#backfill .error")).to_contain_text("expected how long ago")
    await since.fill("2020-01-01")
    await since.press("Enter")
    await expect(page.locator("#backfill")).to_contain_text("About 12 evaluations")
    await page.get_by_role("button", name="Start backfill").click()
    await expect(page.locator("#backfills")).to_contain_text("0 of 12 traces scanned")
    await since.fill("half typed")
    await site.finish_backfills()
    await expect(page.locator("#backfills .badge")).to_have_text("done")
    await expect(page.locator("#funnel")).to_contain_text("12 of 12 scored")
    await expect(since).to_be_focused()
    await expect(since).to_have_value("half typed")


async def test_a_paused_judge_shows_its_reason_and_its_budget(judging_app, provider_server):
    provider_server.respond = lambda _: error(401, "Incorrect key")
    await judging_app.send(span(1, 1))
    await judging_app.settle()
    async with client_for(judging_app) as client:
        shown = (await client.get(page_url("projects", PROJECT, "attachments", "tone"))).text
        missing = await client.get(page_url("projects", PROJECT, "attachments", "tones"))
    assert all(each in shown for each in ("Paused since", "401", "$0.00 of $10.00"))
    assert (missing.status_code, "did you mean" in missing.text) == (404, True)


async def test_each_kind_of_entry_has_a_page_also_once_it_is_removed(judging_app):
    await judging_app.attach(apology("span", trigger={"annotation": "thumbs", "label": "down"}))
    await judging_app.apply(prompts=[prompt(name="old", tags=["kept"])])
    async with client_for(judging_app) as client:
        assert "thumbs is down" in (await client.get(SORRY)).text
        assert "kept · v1" in (await client.get("/prompts")).text
        assert "shop / sorry" in (await client.get("/evaluators/contains")).text
        await client.delete("/v1/prompts/old")
        removed = (await client.get("/prompts/old")).text
        assert (await client.get("/prompts/never")).status_code == 404
    assert all(each in removed for each in ("removed", "Is this polite?"))


@in_browser
async def test_a_prompt_shows_what_changed_and_its_tags_move(site, page, provider_server):
    await add_judge(site, provider_server)
    await site.apply(prompts=[prompt(tags=["live"])], evaluators=[judge(tag="live")])
    await site.apply(prompts=[prompt("Is this kind? <reply>{{output}}</reply>")])
    await page.goto("/evaluators")
    row = page.get_by_role("row").filter(has_text="LLM judge")
    await expect(row.get_by_role("cell")).to_contain_text(["live, v1", "fake-model", "shop / tone"])
    await row.locator("a[href^='/prompts']").click()
    await expect(page.locator("#v2 del mark")).to_have_text("polite")
    await expect(page.locator("#v2 ins mark")).to_have_text("kind")

    await page.get_by_label("Version of live").select_option("2")
    await page.get_by_role("button", name="Move live").click()
    await expect(page.locator("#v2 summary")).to_contain_text("live")
    await page.get_by_label("New tag", exact=True).fill("next?")
    await page.get_by_role("button", name="Add").click()
    await expect(page.locator("#v2 summary")).to_contain_text("next?")
    assert (await site.context.editor.state()).tags_of("tone") == {"live": 2, "next?": 2}

    await page.goto("/evaluators/tone")
    await expect(page.get_by_role("main")).to_contain_text("Is this kind?")
    await expect(page.locator("#v2 ins")).to_have_text("tag: live")


def test_a_difference_leaves_out_no_change():
    seeded = random.Random(3)
    for _ in range(300):
        sides = [seeded.choices(["a b", "a c", "", "d"], k=seeded.randrange(5)) for _ in range(2)]
        lines = list(difference(*sides))
        for side, own in zip(sides, ("removed", "added"), strict=True):
            shown = ("".join(x for x, _ in y.parts) for y in lines if y.kind in (own, "same"))
            assert sides[0] == sides[1] or "\n".join(shown) == "\n".join(side)
