from spanjudge.engine.targets.decisions import INACTIVE_REASON
from spanjudge.features.feedback.posting import Feedback, post_feedback
from spanjudge.store.catalog import EntryKey
from tests.traffic import PROJECT, REMOTE_PARENT, apology, span, span_id, trace_id


async def test_a_trace_is_ready_after_idle_and_new_spans_start_the_wait_again(app):
    await app.attach(apology("trace"))
    await app.send(span(1, 1))
    await app.wait(9)
    await app.send(span(1, 2, 1))
    await app.wait(9)
    assert await app.funnel() == {"seen": 1, "pending": 1}

    await app.wait(1)
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_root_that_comes_200_s_after_its_child_gets_one_verdict_that_covers_it(app):
    await app.attach(apology("trace"))
    await app.send(span(1, 2, 1))
    await app.wait(200)
    await app.send(span(1, 1, output="Sorry."))
    await app.wait(10)

    (annotation,) = await app.annotations()
    assert (annotation.score, "root_inferred" in annotation.metadata) == (1, False)
    assert len(await app.runs()) == 1


async def test_a_trace_whose_root_never_comes_is_judged_after_root_wait_and_marked(app):
    await app.attach(apology("trace"))
    await app.send(span(1, 2, 1, output="Sorry."), span(1, 3, 2, output=None))
    await app.wait(299)
    assert await app.scores() == {}

    await app.wait(1)
    (annotation,) = await app.annotations()
    assert (annotation.score, annotation.metadata["root_inferred"]) == (1, True)


async def test_a_span_with_a_remote_parent_is_a_root_until_that_parent_comes(app):
    await app.attach(apology("trace"))
    await app.send(span(1, 3, 2, flags=REMOTE_PARENT), span(2, 3, 2, flags=REMOTE_PARENT))
    await app.send(span(2, 2, 1))
    await app.wait(10)

    assert await app.scores() == {1: 0}


async def test_what_never_goes_quiet_is_judged_every_max_wait(app):
    await app.attach(apology("trace", max_wait="20s"))
    await app.send(span(1, 1))
    for number in range(2, 12):
        await app.wait(5)
        await app.send(span(1, number, 1))

    assert [run["revision"] for run in await app.runs()] == [4, 8]
    assert await app.funnel() == {"seen": 1, "pending": 1}


async def test_each_attachment_has_its_own_idle(app):
    await app.attach(apology("trace", "quick", idle="1s"), apology("trace", "slow", idle="1m"))
    await app.send(span(1, 1))
    await app.wait(1)
    assert (await app.scores("quick"), await app.scores("slow")) == ({1: 0}, {})

    await app.wait(59)
    assert await app.scores("slow") == {1: 0}
    assert len(await app.runs("quick")) == 1


async def test_a_shorter_idle_applies_to_what_is_already_waiting(app):
    await app.attach(apology("session", idle="1h"))
    await app.send(span(1, 1, session="s"))
    await app.attach(apology("session", idle="5s"))
    await app.wait(4)
    assert await app.scores() == {}

    await app.wait(1)
    assert await app.scores() == {"s": 0}


async def test_a_late_span_changes_the_verdict_in_place(app):
    await app.attach(apology("trace", text="spans[*].output"))
    await app.send(span(1, 1))
    await app.wait(10)
    (before,) = await app.annotations()

    await app.send(span(1, 2, 1, output="Sorry."))
    assert await app.funnel() == {"seen": 1, "pending": 1}
    await app.wait(10)

    (after,) = await app.annotations()
    assert (before.score, after.score, after.id) == (0, 1, before.id)
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_late_span_that_changes_no_parameter_calls_no_evaluator(app):
    await app.attach(apology("trace"))
    await app.send(span(1, 1, output="Sorry."))
    await app.wait(10)
    await app.attach(apology("trace", filter="num_spans > 0"))
    await app.send(span(1, 2, 1))
    await app.wait(10)

    assert app.contains.calls == ["Sorry."]
    assert [(run["status"], run["reused"]) for run in await app.runs()] == [
        ("succeeded", False),
        ("succeeded", True),
    ]
    (annotation,) = await app.annotations()
    assert (annotation.score, annotation.metadata["attachment_version"]) == (1, 2)


async def test_a_trace_that_no_longer_passes_the_filter_loses_its_verdict(app):
    await app.attach(apology("trace", filter="error_count == 0"))
    await app.send(span(1, 1))
    await app.wait(10)
    assert await app.scores() == {1: 0}

    await app.send(span(1, 2, 1, error=True))
    await app.wait(10)
    assert await app.scores() == {}
    assert await app.funnel() == {"seen": 1, "filtered_out": 1}


async def test_a_verdict_is_stale_while_judging_again_is_skipped(app):
    await app.attach(apology("session", text="turns[-1].output"))
    states = []
    for trace, output in enumerate(["Sorry.", None, "Sorry."], 1):
        await app.send(span(trace, 1, session="s", output=output))
        await app.wait(300)
        states += [(each.score, each.stale) for each in await app.annotations()]

    assert states == [(1, False), (1, True), (1, False)]
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_new_turn_replaces_the_machines_verdict_and_leaves_the_humans(app):
    await app.attach(apology("session"))
    await app.send(span(1, 1, session="s"))
    await app.wait(300)
    said = {"name": "sorry", "identifier": "", "annotator_kind": "HUMAN", "label": "polite"}
    await post_feedback(app.context, [Feedback("session", "s", said)])

    await app.send(span(2, 1, session="s", output="Sorry."))
    await app.wait(300)

    labels = {each.annotator_kind: each.label for each in await app.annotations()}
    assert labels == {"HUMAN": "polite", "CODE": "true"}


