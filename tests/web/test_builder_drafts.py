"""What the server says of a draft, asked as the builder's script asks."""

import asyncio
import html
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devtools.ports import free_port
from spanjudge.evals import BUILT_INS, TEMPLATES, compile_path
from spanjudge.features.builder.mapping import excerpt, paths_in
from tests.clients import client_for
from tests.commands import invoke
from tests.images import call_with, data_url, png
from tests.judging import KEY, judge, prompt, providers
from tests.traffic import PROJECT, span


@pytest.fixture
async def client(judging_app):
    await judging_app.send(span(1, 1))
    async with client_for(judging_app) as opened:
        yield opened


async def opened(client, **link):
    page = (await client.get("/builder", params=link)).text
    return json.loads(html.unescape(re.search('data-draft="(.*?)"', page)[1]))


async def ask(client, question, draft, **examples):
    body = {"draft": draft, "examples": examples}
    return (await client.post(f"/v1/builder/{question}", json=body)).raise_for_status().json()


def problems(reply):
    return {".".join(map(str, each["at"])): each["message"] for each in reply["problems"]}


async def test_every_start_is_ready_to_save_but_for_a_built_ins_arguments(client):
    links = [{"template": name} for name in TEMPLATES]
    for link in (*links, *({"start": each} for each in ("judge", "python", "typescript"))):
        assert problems(await ask(client, "check", await opened(client, **link))) == {}
    for name in BUILT_INS:
        places = problems(await ask(client, "check", await opened(client, start=name)))
        assert len(places) == (name not in ("pii", "repeated_tool_calls"))
        assert all(place.startswith("attachment.input_mapping.") for place in places)
    for key in ("template", "start", "evaluator", "attachment"):
        assert (await client.get("/builder", params={key: "unknown"})).status_code == 404


@pytest.mark.parametrize("start", ["judge", "python", "contains"])
async def test_a_malformed_draft_is_refused(client, start):
    draft = await opened(client, start=start)
    for part in filter(draft.get, ("prompt", "evaluator", "attachment")):
        for key in {*draft[part], "input_mapping", "budget", "extraction", "output", "filter"}:
            without = {name: value for name, value in draft[part].items() if name != key}
            for entry in (without, without | {key: [1]}, without | {key: "?"}):
                body = {"draft": draft | {part: entry}}
                reply = await client.post("/v1/builder/check", json=body)
                assert reply.status_code in (200, 422), (part, key)


async def test_the_heading_says_whether_a_saved_judge_is_attached_or_edited(client):
    async def heading(**link):
        return re.search("<h1>(.*?)</h1>", (await client.get("/builder", params=link)).text)[1]

    assert await heading(start="tone") == "Attach tone"
    assert await heading(evaluator="tone", project="other") == "Attach tone"
    assert await heading(evaluator="tone") == "Edit tone"
    assert await heading(start="contains") == "Attach contains"
    assert await heading(start="judge") == "New judge"


async def test_the_page_says_when_saving_would_promote(judging_app, client):
    await judging_app.apply(prompts=[prompt(tags=["stable"])], evaluators=[judge(tag="stable")])
    draft = await opened(client, evaluator="tone")
    assert "promotes" not in (await ask(client, "check", draft))["html"]
    draft["prompt"]["messages"][0]["content"] = "Mine {{output}}"
    assert "promotes version 2 at once" in (await ask(client, "check", draft))["html"]


async def test_all_faults_show_at_once_each_at_its_field(client):
    draft = await opened(client, start="judge")
    draft["prompt"] |= {"model": "", "messages": [{"role": "user", "content": "{{#open}}"}]}
    draft["choices"] = [{"label": "same"}, {"label": "same"}]
    draft["attachment"] |= {"filter": "latency >", "sampling_rate": "25%"}

    assert problems(await ask(client, "save", draft)).keys() == {
        "prompt.model",
        "prompt.messages.0.content",
        "choices",
        "attachment.sampling_rate",
        "attachment.filter",
    }


