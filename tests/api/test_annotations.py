from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX
from tests.traffic import apology, span, span_id, trace_id

ANNOTATIONS = "/v1/projects/shop/annotations"


def thumbs(label="down", **more):
    return {"name": "thumbs", "annotator_kind": "HUMAN", "result": {"label": label}} | more


async def post(client, kind, *entries):
    return await client.post(f"/v1/{kind}_annotations", json={"data": entries})


async def listed(client, **params):
    return (await client.get(ANNOTATIONS, params=params)).json()["data"]


async def test_paging_gives_each_annotation_once_while_more_arrive(app, client):
    await app.attach(*(apology(kind, name=kind) for kind in ("span", "trace", "session")))
    await app.send(*(span(n, n, session=f"s{n}") for n in range(1, 5)))
    await app.wait(300)
    everything = await listed(client)

    paged, cursor = [], ""
    while cursor is not None:
        page = (await client.get(ANNOTATIONS, params={"limit": 5, "cursor": cursor})).json()
        paged, cursor = paged + page["data"], page["next_cursor"]
        await app.send(span(len(paged) + 100, 1))
        await app.wait(1)

    assert len({each["id"] for each in everything}) == 12
    assert paged == everything


async def test_a_listing_is_narrowed_by_name_kind_and_id(app, client):
    await app.attach(*(apology(kind, name=kind) for kind in ("span", "trace", "session")))
    await app.send(span(0xA, 0xB, session="chat"), span(2, 2, session="other"))
    await app.wait(300)

    async def names(**params):
        return sorted(each["name"] for each in await listed(client, **params))

    assert await names(name="trace") == ["trace", "trace"]
    assert await names(target_type="session") == ["session", "session"]
    assert await names(trace_id=trace_id(0xA).upper()) == ["span", "trace"]
    assert await names(span_id=span_id(0xB)) == ["span"]
    assert await names(session_id="chat") == ["session"]
    assert await names(name="a\0b") == await names(session_id="a\0b") == []


async def test_a_listing_is_narrowed_by_result_annotator_and_time(app, client):
    await app.attach(apology("trace"))
    await app.send(span(1, 1, output="sorry"), span(2, 2), span(60, 3, output="sorry"))
    await app.wait(10)
    await post(client, "trace", thumbs("True", trace_id=trace_id(2), identifier="ann"))

    async def found(**params):
        return sorted((x["name"], int(x["trace_id"], 16)) for x in await listed(client, **params))

    assert await found(label="true") == [("sorry", 1), ("sorry", 60), ("thumbs", 2)]
    assert await found(label="true", annotator="evaluator") == [("sorry", 1), ("sorry", 60)]
    for by_a_person in ({"annotator": "human"}, {"annotator_kind": "HUMAN"}, {"identifier": "ann"}):
        assert await found(**by_a_person) == [("thumbs", 2)]
    assert await found(min_score=1) == [("sorry", 1), ("sorry", 60)]
    assert await found(max_score=0) == [("sorry", 2)]
    # The first trace began at 22:13:21 UTC, and the others 1 s and 59 s later.
    assert await found(since="2023-11-14T23:14+01:00") == [("sorry", 60)]
    assert await found(name="sorry", until="2023-11-14T22:13:22") == [("sorry", 1)]
    assert len(await found(since="0001-01-01T00:00+14:00", until="9999-12-31T23:00-12:00")) == 4
    assert await found(since="1h") == []


async def test_a_bad_parameter_is_named(client):
    for key, value in [("limit", 0), ("limit", 1001), ("cursor", "next"), ("trace_id", "a\0")]:
        response = await client.get(ANNOTATIONS, params={key: value})
        assert (response.status_code, response.json()["detail"].split(":")[0]) == (422, key)


async def test_feedback_lands_on_each_kind_of_target(app, client):
    await app.send(span(1, 0xA, session="chat"))

    await post(client, "span", thumbs(span_id=span_id(0xA).upper()))
    await post(client, "trace", thumbs(trace_id=trace_id(1)))
    await post(client, "session", thumbs("né\0", session_id="chat", metadata={"by": "\0"}))

    found = {each["target_type"]: each for each in await listed(client)}
    assert {kind: (a["trace_id"], a["span_id"], a["session_id"]) for kind, a in found.items()} == {
        "span": (trace_id(1), span_id(0xA), None),
        "trace": (trace_id(1), None, None),
        "session": (None, None, "chat"),
    }
    assert {each["annotator_kind"] for each in found.values()} == {"HUMAN"}


async def test_feedback_replaces_only_that_with_the_same_identifier(app, client):
    await app.send(span(1, 1))
    on = {"trace_id": trace_id(1)}

    first = await post(client, "trace", thumbs("down", **on))
    second = await post(client, "trace", thumbs("down", **on), thumbs("up", **on))
    await post(client, "trace", thumbs("down", identifier="reviewer", **on))

    assert second.json()["data"] == first.json()["data"] * 2
    labels = {each["identifier"]: each["label"] for each in await listed(client)}
    assert labels == {"": "up", "reviewer": "down"}


async def test_one_bad_entry_saves_nothing_and_says_why(app, client):
    await app.send(span(1, 1), span(2, 2))
    await app.send(span(2, 2), project="other")
    good = thumbs(trace_id=trace_id(1))

    for change, status, cause in [
        ({"trace_id": trace_id(2)}, 409, "give its project"),
        ({"trace_id": "abc"}, 422, "data[1].trace_id"),
        ({"project": "p" * 5000}, 422, "data[1].project"),
        ({"result": {}}, 422, "needs a label, a score or an explanation"),
        ({"result": {"score": "NaN"}}, 422, "finite"),
        ({"identifier": f"{IDENTIFIER_PREFIX}1"}, 422, "which attachments use"),
    ]:
        response = await post(client, "trace", good, good | change)
        assert response.status_code == status
        assert cause in response.json()["detail"]

    assert await listed(client) == []
    assert (await post(client, "trace", thumbs(trace_id=trace_id(2), project="shop"))).is_success


async def test_a_body_that_is_not_json_is_told_so(client):
    cut_off = await client.post(
        "/v1/trace_annotations", content='{"data": [', headers={"content-type": "application/json"}
    )
    as_curl_sends_it = await client.post(
        "/v1/trace_annotations",
        content='{"data": []}',
        headers={"content-type": "application/x-www-form-urlencoded"},
    )

    assert "not valid JSON" in cut_off.json()["detail"]
    assert "Content-Type: application/json" in as_curl_sends_it.json()["detail"]


async def test_half_an_emoji_in_feedback_is_no_server_error(app, client):
    await app.send(span(1, 1, session="chat"))
    for part in (
        '"result": {"label": "\\ud83d"}',
        '"result": {"score": 1}, "metadata": {"a": "\\ud83d"}',
        '"\\ud83d": 1',
    ):
        response = await client.post(
            "/v1/session_annotations",
            content=f'{{"data": [{{"session_id": "chat", "name": "note", {part}}}]}}',
            headers={"content-type": "application/json"},
        )
        assert response.status_code in (200, 422)
        assert (await client.get(ANNOTATIONS)).is_success
