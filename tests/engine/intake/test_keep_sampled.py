import pytest

from spanjudge.features.explain.explain import explain
from spanjudge.features.lookup import UnknownIdError
from spanjudge.features.status.status import read_status
from spanjudge.selection import rho
from tests.traffic import PROJECT, apology, span, trace_id

SAMPLED = {PROJECT: {"keep": "sampled"}}
IN, OUT = ([f"s{n}" for n in range(20) if (rho("", f"s{n}") < 0.5) is x] for x in (True, False))


async def test_only_sampled_traces_are_stored_and_the_rest_are_counted(app):
    app.configure(projects=SAMPLED)
    await app.attach(
        apology("span", sampling_rate=0.2), apology("trace", "whole", sampling_rate=0.4)
    )

    await app.send(*(span(n, 100 + n, n) for n in range(1, 41)))
    await app.send(*(span(n, n) for n in range(1, 41)))
    await app.wait(10)

    kept = {n for n in range(1, 41) if rho("", trace_id(n)) < 0.4}
    (project,) = (await read_status(app.context)).projects
    assert (project.span_count, project.spans_let_go) == (2 * len(kept), 80 - 2 * len(kept))
    assert set(await app.scores("whole")) == kept
    assert await app.funnel("whole") == {
        "seen": 40,
        "sampled_out": 40 - len(kept),
        "succeeded": len(kept),
        "approximate": True,
    }
    assert (await app.funnel())["seen"] == 80
    with pytest.raises(UnknownIdError, match="keep: sampled"):
        await explain(app.context, trace_id(min({*range(1, 41)} - kept)))


async def test_a_sampled_session_gets_spans_that_came_before_its_id(sqlite_app):
    app = sqlite_app
    app.configure(projects=SAMPLED)
    await app.attach(apology("session", text="traces[*].num_spans", sampling_rate=0.5))

    await app.send(span(1, 11, 1))
    await app.send(span(1, 1, session=IN[0]), span(2, 2, session=OUT[0]), span(2, 22, 2))
    await app.wait(300)

    assert app.contains.calls == ["[2]"]
    assert await app.funnel() == {"seen": 2, "sampled_out": 1, "succeeded": 1}
    assert (await read_status(app.context)).projects[0].spans_let_go == 2


async def test_a_session_that_lost_a_turn_is_never_judged_from_the_rest(sqlite_app):
    app = sqlite_app
    app.configure(projects=SAMPLED)
    await app.attach(apology("session", sampling_rate=0.5))
    await app.send(span(1, 1, session=OUT[0]))

    await app.attach(apology("session"))
    await app.send(span(2, 2, session=OUT[0]))
    await app.wait(300)

    assert not app.contains.calls
    assert "were not kept" in str(await app.funnel())


def out_of_sample(count, rate=0.1):
    return [n for n in range(1, 100) if rho("", trace_id(n)) >= rate][:count]


@pytest.mark.parametrize("root_is_late", [True, False])
async def test_a_trace_that_lost_spans_before_a_rate_was_raised_is_skipped(app, root_is_late):
    app.configure(projects=SAMPLED)
    partial, whole = out_of_sample(2)
    relatives = {"filter": "len(children) == 0"}
    await app.attach(apology("trace", sampling_rate=0.1))
    spans = [span(partial, 2, 1), span(partial, 1)]
    await app.send(spans.pop(0 if root_is_late else 1))

    await app.attach(
        apology("trace"), apology("span", "leaves", **relatives), apology("span", "each")
    )
    await app.send(*spans, span(whole, 12, 11))
    await app.send(span(whole, 11))
    await app.wait(300)

    assert await app.scores() == {whole: 0}
    assert await app.scores("leaves") == {12: 0}
    assert len(await app.scores("each")) == 3
    assert "may not have been kept" in str(await app.funnel())


async def test_a_stored_trace_gets_its_other_spans_after_a_rate_is_lowered(sqlite_app):
    app = sqlite_app
    app.configure(projects=SAMPLED)
    stored, later = out_of_sample(2)
    await app.attach(apology("trace", text="num_spans"))
    await app.send(span(stored, 2, 1))
    app.now += 1
    await app.attach(apology("trace", text="num_spans", sampling_rate=0.1))
    await app.send(span(stored, 3, 1), span(later, 1))
    await app.attach(apology("trace", text="num_spans"))
    await app.send(span(stored, 1))
    await app.wait(10)

    assert app.contains.calls == ["3"]


async def test_a_session_that_lost_a_turn_before_its_attachment_existed_is_skipped(sqlite_app):
    app = sqlite_app
    app.configure(projects=SAMPLED)
    first, second, other = out_of_sample(3)
    await app.attach(apology("trace", "whole", sampling_rate=0.1))
    await app.send(span(first, 1, session="partial"))

    await app.attach(apology("session"))
    await app.send(span(second, 1, session="partial"), span(other, 1, session="whole"))
    await app.wait(300)

    assert await app.scores() == {"whole": 0}


async def test_a_session_is_skipped_if_its_only_turn_lost_spans(sqlite_app):
    app = sqlite_app
    app.configure(projects=SAMPLED)
    partial, whole = out_of_sample(2)
    await app.attach(apology("trace", "whole", sampling_rate=0.1))
    await app.send(span(partial, 2, 1, output="sorry"))

    await app.attach(apology("session"))
    await app.send(span(partial, 1, session="partial"), span(whole, 2, 1, session="whole"))
    await app.send(span(whole, 1, session="whole"))
    await app.wait(300)

    assert await app.scores() == {"whole": 0}


async def test_a_trace_that_lost_spans_is_skipped_after_a_restart_that_keeps_all(app):
    app.configure(projects=SAMPLED)
    replayed, partial, whole = out_of_sample(3)
    long_before = span(replayed, 1, start_time_unix_nano=1, end_time_unix_nano=2)
    await app.attach(apology("trace", sampling_rate=0.1))
    await app.send(long_before, span(partial, 2, 1))

    app.configure()
    await app.attach(apology("trace"))
    await app.send(long_before, span(partial, 1), span(whole, 1))
    await app.wait(10)

    assert await app.scores() == {replayed: 0, whole: 0}
