import asyncio

import pytest

from spanjudge.engine.runner.recording import BACKFILL_CANCELLED
from spanjudge.features.backfill import requeue
from spanjudge.features.backfill.backfill import (
    NotRunnableError,
    advance_backfills,
    cancel_backfill,
    read_progress,
    start_backfill,
)
from spanjudge.features.lookup import find_id
from spanjudge.store.engine import funnels, runs
from tests.judging import add_judge, judged, prompt
from tests.traffic import PROJECT, START_NS, apology, span, span_id, trace_id

ALL_TIME = (0, 2**62)


async def backfill(app, name="sorry", window=ALL_TIME):
    backfill_id = await start_backfill(app.context, PROJECT, name, *window)
    await app.finish_backfills()
    return await read_progress(app.context, backfill_id)


async def run_one(app, text):
    async with app.database.read() as tx:
        (found,) = await find_id(tx, text)
    await requeue.run_one(app.context, PROJECT, "sorry", found)
    await app.settle()


@pytest.mark.parametrize("target", ["span", "trace", "session"])
async def test_it_judges_the_range_dates_scores_by_their_traffic_and_doubles_nothing(app, target):
    await app.send(*(span(n, n, session=f"s{n}") for n in range(1, 7)))
    await app.wait(300)
    await app.attach(apology(target))
    seconds_2_to_4 = (START_NS + 2 * 10**9, START_NS + 5 * 10**9)

    progress = await backfill(app, window=seconds_2_to_4)
    await backfill(app, window=seconds_2_to_4)

    assert (progress.status, progress.scanned, progress.runs) == ("done", 3, {"succeeded": 3})
    assert await app.funnel() == {"seen": 3, "succeeded": 3}
    assert len(app.contains.calls) == 3
    times = sorted(int(each.traffic_time.timestamp()) for each in await app.annotations())
    assert times == [START_NS // 10**9 + n for n in (2, 3, 4)]


async def test_after_an_edit_each_span_moves_to_its_new_place_in_the_funnel(app):
    await app.attach(apology("span", filter="span_kind == 'LLM'", sampling_rate=0.5))
    await app.send(
        *(span(t, t * 10 + n, kind=k) for t in range(1, 11) for n, k in enumerate(("LLM", "TOOL")))
    )
    await app.settle()

    await app.attach(apology("span", filter="span_kind == 'TOOL'"))
    await backfill(app)
    await app.send(span(1, 19, kind="TOOL"))
    await backfill(app)

    assert await app.funnel() == {"seen": 21, "succeeded": 11, "filtered_out": 10}
    assert set(await app.scores()) == {19, *(t * 10 + 1 for t in range(1, 11))}


async def test_after_a_promotion_it_judges_anew(judging_app, provider_server):
    await judging_app.send(span(1, 1))
    await judging_app.settle()
    await judging_app.apply(prompts=[prompt("Go away if rude: {{output}}")])

    await backfill(judging_app, "tone")

    (annotation,) = await judging_app.annotations()
    assert (annotation.label, annotation.metadata["prompt_version"]) == ("rude", 2)


async def test_it_resumes_after_a_crash_and_replicas_share_it(app, monkeypatch):
    await app.send(*(span(n, n) for n in range(1, 251)))
    await app.attach(apology("span", sampling_rate=0.3))
    await app.wait(10)
    await start_backfill(app.context, PROJECT, "sorry", *ALL_TIME)
    await advance_backfills(app.context)

    with monkeypatch.context() as patch:
        patch.setattr(funnels, "apply", None)
        with pytest.raises(TypeError):
            await advance_backfills(app.context)
    await asyncio.gather(
        advance_backfills(app.replica().context), advance_backfills(app.replica().context)
    )
    await app.finish_backfills()

    funnel = await app.funnel()
    assert funnel["seen"] == funnel["sampled_out"] + funnel["succeeded"] == 250
    assert len(await app.runs()) == len(app.contains.calls) == funnel["succeeded"]


async def test_live_work_goes_first_and_cancelling_stops_the_rest(app, provider_server):
    await app.send(span(1, 1), span(2, 2))
    await add_judge(app, provider_server, judged("trace"))
    await app.wait(10)
    backfill_id = await start_backfill(app.context, PROJECT, "tone", *ALL_TIME)
    await advance_backfills(app.context)
    await app.send(span(3, 3))
    await app.wait(10, judge=False)

    attachment_id = (await app.runs("tone"))[0]["attachment_id"]
    (first,) = await app.database.write(lambda tx: runs.claim(tx, attachment_id, 1, 0))
    await cancel_backfill(app.context, backfill_id)
    await app.finish_backfills()

    assert first.target.trace_id == trace_id(3)
    assert (await read_progress(app.context, backfill_id)).status == "cancelled"
    funnel = {"seen": 3, "succeeded": 1, "skipped": 2, "reasons": {BACKFILL_CANCELLED: 2}}
    assert await app.funnel("tone") == funnel


@pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)
async def test_it_does_not_wait_for_a_runner_that_is_recording_the_same_traces(app):
    await app.attach(apology("trace"))
    await app.send(span(1, 1), span(2, 2))
    await app.wait(10, judge=False)
    await start_backfill(app.context, PROJECT, "sorry", *ALL_TIME)
    keys = [run["verdict_key"] for run in await app.runs()]

    async def step_while_recording(tx):
        await runs.lock_open(tx, keys)
        assert await advance_backfills(app.context)

    await app.database.write(step_while_recording)
    await app.finish_backfills()

    assert await app.funnel() == {"seen": 2, "succeeded": 2}


async def test_it_leaves_a_trace_that_is_not_yet_quiet_to_wait(sqlite_app):
    await sqlite_app.send(span(1, 1))
    await sqlite_app.attach(apology("trace"))

    await backfill(sqlite_app)
    assert await sqlite_app.funnel() == {"seen": 1, "pending": 1}

    await sqlite_app.wait(10)
    assert await sqlite_app.funnel() == {"seen": 1, "succeeded": 1}


@pytest.mark.parametrize("target", ["span", "trace", "session"])
async def test_one_target_can_be_judged_whatever_the_rate(app, target):
    await app.attach(apology(target, sampling_rate=0))
    await app.send(span(1, 1, session="s"), span(2, 2, session="t"))

    for _ in range(2):
        await run_one(app, span_id(1))

    assert await app.funnel() == {"seen": 2, "sampled_out": 1, "succeeded": 1}
    assert len(app.contains.calls) == 1


async def test_a_single_run_needs_an_id_of_the_right_kind(sqlite_app):
    await sqlite_app.attach(apology("span"))
    await sqlite_app.send(span(1, 1))

    with pytest.raises(NotRunnableError, match="judges spans"):
        await run_one(sqlite_app, trace_id(1))
