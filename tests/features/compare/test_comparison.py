import asyncio
import json
import time

import pytest

from spanjudge.evals import EvaluationError
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.compare.comparison import compare
from spanjudge.features.compare.query import CompareQuery
from spanjudge.store.columns import utc
from tests.clients import kept_client
from tests.commands import invoke
from tests.harness import Harness
from tests.releases import release, turn
from tests.traffic import PROJECT, apology

POLITE = apology("trace", output={"direction": "maximize"})


def turns(app, count, failing=0, **more):
    return [turn(app, output="no" if n < failing else "sorry", **more) for n in range(count)]


async def get(app, status=200, **query):
    query = {"a": "1.0", "b": "1.1"} | query
    reply = await kept_client(app).get(f"/v1/projects/{PROJECT}/compare", params=query)
    assert reply.status_code == status, reply.text
    return reply.json()


async def verdicts(app, **query):
    return {each["name"]: each["verdict"] for each in (await get(app, **query))["data"]}


async def post_feedback(app, name, spans, results):
    data = [
        {"trace_id": span.trace_id.hex(), "name": name, "annotator_kind": "HUMAN", "result": result}
        for span, result in zip(spans, results, strict=True)
    ]
    reply = await kept_client(app).post("/v1/trace_annotations", json={"data": data})
    assert reply.is_success, reply.text


async def test_a_bad_canary_is_worse_in_its_scores_and_not_for_being_small(app):
    await app.attach(POLITE, apology("span", "undirected"))
    await release(app, "1.0", turns(app, 200, 10))
    await release(app, "1.1", turns(app, 40, 20))
    await app.wait(60)
    found = await get(app)
    assert {each["name"]: each["verdict"] for each in found["data"]} == {
        "sorry": "worse",
        "undirected": "changed",
        "error_rate": "unclear",
        "latency_p50_ms": "unclear",
        "latency_p95_ms": "unclear",
        "tokens_per_trace": "unclear",
        "cost_per_trace": "unclear",
    }
    score = found["data"][0]
    assert (score["a"]["value"], score["b"]["value"]) == (0.95, 0.5)
    assert score["difference"] == pytest.approx(
        {"value": -0.45, "low": -0.6, "high": -0.29}, abs=0.01
    )
    assert (found["a"]["traces"], found["b"]["traces"]) == (200, 40)
    assert "neither better nor worse: undirected" in found["notes"][0]
    assert (await verdicts(app, a="1.1", b="1.0"))["sorry"] == "better"
    assert (await verdicts(app, minimize="undirected"))["undirected"] == "better"


async def test_latency_and_cost_are_worse_only_beyond_the_tolerance(sqlite_app):
    app = sqlite_app
    await release(app, "1.0", turns(app, 150, ms=1000, tokens=1000))
    await release(app, "1.1", turns(app, 150, ms=1050, tokens=1050))
    await release(app, "1.2", turns(app, 150, ms=1500, tokens=1500, error=True))
    assert list((await verdicts(app)).values()) == ["unclear", *["changed"] * 4]
    worse = ["worse", "worse", "worse", "changed", "worse"]  # Tokens have no direction.
    assert list((await verdicts(app, b="1.2")).values()) == worse
    assert (await verdicts(app, tolerance=0))["latency_p50_ms"] == "worse"


async def test_a_rise_that_may_be_within_the_tolerance_is_not_worse(sqlite_app):
    app = sqlite_app
    for version, least in (("1.0", 700), ("1.1", 810), ("1.2", 900)):
        await release(app, version, [turn(app, ms=least + 2 * n) for n in range(300)])
    found = await get(app)
    median = found["data"][1]
    assert median["difference"]["low"] < 0.1 * median["a"]["value"] < median["difference"]["value"]
    assert median["verdict"] == "changed"
    assert (await verdicts(app, b="1.2"))["latency_p50_ms"] == "worse"


