import random

import pytest

from spanjudge.catalog import Catalog
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.preview.preview import attachment_to_preview, preview
from spanjudge.features.status.status import read_status
from tests.judging import judge, judged, prompt, providers
from tests.traffic import PROJECT, START_NS, apology, span, span_id

FILTERS = {
    "span": [
        "attributes['step'] != '1'",
        "attributes['step'] is None",
        "root.name == 'span-10'",
        "",
    ],
    "trace": ["any(s.attributes['step'] == '' for s in spans)", "error_count == 0", ""],
    "session": ["num_traces > 2", "'sorry' in transcript", ""],
}
PATHS = {
    "span": ["output", "attributes.step", "own"],
    "trace": ["output", "spans[*].attributes.step", "own"],
    "session": ["turns[*].output", "transcript", "own"],
}


async def previewed(app, name="sorry", draft=None, **options):
    attachment = await attachment_to_preview(app.context, PROJECT, name, draft)
    return await preview(app.context, app.processors.budgets, attachment, **options)


def invent_spans(rng):
    return [
        span(
            trace,
            trace * 10 + n,
            trace * 10 if n else None,
            output=rng.choice([f"Sorry {trace}.{n}", f"fine {trace}.{n}", None]),
            error=rng.random() < 0.2,
            session=None if n else f"s{trace % 5}",
            attributes={"step": rng.choice(["1", "", None])},
        )
        for trace in range(1, 13)
        for n in range(rng.randint(1, 4))
    ]


def invent_attachment(rng, target):
    path = rng.choice(PATHS[target])
    own = {"own": {"spans": "attributes['step'] == '1'", "pick": "first"}} if path == "own" else {}
    rate, condition = rng.choice([0.6, 1]), rng.choice(FILTERS[target])
    return apology(target, text=path, filter=condition, sampling_rate=rate, extraction=own)


async def chosen_by_runs(app, name):
    kinds = ("target_type", "trace_id", "span_id", "session_id")
    latest = {tuple(run[key] for key in kinds): run for run in await app.runs(name)}
    return {run[f"{ids[0]}_id"]: (run["status"], run["score"]) for ids, run in latest.items()}


@pytest.mark.parametrize("seed", range(18))
async def test_preview_live_and_backfill_choose_and_bind_the_same(sqlite_app, seed):
    app, rng = sqlite_app, random.Random(seed)
    spans, entry = invent_spans(rng), invent_attachment(rng, list(FILTERS)[seed % 3])
    rng.shuffle(spans)
    await app.attach(entry | {"name": "live"})
    for start in range(0, len(spans), 7):
        await app.send(*spans[start : start + 7])
    await app.wait(300)
    bound_live, app.contains.calls = sorted(app.contains.calls), []

    shown = await previewed(app, draft=Catalog(attachments=[entry]), limit=100)
    bound_in_preview, app.contains.calls = sorted(app.contains.calls), []
    await app.attach(entry)
    await start_backfill(app.context, PROJECT, "sorry", 0, 2**62)
    await app.finish_backfills()

    chosen = {
        getattr(x, f"{x.target_type}_id"): (
            x.outcome,
            x.annotations[0].score if x.annotations else None,
        )
        for x in shown.examples
    }
    assert chosen == await chosen_by_runs(app, "live") == await chosen_by_runs(app, "sorry")
    assert bound_in_preview == bound_live == sorted(app.contains.calls)
    assert await app.funnel("live") == await app.funnel("sorry")


async def test_an_unsaved_judge_shows_each_step_and_stores_nothing(app, provider_server):
    app.configure(providers=providers(provider_server))
    await app.send(span(1, 1, output="Hello"))
    draft = Catalog(prompts=[prompt()], evaluators=[judge()], attachments=[judged()])

    (example,) = (await previewed(app, "tone", draft)).examples

    assert example.payload["input"] == "Where is my order?"
    assert example.parameters == {"output": "Hello"}
    assert example.messages == provider_server.requests[0].body["messages"]
    assert [each.label for each in example.annotations] == ["polite"]
    status = await read_status(app.context)
    assert (status.attachments, [each.name for each in status.projects]) == ([], [PROJECT])
    assert not await app.annotations()


async def test_the_estimate_calls_no_model(judging_app, provider_server):
    app = judging_app
    await app.attach(judged(filter="span_kind == 'LLM'", sampling_rate=0.5, enabled=False))
    kinds = [("LLM", "Hello"), ("LLM", "Hello"), ("LLM", "Hello"), ("LLM", None), ("TOOL", "x")]
    await app.send(
        *(span(n, n, kind=kind, output=text) for n, (kind, text) in enumerate(kinds * 2) if n),
        span(10, 10, kind="LLM"),
    )
    app.now = START_NS / 1e9 + 1 + 864

    day = (await previewed(app, "tone", evaluate=False)).per_day

    assert (day.examined, day.matched, day.resolved) == (10, 8, {"output": 0.75})
    assert (day.matches, day.evaluations) == (pytest.approx(400, 0.01), pytest.approx(300, 0.01))
    assert 300 * 100 * 10 / 1e6 < day.usd < 300 * 200 * 10 / 1e6
    assert not provider_server.requests


async def test_a_chosen_target_is_shown_with_why_live_traffic_would_leave_it_out(sqlite_app):
    await sqlite_app.send(span(1, 1, kind="TOOL"))
    draft = Catalog(attachments=[apology("span", filter="span_kind == 'LLM'")])

    (example,) = (await previewed(sqlite_app, draft=draft, ids=[span_id(1)])).examples

    assert example.left_out.startswith("filtered out: span_kind == 'LLM' is false")
    assert example.outcome == "succeeded"
