import asyncio
import os
import re
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager

import httpx
import pytest

from tests.harness import eventually


@asynccontextmanager
async def demo(*flags, **environment):
    """Gives a client and the dashboard's path. Ctrl-C must then end it without a complaint."""
    command = [sys.executable, "-m", "spanjudge", "demo", "--port=0", "--seconds=280", *flags]
    environment = os.environ | {"PYTHONUTF8": "1"} | environment
    process = await asyncio.create_subprocess_exec(
        *command, env=environment, stdout=PIPE, stderr=PIPE
    )
    try:
        first_line = (await process.stdout.readline()).decode()
        output = asyncio.create_task(process.communicate())
        address, dashboard = re.search(r"(http://[^/]+)(\S+)", first_line).groups()
        async with httpx.AsyncClient(base_url=address, timeout=60) as client:
            yield client, dashboard
    finally:
        process.send_signal(signal.SIGINT)
    _, errors = await output
    assert (process.returncode, errors) == (0, b"")


async def test_the_demo_charts_scores_and_ignores_the_environments_database(tmp_path):
    own = tmp_path / "own.db"
    async with demo(SPANJUDGE_DATABASE_URL=f"sqlite:///{own}") as (client, dashboard):

        async def has_scores():
            return re.search(r"\d scored", (await client.get(dashboard)).text)

        await eventually(has_scores)
    assert not own.exists()


@pytest.mark.slow
async def test_the_demos_alert_leads_to_its_release_and_no_judge_is_billed_for_its_history(
    provider_server, embedding_model
):
    provider = {"OPENAI_BASE_URL": provider_server.url, "OPENAI_API_KEY": "sk-test"}
    async with demo("--judge=fake-model", **provider) as (client, dashboard):

        async def funnels_once_firing():
            await asyncio.sleep(0.5)
            status = (await client.get("/v1/status")).json()
            found = {each["name"]: each["funnel"] for each in status["attachments"]}
            is_live = found.get("answer_relevance", {}).get("seen")
            return is_live and any(each["firing"] for each in status["alerts"]) and found

        funnels = await eventually(funnels_once_firing, patience=170)
        link = re.search(r'href="([^"]+)"><strong>Why', (await client.get(dashboard)).text)[1]
        page = await client.get(link, follow_redirects=True)
        asked = page.url.query.decode()
        drivers = (await client.get(f"/v1{dashboard}/series/drivers?{asked}")).json()["drivers"]
        themes = (await client.get(f"/v1{dashboard}/series/themes?{asked}")).json()["themes"]

    assert "Version <strong>1.5.0</strong> began" in page.text
    assert sorted(drivers[0]["where"]) == ["metadata.plan:enterprise", "version:1.5.0"]
    kinds = ("refuses", "delivery date", "returns policy", "placeholder")
    assert sorted(x for x in kinds for theme in themes if x in theme["title"]) == sorted(kinds)
    assert funnels["answer_quality"]["seen"] - funnels["answer_relevance"]["seen"] > 1900
