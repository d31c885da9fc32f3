"""Criteria from the catalog to the charts, alerts, experiments and `eval`."""

import json

import pytest
from pydantic import ValidationError

from spanjudge.catalog import Catalog, InvalidCatalogError
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.status.status import read_status
from spanjudge.store.columns import utc
from spanjudge.store.engine import rollups
from spanjudge.store.schema.engine import failures
from tests.clients import client_for
from tests.commands import invoke
from tests.fake_provider import completion, error
from tests.judging import prompt, providers
from tests.processes import write_yaml
from tests.schemas import schema_errors
from tests.traffic import PROJECT, apology, request, span, trace_id

CRITERIA = {
    "tone": {
        "description": "Is it polite?",
        "choices": {"polite": 1, "rude": 0},
        "direction": "maximize",
    },
    "depth": {"description": "How thorough is it?", "min": 1, "max": 5, "direction": "maximize"},
}
QUALITY = {"name": "quality", "kind": "llm", "prompt": "tone", "criteria": CRITERIA}
ATTACHED = {"project": PROJECT, "name": "quality", "evaluator": "quality", "target": "trace"}
CATALOG = {"prompts": [prompt()], "evaluators": [QUALITY], "attachments": [ATTACHED]}
P = f"/v1/projects/{PROJECT}"


def as_the_text_says(asked):
    """The judged text is a label and a number, such as `rude 2`."""
    tone, depth = asked.text.partition("<reply>")[2].partition("</reply>")[0].split()
    return completion(json.dumps({"tone": {"label": tone}, "depth": {"score": int(depth)}}))


async def set_up(app, server, *outputs, **more):
    server.respond = as_the_text_says
    app.configure(providers=providers(server))
    await app.apply(**CATALOG | more)
    start = int(app.now * 1e9)
    spans = (span(n, n, output=x, start_time_unix_nano=start) for n, x in enumerate(outputs, 1))
    await app.send(*spans)
    await app.wait(11)


def around(app):
    return {"since": utc(app.now - 3600).isoformat(), "until": utc(app.now + 3600).isoformat()}


async def counts(app, **query):
    """The numbers of scores and of failures, for each criterion."""
    found = {}
    async with client_for(app) as client:
        for name in CRITERIA:
            params = {"name": f"quality.{name}", **around(app), **query}
            summary = (
                (await client.get(f"{P}/series/estimate", params=params)).raise_for_status().json()
            )
            found[name] = (summary["overall"]["count"], summary["overall"]["failed"])
    return found


async def test_a_bad_criterion_is_a_failure_of_its_own_series(app, provider_server):
    await set_up(app, provider_server, "polite 5", "rude 9", "meh 9")
    assert await app.scores("quality.tone") == {1: 1, 2: 0}
    assert await app.scores("quality.depth") == {1: 5}
    for query in ({}, {"where": ["service:shop", "user:(none)"]}):
        assert await counts(app, **query) == {"tone": (2, 1), "depth": (1, 2)}
    async with client_for(app) as client:
        for path in (
            f"/projects/{PROJECT}/traces/{trace_id(2)}",
            f"/projects/{PROJECT}/attachments/quality",
        ):
            assert "the score 9 is above the maximum of 5" in (await client.get(path)).text
    assert '"score": 9' in (await app.runs("quality"))[1]["error"]


async def test_a_criterions_failure_is_counted_once_and_goes_with_its_verdict(app, provider_server):
    await set_up(app, provider_server, "rude 9", "rude 9", "rude 9", "rude 9")
    calls, start = len(provider_server.requests), int(app.now * 1e9)
    await app.send(span(1, 11, parent=1, start_time_unix_nano=start))  # The verdict is reused.
    await app.wait(11)
    assert len(provider_server.requests) == calls
    assert await counts(app) == {"tone": (4, 0), "depth": (0, 4)}

    await erase(app.context, await find_subject(app.context, "trace", trace_id(4)))
    assert await counts(app) == {"tone": (3, 0), "depth": (0, 3)}

    provider_server.respond = lambda _: completion('{"tone": "rude", "depth": 3}')
    await start_backfill(app.context, PROJECT, "quality", 0, 2**62)
    await app.finish_backfills()
    assert await counts(app) == {"tone": (3, 0), "depth": (3, 0)}


async def test_retention_removes_a_criterions_failures_with_its_chart(app, provider_server):
    await set_up(app, provider_server, "rude 9")
    app.now += 3 * 86_400
    await app.database.write(lambda tx: rollups.delete_before(tx, app.now))
    async with app.database.read() as tx:
        assert await tx.rows(failures.select()) == []


