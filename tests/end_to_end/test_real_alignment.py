"""`spanjudge judge align` on a real model, with no server running."""

import asyncio

import pytest

from spanjudge.features.review.held_out import is_held_out
from tests.clients import client_for
from tests.commands import invoke
from tests.fake_provider import verdict
from tests.features.review.test_review import A, agreement
from tests.judging import judge, judged, prompt
from tests.processes import write_yaml
from tests.traffic import span, trace_id

pytestmark = pytest.mark.slow

REPLIES = {"Thanks!": "polite", "Gladly.": "polite", "Welcome!": "polite", "Of course.": "polite"}
REPLIES |= {"Shut up.": "rude"}


async def test_a_real_model_writes_guidelines_and_its_candidate_is_tested(
    sqlite_app, provider_server, local_model, tmp_path
):
    """A scripted judge gives the live verdicts, which saves the real one ten calls."""
    app, client = sqlite_app, client_for(sqlite_app)
    app.configure(providers={"local": {"base_url": provider_server.url}})
    provider_server.respond = lambda _: verdict("polite")
    output = judge()["output"] | {"explanation": False}
    entries = {"prompts": [prompt(model=local_model.model)], "evaluators": [judge(output=output)]}
    await app.apply(**entries, attachments=[judged("trace")])
    for side in (False, True):
        numbers = (n for n in range(1, 100) if is_held_out(trace_id(n)) is side)
        await app.send(*(span(n, n, output=x) for x, n in zip(REPLIES, numbers, strict=False)))
    await app.wait(11)
    for each in (await client.get(f"{A}/review")).json()["data"]:
        body = {"run_id": each["run_id"], "label": REPLIES[each["parameters"]["output"]]}
        (await client.post(f"{A}/labels", json=body)).raise_for_status()

    local = {"base_url": local_model.base_url, "timeout": "150s", "max_concurrency": 1}
    topology = write_yaml(tmp_path, {"database_url": app.url, "providers": {"local": local}})
    result = await asyncio.to_thread(invoke, "judge", "align", "tone", "--topology", topology)
    assert result.returncode == 0, result.stderr
    assert "about 6 calls" in result.stdout.partition("Saved version 2, with 4 examples")[0]
    assert "Version 1 (live): agrees on 4 of 5" in result.stdout
    report = await agreement(client)
    assert (report["live"], report["versions"]["2"]["labelled"]) == (1, 5)
