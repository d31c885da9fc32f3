"""Feedback has the model, service and metadata of its target."""

import asyncio

import pytest

from spanjudge.features.feedback import manual
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.store.engine import fragments
from spanjudge.store.engine.annotations import AnnotationResult
from spanjudge.store.engine.series import Series
from spanjudge.store.engine.targets import Target
from spanjudge.store.features.early_feedback import Feedback
from spanjudge.store.preconditions import UNCONDITIONAL
from tests.engine.annotations.test_rollups import figures, recount, stored
from tests.harness import Harness
from tests.judging import providers
from tests.store.test_snapshots import SNAPSHOTS, restore
from tests.traffic import PROJECT, apology, span, span_id, trace_id

THUMBS = Series(PROJECT, "thumbs", "HUMAN")
SAID = {"name": "thumbs", "annotator_kind": "HUMAN", "identifier": "", "label": "up", "score": 1}


def call(trace, number, parent=None, model="small", **more):
    return span(trace, number, parent, kind="LLM", attributes={"llm.model_name": model}, **more)


async def split(app, facet):
    return {value: each.count for value, each in (await figures(app, THUMBS, facet)).items()}


async def test_feedback_has_the_dimensions_that_a_verdict_on_its_target_has(app):
    app.configure(projects={PROJECT: {"metadata_keys": ["tier"]}})
    await app.attach(*(apology(kind, kind) for kind in ("span", "trace", "session")))
    await app.send(span(1, 1, session="chat", metadata={"tier": "gold"}), call(1, 2, 1))
    await app.send(call(1, 3, 1, "large", metadata={"tier": "free"}))
    await app.wait(4000)
    targets = [("span", span_id(2)), ("span", span_id(3)), ("trace", trace_id(1))]
    await post_feedback(app.context, [Feedback(*x, SAID) for x in [*targets, ("session", "chat")]])

    def about(each):
        return each.target_key, each.model, each.service, each.dimensions, each.traffic_time

    posted = await app.annotations(name="thumbs")
    verdicts = [about(each) for each in await app.annotations() if each.name != "thumbs"]
    assert [about(each) in verdicts for each in posted] == [True] * 4
    assert await split(app, "model") == {"small": 1, "large": 3}
    assert await split(app, "service") == {PROJECT: 4}
    assert (await split(app, "metadata.tier"))["free"] == 1


async def test_early_feedback_gets_the_model_of_a_span_that_comes_later(app):
    await post_feedback(app.context, [Feedback("trace", trace_id(1), SAID)])
    await app.send(span(1, 2, 1))
    await app.wait(1)
    (joined,) = await app.annotations()
    assert (joined.service, joined.model) == (PROJECT, None)
    await app.wait(6)
    await app.send(span(1, 1), call(1, 3, 1))
    await app.wait(11)
    (later,) = await app.annotations()
    assert (later.model, later.updated_at) == ("small", joined.updated_at)
    assert await stored(app) == recount([later])


async def test_a_correction_and_a_note_have_the_model_of_their_target(sqlite_app):
    app = sqlite_app
    await app.attach(apology("span"))
    await app.send(call(1, 1))
    await app.settle()
    (verdict,) = await app.annotations()
    await manual.correct(
        app.context, PROJECT, verdict.id, AnnotationResult("true", 1, None), UNCONDITIONAL
    )
    trace = Target(PROJECT, "trace", trace_id(1))
    await manual.add(app.context, trace, "note", AnnotationResult(None, None, "Odd."))
    assert [each.model for each in await app.annotations()] == ["small"] * 3


async def test_feedback_posted_again_after_the_spans_expire_keeps_its_model(sqlite_app):
    app = sqlite_app
    await app.send(call(1, 1))
    await post_feedback(app.context, [Feedback("trace", trace_id(1), SAID)])
    app.now += app.topology.retention.spans + 86_400
    while await app.processors.sweeper.step():
        pass
    async with app.database.read() as tx:
        assert not await fragments.of_traces(tx, [1])
    await post_feedback(app.context, [Feedback("trace", trace_id(1), SAID | {"score": 0})])
    assert [(each.score, each.model) for each in await app.annotations()] == [(0, "small")]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_feedback_of_the_first_release_gets_its_dimensions(engine, request, provider_server):
    (path,) = (each for each in SNAPSHOTS if each.name.startswith(f"0001.{engine}"))
    url, snapshot = restore(path, request)

    async def upgraded():
        async with Harness.open(url, providers=providers(provider_server)) as app:
            app.now = snapshot["now"]
            await app.settle(judge=False)
            posted = await app.annotations(annotator_kind="HUMAN")
            series = Series.of(posted[0])
            counted = await figures(app, series, "service", 0, app.now + 60)
            assert {each.service for each in posted} == {PROJECT}
            assert {value: each.count for value, each in counted.items()} == {
                PROJECT: sum(Series.of(each) == series for each in posted)
            }

    asyncio.run(upgraded())
