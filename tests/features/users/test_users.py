"""Users and versions: on annotations, in searches, on a user's page, and in older traces."""

import itertools
import random
import re

import pytest
from sqlalchemy import text

from spanjudge.engine.intake.assembly import add_spans
from spanjudge.extraction import TracePayload
from spanjudge.features.feedback.posting import Feedback, post_feedback
from spanjudge.features.users.older_traces import index_older_traces
from spanjudge.otlp.decode import decode_protobuf
from spanjudge.otlp.split import spans_of
from spanjudge.store.engine.annotations import AnnotationFilter
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.features import search
from tests.clients import client_for
from tests.stored import forget_dimensions
from tests.traffic import PROJECT, apology, request, span, span_id, trace_id

HERE = f"/v1/projects/{PROJECT}"


def raw(*spans, scope="", **resource):
    decoded = decode_protobuf(request(*spans)).request
    decoded.resource_spans[0].scope_spans[0].scope.name = scope
    for key, value in resource.items():
        decoded.resource_spans[0].resource.attributes.add(key=key).value.string_value = value
    return spans_of(decoded)


def by(user, trace, number=1, parent=None, **more):
    return span(trace, number, parent, attributes={"user.id": user}, **more)


async def send(app, *spans, **resource):
    decoded = decode_protobuf(request(*spans))
    for key, value in resource.items():
        decoded.request.resource_spans[0].resource.attributes.add(
            key=key
        ).value.string_value = value
    await app.processors.intake.receive(lambda: decoded)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, "u-1") for key in ("user.id", "enduser.id", "langfuse.user.id", "app.user_id")),
        ("traceloop.association.properties.user_id", "u-1"),
        ("ai.telemetry.metadata.userId", "u-1"),
        ("langsmith.metadata.user_id", "u-1"),
        ("mlflow.trace.user", '"u-1"'),
        ("metadata", '{"tier": "pro", "user_id": "u-1"}'),
    ],
)
@pytest.mark.parametrize("parent", [None, 1])
def test_the_user_is_found_on_any_span_under_any_usual_key(key, value, parent):
    assert TracePayload(raw(span(1, 2, parent, attributes={key: value})))["user_id"] == "u-1"


def test_the_version_comes_from_the_resource_or_from_a_release_key():
    released = {"langfuse.release": "r7", "langfuse.environment": "staging"}
    child = raw(span(1, 2, 1, attributes=released), scope="langfuse-sdk")
    root = span(1, 1, attributes=released)

    for spans in (raw(root), [*raw(span(1, 1)), *child]):
        assert (
            TracePayload(spans).dimensions.items()
            >= {"version": "r7", "environment": "staging"}.items()
        )
    assert TracePayload(raw(root, **{"service.version": "1.5"}))["version"] == "1.5"
    assert TracePayload(raw(span(1, 1)))["version"] is None


@pytest.mark.parametrize("seed", range(40))
def test_a_trace_row_has_the_payloads_dimensions_in_any_order_of_batches(seed):
    rng, spans = random.Random(seed), []

    def some(*keys):
        return {key: rng.choice("abc") for key in keys if rng.random() < 0.4}

    for group in range(3):
        own = [
            span(
                1,
                number,
                rng.choice([None, 1, 1, 1, 2]),
                attributes=some("user.id", "langfuse.release"),
                start_time_unix_nano=rng.randint(1, 3),
            )
            for number in range(group * 3 + 1, group * 3 + 4)
        ]
        resource = some("service.version", "deployment.environment", "user.id")
        spans += raw(*own, scope=rng.choice(["", "langfuse-sdk"]), **resource)
    payload = TracePayload(list(spans))
    rng.shuffle(spans)
    row = TraceRow(project=PROJECT, trace_id=bytes(16))
    for start, end in itertools.pairwise([0, *sorted(rng.sample(range(1, 9), 3)), 9]):
        add_spans(row, spans[start:end], ())

    stored = (row.service, row.environment, row.version, row.user_id)
    assert stored == tuple(
        map(payload.dimensions.get, ("service", "environment", "version", "user"))
    )


async def test_verdicts_and_feedback_have_the_version_the_user_and_any_declared_attribute(app):
    app.configure(projects={PROJECT: {"metadata_keys": ["plan", "app.tier", "cloud.region"]}})
    await app.attach(*(apology(target, target) for target in ("span", "trace", "session")))
    root = by("u-1", 1, session="chat", metadata={"plan": "yearly"})
    child = span(1, 2, 1, attributes={"app.tier": "gold"})
    await send(app, root, child, **{"service.version": "1.5", "cloud.region": "north"})
    await app.wait(300)
    said = {"name": "thumbs", "identifier": "", "annotator_kind": "HUMAN", "label": "up"}
    await post_feedback(
        app.context, [Feedback("trace", trace_id(1), said), Feedback("span", span_id(2), said)]
    )

    found = await app.annotations()
    assert len(found) == 6
    assert {(each.version, each.user_id) for each in found} == {("1.5", "u-1")}
    declared = {"plan": "yearly", "app.tier": "gold", "cloud.region": "north"}
    assert [x.dimensions for x in found if x.target_type != "span"] == [declared] * 3


