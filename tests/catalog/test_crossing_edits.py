"""Edits that cross one another, and versions of a prompt that differ by a variable."""

import asyncio

import pytest

from spanjudge.catalog import Catalog
from spanjudge.store.catalog import EntryKey
from tests.clients import client_for
from tests.harness import Harness
from tests.judging import add_judge, judge, judged, prompt, providers
from tests.traffic import PROJECT, span

TONE = f"/v1/projects/{PROJECT}/attachments/tone"
JUDGE, TAGS = "/v1/evaluators/tone", "/v1/prompts/tone/tags"
WITH_PLAN = "On {{plan}}, is this polite? {{output}}"
PLAN = {"path_mapping": {"plan": "metadata.plan"}}


@pytest.fixture
async def tagged(app, provider_server):
    """Version 1 of three is live."""
    await add_judge(app, provider_server)
    await app.apply(prompts=[prompt(tags=["live"])], evaluators=[judge(tag="live")])
    for text in ("Second {{output}}", "Third {{output}}"):
        await app.apply(prompts=[prompt(text)])
    return app


@pytest.fixture
async def client(tagged):
    async with client_for(tagged) as opened:
        yield opened


def expecting(version):
    return {"If-None-Match": "*"} if version is None else {"If-Match": f'"{version}"'}


async def state_of(app):
    return await app.context.editor.state()


async def test_a_write_is_refused_unless_what_it_names_is_stored(tagged, client):
    writes = [
        ("PATCH", TONE, {"enabled": False}, 1),
        ("PUT", TONE, judged(), 2),
        ("PUT", JUDGE, judge(tag="live", description="New"), 2),
        ("PUT", "/v1/prompts/tone", prompt("Fourth {{output}}"), 3),
        ("PUT", f"{TAGS}/next", {"version": 3}, None),
        ("PUT", f"{TAGS}/next", {"version": 2}, 3),
        ("DELETE", f"{TAGS}/next", None, 2),
        ("POST", f"{TONE}/shadow/start", {"version": 2}, None),
        ("POST", f"{TONE}/shadow/start", {"version": 3}, 2),
        ("POST", f"{TONE}/shadow/end", None, 3),
        ("POST", f"{JUDGE}/promote", {"version": 2}, 1),
        ("POST", f"{JUDGE}/move_back", None, 2),
        ("DELETE", TONE, None, 3),
    ]
    for method, path, body, version in writes:
        request = client.build_request(method, path, json=body, headers=expecting(version))
        (await client.send(request)).raise_for_status()
        before = await state_of(tagged)
        again = await client.send(request)
        assert (again.status_code, await state_of(tagged)) == (412, before), (method, path)
        assert "nothing was saved" in again.json()["detail"]
    malformed = await client.delete(f"{TAGS}/live", headers={"If-Match": '"1'})
    assert (malformed.status_code, "if-match" in malformed.text) == (422, True)


async def test_of_writes_that_expect_the_same_only_one_is_saved(tagged, client):
    replies = await asyncio.gather(
        *(client.put(f"{TAGS}/live", json={"version": n}, headers=expecting(1)) for n in (2, 3)),
        *(client.patch(TONE, json={"cohort": x}, headers=expecting(1)) for x in "ab"),
    )
    statuses = [each.status_code for each in replies]
    assert sorted(statuses[:2]) == sorted(statuses[2:]) == [200, 412]


async def test_a_shadow_ends_however_its_version_goes_live(tagged, client):
    moves = {
        2: lambda: client.put(f"{TAGS}/live", json={"version": 2}),
        3: lambda: tagged.apply(prompts=[prompt("Third {{output}}", tags=["live"])]),
        1: lambda: client.post(f"{JUDGE}/promote", json={"version": 1}),
    }
    for version, move in moves.items():
        (await client.post(f"{TONE}/shadow/start", json={"version": version})).raise_for_status()
        await move()
        state = await state_of(tagged)
        assert state.names("attachment", PROJECT) == ["tone"]
        assert state.tags_of("tone") == {"live": version}


async def test_an_evaluator_that_a_dataset_binds_cannot_be_removed(tagged, client):
    await tagged.apply(evaluators=[judge(name="spare")])
    await client.post(f"{TONE}/shadow/start", json={"version": 2})
    await client.post("/v1/datasets/cases/examples", json={"data": [{"input": "a"}]})
    for name in ("spare", "tone@v2"):
        await client.put(f"/v1/datasets/cases/evaluators/{name}", json={"evaluator": name})

    removed = await client.delete("/v1/evaluators/spare")
    pruned = await client.post("/v1/catalog?prune=true", json={"attachments": []})

    for reply in (removed, pruned):
        assert (reply.status_code, "dataset 'cases'" in reply.text) == (422, True)
    assert 'href="/datasets/cases"' in (await client.get("/evaluators/spare")).text
    assert (await client.post(f"{TONE}/shadow/end")).status_code == 204
    assert (await client.get("/v1/evaluators/tone@v2")).status_code == 200
    await client.delete("/v1/datasets/cases/evaluators/spare")
    assert (await client.delete("/v1/evaluators/spare")).status_code == 204


