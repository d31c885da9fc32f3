"""The builder in Chromium."""

import json
import re

import yaml
from playwright.async_api import expect

from spanjudge.catalog import Catalog
from spanjudge.catalog.promotion import promote
from tests.browser import in_browser
from tests.judging import add_judge, by_tone, judge, judged, prompt, providers
from tests.traffic import PROJECT, apology, span

pytestmark = in_browser

COUNTS_WORDS = """\
export function evaluate({ output, most }: { output: string; most: number }) {
  return typeof most === "number" && output.split(" ").length <= most;
}"""


async def save(page):
    await page.get_by_role("button", name="Save").click()
    await expect(page.get_by_text("All saved.")).to_be_visible()


async def test_a_judge_is_built_previewed_saved_and_then_scores(site, page, provider_server):
    provider_server.respond = by_tone
    site.configure(providers=providers(provider_server))
    await site.send(span(1, 1, output="<b>Go away</b>", metadata={"plan name": "gold"}))
    await page.goto("/builder")
    await page.get_by_role("link", name="Blank judge").click()

    await page.get_by_label("Name", exact=True).fill("tone")
    await page.get_by_label("Text of message 1").fill("On {{plan}}, is this polite? {{output}}")
    await expect(page.get_by_role("group", name="plan")).to_be_visible()
    await page.get_by_text("{f-string}").click()
    await expect(page.get_by_label("Text of message 1")).to_have_value(re.compile("On {plan},"))
    await page.get_by_label("Label of choice 1").fill("polite")
    await page.get_by_label("Label of choice 2").fill("rude")
    row = page.get_by_role("group", name="plan")
    await expect(row.get_by_role("alert")).to_contain_text("A trace has no field 'plan'")
    await row.get_by_role("button", name="Pick").click()
    await page.get_by_label("Search paths").fill("gold plan name'")
    await page.get_by_role("listbox").get_by_text("metadata['plan name']", exact=True).click()
    await expect(row).to_contain_text("gold")
    await expect(page.get_by_label("Estimate")).to_contain_text("$")
    assert provider_server.requests == []

    await page.get_by_role("button", name="Preview").click()
    await expect(page.locator("#examples")).to_contain_text("rude · 0")
    await expect(page.locator("#examples")).to_contain_text("<b>Go away</b>")
    await save(page)
    [asked] = provider_server.requests
    assert "On gold, is this polite?" in asked.text
    assert await site.annotations() == []

    await site.send(span(2, 2, output="Gladly", metadata={"plan name": "free"}))
    await site.wait(11)
    assert await site.scores("tone") == {2: 1}


async def test_code_is_built_previewed_saved_and_then_scores(site, page):
    await site.send(span(1, 1, output="one two three"))
    await page.goto(f"/builder?start=typescript&project={PROJECT}")

    await page.get_by_label("Source").fill(COUNTS_WORDS)
    await page.get_by_label("How most is bound").select_option("Literal")
    await page.get_by_label("Value of most").fill("2")
    await expect(page.get_by_role("group", name="max_words")).to_be_hidden()
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#examples")).to_contain_text("false · 0")
    await save(page)

    await site.send(span(2, 2, output="one two"), span(3, 3, output="one two three"))
    await site.wait(11)
    assert await site.scores("answer_length") == {2: 1, 3: 0}


async def test_a_bad_filter_shows_its_error_in_place_and_all_works_by_keyboard(site, page):
    await site.send(span(1, 1, output="Sorry", error=True), span(2, 2))
    await page.goto("/builder?start=contains")
    field, keys = page.get_by_label("Filter"), page.keyboard

    await field.fill("eror_count > 0")
    await expect(field).to_have_accessible_description(re.compile("column 1.*error_count"))
    await field.fill("error_count > 0")
    await expect(page.get_by_label("Estimate")).to_contain_text("1 of 2 traces")
    await expect(field).not_to_have_attribute("aria-invalid", "true")

    await page.get_by_role("button", name="Save").press("Enter")
    await expect(page.get_by_label("Value of words")).to_be_focused()
    await keys.press("Shift+Tab")
    await keys.press("ArrowUp")
    await keys.press("Tab")
    await keys.press("Tab")
    await keys.press("Enter")
    await expect(page.get_by_role("listbox")).to_contain_text("trace_id")
    await keys.type("outpu")
    for key in ("ArrowDown", "ArrowUp", "Enter"):
        await keys.press(key)
    await expect(page.get_by_label("Path of words")).to_have_value("output")
    await expect(page.get_by_label("Pick a path for words")).to_be_focused()
    await save(page)


