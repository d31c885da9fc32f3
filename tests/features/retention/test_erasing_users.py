import pytest

from spanjudge.engine.intake.delivery import Delivery, KafkaPlace
from spanjudge.features.datasets.from_traffic import TrafficSelection, add_traffic
from spanjudge.features.dead_letters.letters import letter_ids
from spanjudge.features.feedback.posting import Feedback, post_feedback
from spanjudge.features.lookup import UnknownIdError
from spanjudge.features.retention import subjects
from spanjudge.features.retention.erasing import erase
from spanjudge.features.users.profile import read_user
from spanjudge.otlp.decode import decode_protobuf
from spanjudge.otlp.spans import log_record_spans
from spanjudge.store.engine import destinations
from tests.harness import KAFKA, TOPIC
from tests.judging import add_judge, judged
from tests.pieces import call, log, records
from tests.stored import SECRET, everything_stored, forget_dimensions
from tests.traffic import PROJECT, apology, request, span, span_id, trace_id

USER = "customer-4711"
ATTACHMENTS = [
    apology("span", "spans", filter="span_kind == 'LLM'"),
    apology("trace", "lifted", annotate="session"),
    apology("session", "whole", text="transcript"),
    judged("trace"),
]


def turn(number, session, user, output=SECRET):
    root = span(number, number * 10, session=session, output=output, attributes={"user.id": user})
    return root, span(number, number * 10 + 1, parent=number * 10, kind="LLM", output=output)


async def erase_user(app, project=None):
    subject = await subjects.find_subject(app.context, "user", USER, project)
    await erase(app.context, subject)
    return subject.counts


async def state(app):
    said = {(x.name, x.target_key, x.identifier, x.score) for x in await app.annotations()}
    return said, [await app.funnel(each["name"]) for each in ATTACHMENTS]


async def is_gone(app):
    stored = await everything_stored(app.database)
    return USER not in stored and SECRET not in stored


@pytest.mark.parametrize("per_scope", [500, 1])
async def test_erasing_a_user_leaves_things_as_if_they_had_never_come(
    app, provider_server, monkeypatch, per_scope
):
    monkeypatch.setattr(subjects, "_TRACES_PER_SCOPE", per_scope)
    await add_judge(app, provider_server, *ATTACHMENTS)
    await app.database.write(lambda tx: destinations.register(tx, "sink", "lake"))
    await app.send(*turn(1, "shared", "someone else", "fine"), *turn(2, None, None, "fine"))
    await app.wait(300)
    before = await state(app)
    own = [
        (3, "shared", USER),
        (4, "own", USER),
        (5, "own", None),
        (6, "more", USER),
        (7, None, USER),
    ]
    await app.send(*(each for spec in own for each in turn(*spec)))
    refused = Delivery(undecodable=("cut off", request(*turn(8, None, USER))[:-1]))
    await app.processors.intake.store([refused])
    await app.wait(300)
    said = {"name": "thumbs", "annotator_kind": "HUMAN", "identifier": "", "explanation": SECRET}
    targets = [("session", "shared"), ("session", "own"), ("span", span_id(71))]
    await post_feedback(app.context, [Feedback(*each, said) for each in targets])

    counts = await erase_user(app)

    assert (counts["traces"], counts["sessions"], counts["dead letters"]) == (5, 2, 1)
    assert await is_gone(app)
    await app.wait(300)
    assert await state(app) == before
    with pytest.raises(UnknownIdError, match="nothing of the user"):
        await erase_user(app)


async def test_what_outlasts_a_users_traces_is_erased_too(app):
    mapping = {"path_mapping": {"text": "output", "pattern": "metadata.pattern"}}
    await app.attach(apology("trace", evaluator="regex", input_mapping=mapping))
    fails = span(3, 3, metadata={"pattern": "("}, attributes={"user.id": USER})
    await app.send(*turn(1, "chat", USER), *turn(2, None, USER), fails)
    await app.wait(300)
    await add_traffic(app.context, TrafficSelection(dataset="cases", ids=["chat", span_id(21)]))
    app.configure(retention={"spans": "1d", "runs": "1d", "annotations": "1d", "rollups": "9000d"})
    await app.wait(3 * 86_400)
    await app.processors.sweeper.step()

    assert await erase_user(app) == {"dataset examples": 2, "failures": 1}
    assert await is_gone(app)


