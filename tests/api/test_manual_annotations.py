"""Adding, correcting and removing one annotation, as the pages do."""

import asyncio

from spanjudge.store.preconditions import entity_tag
from tests.clients import client_for
from tests.judging import add_judge, judged
from tests.sending import deliver
from tests.traffic import apology, span, span_id, trace_id

ANNOTATIONS = "/v1/projects/shop/annotations"
DAY = {"since": "2023-11-14", "until": "2023-11-16"}
FIRST = {"trace_id": trace_id(1)}


async def add(client, name, on=FIRST, **result):
    return await client.post(ANNOTATIONS, json=on | {"name": name, "result": result})


async def test_a_removal_reaches_charts_triggers_and_sinks(app, open_destinations, receiver):
    sending = await open_destinations(app, sinks={"out": {"kind": "phoenix", "url": receiver.url}})
    await app.attach(apology("trace", trigger={"annotation": "thumbs", "label": "down"}))
    await app.send(span(1, 1))
    async with client_for(app) as client:

        async def standing():
            await app.wait(10)
            await deliver(sending)
            asked = DAY | {"name": "thumbs", "source": "HUMAN"}
            chart = await client.get("/v1/projects/shop/series/estimate", params=asked)
            return chart.json()["overall"]["count"], await app.scores()

        customer = FIRST | {"name": "thumbs", "result": {"label": "down"}}
        posted = await client.post("/v1/trace_annotations", json={"data": [customer]})
        for label in ("up", "up"):
            assert (await add(client, "thumbs", label=label)).status_code == 201
        assert await standing() == (3, {1: 0})

        address = f"{ANNOTATIONS}/{posted.json()['data'][0]['id']}"
        replies = await asyncio.gather(client.delete(address), client.delete(address))
        assert sorted(each.status_code for each in replies) == [204, 404]
        assert await standing() == (2, {})

    sent = [entry for request in receiver.taken for entry in request.json()["data"]]
    assert [x["name"] for x in sent if x["metadata"].get("withdrawn")] == ["thumbs", "sorry"]


async def test_a_correction_replaces_only_what_its_writer_saw(app):
    await app.attach(apology("span", annotate="trace"))
    await app.send(span(1, 1), span(1, 2, 1))
    await app.wait(10)
    one, other = (f"{ANNOTATIONS}/{x.id}/correction" for x in await app.annotations())
    async with client_for(app) as client:

        async def correct(address, label, **headers):
            return await client.put(address, json={"result": {"label": label}}, headers=headers)

        new = {"If-None-Match": "*"}
        replies = await asyncio.gather(*(correct(x, "true", **new) for x in (one, one, other)))
        assert sorted(each.status_code for each in replies) == [200, 200, 412]
        seen = {"If-Match": entity_tag(("true", None, None))}
        saved = await correct(one, "false", **seen)
        assert (await correct(one, "maybe", **seen)).status_code == 412
        stale = await client.delete(f"{ANNOTATIONS}/{saved.json()['id']}", headers=seen)
        assert stale.status_code == 412

    corrections = await app.annotations(annotator_kind="HUMAN")
    assert sorted(each.label for each in corrections) == ["false", "true"]
    assert {x.identifier[-16:] for x in corrections} == {span_id(1), span_id(2)}


async def test_what_cannot_be_done_is_refused_with_its_cause(sqlite_app, provider_server):
    app = sqlite_app
    mapping = {"path_mapping": {"expected": "input", "actual": "output"}}
    distance = apology("trace", "distance", evaluator="levenshtein_distance", input_mapping=mapping)
    await add_judge(
        app, provider_server, judged("trace"), distance | {"output": {"min": 0, "max": 99}}
    )
    await app.send(span(1, 1))
    await app.wait(10)
    (verdict,) = await app.annotations(name="distance")
    address = f"{ANNOTATIONS}/{verdict.id}"
    async with client_for(app) as client:
        for reply, status, cause in [
            (
                await client.put(f"{address}/correction", json={"result": {"score": 100}}),
                422,
                "most 99",
            ),
            (await add(client, "distance", score=-1), 422, "at least 0"),
            (await add(client, "tone", label="curt"), 422, "one of: polite, rude"),
            (await add(client, "tone", label="rude", score=1), 422, "score of 'rude' is 0"),
            (await add(client, "x", {"trace_id": trace_id(2)}, score=1), 404, "has no trace"),
            (await add(client, "x", {"span_id": span_id(1)}, score=1), 422, "give a trace_id"),
            (await client.delete(address), 422, "verdict cannot be removed"),
            (await client.delete(address.replace("shop", "other")), 404, "has no annotation"),
            (await client.delete(f"{ANNOTATIONS}/trace-{'9' * 30}"), 404, "has no annotation"),
        ]:
            assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), (
                reply.text
            )
        await add(client, "tone", label=" Polite")

    (added,) = await app.annotations(annotator_kind="HUMAN")
    assert added.result == ("polite", 1, None)
