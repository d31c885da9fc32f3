"""Reviewing a number, and aligning from the Agreement page."""

from playwright.async_api import expect

from tests.browser import in_browser
from tests.features.review.test_criteria_and_numbers import CRITERIA, A, give_numbers, set_up
from tests.web.test_dataset_pages import TONE, button

pytestmark = in_browser


async def test_a_number_is_typed_with_its_reason_and_a_candidate_is_aligned(
    site, page, provider_server
):
    client = await set_up(site, provider_server, criteria=CRITERIA)
    await page.goto(f"{TONE}/review")
    await expect(page.locator("#judge-label")).to_have_text("polite")
    await page.get_by_role("link", name="depth").click()
    await expect(page.locator("#progress")).to_have_text("0 labelled so far")
    await page.get_by_label("Why?").fill("It says nothing.")
    await page.keyboard.press("Enter")
    await page.keyboard.type("0.5\n")
    await expect(page.locator("#progress")).to_have_text("1 labelled so far")
    (saved,) = await site.annotations(annotator_kind="HUMAN")
    assert (saved.name, *saved.result) == ("tone.depth", None, 0.5, "It says nothing.")

    await give_numbers(client, f"{A}.depth")
    await page.get_by_role("link", name="Agreement").click()
    await expect(page.locator("#corrected")).to_contain_text("39 verdicts of version 1")
    await button(page, "Align with the labels").click()
    await expect(page.get_by_text("One call draws guidelines")).to_contain_text("$10")
    await button(page, "Start").dblclick()
    await expect(page.locator("#testing")).to_be_visible()
    await site.processors.experiments.drain()
    await expect(page.get_by_role("region", name="Version 2")).to_contain_text("Mean error")
    await expect(page.locator("#aligned-2")).to_contain_text("Give less.")
    await expect(page.locator("#version-1")).to_contain_text("live")