async def test_a_user_is_erased_from_traces_of_an_earlier_release_and_in_one_project(sqlite_app):
    app = sqlite_app
    await app.send(*turn(1, None, USER))
    await app.send(*turn(1, None, USER, "fine"), project="other")
    await forget_dimensions(app)

    assert (await erase_user(app, PROJECT))["traces"] == 1
    assert SECRET not in await everything_stored(app.database)
    assert trace_id(1) in await everything_stored(app.database)


@pytest.mark.parametrize(("kind", "name"), [("user", USER), ("session", "chat")])
async def test_what_other_services_sent_of_the_same_traces_is_erased_too(app, kind, name):
    await app.send(*turn(1, "chat", USER), *turn(2, "other", "someone else", "fine"))
    await app.send(*records(call(1, 12), SECRET), project="logger")
    await app.send(span(1, 13, 10, output=SECRET), span(2, 23, 20), project="backend")

    subject = await subjects.find_subject(app.context, kind, name)
    await erase(app.context, subject)

    assert subject.counts["traces"] == 3
    assert await is_gone(app)
    others = await subjects.find_subject(app.context, "trace", trace_id(2))
    assert others.counts["traces"] == 2


async def test_a_session_of_a_service_that_names_no_users_loses_only_the_users_turns(sqlite_app):
    app = sqlite_app
    await app.send(*turn(1, None, USER), *turn(2, None, USER))
    own = (span(n, n, n * 10, session=name, output=SECRET) for n, name in [(1, "all"), (2, USER)])
    await app.send(*own, span(3, 3, 30, session="all"), project="backend")

    await erase_user(app)

    assert await is_gone(app)
    assert (await subjects.find_subject(app.context, "session", "all")).counts["traces"] == 1


async def test_other_peoples_sessions_with_the_same_id_lose_nothing(sqlite_app):
    app, intake = sqlite_app, sqlite_app.processors.intake
    await app.send(*turn(1, "1", USER))
    for body in (request(*turn(2, "1", "someone")), request(*turn(3, "1", None), project="bank")):
        await intake.store([Delivery(undecodable=("too large", body))])

    await erase_user(app)
    unread = decode_protobuf(request(*turn(4, "1", "someone"), project="bank"))
    await intake.store([intake.split(unread, KafkaPlace(TOPIC, 0, 0, app.now - 1))], KAFKA)

    assert len(await letter_ids(app.database)) == 2
    assert trace_id(4) in await everything_stored(app.database)


async def test_log_records_that_name_the_user_are_erased_though_their_spans_never_came(app):
    def question(number, user=USER, text=SECRET):
        said = log(call(number, number), "gen_ai.user.message", text, {"user.id": user})
        return log_record_spans([said])

    await app.send(*question(1), *question(2, "someone else", "fine"), *question(3, text="fine"))
    await app.send(span(3, 3, attributes={"user.id": "a later name"}))
    await app.processors.intake.store([Delivery(undecodable=("too large", request(*question(4))))])
    with pytest.raises(UnknownIdError):
        await read_user(app.context, PROJECT, USER)

    assert await erase_user(app) == {"traces": 1, "dead letters": 1}
    await app.consume(0, app.now - 1, *question(5))

    assert SECRET not in await everything_stored(app.database)


async def test_sessions_that_others_are_in_are_erased_from_in_one_pass(sqlite_app):
    app = sqlite_app
    for n in range(1, 4):
        await app.send(*turn(n, f"s{n}", USER), *turn(10 + n, f"s{n}", "someone else", "fine"))

    subject = await subjects.find_subject(app.context, "user", USER)
    await erase(app.context, subject)

    assert (len(subject.scopes), subject.counts) == (1, {"traces": 3})
    assert await is_gone(app)