async def test_a_name_that_is_taken_or_an_edit_made_meanwhile_is_not_overwritten(
    judging_app, client
):
    new, edit = await opened(client, start="judge"), await opened(client, evaluator="tone")
    new["prompt"]["name"] = new["evaluator"]["prompt"] = "tone"
    new["evaluator"]["name"] = new["attachment"]["evaluator"] = "tone"
    edit["prompt"]["messages"][0]["content"] = "Mine {{output}}"
    await judging_app.apply(prompts=[prompt("Theirs {{output}}")])
    before = await judging_app.context.editor.state()

    taken = problems(await ask(client, "save", new))
    overtaken = problems(await ask(client, "save", edit))

    assert "another prompt named 'tone'" in taken["prompt.name"]
    assert "another evaluator named 'tone'" in taken["evaluator.name"]
    assert "changed after you opened it" in overtaken["prompt.name"]
    assert await judging_app.context.editor.state() == before


async def test_an_evaluator_can_be_previewed_and_saved_without_attaching_it(judging_app, client):
    await judging_app.apply(evaluators=[judge(name="spare")])
    draft = await opened(client, evaluator="spare")
    draft["evaluator"]["description"] = "Not in use"

    assert "polite" in (await ask(client, "preview", draft, source="ids", ids=f"{1:032x}"))["html"]
    assert (await ask(client, "save", draft))["at"] == "/builder?evaluator=spare"
    assert (await judging_app.context.editor.state()).names("attachment", PROJECT) == ["tone"]


async def test_the_estimate_is_the_apis_and_calls_no_model(client, provider_server):
    draft = await opened(client, attachment="tone")
    draft["attachment"]["sampling_rate"] = "0.25"
    body = {"attachment": draft["attachment"], "evaluate": False}
    day = (await client.post("/v1/preview", json=body)).json()["per_day"]

    assert f"{day['tokens']:,.0f} tokens" in (await ask(client, "estimate", draft))["html"]
    assert ["output", "fine"] in (await ask(client, "paths", draft))["paths"]
    assert provider_server.requests == []


async def test_a_providers_address_and_key_are_never_shown(judging_app, provider_server):
    address = f"127.0.0.1:{free_port()}"
    judging_app.configure(providers=providers(provider_server, base_url=f"http://{address}/v1"))
    await judging_app.send(span(1, 1))
    async with client_for(judging_app) as client:
        shown = (await client.get("/builder?evaluator=tone")).text
        shown += (await ask(client, "preview", await opened(client, evaluator="tone")))["html"]

    assert "failed" in shown
    assert address not in shown
    assert KEY not in shown


async def test_apply_takes_the_yaml(client, tmp_path):
    draft = await opened(client, template="faithfulness")
    draft["prompt"] |= {
        "provider": "openai",
        "messages": [{"role": "user", "content": "{{input}}"}],
    }
    (path := tmp_path / "copied.yaml").write_text((await ask(client, "check", draft))["yaml"])

    applied = await asyncio.to_thread(invoke, "apply", path)

    assert "Prompts: 1 new. Evaluators: 1 new. Attachments: 1 new" in applied.stdout


KEYS = st.text("ab0 .'\\\"[]$*é-", max_size=4)
VALUES = st.recursive(
    st.integers() | st.just('{"in": ["text"]}'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_each_offered_path_finds_the_value_shown_beside_it(payload):
    for path, shown in paths_in(payload):
        assert excerpt(compile_path(path).find(payload)) == shown


async def test_a_draft_with_images_previews_them_and_is_saved(client, judging_app, provider_server):
    await judging_app.send(call_with(2, 2, data_url(png())))
    draft = await opened(client, attachment="tone")
    draft["evaluator"]["images"] = True

    previewed = await ask(client, "preview", draft)

    assert ">1 image<" in previewed["html"]
    assert sorted(len(each.images) for each in provider_server.requests) == [0, 1]
    assert problems(await ask(client, "save", draft)) == {}
    assert (await opened(client, attachment="tone"))["evaluator"]["images"] is True
