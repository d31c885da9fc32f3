import time

import pytest
from playwright.async_api import expect

from spanjudge.features.datasets.storage import read_examples
from tests.browser import in_browser
from tests.features.review.test_review import OUTPUTS, STRICT, set_up
from tests.harness import eventually
from tests.traffic import span, trace_id

pytestmark = in_browser

TONE = "/projects/shop/attachments/tone"
MARKUP = "<img src=x onerror=alert(1)>"


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def test_round_the_loop_from_corrections_to_a_promoted_judge(site, page, provider_server):
    await set_up(site, provider_server, [*OUTPUTS, MARKUP])

    await page.goto(f"{TONE}/review")
    for done in range(5):
        await page.clock.set_fixed_time(time.time() + done)  # A second Enter at once is dropped.
        await expect(page.locator("#progress")).to_have_text(f"{done} labelled so far")
        await expect(page.locator("#review:not([aria-busy])")).to_be_visible()
        is_misjudged = "brilliant" in await page.locator("#parameters").inner_text()
        await page.keyboard.press("2" if is_misjudged else "Enter")
    await page.clock.set_system_time(time.time() + 5)
    await page.get_by_role("link", name="See how it agrees").click()
    await expect(page.locator("#version-1")).to_contain_text("80%")

    await button(page, "Keep as a dataset").click()
    await expect(page.get_by_role("link", name="Dataset of 5")).to_be_visible()
    await page.get_by_text("Write a new version").click()
    await page.get_by_label("User message").fill(STRICT)
    await button(page, "Save as a candidate").press("Enter")
    await expect(page.locator("summary", has_text="Write a new version")).to_be_focused()
    await expect(page.locator("#version-2")).not_to_contain_text("live")
    await button(page, "Test on the labelled examples").click()
    await expect(page.get_by_text("about 5 calls")).to_contain_text("$10 and 10,000 calls a day")
    await button(page, "Start").click()
    await expect(page.locator("#testing")).to_be_visible()
    await site.processors.experiments.drain()
    await expect(page.get_by_role("region", name="Version 2")).to_contain_text("5 of 5")
    await expect(page.get_by_role("region", name="Version 1")).to_contain_text("4 of 5")
    await expect(page.locator("#disagreements")).to_contain_text("Oh, brilliant.")

    await button(page.locator("#version-2"), "Promote").click()
    await expect(page.locator("#version-2")).to_contain_text("live")
    await site.send(span(9, 9, output="Simply brilliant."))
    await site.wait(11)
    await page.goto(f"{TONE}/review")
    await expect(page.get_by_label("The verdict")).to_contain_text("Version 2 says")
    await expect(page.locator("#judge-label")).to_have_text("rude")

    await page.get_by_role("link", name="Agreement").click()
    await page.wait_for_load_state()
    await button(page, "Move back to version 1").click()
    await expect(page.locator("#version-1")).to_contain_text("live")


@pytest.mark.slow
async def test_a_file_and_a_trace_become_a_dataset_and_an_experiment(site, page):
    await site.send(span(1, 1, output="Sorry."))
    page.expected_statuses.add(422)
    await page.goto("/datasets")
    form = page.get_by_role("form", name="Add from a file")
    await form.get_by_label("Dataset").fill("my cases")
    body = f"q;output\n{MARKUP};Fine.\n".encode()
    file = {"name": "cases.csv", "mimeType": "text/csv", "buffer": body}
    await form.locator("[type=file]").set_input_files(file)
    await button(form, "Import").click()
    await expect(form.get_by_role("alert")).to_contain_text("only 'q', 'output'")
    await form.get_by_label("Input columns").fill("q")
    await button(form, "Import").click()
    await expect(page.locator("#examples")).to_contain_text(MARKUP)

    await page.goto(f"/projects/shop/traces/{trace_id(1)}")
    await button(page, "Add to a dataset").click()
    await page.get_by_label("Dataset", exact=True).fill("my cases")
    await button(page, "Add").click()

    async def is_added():
        return len(await read_examples(site.database, "my cases")) == 2

    await eventually(is_added)
    await page.goto("/datasets/my cases")
    await page.locator("[name=evaluator]").select_option("contains")
    await page.get_by_role("textbox", name="Mapping").fill('text = output\nwords = "sorry"')
    await button(page, "Bind").click()
    await expect(page.locator("#bindings")).to_contain_text("text ← output")
    await button(page, "Estimate the cost").click()
    await button(page, "Start").click()
    await page.wait_for_url("/experiments/1")
    await site.processors.experiments.drain()
    await page.reload()
    await expect(page.locator(".stat", has_text="Mean")).to_contain_text("0.5")