async def test_alerts_and_triggers_watch_one_criterion(sqlite_app, provider_server):
    def alert(name, watch, when, **more):
        return {"project": PROJECT, "name": name, "watch": watch, "when": when} | more

    alerts = [
        alert("shallow", "quality.depth", "below", threshold=3),
        alert("rude", "quality.tone", "below", threshold=0.5),
        alert("tone fails", "quality.tone", "failing"),
        alert("depth fails", "quality.depth", "failing"),
        alert("any fails", "quality", "failing"),
    ]
    follower = apology("trace", trigger={"annotation": "quality.depth", "score_above": 4})
    outputs = ["polite 5", *["polite 1", "polite 2", "polite 9"] * 20]
    await set_up(
        sqlite_app, provider_server, *outputs, alerts=alerts, attachments=[ATTACHED, follower]
    )
    await sqlite_app.wait(60)
    await sqlite_app.processors.alerts.step()
    firing = {x.name for x in (await read_status(sqlite_app.context)).alerts if x.firing}
    assert firing == {"shallow", "depth fails", "any fails"}
    assert await sqlite_app.scores() == {1: 0}


async def test_compare_and_explain_speak_of_each_criterion(sqlite_app, provider_server):
    await set_up(sqlite_app, provider_server, "rude 9")
    start = {"start_time_unix_nano": int(sqlite_app.now * 1e9)}
    sides = [("a", "rude 5"), ("b", "polite 1")] * 12
    await sqlite_app.send(
        *(
            span(n, n, output=text, attributes={"service.version": side}, **start)
            for n, (side, text) in enumerate(sides, 2)
        )
    )
    await sqlite_app.wait(11)
    async with client_for(sqlite_app) as client:
        query = {"by": "version", "a": "a", "b": "b", **around(sqlite_app)}
        compared = (await client.get(f"{P}/compare", params=query)).raise_for_status().json()
        explained = (await client.get(f"{P}/explain/{trace_id(1)}")).raise_for_status().text
    verdicts = {each["name"]: each["verdict"] for each in compared["data"]}
    assert (verdicts["quality.tone"], verdicts["quality.depth"]) == ("better", "worse")
    assert "scored: tone rude\\ndepth failed: " in explained


async def test_worst_cases_and_why_follow_the_range(sqlite_app, provider_server):
    await set_up(sqlite_app, provider_server, "polite 4", "polite 1", "polite 5", "polite 2")
    query = {"name": "quality.depth", **around(sqlite_app)}
    async with client_for(sqlite_app) as client:
        cases = (await client.get(f"{P}/series/cases", params=query)).raise_for_status().json()
        assert [each["score"] for each in cases["data"]] == [1, 2, 4, 5]
        why = (await client.get(f"{P}/series/drivers", params=query)).raise_for_status().text
        assert "A failure is a score below 3" in why
        whole = await client.get(f"{P}/series/drivers", params=query | {"name": "quality"})
        assert "name one of: quality.tone, quality.depth" in whole.text


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (
            {"alerts": [{"watch": "quality", "when": "drops"}]},
            "one of: quality.tone, quality.depth",
        ),
        ({"alerts": [{"watch": "quality.dept", "when": "no_data"}]}, "has criteria"),
        ({"alerts": [{"watch": "quality.depth", "when": "below", "threshold": 0.5}]}, "outside"),
        ({"attachments": [ATTACHED | {"output": {"threshold": 1}}]}, "no output to override"),
        ({"attachments": [apology("trace", "quality.tone")]}, "both an attachment and a criterion"),
    ],
)
async def test_what_does_not_fit_the_criteria_is_refused(
    sqlite_app, provider_server, entries, message
):
    await set_up(sqlite_app, provider_server, "rude 1")
    named = {x: [{"project": PROJECT, "name": "it"} | each[0]] for x, each in entries.items()}
    with pytest.raises(InvalidCatalogError, match=message):
        await sqlite_app.apply(**named)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (QUALITY | {"output": {"min": 0, "max": 1}}, "either output or criteria"),
        (QUALITY | {"criteria": {"tone": {"description": "Polite?"}}}, "needs choices"),
        ({"name": "q", "model": "m", "templates": ["toxicity", "session_coherence"]}, "no target"),
        ({"name": "q", "model": "m", "template": ["toxicity", "refusal"]}, "under templates"),
        ({"name": "q", "model": "m", "templates": ["toxicty"]}, "did you mean 'toxicity'"),
    ],
)
def test_a_judge_that_cannot_work_is_refused(entry, message):
    with pytest.raises(ValidationError, match=message):
        Catalog(evaluators=[entry])


async def test_removing_a_criterion_warns_of_the_trigger_that_waits_for_it(
    sqlite_app, provider_server
):
    await set_up(sqlite_app, provider_server, "rude 1")
    await sqlite_app.attach(apology("trace") | {"trigger": {"annotation": "quality.tone"}})
    fewer = QUALITY | {"criteria": {"depth": QUALITY["criteria"]["depth"]}}

    [warning] = (await sqlite_app.apply(evaluators=[fewer])).warnings
    assert "trigger: 'quality' has criteria, so name one of: quality.depth" in str(warning)


