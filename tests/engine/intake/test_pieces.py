"""Spans that come in pieces: copies that were sent before the end, and log records."""

import random
from dataclasses import asdict

import pytest

from spanjudge.engine.readiness.filters import FilterResults
from spanjudge.extraction import plain_copy
from spanjudge.features.backfill.backfill import advance_backfills, start_backfill
from spanjudge.features.dead_letters.letters import letter_ids, replay_letter
from spanjudge.features.explain.explain import explain
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.features.lookup import UnknownIdError
from spanjudge.features.preview.preview import attachment_to_preview, preview
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.search.extract import stored_payloads
from spanjudge.features.status.status import read_status
from spanjudge.selection import rho
from spanjudge.store import schema
from spanjudge.store.engine import traffic
from spanjudge.store.features.early_feedback import Feedback
from tests.clients import client_for
from tests.harness import Harness
from tests.pieces import QUESTION, call, instant, pending, records, unfinished
from tests.stored import SECRET, everything_stored
from tests.traffic import PROJECT, apology, span, span_id, trace_id

DAY = 86_400
ALL_TIME = (0, 2**62)
THUMBS = {"name": "thumbs", "annotator_kind": "HUMAN", "identifier": "", "score": 1}
JUDGED = {"seen": 1, "succeeded": 1}
ON_EACH_TARGET = pytest.mark.parametrize(
    "attachment",
    [
        apology("span"),
        apology("span", filter="'order' in input"),
        apology("span", filter="'order' in input and trace.num_spans == 1"),
        apology("trace", filter="'order' in input"),
    ],
    ids=["span", "filtered span", "span in its trace", "trace"],
)


@pytest.fixture
def one(sqlite_app):
    return sqlite_app


async def why(app, target_id):
    (explanation,) = await explain(app.context, target_id)
    return explanation.attachments[0].findings[0].why


async def counts(app):
    (project,) = (await read_status(app.context)).projects
    return project.trace_count, project.span_count


async def stored_rows(app, table):
    async with app.database.read() as tx:
        return await tx.rows(schema.metadata.tables[table].select())


class TestUnfinishedCopies:
    @ON_EACH_TARGET
    @pytest.mark.parametrize("order", [1, -1], ids=["start first", "end first"])
    async def test_the_finished_copy_is_judged_once(self, one, attachment, order):
        await one.attach(attachment)
        finished = span(1, 1, output="Sorry.")

        for copy in [unfinished(finished, "So"), finished][::order]:
            await one.send(copy)
            await one.wait(60)

        assert one.contains.calls == ["Sorry."]
        assert len(await one.runs()) == 1
        assert await one.funnel() == JUDGED
        assert await counts(one) == (1, 1)

    @ON_EACH_TARGET
    async def test_a_span_that_does_not_end_is_judged_as_it_stands(self, one, attachment):
        await one.attach(attachment)
        finished = span(1, 1, output="Sorry.")

        await one.send(unfinished(finished, "So"))
        await one.wait(299)
        assert "waiting for a span to end, or for 5m with no new" in await why(one, span_id(1))
        await one.wait(1)
        assert await one.scores() == {1: 0}

        await one.send(finished)
        await one.wait(10)
        assert await one.scores() == {1: 1}
        assert await one.funnel() == JUDGED

    async def test_a_trace_whose_root_has_ended_does_not_wait_for_a_child(self, one):
        await one.attach(apology("trace"))

        await one.send(unfinished(span(1, 2, parent=1), "So"), span(1, 1, output="Sorry."))
        await one.wait(10)

        assert await one.scores() == {1: 1}

    async def test_a_finished_span_does_not_wait_for_its_unfinished_parent(self, one):
        await one.attach(apology("span"))

        await one.send(unfinished(span(1, 1)), span(1, 2, 1))
        await one.settle()

        assert await one.scores() == {2: 0}

    async def test_a_span_with_no_duration_does_not_wait_but_can_be_replaced(self, one):
        await one.attach(apology("span"))
        finished = span(1, 1, output="Sorry.")

        await one.send(instant(finished))
        await one.settle()
        assert (await one.funnel())["skipped"] == 1

        await one.send(finished)
        await one.wait(10)
        assert one.contains.calls == ["Sorry."]
        assert await one.funnel() == JUDGED

    async def test_a_backfill_waits_for_the_end_too(self, one):
        await one.send(unfinished(span(1, 1), "So"))
        await one.attach(apology("span"))

        await start_backfill(one.context, PROJECT, "sorry", *ALL_TIME)
        await one.finish_backfills()
        await one.send(span(1, 1))
        await one.wait(10)

        assert one.contains.calls == ["fine"]

    async def test_logfires_pending_spans_are_no_spans_of_their_own(self, one):
        await one.attach(apology("trace", filter="num_spans == 2"), apology("span", "spans"))
        root, child = span(1, 1), span(1, 2, 1)

        for each in (pending(root), pending(child), child, root):
            await one.send(each)
            await one.wait(60)

        assert await one.funnel() == JUDGED
        assert await one.funnel("spans") == {"seen": 2, "succeeded": 2}
        assert await counts(one) == (1, 2)

    async def test_the_finished_copy_names_the_session_and_the_user(self, one):
        await one.send(unfinished(span(1, 1, session="a", attributes={"user.id": "anonymous"})))
        await one.send(span(1, 1, session="b", attributes={"user.id": "u-7"}))

        (row,) = await stored_rows(one, "traces")
        assert (row.session_id, row.user_id) == ("b", "u-7")

    async def test_feedback_takes_its_dimensions_from_the_finished_copy(self, one):
        await one.send(unfinished(span(1, 1, kind="LLM")))
        await one.send(span(1, 1, kind="LLM", attributes={"llm.model_name": "small"}))

        await post_feedback(one.context, [Feedback("span", span_id(1), THUMBS)])

        assert [each.model for each in await one.annotations()] == ["small"]


