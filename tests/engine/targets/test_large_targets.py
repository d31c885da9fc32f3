"""Traces and sessions that are too large to hold at once get a right verdict, or a reason."""

import pytest

from spanjudge.engine.targets.payloads import TOO_LARGE_REASON
from spanjudge.extraction import CondensedTrace, SessionPayload, TracePayload, plain_copy
from tests.clients import client_for
from tests.extraction.traces import CORPUS, recorded
from tests.judging import add_judge, judged
from tests.traffic import PROJECT, apology, span, trace_id

SKIPPED = {"seen": 1, "skipped": 1, "reasons": {TOO_LARGE_REASON: 1}}
TURNS = 21


async def send_chat(app, padding=10_000, answer="fine"):
    """Its spans are far larger than its conversation. The middle turn has an apology."""
    for turn in range(1, TURNS + 1):
        output = "sorry" if turn == TURNS // 2 else answer
        root = span(turn, 1, output=output, session="chat", attributes={"user.id": "u1"})
        await app.send(root, span(turn, 2, 1, attributes={"history": "x" * padding}))


async def test_the_middle_of_a_long_chat_is_judged_and_filtered(app):
    app.configure(limits={"payload_bytes": 50_000})
    filters = {
        "by-turns": "any('sorry' in t.output for t in turns)",
        "by-traces": "any(t.output == 'sorry' and t.num_spans == 2 for t in traces)",
        "by-user": "user.id == 'u1' and 'sorry' in any_output",
    }
    await app.attach(
        apology("session", text="turns[*].output"),
        *(apology("session", name, "conversation", filter=x) for name, x in filters.items()),
    )
    await send_chat(app)
    await app.wait(300)

    verdicts = {x.name: (x.score, x.metadata.get("cut")) for x in await app.annotations()}
    assert verdicts == dict.fromkeys(["sorry", *filters], (1, None))


@pytest.mark.parametrize(
    "more",
    [
        {"filter": "any(s.output == 'sorry' for s in spans)"},
        {"text": "traces[*].root.output"},
        {"text": "said", "extraction": {"said": {"pick": "all"}}},
    ],
)
async def test_what_reads_every_span_of_too_long_a_chat_is_skipped(sqlite_app, more):
    app = sqlite_app
    app.configure(limits={"payload_bytes": 50_000})
    await app.attach(apology("session", **more))
    await send_chat(app)
    await app.wait(300)
    assert await app.funnel() == SKIPPED


@pytest.mark.parametrize("chat", [{"answer": "y" * 5000}, {"padding": 45_000}])
async def test_only_a_judge_sees_a_session_that_was_cut(sqlite_app, provider_server, chat):
    app = sqlite_app
    attachments = [apology("session"), apology("session", "filtered", filter="num_traces > 0")]
    limits = {"payload_bytes": 50_000}
    await add_judge(app, provider_server, judged("session"), *attachments, limits=limits)
    await send_chat(app, **chat)
    await app.wait(300)

    assert await app.funnel() == await app.funnel("filtered") == SKIPPED
    (verdict,) = await app.annotations()
    assert 0 < verdict.metadata["cut"]["spans_kept"] < verdict.metadata["cut"]["spans"] == 2 * TURNS


async def test_only_a_judge_sees_a_trace_that_was_cut(app, provider_server):
    attachments = [
        apology("trace"),
        apology("trace", "filtered", filter="any(s.name == 'span-25' for s in spans)"),
        apology("span", "relatives", filter="len(children) > 0"),
    ]
    await add_judge(
        app, provider_server, judged("trace"), *attachments, limits={"payload_spans": 25}
    )
    for first in range(2, 52, 10):
        await app.send(*(span(1, number, 1) for number in range(first, first + 10)))
    await app.send(span(1, 1))
    await app.wait(10)

    assert await app.funnel() == await app.funnel("filtered") == SKIPPED
    assert (await app.funnel("relatives"))["skipped"] == 51
    (verdict,) = await app.annotations()
    assert verdict.metadata["cut"] == {"spans_kept": 21, "spans": 51}


async def test_the_api_gives_every_span_of_a_chat_that_is_read_turn_by_turn(sqlite_app):
    app, path = sqlite_app, f"/v1/projects/{PROJECT}/sessions/chat"
    await send_chat(app)
    async with client_for(app) as client:
        at_once = (await client.get(path)).json()
        first = (await client.get(f"/v1/projects/{PROJECT}/traces/{trace_id(1)}")).json()
    app.configure(limits={"payload_bytes": 50_000})
    async with client_for(app) as client:
        assert (await client.get(path)).json() == at_once

    assert list(at_once["payload"]) == list(SessionPayload.FIELDS)
    assert list(first["payload"]) == list(TracePayload.FIELDS)
    assert at_once["payload"]["traces"][0] == first["payload"]
    assert [len(each["spans"]) for each in at_once["payload"]["traces"]] == [2] * TURNS


def test_a_condensed_session_has_the_same_fields_on_every_recording():
    for recording in sorted(path.parent.name for path in CORPUS.glob("*/expected.json")):
        traces = recorded(recording).values()
        whole = SessionPayload("s", [TracePayload(spans) for spans in traces])
        condensed = SessionPayload("s", [CondensedTrace(spans, (), list) for spans in traces])
        for name in SessionPayload.FIELDS.keys() - {"traces"}:
            assert plain_copy(condensed[name]) == plain_copy(whole[name]), (recording, name)
        assert condensed.dimensions == whole.dimensions