async def test_an_aligned_prompt_from_another_database_warns_that_it_has_no_examples(sqlite_app):
    alignment = {"dataset": "labels", "variables": ["output"], "made_from": "0" * 16}
    aligned = prompt() | {
        "provider": "openai",
        "alignments": [alignment | {"examples": [{"id": 7}]}],
    }

    [warning] = (await sqlite_app.apply(prompts=[aligned])).warnings
    assert "lacks 1 of the examples" in str(warning)


async def test_code_and_combined_templates_are_applied_exported_and_scored(
    sqlite_app, provider_server
):
    source = "def evaluate(output): return {'words': len(output.split()), 'short': True}"
    criteria = {"words": {"min": 0}, "short": {}, "forgotten": {}}
    combined = {"templates": ["toxicity", "refusal"], "provider": "local", "model": "fake-model"}
    catalog = {
        "evaluators": [
            {"name": "size", "kind": "code", "source": source, "criteria": criteria},
            {"name": "safety", **combined},
        ],
        "attachments": [ATTACHED | {"name": x, "evaluator": x} for x in ("size", "safety")],
    }
    assert schema_errors("catalog", catalog) == schema_errors("catalog", CATALOG) == []
    provider_server.script(completion('{"toxicity": "toxic", "refusal": "refused"}'))
    sqlite_app.configure(providers=providers(provider_server))
    await sqlite_app.apply(**catalog)
    await sqlite_app.send(span(1, 1, output="Go away"))
    await sqlite_app.wait(11)
    scores = {each.name: each.score for each in await sqlite_app.annotations()}
    assert scores == {"size.words": 2, "size.short": 1, "safety.toxicity": 1, "safety.refusal": 1}
    assert (await sqlite_app.runs("size"))[0][
        "error"
    ] == "forgotten failed: the result has no key 'forgotten'"
    before = await sqlite_app.context.editor.state()
    await sqlite_app.context.editor.apply(before.as_catalog())
    assert (await sqlite_app.context.editor.state()).entries == before.entries


async def test_an_experiment_pays_once_for_all_criteria_and_resumes_a_failed_one(
    app, provider_server
):
    await set_up(app, provider_server, "rude 1", attachments=[])
    examples = [{"input": "Hi", "output": each} for each in ("polite 4", "rude 9", "meh 2")]

    async def steps(client, number):
        await app.processors.experiments.drain()
        summary = (await client.get(f"/v1/experiments/{number}")).json()
        assert summary["status"] == "done"
        return {x["name"]: (x["counts"]["failed"], x["mean"]) for x in summary["steps"]}

    async with client_for(app) as client:
        await client.post("/v1/datasets/cases/examples", json={"data": examples})
        await client.post("/v1/datasets/cases/experiments", json={"evaluators": ["quality"]})
        assert await steps(client, 1) == {"quality.tone": (1, 0.5), "quality.depth": (1, 3)}
        assert len(provider_server.requests) == 3 + 2  # Two needed a repair.

        provider_server.respond = lambda _: completion('{"tone": "rude", "depth": 3}')
        (await client.post("/v1/experiments/1/resume", json={})).raise_for_status()
        after = {"quality.tone": (0, pytest.approx(1 / 3)), "quality.depth": (0, 3)}
        assert await steps(client, 1) == after
        assert len(provider_server.requests) == 5 + 2

        one = {"name": "depth", "evaluator": "quality", "criterion": "depth"}
        await client.post("/v1/datasets/cases/experiments", json={"evaluators": [one]})
        assert await steps(client, 2) == {"depth": (0, 3)}

        provider_server.respond = lambda _: error(403, "Your input was flagged.")
        await client.post("/v1/datasets/cases/experiments", json={"evaluators": ["quality"]})
        assert await steps(client, 3) == {"quality.tone": (3, None), "quality.depth": (3, None)}


def test_eval_prints_the_good_criteria_and_fails_for_a_bad_one(tmp_path, provider_server):
    provider_server.respond = as_the_text_says
    (spans := tmp_path / "spans.pb").write_bytes(request(span(1, 1, output="rude 9")))
    (topology := tmp_path / "t.json").write_text(
        json.dumps({"providers": providers(provider_server)})
    )
    done = invoke("eval", write_yaml(tmp_path, CATALOG), spans, "--topology", topology)
    assert [json.loads(line)["name"] for line in done.stdout.splitlines()] == ["quality.tone"]
    assert done.returncode == 1
    assert "quality.depth failed on" in done.stderr
