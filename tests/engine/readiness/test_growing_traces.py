"""A trace that gains spans after it was taken for complete costs no more than it must."""

import pytest

from spanjudge.engine.targets import payloads
from spanjudge.features.backfill import requeue
from spanjudge.features.explain.explain import explain
from spanjudge.features.lookup import find_id
from tests.judging import add_judge, judged, providers
from tests.traffic import PROJECT, START_NS, apology, span, span_id, trace_id

HOUR_NS = 3600 * 10**9
STEPS = {"input_mapping": {"path_mapping": {"output": "spans[*].name"}}}


async def grow(app, steps, pause=12, spans_per_step=1, first=2):
    for step in range(steps):
        start = first + step * spans_per_step
        await app.send(*(span(1, n, 1) for n in range(start, start + spans_per_step)))
        await app.wait(pause)


async def test_each_span_of_a_growing_trace_gets_one_run(app):
    await app.attach(apology("span", filter="root.name == 'span-1'"))
    await app.send(span(1, 1))
    await grow(app, 10, spans_per_step=5)
    await app.wait(60)

    assert await app.funnel() == {"seen": 51, "succeeded": 51}
    assert len(await app.runs()) == 51


async def test_a_span_keeps_its_verdict_only_while_it_passes(app):
    await app.attach(apology("span", filter="len(children) == 0"))
    await app.send(span(1, 1), span(1, 2, 1), span(1, 3, 1))
    await app.wait(10)
    await app.send(span(1, 4, 3))
    await app.wait(10)

    assert await app.scores() == {2: 0, 4: 0}
    assert await app.funnel() == {"seen": 4, "filtered_out": 2, "succeeded": 2}


async def test_a_judge_is_not_paid_for_every_step_and_ends_on_the_whole(app, provider_server):
    await add_judge(app, provider_server, judged("trace", **STEPS))
    await app.send(span(1, 1))
    await grow(app, 30)
    (finding,) = (await explain(app.context, trace_id(1)))[0].attachments[0].findings
    assert "waiting for 20s" in finding.why
    assert "gone on after earlier pauses" in finding.why
    await app.wait(10)

    assert await app.funnel("tone") == {"seen": 1, "succeeded": 1}
    assert len(provider_server.requests) == 3
    assert "span-31" in provider_server.requests[-1].text


@pytest.mark.parametrize(("pause", "calls"), [(100, 6), (3700, 12)])
async def test_the_wait_adapts_to_the_pauses(sqlite_app, provider_server, pause, calls):
    app = sqlite_app
    await add_judge(app, provider_server, judged("trace", **STEPS))
    await app.send(span(1, 1))
    await grow(app, 12, pause)
    await app.wait(pause)

    assert len(provider_server.requests) == calls
    assert "span-13" in provider_server.requests[-1].text


async def test_ten_times_the_steps_unpack_at_most_ten_times_the_spans(sqlite_app, monkeypatch):
    app, unpacked, unpack = sqlite_app, [], payloads.unpack_fragment
    monkeypatch.setattr(payloads, "unpack_fragment", lambda x: unpacked.append(1) or unpack(x))
    await app.attach(apology("trace", filter="num_spans > 0"))
    await app.send(span(1, 1))
    await grow(app, 8)
    await app.wait(60)
    after_few = len(unpacked)
    await grow(app, 72, first=10)
    await app.wait(60)

    assert await app.funnel() == {"seen": 1, "succeeded": 1}
    assert len(unpacked) <= 10 * after_few


async def test_the_runs_of_one_traces_spans_unpack_it_once(
    sqlite_app, provider_server, monkeypatch
):
    app, unpacked, unpack = sqlite_app, [], payloads.unpack_fragment
    monkeypatch.setattr(payloads, "unpack_fragment", lambda x: unpacked.append(1) or unpack(x))
    few_at_once = providers(provider_server, max_concurrency=8)
    extraction = {"plan": {"spans": "name == 'span-1'"}}
    await add_judge(
        app, provider_server, judged("span", extraction=extraction), providers=few_at_once
    )
    await app.send(*(span(1, number, number > 1) for number in range(1, 121)))
    await app.wait(10)

    assert await app.funnel("tone") == {"seen": 120, "succeeded": 120}
    assert len(unpacked) == 2  # For readiness, and for the runner.


@pytest.mark.parametrize(
    ("target", "left_out"),
    [
        ("trace", {"sampling_rate": 0}),
        ("trace", {"filter": "num_spans > 100"}),
        ("session", {"sampling_rate": 0}),
        ("span", {"filter": "root.name == 'other'"}),
        ("span", {"filter": "root.name != 'other'", "sampling_rate": 0}),
    ],
)
async def test_a_late_span_leaves_a_verdict_that_was_asked_for(app, target, left_out):
    await app.attach(apology(target, **left_out))
    await app.send(span(1, 1, output="sorry", session="s"))
    await app.wait(300)
    async with app.database.read() as tx:
        (found,) = await find_id(tx, span_id(1))
    await requeue.run_one(app.context, PROJECT, "sorry", found)
    await app.settle()
    for number in (2, 3):
        await app.send(span(1, number, 1))
        await app.wait(300)

    (verdict,) = await app.annotations()
    assert (verdict.score, verdict.stale, verdict.metadata["sampling_rate"]) == (1, False, 1)
    funnel = await app.funnel()
    assert (funnel["seen"], funnel["succeeded"]) == (3 if target == "span" else 1, 1)
    assert app.contains.calls == ["sorry"]


@pytest.mark.parametrize("order", [[(0, 1)], [(0,), (1,)], [(1,), (0,)]])
async def test_a_child_with_a_slow_clock_does_not_date_its_trace(app, order):
    await app.attach(apology("trace"), apology("session", "chat"))
    slow = {
        "start_time_unix_nano": START_NS - 2 * HOUR_NS,
        "end_time_unix_nano": START_NS - HOUR_NS,
    }
    spans = [span(1, 1, session="s"), span(1, 2, 1, **slow)]
    for batch in order:
        await app.send(*(spans[index] for index in batch))
    await app.wait(300)

    began_ns = spans[0].start_time_unix_nano
    dates = [each.traffic_time.timestamp() for each in await app.annotations()]
    assert dates == [pytest.approx(began_ns / 1e9, abs=0.01)] * 2
    async with app.database.read() as tx:
        (found,) = await find_id(tx, trace_id(1))
    assert found.row.start_ns == began_ns
