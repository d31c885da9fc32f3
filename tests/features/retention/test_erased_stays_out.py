"""What was erased does not come back, and what belongs to others stays."""

import random

import pytest

from spanjudge.engine.intake.delivery import Delivery, KafkaPlace
from spanjudge.features.dead_letters.letters import replay_letter
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.features.retention import erasing
from spanjudge.features.retention.subjects import find_subject
from spanjudge.otlp.decode import decode_json_or_protobuf
from spanjudge.otlp.split import spans_of
from spanjudge.store import schema
from spanjudge.store.engine import dead_letters, destinations, outbox
from spanjudge.store.features.early_feedback import Feedback
from tests.harness import KAFKA, TOPIC
from tests.stored import SECRET, everything_stored
from tests.traffic import PROJECT, apology, as_json, request, span, trace_id

DAY = 86_400
USER = {"user.id": "user-4711"}
SUBJECTS = [
    ("trace", trace_id(1)),
    ("session", "user-4711"),
    ("user", "user-4711"),
    ("project", PROJECT),
]


def private(trace=1):
    """Only the root names the session and the user."""
    child = span(trace, trace * 10 + 1, parent=trace * 10, output=SECRET)
    return child, span(trace, trace * 10, session="user-4711", output=SECRET, attributes=USER)


async def erase(app, kind, name, project=None):
    subject = await find_subject(app.context, kind, name, project)
    await erasing.erase(app.context, subject)
    return subject.counts


async def stored_traces(app):
    async with app.database.read() as tx:
        rows = await tx.rows(schema.engine.traces.select())
    return sorted((row.project, int.from_bytes(row.trace_id)) for row in rows)


async def refuse(app, body):
    await app.processors.intake.store(
        [Delivery(place=KafkaPlace(TOPIC, 0, 0, app.now), undecodable=("too large", body))], KAFKA
    )


def cut_off(body):
    return body[:-5]


async def letters(app):
    async with app.database.read() as tx:
        return {key: (await dead_letters.read(tx, key)).body for key in await dead_letters.ids(tx)}


@pytest.mark.parametrize(("kind", "name"), SUBJECTS)
async def test_a_replay_does_not_bring_erased_spans_back(app, kind, name):
    await app.attach(apology("span"))
    reader, first_read = app.replica(), app.now
    for each in private():
        await app.consume(0, first_read, each)
    await app.send(span(9, 9), project="other", to=reader)
    await erase(app, kind, name)

    app.now += 1000 * DAY
    await app.processors.sweeper.step()
    app.processors = reader  # A process that was running before the erasure.
    for record_time in (first_read, app.now):  # Read again, and copied to a new topic.
        for each in private():
            await app.consume(0, record_time, each)
    await app.consume(0, app.now, span(2, 2, session="user-4711"))
    await app.settle()

    assert SECRET not in await everything_stored(app.database)
    assert await app.scores() == {2: 0}
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


@pytest.mark.parametrize(("kind", "name"), SUBJECTS[1:])
async def test_what_was_still_unread_in_kafka_is_erased_too(app, kind, name):
    await app.attach(apology("span"))
    await app.consume(0, sent_at := app.now, *private(1))
    app.now += 60
    await erase(app, kind, name)

    for each in (*private(2), span(2, 29, parent=20, output=SECRET)):
        await app.consume(0, sent_at, each)
        await app.settle()
    written_since = int(app.now + 1) * 10**9
    await app.consume(
        0, sent_at, span(3, 3, session="user-4711", start_time_unix_nano=written_since)
    )
    while await erasing.finish_erasures(app.context):
        pass
    await app.settle()

    assert SECRET not in await everything_stored(app.database)
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_an_erased_trace_stays_out_of_the_receivers_in_the_named_project_only(sqlite_app):
    app = sqlite_app
    await app.send(span(1, 1))
    await erase(app, "trace", trace_id(1), PROJECT)
    await app.send(span(1, 1), span(1, 2, parent=1))
    await app.send(span(1, 1), project="other")
    assert await stored_traces(app) == [("other", 1)]


async def test_an_erased_project_can_be_filled_again_on_purpose(sqlite_app):
    await sqlite_app.send(span(1, 1))
    await erase(sqlite_app, "project", PROJECT)
    await sqlite_app.send(span(1, 1))
    assert await stored_traces(sqlite_app) == [(PROJECT, 1)]


async def test_a_turn_that_comes_while_the_user_is_asked_is_erased_too(sqlite_app):
    await sqlite_app.send(*private(1))
    subject = await find_subject(sqlite_app.context, "session", "user-4711")
    await sqlite_app.send(*private(2))
    await erasing.erase(sqlite_app.context, subject)
    assert await stored_traces(sqlite_app) == []


@pytest.mark.parametrize(("kind", "name"), SUBJECTS)
@pytest.mark.parametrize("encode", [bytes, as_json, cut_off])
async def test_other_users_spans_stay_in_a_shared_dead_letter(sqlite_app, kind, name, encode):
    app, other = sqlite_app, request(span(2, 2, session="user-47110"), project="other")
    body = encode(other + request(*private(), span(1, 19, parent=10, output=SECRET)))
    await refuse(app, body)
    await refuse(app, neighbour := request(span(3, 3, session="user-47110"), project="other"))

    assert await erase(app, kind, name) == {"parts of dead letters": 1}
    await refuse(app, body)

    (shared, rest), (_, untouched) = (await letters(app)).items()
    assert SECRET.encode() not in rest
    assert untouched == neighbour
    assert (await replay_letter(app.context, app.processors.intake, shared)).replayed
    assert await stored_traces(app) == [("other", 2)]