class TestLogRecords:
    @ON_EACH_TARGET
    @pytest.mark.parametrize("place", range(3), ids=["span first", "span between", "span last"])
    async def test_records_within_the_quiet_period_make_one_run(self, one, attachment, place):
        await one.attach(attachment)
        pieces = records(call(1, 1), "Sorry.")
        pieces.insert(place, call(1, 1))

        for each in pieces:
            await one.send(each)
            await one.wait(9)
        await one.send(*pieces)  # A repeat does not even restart the quiet period.
        await one.wait(1)

        assert one.contains.calls == ["Sorry."]
        assert len(await one.runs()) == 1
        assert await one.funnel() == JUDGED
        assert await counts(one) == (1, 1)

    @ON_EACH_TARGET
    async def test_late_records_have_what_was_left_out_judged(self, app, attachment):
        await app.attach(attachment)
        await app.send(call(1, 1))
        await app.wait(60)
        assert "pending" not in await app.funnel()

        await app.send(*records(call(1, 1), "Sorry."))
        await app.wait(10)

        assert await app.scores() == {1: 1}
        assert await app.funnel() == JUDGED

    @pytest.mark.parametrize(
        ("condition", "funnel"),
        [("output is None", "filtered_out"), ("output is not None", "succeeded")],
    )
    async def test_a_span_that_was_decided_on_arrival_is_decided_again(
        self, app, condition, funnel
    ):
        await app.attach(apology("span", text="name", filter=condition))
        plain = span(1, 1, kind="LLM", output=None)
        await app.send(plain)
        await app.settle()
        assert "pending" not in await app.funnel()

        await app.send(*records(plain))
        await app.wait(10)

        assert await app.funnel() == {"seen": 1, funnel: 1}
        assert len(await app.annotations()) == (funnel == "succeeded")

    async def test_an_attachment_that_reads_no_content_does_not_wait_for_it(self, one):
        await one.attach(apology("span", text="model"))

        await one.send(call(1, 1))
        await one.settle()
        assert one.contains.calls == ["small"]

        await one.send(*records(call(1, 1)))
        await one.wait(10)
        assert one.contains.calls == ["small"]
        assert await one.funnel() == JUDGED

    async def test_a_record_that_comes_while_the_filter_runs_is_not_missed(self, one, monkeypatch):
        await one.attach(apology("span"))
        prompt, reply = records(call(1, 1), "Sorry.")
        compute = FilterResults.compute

        async def compute_while_the_reply_comes(*arguments):
            async for rows in compute(*arguments):
                await one.send(reply)
                yield rows

        monkeypatch.setattr(FilterResults, "compute", compute_while_the_reply_comes)
        await one.send(prompt, call(1, 1), span(1, 2, 1, output=None))
        await one.wait(10)
        await one.wait(10)

        assert await one.scores() == {1: 1}

    async def test_preview_backfill_and_the_pages_read_the_joined_span(self, one):
        for each in (*records(call(1, 1), "Sorry."), call(1, 1)):
            await one.send(each)
        await one.attach(apology("span", filter="'order' in input"))

        attachment = await attachment_to_preview(one.context, PROJECT, "sorry")
        await preview(one.context, one.processors.runner.budgets, attachment)
        assert one.contains.calls == ["Sorry."]
        await start_backfill(one.context, PROJECT, "sorry", *ALL_TIME)
        await one.finish_backfills()
        assert await why(one, span_id(1)) == "scored: true 1"
        async with client_for(one) as client:
            (listed,) = (await client.get(f"/v1/projects/{PROJECT}/traces")).json()["data"]
            page = await client.get(f"/projects/{PROJECT}/traces/{trace_id(1)}")
        assert (listed["input"], listed["output"], listed["num_spans"]) == (QUESTION, "Sorry.", 1)
        assert QUESTION in page.text

    async def test_records_alone_are_no_trace_and_expire(self, app):
        await app.attach(apology("trace"), apology("span", "spans"))
        await app.send(*records(call(1, 1), SECRET))

        await start_backfill(app.context, PROJECT, "sorry", *ALL_TIME)
        await app.finish_backfills()
        await app.wait(400)
        (posted,) = await post_feedback(app.context, [Feedback("trace", trace_id(1), THUMBS)])

        assert posted.startswith("early-")
        assert await app.funnel() == await app.funnel("spans") == {}
        assert await counts(app) == (0, 0)
        assert [each async for each in stored_payloads(app.context, "trace")] == []
        async with client_for(app) as client:
            assert (await client.get(f"/v1/projects/{PROJECT}/traces")).json()["data"] == []
        with pytest.raises(UnknownIdError, match="only log records of the trace"):
            await explain(app.context, trace_id(1))
        app.now += 31 * DAY
        await app.processors.sweeper.step()
        assert await stored_rows(app, "traces") == await stored_rows(app, "segments") == []

    async def test_a_record_of_an_expired_trace_changes_no_count(self, one):
        await one.attach(apology("span"))
        await one.send(span(1, 1))
        await one.settle()
        one.now += 8 * DAY
        await one.processors.sweeper.step()

        await one.send(*records(span(1, 1)))
        await one.wait(10)

        assert await one.funnel() == JUDGED
        async with client_for(one) as client:
            (listed,) = (await client.get(f"/v1/projects/{PROJECT}/traces")).json()["data"]
        assert listed["expired"]

    @pytest.mark.parametrize("has_span", [True, False])
    async def test_erased_records_go_and_stay_out(self, app, has_span):
        await app.attach(apology("span"))
        logs = records(call(1, 1), SECRET)
        await app.send(*logs, *[call(1, 1), span(1, 2, 1)][: 2 * has_span])
        await app.wait(10)

        await erase(app.context, await find_subject(app.context, "trace", trace_id(1)))
        await app.send(*logs)

        assert SECRET not in await everything_stored(app.database)
        assert await stored_rows(app, "segments") == []
        assert await app.funnel() == {}

    async def test_keep_sampled_drops_records_with_their_trace_and_counts_only_spans(self, one):
        one.configure(projects={PROJECT: {"keep": "sampled"}})
        await one.attach(apology("trace", sampling_rate=0.5))
        calls = [call(n, n) for n in range(1, 21)]

        await one.send(*(piece for x in calls for piece in (*records(x), unfinished(x))))
        await one.send(*calls)
        await one.wait(10)

        kept = {n for n in range(1, 21) if rho("", trace_id(n)) < 0.5}
        assert set(await one.scores()) == kept
        assert len(await stored_rows(one, "traces")) == len(kept)
        assert (await one.funnel())["seen"] == 20
        assert (await read_status(one.context)).projects[0].spans_let_go == 20 - len(kept)

    async def test_records_past_the_limit_are_dead_letters_that_can_be_replayed(self, one):
        one.configure(limits={"trace_spans": 1})
        await one.attach(apology("span"))
        pieces = [call(1, 1), *records(call(1, 1), "Sorry.")]

        for _ in range(2):
            (refused,) = (await one.send(*pieces)).split.rejections
            assert "has the 1 log records and unfinished spans of limits" in refused.reason
        one.configure()
        (letter,) = await letter_ids(one.database)
        await replay_letter(one.context, one.processors.intake, letter)
        await one.wait(10)

        assert await one.scores() == {1: 1}

    async def test_a_span_is_not_judged_on_what_a_cut_has_left_of_its_records(self, one):
        one.configure(limits={"payload_bytes": 3000})
        await one.attach(apology("span"), apology("trace", "whole"))

        for each in (*records(call(1, 1), question="long " * 1000), call(1, 1)):
            await one.send(each)
        await one.wait(10)

        assert (await one.funnel())["skipped"] == (await one.funnel("whole"))["skipped"] == 1
        assert one.contains.calls == []


