import asyncio
import random

import pytest

from spanjudge.catalog import InvalidCatalogError
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.explain.explain import explain
from spanjudge.features.feedback.posting import Feedback, post_feedback
from spanjudge.features.preview.preview import attachment_to_preview, preview
from spanjudge.features.triggers.revisits import process_revisits
from tests.harness import Gate
from tests.traffic import PROJECT, START_NS, apology, span, span_id, trace_id

DOWN = {"annotation": "thumbs", "label": "down"}
IDS = {"span": span_id(1), "trace": trace_id(1), "session": "chat"}


async def thumbs(app, label="down", on="trace", key=None, **more):
    said = {"name": "thumbs", "identifier": "", "annotator_kind": "HUMAN", "label": label} | more
    await post_feedback(app.context, [Feedback(on, key or IDS[on], said)])


async def why(app, key=IDS["trace"]):
    ((explained,),) = [each.attachments for each in await explain(app.context, key)]
    return [(each.state, each.why) for each in explained.findings]


@pytest.mark.parametrize("target", IDS)
@pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)
async def test_feedback_posted_twice_before_and_twice_after_causes_one_run(app, target):
    await app.attach(apology(target, trigger=DOWN))
    for _ in range(2):
        await thumbs(app, on=target)
        await app.wait(1)
    await app.send(span(1, 1, session="chat"), span(2, 2, session="other"))
    await app.wait(300)
    for explanation in ("wrong", "quite wrong"):
        await thumbs(app, on=target, explanation=explanation)
        await app.wait(1)

    assert len(await app.runs()) == 1
    assert await app.funnel() == {"seen": 2, "filtered_out": 1, "succeeded": 1}


