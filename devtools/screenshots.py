"""Retakes the pictures in docs/images, from real servers on the demo's and the tutorial's traffic.

It needs Chromium and pngquant. Install the font Inter too, which the pages prefer.
"""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from devtools import tools
from devtools.commands import run
from devtools.ports import LOOPBACK, free_port
from devtools.server import Server

if TYPE_CHECKING:
    from playwright.sync_api import Page

_ROOT = Path(__file__).parents[1]
_WIDTH = 1280
_MARGIN = 16
_FLAGS = ["--disable-background-networking", "--disable-gpu", "--font-render-hinting=none"]
_PATIENCE_MS = 120_000


class Spanjudge(Server):
    """A command that serves, in a copy of the tutorial's folder."""

    name = "screenshots"

    def __init__(self, *arguments: str, ready_message: str) -> None:
        super().__init__()
        port = free_port()
        self.url, self.ready_message = f"http://{LOOPBACK}:{port}", ready_message
        self._arguments = [*arguments, f"--port={port}"]
        shutil.copytree(_ROOT / "examples/shop-agent", self.directory, dirs_exist_ok=True)

    def python(self, *arguments: str) -> None:
        run(sys.executable, *arguments, **self._popen_options())

    def _command(self) -> list[str | Path]:
        return [sys.executable, "-m", "spanjudge", *self._arguments]

    def _popen_options(self) -> dict[str, Any]:
        # The developer's own settings may name a real database or provider.
        own = ("SPANJUDGE_", "OTEL_", "OPENAI_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        env |= {"SPANJUDGE_DATA_DIR": str(self.directory), "SPANJUDGE_URL": self.url}
        env |= {"OTEL_SERVICE_NAME": "shop-agent", "OTEL_EXPORTER_OTLP_ENDPOINT": self.url}
        # No model is called, but the builder would warn of a missing key.
        env |= {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": self.url}
        return {"cwd": self.directory, "env": env}


def save(page: Page, name: str, down_to: str | None = None) -> None:
    """Saves the page as far as the lowest element that matches `down_to`, or else the window."""
    path, clip = _ROOT / f"docs/images/{name}.png", None
    page.mouse.move(0, 0)
    if down_to:
        page.locator(down_to).first.wait_for()
        bottoms = page.locator(down_to).evaluate_all(
            "found => found.map(each => each.getBoundingClientRect().bottom + scrollY)"
        )
        clip = {"x": 0, "y": 0, "width": _WIDTH, "height": max(bottoms) + _MARGIN}
    page.screenshot(path=path, clip=clip, full_page=bool(clip), animations="disabled")
    run("pngquant", "--force", "--strip", "--nofs", "--speed=1", "--ext=.png", path)
    print(f"{path.relative_to(_ROOT)}: {path.stat().st_size // 1000} KB")


def save_why(page: Page, name: str) -> None:
    page.get_by_role("link", name="Why?").first.click()
    page.locator(".theme").first.wait_for()
    save(page, name, ".columns")


def photograph_demo(page: Page, server: Spanjudge) -> None:
    project = f"{server.url}/projects/support-bot"
    page.goto(project)
    page.get_by_text("is firing").wait_for()
    save(page, "dashboard", ":nth-match(.card:has(svg), 4)")
    save_why(page, "why")
    why = page.url

    search = "'April' in output and annotations['answer_length'] is None"
    found = page.request.get(
        f"{server.url}/v1/projects/support-bot/traces", params={"filter": search, "until": "10m"}
    )
    page.goto(f"{project}/traces/{found.json()['data'][0]['id']}")
    save(page, "trace", "#unscored")

    page.goto(f"{project}/compare")
    save(page, "compare", ".card:visible")

    page.goto(f"{project}/attachments/answer_length")
    save(page, "attachment", ".card:has(h2:text-is('Backfill'))")

    page.goto(f"{server.url}/builder?template=faithfulness&filter='order' in input")
    page.get_by_text("Judged a day").wait_for()
    page.wait_for_load_state("networkidle")
    save(page, "builder")

    page.goto(why)  # Last, since these labels would show on the trace.
    page.get_by_role("button", name="Review as a queue").first.click()
    for labelled in range(1, 6):
        page.get_by_role("button", name="Confirm").click()
        page.get_by_text(f"labelled, {labelled} by you").wait_for()
    page.wait_for_load_state("networkidle")
    save(page, "review", ".card:visible")


def photograph_tutorial(page: Page, server: Spanjudge) -> None:
    server.python("agent.py", "Can I return a gift?", "Are you open on Sundays?")
    server.python("customers.py")
    page.goto(f"{server.url}/projects/shop-agent")
    page.get_by_text("962 scored").first.wait_for()
    save_why(page, "tutorial-why")

    good_answers = ["--filter=version == '1.0'", "--output-is-expected", "--limit=40"]
    add = ["dataset", "add", "questions", "--project=shop-agent"]
    server.python("-m", "spanjudge", *add, *good_answers)
    server.python("experiment.py", "before")
    agent = server.directory / "agent.py"
    agent.write_text(agent.read_text().replace("in question]", "in question.lower()]"))
    server.python("experiment.py", "after")
    page.goto(f"{server.url}/experiments/2/compare")
    save(page, "experiment", ":nth-match(.card:visible, 3)")


def main() -> None:
    from playwright.sync_api import sync_playwright

    if not shutil.which("pngquant"):
        sys.exit("pngquant is not installed. It makes the pictures small.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tools.find_chromium(), args=_FLAGS)
        page = browser.new_page(viewport={"width": _WIDTH, "height": 900}, timezone_id="UTC")
        page.set_default_timeout(_PATIENCE_MS)
        with Spanjudge("demo", "--no-browser", ready_message="The dashboard is at") as server:
            photograph_demo(page, server)
        with Spanjudge("serve", "--config=catalog.yaml", ready_message="serving") as server:
            photograph_tutorial(page, server)


if __name__ == "__main__":
    main()