async def test_a_removed_dead_letter_does_not_return_with_its_record(app):
    async def read_records():
        await refuse(app, f"junk about user-4711: {SECRET}".encode())
        await refuse(app, b"junk about user-47110")
        await app.consume(0, app.now, span(0, 9, trace_id=b"short", session="user-4711"))

    await read_records()
    assert await erase(app, "session", "user-4711") == {"dead letters": 2}
    await read_records()
    assert list((await letters(app)).values()) == [b"junk about user-47110"]


async def test_a_record_cut_anywhere_keeps_exactly_the_whole_spans_of_others(sqlite_app):
    chance = random.Random(1)
    spans = [span(1 + n % 2, n, output="x" * chance.randrange(300)) for n in range(1, 9)]
    body = request(*spans[:4]) + request(*spans[4:])
    await sqlite_app.send(span(1, 1))
    redaction = (await find_subject(sqlite_app.context, "trace", trace_id(1))).redaction
    for length in range(len(body) + 1):
        cut = body[:length]
        kept = redaction.remainder(dead_letters.DeadLetter(KAFKA, "cut off", cut))
        assert (kept is None) == (bytes.fromhex(trace_id(1)) not in cut)
        if kept is not None:
            left = [
                x.proto for each in kept for x in spans_of(decode_json_or_protobuf(each).request)
            ]
            assert left == [x for x in spans[::2] if x.SerializeToString() in cut]


async def test_a_turn_whose_root_is_a_dead_letter_is_erased_with_its_session(app):
    app.configure(limits={"trace_spans": 1})
    await app.send(*private())
    await erase(app, "session", "user-4711")
    assert SECRET not in await everything_stored(app.database)


async def test_only_the_sessions_own_feedback_leaves_the_dead_letters(sqlite_app):
    app = sqlite_app
    said = {"name": "thumbs", "annotator_kind": "HUMAN", "identifier": ""}
    await post_feedback(app.context, [Feedback("session", x, said) for x in ("s-1", "s-10")])
    app.now += 2 * DAY
    await app.settle()
    assert await erase(app, "session", "s-1") == {"dead letters": 1}
    (left,) = (await letters(app)).values()
    assert b'"s-10"' in left


async def sent_to_sink(app):
    events = []
    async with app.database.read() as tx:
        (sink,) = await destinations.sink_ids(tx)
    while due := await app.database.write(lambda tx: outbox.due(tx, sink, 100)):
        await app.database.write(lambda tx: outbox.remove(tx, sink, due))
        events += due
    return events


async def with_a_withdrawn_verdict(app, condition="num_spans == 1"):
    await app.database.write(lambda tx: destinations.register(tx, "sink", "lake"))
    await app.attach(apology("trace", filter=condition))
    for each in reversed(private()):
        await app.send(each)
        await app.wait(300)
    created, withdrawn = await sent_to_sink(app)
    assert withdrawn.body["event"] == "withdrawn"
    return created


@pytest.mark.parametrize(("kind", "name"), SUBJECTS)
async def test_a_sink_is_told_to_erase_a_verdict_that_had_been_withdrawn(app, kind, name):
    created = await with_a_withdrawn_verdict(app)
    app.now += 60 * DAY
    await app.processors.sweeper.step()

    await erase(app, kind, name)

    (erased,) = await sent_to_sink(app)
    assert (erased.subject, erased.body["event"]) == (created.subject, "erased")
    blank = {"label": None, "score": None, "explanation": None, "metadata": {}}
    assert erased.body["annotation"].items() >= (blank | {"trace_id": trace_id(1)}).items()
    assert trace_id(1) not in await everything_stored(app.database)


async def test_a_verdict_that_came_back_after_its_withdrawal_is_erased_once(sqlite_app):
    app = sqlite_app
    await with_a_withdrawn_verdict(app, condition="num_spans != 2")
    await app.send(span(1, 19, parent=10))
    await app.wait(300)
    await sent_to_sink(app)
    await erase(app, "trace", trace_id(1))
    assert [each.body["event"] for each in await sent_to_sink(app)] == ["erased"]


async def test_the_ids_of_a_withdrawn_verdict_expire_as_annotations_do(app):
    await with_a_withdrawn_verdict(app)
    for _ in range(2):
        app.now += 91 * DAY
        await app.processors.sweeper.step()
    assert trace_id(1) not in await everything_stored(app.database)


async def test_a_faulty_span_of_an_erased_trace_becomes_no_dead_letter(app):
    await app.send(*private())
    await erase(app, "trace", trace_id(1))

    faulty = (span(trace, 5, output=f"of {trace}", span_id=b"short") for trace in (1, 2))
    await app.consume(0, app.now, *faulty)
    (kept,) = (await letters(app)).values()
    assert b"of 2" in kept
