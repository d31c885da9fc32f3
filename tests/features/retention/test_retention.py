import random
from pathlib import Path

import pytest
from sqlalchemy import func, select, text

from spanjudge.config import ConfigError, load_topology
from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.targets.decisions import EXPIRED_REASON
from spanjudge.features.backfill import requeue
from spanjudge.features.backfill.backfill import NotRunnableError, start_backfill
from spanjudge.features.explain.explain import explain
from spanjudge.features.lookup import UnknownIdError, find_id
from spanjudge.features.status.status import read_status
from spanjudge.store import schema
from spanjudge.store.features import retention
from tests.clients import client_for
from tests.processes import write_yaml
from tests.stored import traces_by_segment
from tests.traffic import PROJECT, apology, span, span_id, trace_id

DAY = 86_400
ALL_TIME = (0, 2**62)


async def days_pass(app, days):
    """With no readiness and no runner, so that what waits goes on waiting."""
    app.now += days * DAY
    await app.processors.sweeper.step()


async def rows(app, *names):
    """For "fragments", it counts what the bodies of segments hold."""
    async with app.database.read() as tx:
        tables = (schema.metadata.tables[name] for name in names)
        counts = [await tx.value(select(func.count()).select_from(each)) for each in tables]
    if "fragments" in names:
        counts[names.index("fragments")] += sum(map(len, await traces_by_segment(app.database)))
    return counts if len(counts) > 1 else counts[0]


async def explained(app, target_id):
    (explanation,) = await explain(app.context, target_id)
    return explanation.expired_at, [x.why for x in explanation.attachments[0].findings]


async def test_each_kind_of_data_goes_at_its_own_age(app):
    await app.attach(apology("trace", filter="error_count == 0"), apology("session", "whole"))
    await app.send(span(1, 1, output="sorry", session="s"), span(2, 2, error=True))
    await app.processors.intake.store([Delivery(undecodable=("junk", b"junk"))])
    await app.wait(300)
    await start_backfill(app.context, PROJECT, "sorry", *ALL_TIME)
    await app.finish_backfills()
    funnel = await app.funnel()
    tables = ("fragments", "span_blocks", "dead_letters", "traces", "sessions", "runs", "backfills")

    await days_pass(app, 6)
    assert await rows(app, *tables) == [2, 1, 1, 2, 1, 3, 1]
    await days_pass(app, 2)
    assert await rows(app, *tables) == [0, 0, 1, 2, 1, 3, 1]
    await days_pass(app, 23)  # What has a verdict is remembered, with its latest run.
    assert await rows(app, *tables) == [0, 0, 0, 1, 1, 2, 0]
    assert await app.scores() == {1: 1}
    await days_pass(app, 60)
    assert await rows(app, *tables, "projects") == [0] * 8
    assert await app.annotations() == []
    assert await app.funnel() == funnel == {"seen": 2, "filtered_out": 1, "succeeded": 1}
    with pytest.raises(UnknownIdError, match="retention has removed it"):
        await explained(app, trace_id(1))


async def test_charts_outlive_annotations(app):
    await app.attach(apology("span"))
    await app.send(span(1, 1, start_time_unix_nano=int(app.now) * 10**9))
    await app.settle()
    await days_pass(app, 399)
    assert await rows(app, "span_annotations", "series_days") == [0, 1]
    await days_pass(app, 3)
    assert await rows(app, "rollups", "series_days") == [0, 0]


async def test_age_goes_by_the_database_clock_and_not_by_spans_or_records(sqlite_app):
    app = sqlite_app
    await app.consume(0, app.now - 100 * DAY, span(1, 1, start_time_unix_nano=1))
    await app.send(span(2, 2, start_time_unix_nano=2**62), span(3, 3))
    await days_pass(app, 6)
    assert await rows(app, "fragments") == 3
    await app.send(span(3, 4, parent=3))  # Keeps the whole of its trace.
    await days_pass(app, 2)
    assert await rows(app, "fragments") == 2
    await days_pass(app, 6)
    assert await rows(app, "fragments") == 0


