"""An annotation on one span of a large trace costs that span's work, not the whole trace's."""

import pytest

from spanjudge.engine.readiness import readiness
from spanjudge.features.triggers import revisits
from spanjudge.features.triggers.revisits import process_revisits
from spanjudge.selection import Filter
from tests.clients import client_for
from tests.traffic import apology, span, span_id

SPANS = 60
FOLLOWER = apology("span", "follower", filter="annotations['thumbs'].label == 'down'")


async def send_trace(app, trace):
    first = trace * 1000
    await app.send(*(span(trace, first + n, n and first) for n in range(SPANS)))
    return range(first, first + SPANS)


async def post_feedback(app, numbers, label):
    data = [{"span_id": span_id(n), "name": "thumbs", "result": {"label": label}} for n in numbers]
    async with client_for(app) as client:
        reply = await client.post("/v1/span_annotations?sync=true", json={"data": data})
        assert reply.status_code == 200, reply.text


@pytest.fixture
def filtered(monkeypatch):
    """The number of each span that a filter has looked at."""
    numbers, matches = [], Filter.matches

    def watched(self, payload, *more):
        numbers.append(int(payload["span_id"], 16))
        return matches(self, payload, *more)

    monkeypatch.setattr(Filter, "matches", watched)
    return numbers


async def test_only_the_annotated_spans_are_filtered_again(app, filtered):
    await app.attach(FOLLOWER)
    spans = await send_trace(app, 1)
    await app.wait(10)
    await post_feedback(app, spans[:2], "down")
    await app.settle()
    filtered.clear()

    await post_feedback(app, [spans[0]], "up")
    await post_feedback(app, [spans[5]], "down")
    await app.settle()
    assert set(filtered) == {spans[0], spans[5]}
    assert set(await app.scores("follower")) == {spans[1], spans[5]}
    assert await app.funnel("follower") == {"seen": SPANS, "succeeded": 2, "filtered_out": 58}


async def test_a_step_takes_all_spans_of_a_trace_but_few_large_traces(app, monkeypatch):
    monkeypatch.setattr(revisits, "_REVISITS_PER_STEP", 10)
    monkeypatch.setattr(readiness, "_PARTS_PER_BATCH", SPANS)
    await app.attach(FOLLOWER)
    both = zip(await send_trace(app, 1), await send_trace(app, 2), strict=True)
    await app.wait(10)
    await post_feedback(app, next(both), "down")
    await post_feedback(app, [number for pair in both for number in pair], "down")

    queued = []
    while await process_revisits(app.context):
        queued.append(len(await app.runs("follower")))
    assert queued == [SPANS, 2 * SPANS]