ATTACHMENTS = [
    apology("span", "every_span"),
    apology("span", "half", sampling_rate=0.5, filter="'Sorry' in output"),
    apology("span", "no_content", text="name", filter="status_code == 'OK'"),
    apology("span", "clean_trace", filter="trace.error_count == 0", max_wait="15s"),
    apology("trace", "trace", text="spans[*].output", filter="error_count == 0"),
    apology("session", "session", text="turns[*].output", idle="20s"),
]


def invent(rng):
    """Returns the finished spans with their log records, and the copies that those replace."""
    lasting, replaced = [], []
    for trace in range(1, 7):
        for index in range(rng.randint(1, 4)):
            ids = (trace, trace * 10 + index, trace * 10 if index else None)
            more = {"error": rng.random() < 0.15, "session": None if index else f"s{trace % 2}"}
            reply, way = rng.choice(["Sorry.", "fine"]), rng.randrange(3)
            finished = [
                span(*ids, output=reply, **more),
                span(*ids, output=None, kind="LLM", **more),
                call(*ids, **more),
            ][way]
            lasting += [finished, *(records(finished, reply) if way else ())]
            failing = unfinished(finished, "Sorry, wait")
            failing.status.code = failing.status.STATUS_CODE_ERROR
            copies = [unfinished(finished), instant(finished), pending(finished), failing]
            replaced += rng.sample(copies, rng.choice([0, 0, 1, 2]))
    return lasting, replaced