@pytest.mark.parametrize("condition", ["", "num_spans > 1"])
async def test_a_late_span_or_a_replay_never_replaces_the_verdict_of_an_expired_trace(
    app, condition
):
    await app.attach(apology("trace", filter=condition), apology("span", "each"))
    original = (span(1, 1, output="sorry"), span(1, 2, parent=1))
    await app.send(*original)
    await app.wait(10)
    await days_pass(app, 40)

    await app.consume(0, app.now - 40 * DAY, *original)
    await app.wait(300)
    assert await app.funnel() == {"seen": 1, "succeeded": 1}
    assert await rows(app, "fragments") == 0

    await app.send(span(1, 3, output="fine"))
    await app.wait(300)
    (verdict,) = await app.annotations(name="sorry")
    assert (verdict.score, verdict.stale) == (1, True)
    assert await app.funnel() == {"seen": 1, "skipped": 1, "reasons": {EXPIRED_REASON: 1}}
    assert await app.scores("each") == {1: 1, 2: 0, 3: 0}  # A span is whole by itself.
    assert await app.funnel("each") == {"seen": 3, "succeeded": 3}
    (explanation,) = await explain(app.context, trace_id(1))
    whys = {each.name: [x.why for x in each.findings] for each in explanation.attachments}
    assert explanation.expired_at
    assert whys["sorry"] == [f"skipped: {EXPIRED_REASON}"]
    assert whys["each"] == ["scored: true 1", "scored: false 0", "scored: false 0"]
    await days_pass(app, 8)
    assert await rows(app, "fragments", "span_blocks") == [0, 0]


async def test_a_session_that_outlives_its_first_traces_keeps_its_last_whole_verdict(app):
    await app.attach(apology("session", text="transcript"))
    for turn in range(1, 9):  # By the last, even the row of the first is gone.
        await app.send(span(turn, turn, session="s", output="sorry" if turn == 1 else "fine"))
        await app.wait(300)
        await days_pass(app, 5)
    assert await rows(app, "traces") < 8
    (verdict,) = await app.annotations()
    assert (verdict.score, verdict.stale) == (1, True)
    assert await app.funnel() == {"seen": 1, "skipped": 1, "reasons": {EXPIRED_REASON: 1}}
    expired_at, whys = await explained(app, "s")
    assert expired_at
    assert whys == [f"skipped: {EXPIRED_REASON}"]
    async with client_for(app) as client:
        for route in ("attachments/sorry/funnel", "explain/s", f"explain/{trace_id(8)}"):
            assert "retention.spans" in (await client.get(f"/v1/projects/{PROJECT}/{route}")).text


async def test_a_session_is_known_to_be_partial_when_even_the_rows_of_its_first_turns_are_gone(
    sqlite_app,
):
    app = sqlite_app
    await app.send(span(1, 1, session="s"))
    await days_pass(app, 29)
    await app.send(span(2, 2, session="s"))
    await days_pass(app, 2)
    assert await rows(app, "traces", "fragments") == [1, 1]
    async with client_for(app) as client:
        assert (await client.get(f"/v1/projects/{PROJECT}/sessions/s")).json()["expired"]


@pytest.mark.parametrize(
    "attachment",
    [apology("span"), apology("span", annotate="session"), apology("trace", annotate="session")],
)
async def test_a_trace_is_remembered_for_as_long_as_any_verdict_on_it(sqlite_app, attachment):
    await sqlite_app.attach(attachment)
    for _ in range(2):
        await sqlite_app.send(span(1, 1, session="s"))
        await sqlite_app.wait(10)
        await days_pass(sqlite_app, 40)
    assert await sqlite_app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_session_that_gains_an_expired_trace_is_not_filtered_on_a_part(sqlite_app):
    app = sqlite_app
    await app.attach(apology("session", filter="num_traces == 1"))
    await app.send(span(1, 1))
    await days_pass(app, 8)
    await app.send(span(2, 2, session="s", output="sorry"))
    await app.wait(300)
    await app.send(span(1, 3, parent=1, session="s"))
    await app.wait(300)
    assert await app.scores() == {"s": 1}
    assert (await app.funnel())["reasons"] == {EXPIRED_REASON: 1}


@pytest.mark.parametrize("target", ["span", "trace", "session"])
async def test_what_waits_or_has_an_open_run_keeps_its_spans(app, target):
    await app.attach(apology(target))
    await app.send(span(1, 1, output="sorry", session="s"))
    await days_pass(app, 100)
    await app.wait(0, judge=False)
    await days_pass(app, 100)
    await app.settle()
    assert list((await app.scores()).values()) == [1]
    await days_pass(app, 1)
    assert await rows(app, "fragments") == 0


@pytest.mark.parametrize("is_judged", [True, False], ids=["waiting", "with an open run"])
async def test_a_session_id_that_all_traffic_shares_does_not_stop_retention(app, is_judged):
    app.configure(retention={"spans": "2d"})
    await app.attach(apology("session", text="transcript"))
    for day in range(1, 5):
        await app.send(span(day, day, session="support"))
        await app.wait(300, judge=is_judged)
        await app.send(span(100 + day, day, session="support"))  # So that it is never quiet.
        await app.processors.sweeper.step()
        app.now += DAY
    assert await rows(app, "fragments") == 2 * 2
    (hint,) = (await read_status(app.context)).hints
    assert "session 'support' of project 'shop' has gone on for longer than retention.spans" in hint


