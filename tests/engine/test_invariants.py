"""However spans are ordered, batched, repeated and spaced, the end is the same."""

import random

import pytest

from spanjudge.engine.readiness.filters import FilterResults
from spanjudge.features.backfill.backfill import advance_backfills, start_backfill
from tests.harness import Harness
from tests.traffic import PROJECT, apology, span

ATTACHMENTS = [
    apology("span", "llm", filter="span_kind == 'LLM'"),
    apology("span", "clean_trace", filter="trace.error_count == 0", max_wait="15s"),
    apology("trace", "trace", text="spans[*].output", filter="error_count == 0"),
    apology(
        "session",
        "session",
        text="turns[*].output",
        idle="20s",
        max_wait="45s",
        filter="num_traces > 0",
    ),
    apology("span", "siblings", text="said", extraction={"said": {"pick": "all"}}, max_wait="5s"),
]


@pytest.fixture(params=["in_a_task", "inline"])
async def app(request, migrated_url):
    async with Harness.open(migrated_url, path=request.param) as harness:
        yield harness


def invent(rng):
    return [
        {
            "trace": trace,
            "number": trace * 10 + index,
            "parent": trace * 10 if index else None,
            "kind": rng.choice(["LLM", "TOOL"]) if index else "AGENT",
            "output": rng.choice(["Sorry.", "fine", "fine", "fine"]),
            "error": rng.random() < 0.1 and index > 0,  # A root that failed may have no output.
            "session": None if index else f"s{trace % 4}",
        }
        for trace in range(1, 13)
        for index in range(rng.randint(1, 5))
    ]


def expected_scores(facts):
    def any_sorry(group):
        return float(any(each["output"] == "Sorry." for each in group))

    broken = {each["trace"] for each in facts if each["error"]}
    clean = [each for each in facts if each["trace"] not in broken]
    return {
        "llm": {each["number"]: any_sorry([each]) for each in facts if each["kind"] == "LLM"},
        "clean_trace": {each["number"]: any_sorry([each]) for each in clean},
        "siblings": {
            each["number"]: any_sorry(x for x in facts if x["trace"] == each["trace"])
            for each in facts
        },
        "trace": {
            trace: any_sorry(each for each in clean if each["trace"] == trace)
            for trace in {each["trace"] for each in clean}
        },
        "session": {
            f"s{n}": any_sorry(each for each in facts if each["session"] == f"s{n}")
            for n in range(4)
        },
    }


@pytest.mark.parametrize("seed", range(4))
async def test_scores_and_funnels_depend_only_on_the_spans(app, seed, monkeypatch):
    rng = random.Random(seed)
    facts = invent(rng)
    deliveries = [span(**each) for each in facts + rng.sample(facts, 10)]
    rng.shuffle(deliveries)
    await app.attach(*ATTACHMENTS)

    async def send_some(most):
        size = rng.randint(1, most)
        await app.send(*deliveries[:size])
        del deliveries[:size]

    async def compute_while_spans_come(*arguments):
        async for rows in compute(*arguments):
            if deliveries and rng.random() < 0.5:
                await send_some(3)
            yield rows

    compute = FilterResults.compute
    monkeypatch.setattr(FilterResults, "compute", compute_while_spans_come)
    while deliveries:
        await send_some(6)
        if rng.random() < 0.3:
            await start_backfill(app.context, PROJECT, rng.choice(ATTACHMENTS)["name"], 0, 2**62)
            await advance_backfills(app.context)
        await app.wait(rng.choice([0, 5, 15, 400]), judge=rng.random() < 0.6)
        for entry in ATTACHMENTS:
            assert all(count > 0 for count in (await app.funnel(entry["name"])).values())
    await app.wait(400)

    seen = dict.fromkeys(["llm", "clean_trace", "siblings"], len(facts)) | {
        "trace": 12,
        "session": 4,
    }
    for name, scores in expected_scores(facts).items():
        assert await app.scores(name) == scores
        funnel = {
            "seen": seen[name],
            "succeeded": len(scores),
            "filtered_out": seen[name] - len(scores),
        }
        assert await app.funnel(name) == {key: count for key, count in funnel.items() if count}
    assert not any(each.stale for each in await app.annotations())
