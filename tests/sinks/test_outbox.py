"""The outbox and its relay, seen through a Phoenix sink whose server can be made to fail."""

import asyncio
import threading

import pytest

from spanjudge.api.metrics import render_metrics
from spanjudge.config import ConfigError, load_topology
from spanjudge.engine.annotations.writing import write_verdicts
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.status.status import read_status
from spanjudge.store.engine import outbox
from tests.commands import invoke
from tests.harness import eventually
from tests.processes import write_yaml
from tests.sending import deliver, destination_status, say
from tests.traffic import apology, span, trace_id


def to(receiver, **more):
    return {"out": {"kind": "phoenix", "url": receiver.url} | more}


def taken(receiver):
    entries = [entry for request in receiver.taken for entry in request.json()["data"]]
    return [(int(each["trace_id"], 16), each["result"]["label"]) for each in entries]


async def waiting(app):
    async with app.database.read() as tx:
        return sum(each.waiting for each in (await outbox.backlogs(tx)).values())


async def test_nothing_is_kept_until_some_process_has_a_sink(app, open_destinations, receiver):
    await app.attach(apology("trace"), apology("trace", "trial", shadow=True))
    await app.send(span(1, 1))
    await app.wait(10)
    assert await waiting(app) == 0

    sending = await open_destinations(app, sinks=to(receiver))
    await app.send(span(2, 2))
    await app.wait(10)
    await deliver(sending)

    assert taken(receiver) == [(2, "false")]
    assert receiver.taken[0].path == "/v1/trace_annotations?sync=true"
    assert await waiting(app) == 0


async def test_changes_arrive_in_order_after_an_outage(app, open_destinations, receiver):
    sending = await open_destinations(app, sinks=to(receiver))
    receiver.answer = lambda request: (503, "")
    await app.attach(apology("trace", filter="error_count == 0", text="spans[-1].output"))
    for each in (
        span(1, 1),
        span(1, 2, 1),
        span(1, 3, 1, output="sorry"),
        span(1, 4, 1, error=True),
    ):
        await app.send(each)
        await app.wait(10)
        await deliver(sending)

    status = await read_status(app.context)
    assert "sink out is down, with 3 waiting: it answered 503" in status.hints[-1]
    assert b'spanjudge_outbox_waiting{kind="sink",name="out"} 3.0' in render_metrics(status)

    receiver.answer = lambda request: (200, "")
    app.now += 30
    await deliver(sending)
    assert taken(receiver) == [(1, "false"), (1, "true"), (1, None)]
    assert receiver.taken[-1].json()["data"][0]["metadata"]["withdrawn"] is True
    assert (await destination_status(app)).problem is None


async def test_a_sink_is_left_alone_for_as_long_as_it_asks(sqlite_app, open_destinations, receiver):
    app, sending = sqlite_app, await open_destinations(sqlite_app, sinks=to(receiver))
    receiver.answer, receiver.headers = lambda request: (429, ""), {"Retry-After": "120"}
    await app.send(span(1, 1))
    await say(app, "up")
    await deliver(sending)

    receiver.answer = lambda request: (200, "")
    for seconds, expected in [(119, []), (1, [(1, "up")])]:
        app.now += seconds
        await deliver(sending)
        assert taken(receiver) == expected


async def test_a_sink_that_is_down_holds_up_no_other(sqlite_app, open_destinations, receiver):
    app = sqlite_app
    sinks = to(receiver) | {"bad": {"kind": "phoenix", "url": f"{receiver.url}/bad"}}
    sending = await open_destinations(app, sinks=sinks)
    receiver.answer = lambda request: (404 if "bad" in request.path else 200, "")
    await app.send(span(1, 1))
    await say(app, "up")
    await deliver(sending)

    found = (await read_status(app.context)).destinations
    assert [(x.name, x.waiting, x.set_aside) for x in found] == [("bad", 1, 0), ("out", 0, 0)]


async def test_a_refused_message_is_set_aside_and_can_be_retried(app, open_destinations, receiver):
    sending = await open_destinations(app, sinks=to(receiver))
    receiver.answer = lambda request: (422 if b"odd" in request.body else 200, "")
    await app.send(*(span(n, n) for n in range(1, 6)))
    for number in range(1, 6):
        await say(app, "odd" if number in (2, 4) else "up", number)
    await deliver(sending)
    assert taken(receiver) == [(1, "up"), (3, "up"), (5, "up")]
    assert "has refused 2 of its messages" in (await destination_status(app)).problem

    await say(app, "up", 2)
    await deliver(sending)
    receiver.answer = lambda request: (200, "")
    retried = await asyncio.to_thread(
        invoke, "sinks", "retry", "out", env={"SPANJUDGE_DATABASE_URL": app.url}
    )
    await deliver(sending)

    assert "queued again: 1" in retried.stdout
    assert taken(receiver)[3:] == [(2, "up"), (4, "odd")]


async def test_what_phoenix_does_not_know_yet_waits_in_order(app, open_destinations, receiver):
    sending = await open_destinations(app, sinks=to(receiver))
    unknown = [trace_id(1), trace_id(3)]

    def answer(request):
        missing = ", ".join(each for each in unknown if each.encode() in request.body)
        return (404, f"Traces with IDs {missing} do not exist.") if missing else (200, "")

    receiver.answer = answer
    await app.send(*(span(n, n) for n in (1, 2, 3)))
    for label, number in [("a", 1), ("b", 1), ("c", 2), ("d", 3)]:
        await say(app, label, number)
    await deliver(sending)
    assert taken(receiver) == [(2, "c")]

    del unknown[0]
    app.now += 86_400
    await deliver(sending)
    assert taken(receiver)[1:] == [(1, "a"), (1, "b")]
    assert ((await destination_status(app)).waiting, (await destination_status(app)).set_aside) == (
        0,
        1,
    )


