from playwright.async_api import expect

from tests.browser import in_browser
from tests.releases import release, turn
from tests.traffic import PROJECT, apology

pytestmark = in_browser

DASHBOARD = f"/projects/{PROJECT}"
MARKUP = "<img src=x onerror=alert(1)>"


async def test_the_compare_tab_opens_on_the_two_newest_versions(site, page):
    await site.attach(apology("trace", output={"direction": "maximize"}))
    for version, ago, output in (("9", 900, "no"), ("10", 600, "sorry"), (MARKUP, 300, "no")):
        await release(site, version, [turn(site, ago=ago, output=output) for _ in range(20)])
    await site.wait(60)
    await page.goto(DASHBOARD)
    await page.get_by_role("link", name="Compare").click()
    await expect(page.locator("#conclusion")).to_have_text(f"{MARKUP} is worse than 10 in sorry.")
    await page.set_viewport_size({"width": 390, "height": 1500})
    await expect(page.get_by_role("cell", name="worse")).to_be_in_viewport(ratio=1)

    await page.goto(f"{DASHBOARD}/compare?a=8")
    await expect(page.get_by_role("alert")).to_contain_text(f"values seen are: {MARKUP}, 10, 9")
    await page.get_by_label("A, the baseline").select_option("9")
    await page.get_by_role("button", name="Compare").click()
    await expect(page.locator("#conclusion")).to_contain_text("Nothing shows")
    await page.get_by_title("The cases").last.click()
    await expect(page.locator("ol.cases > li, ul.cases > li")).to_have_count(20)


async def test_a_project_with_no_evaluator_charts_its_traffic(site, page):
    await release(site, "1.0", [turn(site, ago=9000, ms=200) for _ in range(3)])
    await release(site, MARKUP, [turn(site, ms=4000, error=True, tokens=None)])
    await page.goto(DASHBOARD)
    errors = page.get_by_role("region", name="Traces with errors", exact=True)
    await expect(errors.locator(".headline")).to_contain_text("25% 1 in all")

    await page.get_by_role("link", name="version", exact=True).click()
    latency = page.get_by_role("region", name="Median latency", exact=True)
    await expect(latency.locator(".legend")).to_contain_text(f"{MARKUP} 4 s")
    await page.get_by_role("link", name="Tables").click()
    await expect(latency.locator("tbody tr")).to_have_count(2)
    await latency.locator(".legend").get_by_role("link", name="1.0", exact=True).click()
    await expect(page.locator("tbody tr")).to_have_count(3)
    await page.go_back()
    await errors.get_by_role("link", name="Traces", exact=True).click()
    await expect(page.locator("tbody tr")).to_have_count(1)