async def outcome(app):
    await app.wait(4000)
    await app.finish_backfills()
    found = {"counts": await counts(app)}
    for target in ("span", "trace", "session"):
        found[target] = [plain_copy(x) async for _, x in stored_payloads(app.context, target)]
    for name in (each["name"] for each in ATTACHMENTS):
        found["results", name] = await app.scores(name), await app.funnel(name)
    found["stale"] = [each for each in await app.annotations() if each.stale]
    async with app.database.read() as tx:
        ids = await traffic.ids_in_traffic_order(tx, traffic.TraceRow)
        rows = map(asdict, await traffic.load(tx, traffic.TraceRow, ids))
    described = ("start_ns", "end_ns", "error_count", "session_id", "root_name", "service")
    return found | {"rows": [[row[name] for name in described] for row in rows]}


@pytest.mark.parametrize("seed", range(4))
async def test_order_repeats_and_batches_change_no_payload_and_no_result(
    app, seed, tmp_path, monkeypatch
):
    rng = random.Random(seed)
    lasting, replaced = invent(rng)
    async with Harness.open(f"sqlite:///{tmp_path}/at-once.db") as at_once:
        await at_once.attach(*ATTACHMENTS)
        await at_once.send(*lasting)
        expected = await outcome(at_once)
    deliveries = lasting + replaced
    deliveries += rng.sample(deliveries, 10)
    rng.shuffle(deliveries)
    await app.attach(*ATTACHMENTS)

    async def send_some(most):
        size = rng.randint(1, most)
        await app.send(*deliveries[:size])
        del deliveries[:size]

    async def compute_while_pieces_come(results, threads=None):
        async for rows in compute(results, threads):
            if deliveries and rng.random() < 0.3:
                await send_some(3)
            yield rows

    compute = FilterResults.compute
    monkeypatch.setattr(FilterResults, "compute", compute_while_pieces_come)
    while deliveries:
        await send_some(6)
        if rng.random() < 0.2:
            await start_backfill(app.context, PROJECT, rng.choice(ATTACHMENTS)["name"], *ALL_TIME)
            await advance_backfills(app.context)
        await app.wait(rng.choice([0, 5, 15, 400]), judge=rng.random() < 0.6)

    assert await outcome(app) == expected
    assert expected["results", "every_span"][1].keys() == {"seen", "succeeded"}
