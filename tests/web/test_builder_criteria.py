"""Criteria and numbers in the builder, in Chromium."""

from playwright.async_api import expect

from tests.browser import in_browser
from tests.fake_provider import completion
from tests.judging import providers
from tests.traffic import span
from tests.web.test_builder import save

pytestmark = in_browser


async def test_criteria_are_built_previewed_saved_and_opened_again(site, page, provider_server):
    provider_server.respond = lambda _: completion('{"tone": "rude", "depth": 9}')
    site.configure(providers=providers(provider_server))
    await site.send(span(1, 1, output="Go away"))
    await page.goto("/builder?start=judge")
    await page.get_by_text("Several criteria").click()
    await page.get_by_label("Name of criterion 1").fill("tone")
    for number, label, score in ((1, "polite", "1"), (2, "rude", "0")):
        await page.get_by_label(f"Label of choice {number} of criterion 1").fill(label)
        await page.get_by_label(f"Score of choice {number} of criterion 1").fill(score)
    await page.get_by_role("button", name="Add a criterion").click()
    await page.get_by_label("Name of criterion 2").fill("tone")
    await expect(page.get_by_role("alert")).to_contain_text("Another criterion has this name")
    await page.get_by_label("Name of criterion 2").fill("depth")
    await page.get_by_label("Kind of criterion 2").select_option("A number")
    await page.get_by_label("Minimum of criterion 2").fill("1")
    await expect(page.get_by_role("alert")).to_contain_text("both min and max")
    await page.get_by_label("Maximum of criterion 2").fill("5")

    await page.get_by_role("button", name="Preview").click()
    await expect(page.locator("#examples")).to_contain_text("tone: rude · 0")
    await expect(page.locator("#examples")).to_contain_text("above the maximum of 5")
    await save(page)
    await page.reload()
    await expect(page.get_by_label("Maximum of criterion 2")).to_have_value("5")
    await expect(page.get_by_text("All saved.")).to_be_visible()

    await site.send(span(2, 2))
    await site.wait(11)
    assert await site.scores("quality.tone") == {2: 0}


async def test_templates_are_combined_from_the_start_page(site, page, provider_server):
    site.configure(providers=providers(provider_server))
    await site.send(span(1, 1))
    await page.goto("/builder")
    await page.get_by_text("Combine templates").click()
    for name in ("conciseness", "toxicity"):
        await page.get_by_role("checkbox", name=name).check()
    await page.get_by_role("button", name="Combine").click()
    await expect(page.get_by_label("Name of criterion 2")).to_have_value("toxicity")
    await save(page)