@pytest.mark.parametrize("target", IDS)
async def test_a_quiet_target_awaits_its_trigger_and_runs_when_it_lands(sqlite_app, target):
    app = sqlite_app
    await app.attach(apology(target, trigger=DOWN))
    await app.send(span(1, 1, session="chat"))
    await app.wait(300)
    await thumbs(app, "up", on=target)
    await app.settle()

    assert await app.funnel() == {"seen": 1, "filtered_out": 1}
    said = f"it awaits its trigger: an annotation 'thumbs' with the label 'down' on the {target}"
    assert await why(app, IDS[target]) == [("filtered_out", f"{said} itself")]

    await thumbs(app, "Down", on=target, identifier="another person")
    await app.settle()
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_trace_that_is_not_quiet_is_judged_once_when_it_is(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace", trigger=DOWN))
    await app.send(span(1, 2, parent=1))
    await thumbs(app)
    await app.wait(5)
    await app.send(span(1, 1, output="sorry"))
    await app.wait(9)
    assert await app.runs() == []

    await app.wait(1)
    assert len(await app.runs()) == 1
    assert await app.scores() == {1: 1}


async def test_a_trigger_does_not_override_sampling_or_the_filter(sqlite_app):
    app = sqlite_app
    await app.attach(
        apology("trace", trigger=DOWN, sampling_rate=0),
        apology("trace", "errors", trigger=DOWN, filter="error_count > 0"),
    )
    await app.send(span(1, 1))
    await app.wait(10)
    await thumbs(app)
    await app.settle()

    assert await app.funnel() == {"seen": 1, "sampled_out": 1}
    assert await app.funnel("errors") == {"seen": 1, "filtered_out": 1}


async def test_a_cheap_evaluators_flag_triggers_another(app):
    flagged = {"annotation": "sorry", "label": True}
    await app.attach(apology("span"), apology("span", "deep", "input", trigger=flagged))
    await app.send(span(1, 1, output="sorry"), span(1, 2, parent=1), span(3, 3))
    await app.wait(10)

    assert await app.scores("deep") == {1: 0}
    assert await app.funnel("deep") == {"seen": 3, "filtered_out": 2, "succeeded": 1}


async def test_a_score_bound_is_strict_and_needs_a_score(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace", trigger={"annotation": "thumbs", "score_below": 3}))
    await app.send(*(span(n, n) for n in (1, 2, 3)))
    await app.wait(10)
    for number, score in {1: 2.5, 2: 3, 3: None}.items():
        await thumbs(app, key=trace_id(number), score=score)
    await app.settle()

    assert await app.scores() == {1: 0}


async def test_feedback_reaches_a_trace_from_before_the_attachment_and_a_verdict_does_not(
    sqlite_app,
):
    app = sqlite_app
    await app.send(span(1, 1), span(2, 2))
    await app.wait(7200)
    await app.attach(
        apology("trace", trigger=DOWN),
        apology("trace", "cheap"),
        apology("trace", "deep", trigger={"annotation": "cheap"}),
    )
    await thumbs(app)
    await start_backfill(app.context, PROJECT, "cheap", 0, START_NS * 2)
    await app.finish_backfills()
    await app.settle()

    assert await app.funnel() == {"seen": 1, "succeeded": 1}
    assert await app.funnel("deep") == {}


async def test_a_filter_follows_the_annotation_that_it_reads(app):
    await app.attach(apology("trace", filter="annotations['thumbs'].label == 'down'"))
    await app.send(span(1, 1))
    await app.wait(10)
    await thumbs(app)
    await app.settle()
    assert await app.scores() == {1: 0}

    await thumbs(app, "up")
    await app.settle()
    assert await app.scores() == {}
    assert await app.funnel() == {"seen": 1, "filtered_out": 1}
    assert "'up'" in (await why(app))[0][1]


async def test_feedback_taken_back_during_the_run_leaves_no_verdict(app):
    await app.attach(apology("trace", trigger=DOWN))
    await app.send(span(1, 1))
    await thumbs(app)
    await app.wait(10, judge=False)
    app.contains.before_call = gate = Gate("fine")
    judging = asyncio.create_task(app.processors.runner.drain())
    await gate.reached.wait()

    await thumbs(app, "up")
    await app.settle(judge=False)
    gate.opened.set()
    await judging

    assert await app.scores() == {}
    assert await app.funnel() == {"seen": 1, "filtered_out": 1}


@pytest.mark.parametrize("target", ["span", "trace"])
@pytest.mark.parametrize(
    "choice", [{"trigger": DOWN}, {"filter": "evals['thumbs'].label == 'down'"}]
)
async def test_preview_and_backfill_choose_by_annotations_too(sqlite_app, target, choice):
    app = sqlite_app
    await app.send(span(1, 1), span(2, 2))
    await thumbs(app, on=target)
    await app.wait(10)
    await app.attach(apology(target, **choice))

    attachment = await attachment_to_preview(app.context, PROJECT, "sorry")
    shown = await preview(app.context, app.processors.budgets, attachment)
    await start_backfill(app.context, PROJECT, "sorry", 0, START_NS * 2)
    await app.finish_backfills()

    assert [each.trace_id for each in shown.examples] == [trace_id(1)]
    assert await app.funnel() == {"seen": 2, "filtered_out": 1, "succeeded": 1}


@pytest.mark.parametrize("target", ["span", "trace"])
async def test_any_order_of_spans_and_feedback_ends_in_the_same_verdicts(app, target):
    await app.attach(apology(target, trigger=DOWN))
    draw, latest, sent = random.Random(7), {}, set()
    other = app.replica()
    for _ in range(8):
        events = []
        for number in draw.sample(range(1, 9), 4):
            if draw.random() < 0.4:
                events.append(app.send(span(number, number), to=other))
                sent.add(number)
            else:
                latest[number] = draw.choice(["up", "down"])
                key = span_id(number) if target == "span" else trace_id(number)
                events.append(thumbs(app, latest[number], target, key))
        await asyncio.gather(
            *events, app.wait(draw.choice([1, 20])), process_revisits(other.context)
        )
    await app.wait(300)

    wanted = {number for number in sent if latest.get(number) == "down"}
    assert set(await app.scores()) == wanted
    left_out = len(sent) - len(wanted)
    assert await app.funnel() == {
        "seen": len(sent),
        "filtered_out": left_out,
        "succeeded": len(wanted),
    }


async def test_a_cycle_is_refused_whether_triggers_or_filters_make_it(sqlite_app):
    app = sqlite_app
    await app.attach(
        apology("trace", "b", trigger={"annotation": "a"}),
        apology("trace", "c", filter="annotations['b.tone'].score > 0"),
    )
    for entry, said in [
        (apology("trace", "a", trigger={"annotation": "c"}), "'a' reads 'c' reads 'b' reads 'a'"),
        (apology("trace", "d", filter="evals['d'].score > 0"), r"filter: .* 'd' reads 'd'"),
    ]:
        with pytest.raises(InvalidCatalogError, match=said):
            await app.attach(entry)

    await app.attach(apology("trace", "a", trigger={"annotation": "c"}, project="other"))


async def test_waiting_for_a_verdict_on_another_level_is_warned_of(sqlite_app):
    applied = await sqlite_app.attach(
        apology("span"), apology("trace", "deep", trigger={"annotation": "sorry"})
    )

    assert "'sorry' annotates spans" in str(*applied.warnings)