async def test_erasing_blanks_what_a_sink_has_and_waits_for_nothing_that_it_lacks(
    app, open_destinations, receiver
):
    sending = await open_destinations(app, sinks=to(receiver))
    await app.attach(apology("trace", "trial", shadow=True))
    await app.send(*(span(n, n, session="s") for n in (1, 2)), span(3, 3))
    await app.wait(10)
    for number in (1, 2, 3):
        await say(app, "private", number, explanation="private", metadata={"a": "private"})
    await deliver(sending)
    await say(app, "unsent", 1)

    await erase(app.context, await find_subject(app.context, "session", "s"))
    lacking = (404, f"Traces with IDs {trace_id(2)} do not exist.")
    receiver.answer = lambda asked: lacking if trace_id(2).encode() in asked.body else (200, "")
    await deliver(sending)

    assert taken(receiver)[3:] == [(1, None)]
    assert receiver.taken[-1].json()["data"][0]["metadata"] == {"erased": True}
    assert b"private" not in receiver.taken[-1].body
    assert ((await destination_status(app)).waiting, (await destination_status(app)).set_aside) == (
        0,
        0,
    )


async def test_one_replica_sends_at_a_time_and_another_takes_over(app, open_destinations, receiver):
    one, other = [await open_destinations(app, sinks=to(receiver)) for _ in range(2)]
    reached, released = threading.Event(), threading.Event()
    receiver.answer = lambda request: (reached.set(), released.wait(60), (503, ""))[-1]
    await app.send(span(1, 1))
    await say(app, "a")
    await say(app, "b")
    stuck = asyncio.create_task(deliver(one))
    await eventually(reached.is_set)
    receiver.answer = lambda request: (200, "")

    await deliver(other)
    assert taken(receiver) == []
    app.now += 30
    await deliver(other)
    released.set()
    await stuck

    assert taken(receiver) == [(1, "a"), (1, "b")]
    assert (await destination_status(app)).problem is None


@pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)
async def test_a_change_that_commits_late_is_not_passed_over(app, open_destinations, receiver):
    await app.attach(apology("trace"))
    await app.send(span(1, 1), span(2, 2))
    await app.wait(10)
    sending = await open_destinations(app, sinks=to(receiver))
    written, may_commit = asyncio.Event(), asyncio.Event()
    first = min(run["verdict_key"] for run in await app.runs())

    async def withdraw_slowly(tx):
        await write_verdicts(tx, await app.context.catalog.current(tx), withdrawn=[first])
        written.set()
        await may_commit.wait()

    slow = asyncio.create_task(app.database.write(withdraw_slowly))
    await written.wait()
    await say(app, "up", 2)
    await deliver(sending)
    may_commit.set()
    await slow
    await deliver(sending)

    assert taken(receiver) == [(2, "up"), (1, None)]


async def test_a_removed_sink_is_reported_and_then_forgotten(app, open_destinations, receiver):
    await open_destinations(app, sinks=to(receiver))
    await app.send(span(1, 1))
    await say(app, "up")
    without = await open_destinations(app)

    app.now += 8 * 86_400
    await without.sweep()
    assert "no running process, and has 1 waiting" in (await destination_status(app)).problem
    app.now += 3600
    await without.sweep()
    await say(app, "down")

    assert ((await read_status(app.context)).destinations, await waiting(app)) == ([], 0)


async def test_a_sink_is_forgotten_on_command(sqlite_app, open_destinations, receiver):
    app = sqlite_app
    await open_destinations(app, sinks=to(receiver))
    await app.send(span(1, 1))
    await say(app, "up")

    def forget(name):
        return invoke("sinks", "forget", name, env={"SPANJUDGE_DATABASE_URL": app.url})

    assert "did you mean 'out'?" in (await asyncio.to_thread(forget, "oot")).stderr
    assert "deleted: 1" in (await asyncio.to_thread(forget, "out")).stdout
    await say(app, "down")
    assert await waiting(app) == 0


async def test_an_error_shows_no_address_and_no_key(
    sqlite_app, open_destinations, receiver, caplog
):
    app = sqlite_app
    sinks = to(receiver, url=f"{receiver.url}/hunter2", api_key="hunter2")
    sending = await open_destinations(app, sinks=sinks)
    receiver.answer = lambda request: (401, f"{request.path} {request.headers}")
    await app.send(span(1, 1))
    await say(app, "up")
    await deliver(sending)

    assert (await destination_status(app)).last_error == "it answered 401 Unauthorized"
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("topology", "cause"),
    [
        ({"sinks": {"a": {"kind": "kafak"}}}, "sinks.a.kind: must be 'kafka'"),
        ({"sinks": {"a": {"kind": "otlp", "ulr": "http://b"}}}, "did you mean 'url'"),
        ({"sinks": {"a": {"kind": "kafka", "topic": "t"}}}, "needs cluster.brokers"),
        (
            {"kafka": {"brokers": "b:1"}, "sinks": {"a": {"kind": "kafka", "topic": "otlp_spans"}}},
            "the topic that spans are read from",
        ),
        ({"webhooks": {"a": {"format": "slack"}}}, "give one of url and url_env"),
    ],
)
def test_a_slip_in_the_topology_is_named(tmp_path, topology, cause):
    with pytest.raises(ConfigError, match=cause):
        load_topology(write_yaml(tmp_path, topology), {})