async def test_a_session_that_waits_keeps_turns_that_are_older_than_its_last(sqlite_app):
    app = sqlite_app
    await app.attach(apology("session", text="transcript"))
    for turn in (1, 2):
        await app.send(span(turn, turn, session="s", output="sorry" if turn == 1 else "fine"))
        await days_pass(app, 4)
    await app.wait(0)
    assert await app.scores() == {"s": 1}


async def test_status_names_a_session_id_that_conversations_seem_to_share(app):
    await app.send(*(span(n, n, session="main") for n in range(1, 1001)))
    await app.send(*(span(n, n, session="default") for n in range(2001, 2004)))
    await app.send(*(span(n, n, session="a-long-chat") for n in range(3001, 3301)))
    busy, placeholder = (await read_status(app.context)).hints
    assert "'main' of project 'shop' has 1,000 turns or more" in busy
    assert "'default' of project 'shop' has 3 turns, and a placeholder for an id" in placeholder


async def test_what_waits_on_a_stalled_topic_does_not_hold_up_the_rest(app, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_PER_STEP", 3)
    await app.attach(apology("trace"))
    await app.consume(0, app.now, *(span(n, n) for n in range(1, 8)))  # Then it is read no more.
    await app.send(*(span(n, n) for n in range(8, 16)))
    await app.wait(10)
    await days_pass(app, 100)
    assert await rows(app, "fragments", "traces", "runs", "span_blocks") == [7, 7, 0, 1]
    async with app.database.read() as tx:
        assert await find_id(tx, span_id(7))
    assert await app.funnel() == {"seen": 15, "pending": 7, "succeeded": 8}


@pytest.mark.parametrize("target", ["trace", "session"])
async def test_a_backfill_keeps_what_it_will_read_and_passes_over_what_has_expired(
    sqlite_app, target
):
    app = sqlite_app
    await app.send(span(1, 1, session="old"))
    await days_pass(app, 8)
    await app.send(span(2, 2, session="new"), span(3, 3, session="new"))
    await app.send(span(4, 4), project="other")
    await app.attach(apology(target))
    await start_backfill(app.context, PROJECT, "sorry", *ALL_TIME)
    await days_pass(app, 8)
    assert await rows(app, "fragments") == 2
    await app.wait(0)
    await app.finish_backfills()
    assert (await app.funnel()).keys() == {"seen", "succeeded"}
    assert set(await app.scores()) == ({2, 3} if target == "trace" else {"new"})
    async with app.database.read() as tx:
        (found,) = await find_id(tx, trace_id(1))
    with pytest.raises(NotRunnableError, match="expired"):
        await requeue.run_one(app.context, PROJECT, "sorry", found)


async def test_a_sqlite_file_stops_growing(sqlite_app):
    app, chance, sizes = sqlite_app, random.Random(1), []
    app.configure(retention={"spans": "2d", "runs": "3d", "annotations": "4d"})
    await app.attach(apology("trace", sampling_rate=0.3))
    for _ in range(14):
        numbers = [chance.getrandbits(60) for _ in range(20)]
        await app.send(*(span(n, n, output=chance.randbytes(5000).hex()) for n in numbers))
        await app.wait(10)
        await days_pass(app, 1)
        async with app.database.read() as tx:
            await tx.execute(text("PRAGMA wal_checkpoint(TRUNCATE)"))
        sizes.append(size_of(app))
    assert sizes[-1] - sizes[7] < (sizes[1] - sizes[0]) / 2  # Six days add less than half of one.


def size_of(app):
    return Path(app.url.removeprefix("sqlite:///")).stat().st_size


async def test_forever_keeps_everything(sqlite_app):
    sqlite_app.configure(retention={"spans": "forever"})
    await sqlite_app.send(span(1, 1))
    await days_pass(sqlite_app, 1000)
    assert await rows(sqlite_app, "fragments", "traces") == [1, 1]


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        ({"spans": 30}, "needs a unit, such as 30d"),
        ({"spans": "0d"}, "retention.spans"),
        ({"annotations": "3d"}, r"annotations \(3d\) must be kept at least as long as spans"),
    ],
)
def test_a_period_that_would_lose_data_by_a_slip_is_refused(tmp_path, kept, message):
    with pytest.raises(ConfigError, match=message):
        load_topology(write_yaml(tmp_path, {"retention": kept}))
