import pytest

from spanjudge.features.explain.explain import explain
from spanjudge.features.lookup import UnknownIdError
from spanjudge.features.status.status import read_status
from spanjudge.selection import rho
from tests.traffic import apology, span, span_id, trace_id

IN, OUT = ([n for n in range(1, 40) if (rho("", trace_id(n)) < 0.5) is x] for x in (True, False))


async def findings(app, text):
    (explanation,) = await explain(app.context, text)
    return [each for attachment in explanation.attachments for each in attachment.findings]


async def why(app, text):
    (finding,) = await findings(app, text)
    return finding.why


async def test_each_of_ten_spans_has_its_reason_even_after_an_edit(app):
    await app.attach(
        apology("span", filter="name != 'x' and span_kind == 'LLM'", sampling_rate=0.5)
    )
    await app.send(
        *(span(OUT[0], n, kind="LLM") for n in (1, 2, 3)),
        *(span(IN[0], n, kind="TOOL") for n in (4, 5, 6, 7)),
        span(IN[0], 8, kind="LLM", output=None),
        *(span(IN[1], n, kind="LLM", output="Sorry") for n in (9, 10)),
    )
    await app.settle()
    funnel = await app.funnel()
    await app.attach(apology("span"))

    found = [(await findings(app, span_id(n)))[0] for n in range(1, 11)]

    states = [each.state for each in found]
    assert {state: states.count(state) for state in states} | {"seen": 10} == {
        key: count for key, count in funnel.items() if key != "reasons"
    }
    assert states == ["sampled_out"] * 3 + ["filtered_out"] * 4 + ["skipped"] + ["succeeded"] * 2
    assert (found[0].rho, found[0].sampling_rate) == (rho("", trace_id(OUT[0])), 0.5)
    assert found[3].why == (
        "filtered out: span_kind == 'LLM' is false: span_kind is 'TOOL' "
        "(under version 1 of the attachment)"
    )
    assert found[7].why == "skipped: parameter 'text' has no value at 'output'"
    assert found[9].why == "scored: true 1"


async def test_a_trace_says_what_it_waits_for_and_keeps_its_earlier_verdicts(app):
    await app.attach(apology("trace", text="spans[-1].output"))

    await app.send(span(1, 2, 1))
    await app.wait(0)
    assert (await why(app, trace_id(1))).startswith("waiting for the root span, or for 5m with no")
    await app.send(span(1, 1))
    assert "10s with no new span in the trace, until 2027-01-15 08:00:10" in await why(
        app, trace_id(1)
    )
    app.now += 60
    assert "which is 60 s behind" in await why(app, trace_id(1))
    await app.wait(0, judge=False)
    assert (await why(app, trace_id(1))).startswith("waiting for a runner")
    await app.settle()
    await app.send(span(1, 3, 1, output="Sorry"))
    await app.wait(10)

    (finding,) = await findings(app, f"0x{trace_id(1).upper()}")
    assert [run.label for run in finding.runs] == ["true", "false"]
    assert [each.label for each in finding.annotations] == ["true"]


async def test_what_came_before_the_attachment_or_while_it_was_off_says_so(sqlite_app):
    await sqlite_app.send(span(1, 1, session="s"))
    await sqlite_app.attach(*(apology(x, x, enabled=False) for x in ("span", "trace", "session")))
    await sqlite_app.send(span(2, 2))

    assert [each.why.split(";")[0] for each in await findings(sqlite_app, "s")] == [
        "it was stored before the attachment was saved"
    ] * 3
    (explanation,) = await explain(sqlite_app.context, span_id(2))
    session, *others = explanation.attachments
    assert "no span of this trace has a session id" in session.note
    assert all("was disabled" in each.findings[0].why for each in others)


async def test_an_unknown_id_says_so_and_mentions_retention(sqlite_app):
    await sqlite_app.send(span(1, 1))

    with pytest.raises(UnknownIdError, match="retention"):
        await explain(sqlite_app.context, trace_id(2))
    with pytest.raises(UnknownIdError, match="is in project 'shop', not 'other'"):
        await explain(sqlite_app.context, trace_id(1), "other")


async def test_status_flags_attachments_that_do_next_to_nothing(sqlite_app):
    await sqlite_app.attach(
        apology("span", "fine"),
        apology("span", "narrow", filter="span_kind == 'LLM'"),
        apology("span", "blank", text="metadata.reply"),
        apology("span", project="shopp"),
    )
    await sqlite_app.send(span(1, 1), span(2, 2))
    await sqlite_app.settle()

    project, skips, narrow = (await read_status(sqlite_app.context)).hints

    assert project == "No spans of project 'shopp' have been stored; did you mean 'shop'?"
    assert skips.startswith("shop/blank mostly skips (2 of 2): parameter 'text'")
    assert narrow.startswith("shop/narrow matches nothing")