async def test_a_session_is_judged_as_it_was_when_it_went_quiet(app):
    await app.attach(apology("session"))
    await app.send(span(1, 1, session="s", output="Sorry."))
    await app.wait(300, judge=False)
    await app.send(span(2, 2, 1, session="s", output="half a turn"))
    await app.settle()

    assert app.contains.calls == ["Sorry."]


async def test_a_trace_follows_its_root_to_another_session(app):
    await app.attach(apology("session"))
    await app.send(span(1, 2, 1, session="inner"))
    await app.wait(300)
    await app.send(span(1, 1, session="outer"))
    await app.wait(300)

    assert await app.scores() == {"outer": 0}


async def test_children_match_a_filter_on_a_root_that_comes_last(app):
    await app.attach(
        apology("span", filter="root.metadata['tier'] == 'gold' and parent_id is not None")
    )
    await app.send(span(1, 2, 1), span(1, 3, 1, output="Sorry."), span(2, 5, 4))
    await app.wait(60)
    assert await app.funnel() == {"seen": 3, "pending": 3}

    await app.send(span(1, 1, metadata={"tier": "gold"}), span(2, 4, metadata={"tier": "free"}))
    await app.wait(10)
    assert await app.scores() == {2: 0, 3: 1}
    assert await app.funnel() == {"seen": 5, "succeeded": 2, "filtered_out": 3}


async def test_a_late_span_withdraws_span_verdicts_that_rested_on_the_trace(app):
    await app.attach(apology("span", filter="trace.error_count == 0"))
    await app.send(span(1, 1), span(1, 2, 1))
    await app.wait(10)
    assert await app.scores() == {1: 0, 2: 0}

    await app.send(span(1, 3, 1, error=True))
    await app.wait(10)
    assert await app.scores() == {}
    assert await app.funnel() == {"seen": 3, "filtered_out": 3}


async def test_verdicts_lifted_to_the_trace_name_their_spans(app):
    await app.attach(apology("span", annotate="trace"))
    await app.send(span(1, 1), span(1, 2, 1, output="Sorry."))
    await app.settle()

    lifted = {
        (a.target_type, a.trace_id, a.span_id, a.identifier, a.score)
        for a in await app.annotations()
    }
    assert lifted == {
        ("trace", trace_id(1), None, f"spanjudge:sorry:{span_id(1)}", 0),
        ("trace", trace_id(1), None, f"spanjudge:sorry:{span_id(2)}", 1),
    }


async def test_a_span_verdict_waits_for_the_session_that_it_is_lifted_to(app):
    await app.attach(apology("span", annotate="session", filter="span_kind == 'LLM'"))
    await app.send(span(1, 2, 1, kind="LLM", output="Sorry."), span(2, 1, kind="LLM"))
    await app.settle()
    await app.send(span(1, 1, session="s"))
    await app.wait(10)

    assert await app.scores() == {"s": 1}
    assert (await app.funnel())["reasons"] == {"its trace has no session to annotate": 1}


async def test_disabling_stops_new_runs_and_leaves_nothing_pending(app):
    await app.attach(apology("trace"), apology("span", "spans"))
    await app.send(span(1, 1))
    await app.attach(apology("trace", enabled=False), apology("span", "spans", enabled=False))
    await app.send(span(2, 2))
    await app.wait(10)

    assert app.contains.calls == []
    assert await app.runs() == []
    skipped = {"seen": 1, "skipped": 1, "reasons": {INACTIVE_REASON: 1}}
    assert await app.funnel() == await app.funnel("spans") == skipped

    await app.attach(apology("trace"))
    await app.send(span(3, 3))
    await app.wait(10)
    assert await app.scores() == {3: 0}


async def test_a_trace_that_changes_while_it_is_not_judged_has_a_stale_verdict(app):
    await app.attach(apology("trace", "off"), apology("trace", "rare"))
    await app.send(span(1, 1))
    await app.wait(10)
    await app.attach(
        apology("trace", "off", enabled=False), apology("trace", "rare", sampling_rate=0)
    )
    await app.send(span(1, 2, 1))
    await app.wait(10)

    assert {each.name: each.stale for each in await app.annotations()} == {
        "off": True,
        "rare": True,
    }
    assert await app.funnel("rare") == {"seen": 1, "sampled_out": 1}


async def test_removing_an_attachment_keeps_its_annotations(app):
    await app.attach(apology("trace"))
    await app.send(span(1, 1))
    await app.wait(10)
    await app.send(span(2, 2))
    await app.context.editor.remove(EntryKey("attachment", PROJECT, "sorry"))
    await app.wait(10)

    assert await app.scores() == {1: 0}
    assert "pending" not in await app.funnel()
