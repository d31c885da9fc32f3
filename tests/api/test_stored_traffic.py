import pytest

from tests.clients import client_for
from tests.judging import judge, judged, prompt
from tests.traffic import apology, span, span_id, trace_id

TONE = "/v1/projects/shop/attachments/tone"


@pytest.fixture
async def client(judging_app):
    async with client_for(judging_app) as opened:
        yield opened


async def test_a_prompt_is_edited_tagged_and_kept_while_in_use(client):
    read = (await client.get("/v1/prompts/tone")).json()
    edited = await client.put("/v1/prompts/tone", json=read | prompt("Rude? {{output}}"))
    tagged = await client.put("/v1/prompts/tone/tags/live", json={"version": 1})
    followed = await client.put("/v1/evaluators/tone", json=judge(tag="live"))
    removal = await client.delete("/v1/prompts/tone")

    assert (edited.json()["version"], tagged.json()["tag_versions"]) == (2, {"live": 1})
    assert followed.json()["used_by"] == ["shop/tone"]
    assert (removal.status_code, "would stop working" in removal.text) == (422, True)
    assert len((await client.get("/v1/prompts/tone/versions")).json()["data"]) == 2
    assert (await client.get("/v1/prompts/other")).status_code == 404


async def test_preview_backfill_and_explain(client, judging_app):
    await judging_app.attach(judged(enabled=False))
    await judging_app.send(span(1, 1, session="a/b", output="Go away"), span(2, 2))
    since = {"since": "2020-01-01"}
    assert (await client.post(f"{TONE}/backfills", json=since)).status_code == 409
    await judging_app.attach(judged())

    unsaved = await client.post("/v1/preview", json={"attachment": apology("span"), "limit": 1})
    saved = await client.post(f"{TONE}/preview", json={"ids": [span_id(1)]})
    estimate = await client.post(f"{TONE}/backfills/estimate", json=since)
    started = await client.post(f"{TONE}/backfills", json=since)
    await judging_app.finish_backfills()

    assert [each["span_id"] for each in unsaved.json()["examples"]] == [span_id(2)]
    assert saved.json()["examples"][0]["annotations"][0]["label"] == "rude"
    assert estimate.json()["evaluations"] == 2
    progress = (await client.get(f"/v1/backfills/{started.json()['id']}")).json()
    assert (progress["status"], progress["runs"]) == ("done", {"succeeded": 2})
    (explained,) = (await client.get("/v1/projects/shop/explain/a/b")).json()["attachments"]
    assert explained["findings"][0]["why"] == "scored: rude 0"
    assert (await client.post(f"{TONE}/runs", json={"id": span_id(2)})).status_code == 202
    assert (await client.get(f"/v1/projects/shop/explain/{trace_id(3)}")).status_code == 404
