"""The builder says how rough its estimate is, and when the model is to be shut down."""

import re

from playwright.async_api import expect

from tests.browser import in_browser
from tests.traffic import START_NS, span

pytestmark = in_browser


async def test_a_sampled_day_has_an_interval_and_an_ending_model_a_warning(site, page):
    await site.send(*(span(n, n, output="Hello" if n % 4 else None) for n in range(1, 251)))
    site.now = START_NS / 1e9 + 8640

    await page.goto("/builder?template=toxicity")

    estimate, model = page.get_by_label("Estimate"), page.get_by_label("Model", exact=True)
    await expect(estimate).to_contain_text("200 of its 250 traces were read, so the 95% interval")
    await expect(estimate).to_contain_text(re.compile(r"could cost \$[\d.]+\.\s+The budget"))
    await expect(model).to_have_value("gpt-6-luna")
    await model.fill("gpt-4o-mini")
    await expect(page.get_by_text("shut down on 2027-01-14").first).to_be_visible()