async def test_an_edit_keeps_what_the_form_does_not_show(site, open_page, provider_server):
    search = {"plan": {"spans": "name == 'plan'"}}
    unshown = {"cohort": "b", "extraction": search, "budget": {"tokens_per_day": 9000}}
    await add_judge(site, provider_server, judged(**unshown), apology("span"))
    await site.apply(
        prompts=[prompt(parameters={"temperature": 0}, tags=["live"]), prompt("Newer {{output}}")],
        evaluators=[judge(tag="live", max_output_tokens=77, output={"choices": {"2": 1, "1": 0}})],
    )
    before = (await site.context.editor.state()).as_catalog()
    page = await open_page(site.address, permissions=["clipboard-read", "clipboard-write"])
    await page.goto(f"/builder?project={PROJECT}&attachment=tone")
    await expect(page.get_by_text("All saved.")).to_be_visible()

    await page.get_by_label("Sampling rate").fill("0.5")
    await expect(page.locator("#summary")).to_contain_text("version 2 of the attachment")
    await save(page)
    after = (await site.context.editor.state()).as_catalog()
    assert (after.prompts, after.evaluators) == (before.prompts, before.evaluators)
    assert after.attachments[1] == before.attachments[1].model_copy(update={"sampling_rate": 0.5})

    await page.get_by_role("button", name="Copy as YAML").click()
    await expect(page.get_by_text("Copied.")).to_be_visible()
    copied = Catalog(**yaml.safe_load(await page.evaluate("navigator.clipboard.readText()")))
    assert (copied.prompts, copied.evaluators) == (after.prompts[:1], after.evaluators)
    assert copied.attachments == after.attachments[1:]


async def open_tagged(site, page, provider_server, candidate="Newer {{output}}"):
    await add_judge(site, provider_server)
    await site.apply(prompts=[prompt(tags=["live"])], evaluators=[judge(tag="live")])
    await site.apply(prompts=[prompt(candidate)])
    await site.send(span(1, 1, metadata={"plan": "gold"}))
    await page.goto(f"/builder?project={PROJECT}&attachment=tone")
    await expect(page.get_by_text("All saved.")).to_be_visible()
    return site.context.editor


async def test_saving_never_undoes_a_promotion_made_meanwhile(site, page, provider_server):
    editor = await open_tagged(site, page, provider_server)
    await page.get_by_label("Sampling rate").fill("0.5")
    await expect(page.locator("#summary")).to_contain_text("version 2 of the attachment")
    await promote(editor, "tone", 2)

    await save(page)
    state = await editor.state()
    assert state.tags_of("tone") == {"live": 2}
    assert state.as_catalog().attachments[0].sampling_rate == 0.5
    await expect(page.locator("#summary")).to_contain_text("Changed elsewhere")

    await page.get_by_label("Text of message 1").fill("Mine {{output}}")
    await page.get_by_role("button", name="Save").click()
    await expect(page.get_by_role("alert")).to_contain_text("'live' was moved after you opened")
    assert await editor.state() == state


async def test_the_yaml_of_an_unedited_judge_changes_nothing(site, page, provider_server):
    editor = await open_tagged(site, page, provider_server)
    before = await editor.state()

    await page.get_by_role("button", name="Copy as YAML").click()
    await expect(page.locator("#yaml")).to_be_visible()
    await site.apply(**yaml.safe_load(await page.locator("#yaml pre").inner_text()))

    assert await editor.state() == before


async def test_a_candidates_variable_is_mapped_and_outlasts_its_removal(
    site, page, provider_server
):
    editor = await open_tagged(site, page, provider_server, "On {{plan}}: {{output}}")
    row = page.get_by_role("group", name="plan")
    await expect(row).to_contain_text("Only in v2")
    await page.get_by_label("How plan is bound").select_option("Path")
    await page.get_by_label("Path of plan").fill("metadata.plan")
    await expect(row).to_contain_text("gold")
    await save(page)
    await promote(editor, "tone", 2)

    await page.reload()
    await page.get_by_label("Text of message 1").fill("Without it: {{output}}")
    await expect(page.locator("#summary")).to_contain_text("version 3 of the prompt")
    await save(page)
    await promote(editor, "tone", 2)
    assert (await editor.state()).tags_of("tone") == {"live": 2}


async def test_a_number_in_a_literal_stays_as_it_was_written(site, page):
    async def stored():
        [attachment] = (await site.context.editor.state()).as_catalog().attachments
        return json.dumps(attachment.input_mapping.literal_mapping["expected"])

    written = "[1234567890123456789, 1.0, 123456789012345678901234567890]"
    literals = {"expected": json.loads(written)}
    mapping = {"path_mapping": {"actual": "output"}, "literal_mapping": literals}
    await site.attach(apology("span", evaluator="json_distance", input_mapping=mapping))
    await page.goto(f"/builder?project={PROJECT}&attachment=sorry")
    await expect(page.get_by_label("Sampling rate")).to_have_value("1")
    await expect(page.get_by_label("Value of expected")).to_have_value(written.replace(" ", ""))
    await page.get_by_label("Sampling rate").fill("0.5")
    await expect(page.locator("#summary")).to_contain_text("Saves")
    await save(page)
    assert await stored() == written

    for typed in ("1234567890123456789", "1", "1.0"):
        await page.get_by_label("Value of expected").fill(typed)
        await expect(page.locator("#summary")).to_contain_text("Saves")
        await save(page)
        assert await stored() == typed