async def test_feedback_and_labels_are_compared_within_a_slice(app):
    old, new = turns(app, 40, user="ann"), turns(app, 40, user="ann")
    await release(app, "1.0", old)
    await release(app, "1.1", [*new, *turns(app, 5, user="bob")])
    await post_feedback(app, "thumbs", old + new, [{"label": "up"}] * 50 + [{"label": "down"}] * 30)
    await post_feedback(app, "stars", old + new, [{"score": 5}] * 40 + [{"score": 2}] * 40)
    found = await verdicts(app, where="user:ann", minimize="thumbs:down")
    assert [found[x] for x in ("stars", "thumbs:up", "thumbs:down")] == [*["changed"] * 2, "worse"]
    assert (await get(app, where="user:ann"))["b"]["traces"] == 40


async def test_two_bad_conversations_are_not_forty_bad_traces(app):
    await app.attach(POLITE, apology("span", "of-spans", output={"direction": "maximize"}))
    for version, bad in (("1.0", 0), ("1.1", 2)):
        for n in range(10):
            own = turns(app, 20, 20 * (n < bad), session=f"{version} {n}", error=n < bad)
            await release(app, version, own)
    await release(app, "2.0", turns(app, 200))
    await release(app, "2.1", turns(app, 200, 40))
    await app.wait(60)
    assert set((await verdicts(app)).values()) == {"unclear"}
    assert (await verdicts(app, a="2.0", b="2.1"))["sorry"] == "worse"


async def test_failed_runs_cannot_hide_a_fall(sqlite_app):
    async def refuse(text):
        if text == "no":
            raise EvaluationError("it cannot be read")

    app = sqlite_app
    app.contains.before_call = refuse
    await app.attach(POLITE)
    await release(app, "1.0", turns(app, 50))
    await release(app, "1.1", turns(app, 50, 25))
    await app.wait(60)
    found = await verdicts(app)
    assert (found["sorry"], found["sorry (failed runs)"]) == ("unclear", "worse")


async def test_an_attachment_that_no_longer_matches_the_release_is_named(sqlite_app):
    app = sqlite_app
    await app.attach(POLITE, apology("span", "replies", filter='name == "reply"'))
    await release(app, "1.0", turns(app, 40, name="reply"))
    await release(app, "1.1", turns(app, 20, name="renamed"))
    await release(app, "1.2", turns(app, 2, name="renamed"))
    await app.wait(60)
    assert (await get(app))["unjudged"] == ["replies has not scored 1.1"]
    assert (await get(app, b="1.2"))["unjudged"] == []


async def test_a_slice_by_an_undeclared_key_says_why_it_has_no_scores(sqlite_app):
    app = sqlite_app
    await app.attach(POLITE)
    for version in ("1.0", "1.1"):
        await release(app, version, turns(app, 2, metadata={"plan": "gold"}))
    await app.wait(60)
    found = await get(app, where="metadata.plan:gold")
    assert found["unjudged"] == ["no score has metadata.plan"]
    assert "Add 'plan' under projects.shop.metadata_keys in the topology" in found["notes"][-1]

    app.configure(projects={PROJECT: {"metadata_keys": ["plan"]}})
    query = CompareQuery(a="1.0", b="1.1", where=["metadata.plan:gold"])
    assert "need a backfill" in (await compare(app.context, PROJECT, query)).notes[-1]
    await start_backfill(app.context, PROJECT, "sorry", 0, 2**62)
    await app.finish_backfills()
    after = await compare(app.context, PROJECT, query)
    assert (after.unjudged, after.data[0].name) == ([], "sorry")


async def test_an_edit_that_may_explain_the_difference_is_noted(sqlite_app):
    app = sqlite_app
    await app.attach(POLITE)
    await release(app, "1.0", turns(app, 2))
    await app.wait(600)
    await app.attach(POLITE | {"input_mapping": apology("trace", text="input")["input_mapping"]})
    await app.wait(600)
    await release(app, "1.1", turns(app, 2))
    await app.wait(60)
    (note,) = (await get(app))["notes"]
    assert note.startswith("sorry was edited in this range (attachment v2)")
    await release(app, "1.0", turns(app, 2))
    await app.wait(60)
    assert (await get(app, since=utc(app.now - 300).isoformat()))["notes"] == []