async def test_a_root_that_comes_during_the_call_gives_its_user_to_the_verdict_on_a_span(app):
    await app.attach(apology("span", filter="span_kind == 'LLM'"))
    await app.send(span(1, 2, 1, kind="LLM"))

    async def send_root(_):
        await app.send(by("u-1", 1))

    app.contains.before_call = send_root
    await app.settle()

    assert [each.user_id for each in await app.annotations()] == ["u-1"]


async def test_a_root_that_comes_after_the_verdict_on_a_span_gives_it_its_user(app):
    await app.attach(apology("span", filter="span_kind == 'LLM'"))
    await app.send(span(1, 2, 1, kind="LLM"), span(2, 3, 4, kind="LLM"))
    await app.settle()
    await app.send(by("u-1", 1))

    assert {int(x.span_id, 16): x.user_id for x in await app.annotations()} == {2: "u-1", 3: None}


async def test_a_users_traces_and_sessions_are_searched_listed_and_exported(app):
    long_id = "x" * 300
    await app.attach(apology("trace"))
    turns = [by("other", 1, session="shared"), by("a/b", 2, session="shared", output="sorry")]
    turns += [by("a/b", 3, session="own", error=True), by(long_id + "1", 4), by(long_id + "2", 5)]
    await send(app, *turns, **{"service.version": "it's 1"})
    await app.wait(10)

    async with client_for(app) as client:

        async def listed(what, user):
            return (await client.get(f"{HERE}/{what}", params={"user": user})).json()["data"]

        assert [x["id"] for x in await listed("traces", "a/b")] == [trace_id(3), trace_id(2)]
        assert [x["id"] for x in await listed("sessions", "a/b")] == ["own", "shared"]
        assert [x["id"] for x in await listed("traces", long_id + "1")] == [trace_id(4)]
        assert [x["version"] for x in await listed("annotations", "a/b")] == ["it's 1"] * 2
        exported = (await client.get(f"{HERE}/traces.csv", params={"user": "other"})).text
        assert ',"user_id","version",' in exported
        assert ""","other","it's 1",""" in exported

        user = (await client.get(f"{HERE}/users/a~2Fb")).json()
        assert (user["traces"], user["sessions"], user["traces_with_errors"]) == (2, 2, 1)
        ((own, everyone),) = [(x["own"], x["everyone"]) for x in user["scores"]]
        assert (own["score"]["value"], everyone["score"]["value"]) == (0.5, 0.2)
        assert (await client.get(f"{HERE}/users/nobody")).status_code == 404

        page = await client.get("/search", params={"q": "a/b"}, follow_redirects=True)
        assert page.url.path == f"/projects/{PROJECT}/users/a~2Fb"
        assert trace_id(2) in page.text
        assert trace_id(1) not in page.text


async def test_a_search_for_a_user_reads_the_index_of_users(sqlite_app):
    scan = search.TraceScan(PROJECT, "trace", AnnotationFilter(), 0, "u-1")
    query = search._newest_first(scan, search.TracePosition(2**62, 0))
    sql = query.compile(compile_kwargs={"literal_binds": True})
    async with sqlite_app.database.read() as tx:
        plan = " ".join(row[-1] for row in await tx.rows(text(f"EXPLAIN QUERY PLAN {sql}")))

    assert "INDEX traces_user" in plan
    assert "TEMP B-TREE" not in plan


async def test_traces_of_an_earlier_release_get_their_user_in_the_background(app):
    await app.attach(apology("trace"), apology("span", "each"))
    await app.send(by("u-1", 1), span(1, 2, 1), span(2, 3))
    await app.wait(10)
    await forget_dimensions(app)
    await app.send(by("a later child's", 1, 4, 1))

    assert await index_older_traces(app.context)
    assert not await index_older_traces(app.context)

    async with client_for(app) as client:
        assert (await client.get(f"{HERE}/users/u-1")).json()["traces"] == 1
    assert len(await app.annotations(user_id="u-1")) == 3


async def test_a_users_page_gives_shares_as_the_charts_do_even_for_labels_alone(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"))
    await app.send(by("u-1", 1, output="sorry"), by("u-1", 2), by("u-2", 3), by("u-2", 4))
    await app.wait(10)
    for number, label in enumerate(["down", "down", "down", "up"], 1):
        said = {"name": "thumbs", "identifier": "", "annotator_kind": "HUMAN", "label": label}
        await post_feedback(app.context, [Feedback("trace", trace_id(number), said)])

    async with client_for(app) as client:
        page = (await client.get(f"/projects/{PROJECT}/users/u-1")).text

    assert "thumbs: down" in page
    assert re.findall(r'"number">([\d.]+)%', page) == ["50", "25", "100", "75"]
