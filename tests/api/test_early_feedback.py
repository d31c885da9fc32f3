from spanjudge.features.dead_letters.letters import replay_letter
from tests.api.test_annotations import listed, post, thumbs
from tests.clients import client_for
from tests.traffic import span, span_id, trace_id


async def waiting(client):
    return (await client.get("/v1/status")).json()["early_feedback"]


async def test_early_feedback_is_kept_and_joined_by_another_replica(app, client):
    replies = [
        await post(client, "span", thumbs(span_id=span_id(1))),
        await post(client, "span", thumbs(span_id=span_id(2), trace_id=trace_id(1))),
        await post(client, "trace", thumbs("up", trace_id=trace_id(1))),
        await post(client, "trace", thumbs(trace_id=trace_id(1))),
        await post(client, "session", thumbs(session_id="ch\0t", metadata={"by": "\0"})),
    ]
    await app.wait(60)
    assert {reply.json()["data"][0]["id"].partition("-")[0] for reply in replies} == {"early"}
    assert (await waiting(client), await listed(client)) == (4, [])

    app.configure()
    await app.send(span(1, 1, session="ch\0t"), span(1, 2, parent=1))
    await app.wait(30)

    joined = sorted((each["target_type"], each["label"]) for each in await listed(client))
    assert joined == [(kind, "down") for kind in ("session", "span", "span", "trace")]
    assert await waiting(client) == 0


async def test_early_feedback_does_not_overwrite_what_was_said_later(app, client):
    await post(client, "trace", thumbs("down", trace_id=trace_id(1)))
    await app.send(span(1, 1))
    await post(client, "trace", thumbs("up", trace_id=trace_id(1), project="shop"))
    await app.wait(60)

    assert [each["label"] for each in await listed(client)] == ["up"]


async def test_of_two_early_entries_the_later_holds_whichever_is_joined_first(app, client):
    await post(client, "trace", thumbs("down", trace_id=trace_id(1)))
    await app.wait(600)
    await post(client, "trace", thumbs("up", trace_id=trace_id(1), project="shop"))
    await app.send(span(1, 1))
    await app.wait(1)
    await app.wait(600)

    assert ([each["label"] for each in await listed(client)], await waiting(client)) == (["up"], 0)


async def test_feedback_that_cannot_be_joined_becomes_a_dead_letter(app, client):
    await post(client, "trace", thumbs(trace_id=trace_id(1)), thumbs(trace_id=trace_id(2)))
    await app.send(span(2, 2))
    await app.send(span(2, 2), project="other")
    await app.wait(86_399)
    assert await waiting(client) == 1
    await app.wait(1)

    never_came, in_two = (await client.get("/v1/dead_letters")).json()["data"]
    assert f"no trace with the id '{trace_id(1)}' came" in never_came["reason"]
    assert "give its project" in in_two["reason"]
    assert await waiting(client) == 0


async def test_a_replay_does_not_overwrite_what_was_said_later(app, client):
    both = [{"trace_id": trace_id(number)} for number in (1, 2)]
    for label in ("first", "second"):
        await post(client, "trace", *(thumbs(label, **each) for each in both))
        await app.wait(86_400)
    await app.send(span(1, 1), span(2, 2))
    await post(client, "trace", thumbs("third", **both[0]))

    for letter in (await client.get("/v1/dead_letters")).json()["data"]:
        assert (await replay_letter(app.context, app.processors.intake, letter["id"])).replayed

    said = {each["trace_id"]: each["label"] for each in await listed(client)}
    assert said == {trace_id(1): "third", trace_id(2): "second"}


async def test_past_its_limits_early_feedback_is_refused_and_nothing_is_saved(sqlite_app):
    sqlite_app.configure(early_feedback={"max_entries": 2, "max_bytes": "2KiB"})
    await sqlite_app.send(span(9, 9))
    stored, *early = (thumbs(trace_id=trace_id(number)) for number in (9, 1, 2, 3))
    async with client_for(sqlite_app) as client:
        too_many = await post(client, "trace", stored, *early)
        too_large = await post(client, "trace", early[0] | {"metadata": {"a": "x" * 3000}})
        assert (too_many.status_code, too_large.status_code) == (429, 429)
        assert "2 entries and 2.0KiB" in too_many.json()["detail"]
        assert (await waiting(client), await listed(client)) == (0, [])

        for entries in (early[:2], early[:2], [stored]):
            assert (await post(client, "trace", *entries)).is_success