async def test_the_page_takes_no_withdrawn_release_for_its_baseline(sqlite_app):
    app = sqlite_app
    for version, ago in (("1.4", 9000), ("1.5", 6000), ("1.6", 600), ("1.4", 60)):
        await release(app, version, turns(app, 2, ago=ago))
    page = await kept_client(app).get(f"/projects/{PROJECT}/compare")
    assert "Nothing shows that 1.6 is worse than 1.4." in page.text


async def test_two_ranges_of_time_or_two_models_are_compared(sqlite_app):
    app = sqlite_app
    await app.attach(POLITE)
    await release(app, "1.0", turns(app, 40, ago=625, model="old"))
    await release(app, "1.0", turns(app, 40, 30, ago=595, model="new"))
    await app.wait(60)
    start, middle, end = (utc(app.now - ago).isoformat() for ago in (3600, 658, 0))
    for query in (
        {"by": "time", "a": f"{start}..{middle}", "b": f"{middle}..{end}"},
        {"by": "model", "a": "old", "b": "new"},
    ):
        score = (await get(app, **query))["data"][0]
        assert (score["a"]["count"], score["b"]["count"], score["verdict"]) == (40, 40, "worse")


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ({"b": "1.l"}, 404, "the version '1.l', from"),
        ({"a": "v1.0"}, 404, "The values seen are: 1.1, 1.0"),
        ({"where": "user:ann"}, 404, "where user is ann"),
        ({"by": "model"}, 404, "The values seen are: gpt-4o-mini"),
        ({"by": "time", "a": "2001-01-01..2002-01-01", "b": "2003-01-01.."}, 404, "in the range"),
        ({"by": "time", "a": "2d..", "b": "1d.."}, 422, "overlap"),
        ({"by": "time"}, 422, "SINCE..UNTIL"),
        ({"by": "time", "a": "1d..2d", "b": "1d.."}, 422, "since must be before until"),
        ({"by": "plan"}, 422, "metadata.KEY; or time"),
        ({"b": "1.0"}, 422, "two different values"),
        ({"b": ""}, 422, "needs a value"),
        ({"where": "version:1.0"}, 422, "cannot be in `where`"),
        ({"maximize": "error_rat"}, 422, "did you mean 'error_rate'"),
    ],
)
async def test_a_comparison_that_cannot_be_made_says_why(sqlite_app, query, status, cause):
    await release(sqlite_app, "1.0", turns(sqlite_app, 2, ago=120))
    await release(sqlite_app, "1.1", turns(sqlite_app, 1))
    assert cause in (await get(sqlite_app, status, **query))["detail"]


def test_the_command_stops_a_canary_that_is_worse_unknown_or_unjudged(sqlite_url):
    async def store():
        async with Harness.open(sqlite_url) as app:
            app.now = time.time() - 30 * 86_400  # The default range ends at the latest traffic.
            await app.attach(POLITE)
            await release(app, "good", turns(app, 40))
            await release(app, "bad\x1b", turns(app, 40, 30))
            await app.wait(60)
            await release(app, "waiting", turns(app, 5))

    def run(*arguments, project=PROJECT):
        env = {"SPANJUDGE_DATABASE_URL": sqlite_url}
        return invoke("compare", "--project", project, "--by", "version", *arguments, env=env)

    asyncio.run(store())
    shown = run("good", "bad\x1b")
    assert shown.returncode == 0
    assert "sorry 100% 25% -75 points" in " ".join(shown.stdout.split())
    assert shown.stdout.endswith("bad\\x1b is worse than good in sorry.\n")
    stopped = run("good", "bad\x1b", "--fail-if-worse", "--json")
    first = json.loads(stopped.stdout)["data"][0]
    assert (stopped.returncode, first["name"], first["verdict"]) == (3, "sorry", "worse")
    assert run("bad\x1b", "good", "--fail-if-worse").returncode == 0
    for result, cause in (
        (run("good", "waiting", "--fail-if-worse"), "no attachment has scored waiting"),
        (run("good", "waiting", "--fail-if-worse"), "still pending (5 in the project)"),
        (run("good", "typo", "--fail-if-worse"), "The values seen are: waiting"),
        (run("good", "bad", project="shopp"), "did you mean 'shop'"),
    ):
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