async def test_versions_that_differ_by_a_variable_share_one_mapping(
    tagged, client, provider_server
):
    async def change(method, path, **body):
        (await client.request(method, path, json=body)).raise_for_status()

    async def prompts_for(number):
        provider_server.requests.clear()
        await tagged.send(span(number, number, output=f"No. {number}", metadata={"plan": "gold"}))
        await tagged.settle()
        return sorted("On gold" in each.text for each in provider_server.requests)

    await change("POST", f"{JUDGE}/candidates", messages=prompt(WITH_PLAN)["messages"])
    await change("PATCH", TONE, input_mapping=PLAN)
    await change("POST", f"{TONE}/shadow/start", version=4)
    assert await prompts_for(1) == [False, True]
    await change("POST", f"{JUDGE}/promote", version=4)
    await tagged.apply(evaluators=[judge(tag="live", skip_if_empty=["plan"])])
    await change("POST", f"{TONE}/shadow/start", version=2)
    assert await prompts_for(2) == [False, True]
    await change("POST", f"{JUDGE}/move_back")
    assert await prompts_for(3) == [False, False]

    for paths, cause in (({"outpt": "input"}, "did you mean 'output'"), ({"plan": "a["}, "'plan'")):
        refused = await client.patch(TONE, json={"input_mapping": {"path_mapping": paths}})
        assert (refused.status_code, cause in refused.text) == (422, True)


async def test_an_export_applies_without_the_old_version_that_a_mapping_is_for(
    tagged, sqlite_url, provider_server
):
    await tagged.apply(prompts=[prompt(WITH_PLAN)])
    entries = {"evaluators": [judge(tag="live", skip_if_empty=["plan"])]}
    entries["attachments"] = [judged(input_mapping=PLAN)]
    assert (await tagged.apply(prompts=[prompt("Fifth {{output}}")], **entries)).warnings == []

    async with Harness.open(sqlite_url, providers=providers(provider_server)) as elsewhere:
        applied = await elsewhere.context.editor.apply((await state_of(tagged)).as_catalog())

    [warning] = applied.warnings
    assert "no version of the prompt 'tone' has the variable 'plan'" in str(warning)


async def test_a_candidate_goes_on_from_another(tagged, client):
    saved = await client.post(f"{JUDGE}/candidates", json={"based_on": 3, "model": "other"})
    unknown = await client.post(f"{JUDGE}/candidates", json={"based_on": 9})

    state = await state_of(tagged)
    assert saved.json() == {"version": 4}
    assert state.prompt_versions["tone", 4] == state.prompt_versions["tone", 3] | {"model": "other"}
    assert (unknown.status_code, state.tags_of("tone")) == (422, {"live": 1})


async def test_a_file_adds_no_version_for_the_text_that_its_tag_is_on(tagged):
    before = await state_of(tagged)
    entries = {"prompts": [prompt(tags=["live"])], "attachments": [judged()]}

    pinned = Catalog(**entries, evaluators=[judge(tag="live")])
    await tagged.context.editor.apply(pinned, prune=True)
    assert await state_of(tagged) == before

    await tagged.apply(**entries, evaluators=[judge()])  # The candidate must not go live.
    state = await state_of(tagged)
    assert state.definition(EntryKey("prompt", "", "tone")) == before.prompt_versions["tone", 1]


async def test_a_literal_of_any_size_is_stored_exactly(app):
    literals = {"expected": [10**30 + 1, 1.0], "actual": "1"}
    entry = judged(evaluator="json_distance", input_mapping={"literal_mapping": literals})
    await app.attach(entry)

    [stored] = (await state_of(app)).as_catalog().attachments
    assert repr(stored.input_mapping.literal_mapping) == repr(literals)
    assert [each.action for each in (await app.attach(entry)).changes] == ["unchanged"]


async def test_a_shadow_is_given_no_budget_of_its_own_and_is_not_offered_to_datasets(
    tagged, client
):
    await client.post(f"{TONE}/shadow/start", json={"version": 2})
    editor = tagged.context.editor
    notes = (await editor.apply((await editor.state()).as_catalog())).notes
    assert [each.partition(" has no budget")[0] for each in notes] == [f"{PROJECT}/tone"]

    await client.post("/v1/datasets/cases/examples", json={"data": [{"input": "Hello"}]})
    page = (await client.get("/datasets/cases")).text
    assert 'value="tone" data-parameters="output"' in page
    assert "tone@v2" not in page
