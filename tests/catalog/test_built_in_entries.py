import pytest

from spanjudge.catalog import Catalog, InvalidCatalogError, sync_built_ins
from spanjudge.store.catalog import EntryKey
from tests.clients import client_for
from tests.features.test_criteria import around
from tests.judging import judge, judged, prompt, providers
from tests.traffic import PROJECT, span

PII = EntryKey("evaluator", "", "pii")


def attached(evaluator, target="trace", paths=None, **literals):
    mapping = {"path_mapping": paths or {}, "literal_mapping": literals}
    entry = {"project": PROJECT, "name": f"{evaluator}_{target}", "evaluator": evaluator}
    return entry | {"target": target, "input_mapping": mapping}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (attached("json_schema", schema={"type": "text"}), r"not a valid JSON Schema at \$.type"),
        (attached("json_schema", schema={"pattern": "("}), "not a valid JSON Schema"),
        (attached("json_schema", schema={"$ref": "#/$defs/absent"}), "does not hold itself"),
        (attached("json_schema", schema="{type: object}"), "not JSON"),
        (attached("json_schema", schema={"answer": "string"}), "all JSON would pass"),
        (attached("json_schema", schema={"name": "a", "schema": {"type": "object"}}), "a wrapper"),
        (attached("threshold", paths={"value": "latency_ms"}), "give min or max"),
        (attached("threshold", paths={"value": "latency_ms"}, min=10, max="9"), "above max"),
        (attached("threshold", paths={"value": "latency_ms"}, max="2s"), "with no unit"),
        (attached("tool_trajectory", tools=["a"], mode="ordered"), "one of exact, in_order"),
        (attached("tool_trajectory", tools=[]), "every target would pass"),
        (attached("tool_trajectory", tools=[{"name": "a"}]), "the names of tools"),
        (attached("pii", patterns=["("]), "not a valid pattern"),
        (attached("pii", emails=False, cards=False, keys=False), "look for nothing"),
        (attached("pii") | {"mask": True}, "hide what pii looks for"),
    ],
)
async def test_a_built_in_that_cannot_work_is_refused_when_it_is_saved(sqlite_app, entry, cause):
    with pytest.raises(InvalidCatalogError, match=cause):
        await sqlite_app.attach(entry)


async def test_the_everyday_built_ins_score_spans_traces_and_sessions(sqlite_app):
    expected, entries = {}, []
    for target in ("span", "trace", "session"):
        time = "duration_ms" if target == "session" else "latency_ms"
        for entry, score in (
            (attached("json_schema", target, schema={"required": ["to"]}), 1),
            (attached("threshold", target, {"value": time}, max=0.5), 0),
            (attached("tool_trajectory", target, tools="span-1", mode="exact"), 1),
            (attached("repeated_tool_calls", target), 0),
            (attached("pii", target), 1),
        ):
            entries.append(entry)
            expected[entry["name"]] = score
    await sqlite_app.attach(*entries)

    await sqlite_app.send(span(1, 1, kind="TOOL", output='{"to": "ada@example.com"}', session="s"))
    await sqlite_app.wait(3600)

    assert {each.name: each.score for each in await sqlite_app.annotations()} == expected


async def test_an_own_evaluator_has_a_built_ins_name_until_it_is_removed(
    sqlite_app, provider_server
):
    app = sqlite_app
    app.configure(providers=providers(provider_server))
    own = Catalog(
        prompts=[prompt()], evaluators=[judge(name="pii")], attachments=[judged(evaluator="pii")]
    )
    editor = app.context.editor
    await editor.apply(own, file="catalog.yaml", only_edits=True)
    await sync_built_ins(app.database)
    assert {str(each.action) for each in (await editor.apply(own)).changes} == {"unchanged"}
    await app.send(span(1, 1))
    await app.settle()
    assert [each.label for each in await app.annotations()] == ["polite"]

    with pytest.raises(InvalidCatalogError, match="change over to the built-in"):
        await editor.remove(PII)
    await editor.apply(Catalog(attachments=own.attachments), prune=True)

    assert (await editor.state()).is_built_in(PII)
    with pytest.raises(InvalidCatalogError, match="is a built-in"):
        await editor.apply(own)


async def test_the_interval_of_a_count_does_not_reach_below_zero(sqlite_app):
    await sqlite_app.attach(
        attached("levenshtein_distance", "span", {"actual": "output"}, expected="a")
    )
    now = {"start_time_unix_nano": int(sqlite_app.now * 1e9)}
    outputs = ["abcd", *"a" * 28]
    await sqlite_app.send(*(span(n, n, output=x, **now) for n, x in enumerate(outputs, 1)))
    await sqlite_app.wait(60)

    query = {"name": "levenshtein_distance_span", **around(sqlite_app)}
    address = f"/v1/projects/{PROJECT}/series/estimate"
    mean = (await client_for(sqlite_app).get(address, params=query)).json()["overall"]["score"]
    assert 0 <= mean["low"] < mean["value"] == pytest.approx(3 / 29)
