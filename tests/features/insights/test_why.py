"""`why` on traffic that went through intake."""

import asyncio
import json
import random
import re
import time
from functools import partial
from itertools import count

import pytest

from spanjudge.features.feedback.posting import post_feedback
from spanjudge.features.insights import drivers, sampling, target_reading, themes
from spanjudge.features.insights.why import WhyQuery, read_drivers, read_themes
from spanjudge.features.retention import erasing
from spanjudge.features.retention.subjects import find_subject
from spanjudge.otlp.decode import decode_protobuf
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store.columns import utc
from spanjudge.store.features.early_feedback import Feedback
from tests.clients import client_for
from tests.commands import invoke
from tests.features.insights.simulation import named
from tests.traffic import PROJECT, ExportTraceServiceRequest, apology, request, span

HOUR = 3600
_numbers = count(1)


def turn(app, fails, ago=600, session=None, **attributes):
    start = int((app.now - ago) * 1e9)
    times = {"start_time_unix_nano": start, "end_time_unix_nano": start + 10**8}
    more = {"attributes": attributes, "session": session}
    return span(next(_numbers), 1, output="sorry" if fails else "fine", **times, **more)


async def send(app, spans, version="1.4"):
    built = ExportTraceServiceRequest.FromString(request(*spans))
    built.resource_spans[0].resource.attributes.add(
        key="service.version"
    ).value.string_value = version
    await app.processors.intake.receive(lambda: decode_protobuf(built.SerializeToString()))


def asking(app, name="sorry", **more):
    return WhyQuery(name=name, since=utc(app.now - HOUR), until=utc(app.now), **more)


async def why(app, name="sorry", **more):
    return await read_drivers(app.context, PROJECT, asking(app, name, **more))


async def draw(app, size):
    async with app.database.read() as tx:
        plan = await sampling.plan_samples(tx, app.context.catalog.latest, PROJECT, asking(app))
        return await sampling.draw_samples(tx, plan, size)


async def rate(app, spans, name="stars", kind="trace", **fields):
    """Posts feedback. Each of `fields` maps whether the span apologises to a value."""
    entries = []
    for each in spans:
        fails = b"sorry" in each.SerializeToString()
        said = {key: values[fails] for key, values in fields.items()}
        said |= {"name": name, "annotator_kind": "HUMAN", "identifier": ""}
        entries.append(Feedback(kind, each.trace_id.hex(), said))
    await post_feedback(app.context, entries)


async def two_plans(app, key="plan", bad="free", judged=True, **attachment):
    """A quarter of the traffic has the bad value, and most of that fails."""
    await app.attach(apology("trace", **attachment)) if judged else None
    spans = [turn(app, n % 5 != 0, **{key: bad}) for n in range(30)]
    spans += (turn(app, n % 30 == 0, **{key: "gold"}) for n in range(90))
    await send(app, spans)
    await app.wait(60)
    return spans


async def test_a_release_that_fails_for_one_plan_is_found_with_nothing_declared(app, client):
    await app.attach(apology("trace"))
    rng, failing = random.Random(1), set()
    for version, ago in (("1.4", HOUR + 600), ("1.4", 600), ("1.5", 600)):
        spans = []
        for n in range(120):
            plan = ("free", "gold", "team")[n % 3]
            is_cause = (version, plan) == ("1.5", "team")
            fails = rng.random() < (0.8 if is_cause else 0.05)
            noise = {"region": rng.choice("abc"), "user.id": f"u{rng.randrange(40)}"}
            spans.append(turn(app, fails, ago, metadata=json.dumps({"plan": plan}), **noise))
            failing |= {spans[-1].trace_id.hex()} if fails and is_cause else set()
        await send(app, spans, version)
    await app.wait(60)

    times = {"since": utc(app.now - HOUR).isoformat(), "until": utc(app.now).isoformat()}
    path = f"/v1/projects/{PROJECT}/series/drivers"
    report = (await client.get(path, params={"name": "sorry"} | times)).raise_for_status().json()
    (driver,) = report["drivers"]
    assert driver["conditions"] == [
        {"key": "version", "value": "1.5", "aliases": []},
        {"key": "metadata.plan", "value": "team", "aliases": []},
    ]
    assert driver["inside"]["value"] == pytest.approx(len(failing) / 40)
    assert driver["inside"]["low"] > driver["outside"]["high"]
    assert (driver["traffic_share"], driver["change"]) == (pytest.approx(1 / 6), "new")
    assert {each["trace_id"] for each in driver["failures"]} == failing
    assert driver["filter"] == "version == '1.5' and metadata['plan'] == 'team'"
    assert driver["where"] is None
    assert "above 0.5" in report["rule"]
    assert "The rarer result" in report["rule"]
    assert "associations" in report["summary"]

    (within,) = (await why(app, where=["version:1.5"])).drivers
    assert named(within) == {"metadata.plan": "team"}
    assert (await why(app, where=["version:1.4"])).summary.startswith("Nothing stands out")


async def test_a_sample_is_bounded_stable_and_stands_for_the_whole(app):
    await two_plans(app)
    drawn = (await draw(app, size := sampling.SampleSize(30, 25))).current
    assert (len(drawn.failures), len(drawn.passes), drawn.failure_weight) == (27, 25, 27)
    assert drawn.total_weight == pytest.approx(120, rel=0.35)
    assert (await draw(app, size)).current == drawn


async def test_verdicts_count_by_their_sampling_rate(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace", sampling_rate=0.25))
    await send(app, [turn(app, False, plan="gold") for _ in range(400)])
    await app.wait(60)
    await app.attach(apology("trace"))
    await send(app, [turn(app, True, plan="free") for _ in range(40)])
    await app.wait(60)
    (driver,) = (await why(app)).drivers
    assert driver.traffic_share == pytest.approx(40 / 440, rel=0.25)


@pytest.mark.parametrize(
    ("fields", "label", "rule"),
    [
        ({"score": (5, 2)}, "", "a score below 3.5"),
        ({"score": (1, 0)}, "", "a score below 0.5"),
        ({"score": (0, 1), "label": ("safe", "toxic")}, "", "a score above 0.5"),
        ({"label": ("up", "down")}, "", "the label 'down'"),
        ({"label": ("correct", "vague")}, "", "any label but 'correct'"),
        ({"label": ("blue", "red")}, "", "the label 'red', since the rarest"),
        ({"label": (None, "Red"), "score": (1, 1)}, "red", "the label 'Red'"),
    ],
)
async def test_feedback_has_a_bad_side_and_the_report_says_which(app, fields, label, rule):
    await rate(app, await two_plans(app, judged=False), **fields)
    report = await why(app, "stars", label=label)
    assert rule in report.rule
    assert report.failure_rate.value == pytest.approx(27 / 120)
    assert [named(each) for each in report.drivers] == [{"plan": "free"}]


async def test_the_bad_side_can_be_given(sqlite_app):
    await two_plans(sqlite_app)
    for given in ({"bad": "low"}, {"bad": "low", "label": "true"}):
        assert named((await why(sqlite_app, **given)).drivers[0]) == {"plan": "gold"}


async def test_a_wrong_name_or_label_is_named_and_an_empty_range_is_no_error(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace", output={"choices": {"true": 0, "false": 1}}))
    with pytest.raises(NotFoundError, match="did you mean 'sorry'"):
        await why(app, "sory")
    with pytest.raises(NotFoundError, match="its source is attachment:sorry"):
        await why(app, source="HUMAN")
    with pytest.raises(InvalidRequestError, match="did you mean 'true'"):
        await why(app, label="tru")
    with pytest.raises(ValueError, match="must not overlap"):
        asking(app, baseline_until=utc(app.now))
    assert (await why(app)).summary == "There are no scores in this range."


async def test_an_empty_slice_says_why_it_is_empty(sqlite_app):
    app = sqlite_app
    await two_plans(app)
    assert "with version:1.4.0" in (await why(app, where=["version:1.4.0"])).summary
    undeclared = await why(app, where=["metadata.plan:free"])
    assert "Add 'plan' under projects.shop.metadata_keys" in undeclared.summary


@pytest.mark.parametrize(("target", "level"), [("span", "span"), ("span", "session")])
async def test_the_judged_span_is_examined_wherever_its_verdict_went(sqlite_app, target, level):
    app = sqlite_app
    await app.attach(apology(target, annotate=level))
    plans = ["free"] * 20 + ["gold"] * 60
    await send(app, [turn(app, x == "free", session=f"s{n}", plan=x) for n, x in enumerate(plans)])
    await app.wait(60)
    (driver,) = (await why(app)).drivers
    assert (named(driver), driver.target) == ({"plan": "free"}, "span")


async def test_a_judged_span_is_explained_by_another_span_of_its_trace(sqlite_app):
    app = sqlite_app
    await app.attach(apology("span", filter="parent_id is None"))
    for index in ["old"] * 20 + ["new"] * 60:
        root = turn(app, index == "old")
        await send(
            app, [root, span(int.from_bytes(root.trace_id), 2, 1, attributes={"index": index})]
        )
    await app.wait(60)
    (driver,) = (await why(app)).drivers
    assert driver.filter == "any(s.attributes['index'] == 'old' for s in trace.spans)"


async def test_the_turns_of_two_bad_sessions_are_no_evidence_even_if_no_span_is_read(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"))
    for version, sessions in (("1.4", range(2, 12)), ("1.5", range(2))):
        await send(
            app, [turn(app, n < 2, session=f"s{n}") for n in sessions for _ in range(10)], version
        )
    await app.wait(60)
    _, now, before = await draw(app, sampling.SampleSize())
    assert (await drivers.find_drivers(app.context, now, before, max_bytes=0)).drivers == []


async def test_a_mask_hides_a_value_wherever_it_would_be_shown(sqlite_app):
    app = sqlite_app
    await rate(app, await two_plans(app, "owner", "ada@example.com", mask=True), score=(1, 0))
    for name in ("sorry", "stars"):
        report = await why(app, name)
        assert named(report.drivers[0]) == {"owner": "[email 1]"}
        assert "ada@" not in repr(report)


async def test_a_secret_is_never_shown(sqlite_app):
    await two_plans(sqlite_app, "app.api_key", "open-sesame")
    report = await why(sqlite_app)
    assert report.drivers
    assert "sesame" not in repr(report)


async def test_dimensions_are_left_when_the_spans_have_expired(sqlite_app):
    app = sqlite_app
    await two_plans(app, "user.id", "ada")
    app.configure(retention={"spans": "1h"})
    app.now += 3 * HOUR
    await app.processors.sweeper.step()
    query = WhyQuery(name="sorry", since=utc(app.now - 5 * HOUR), until=utc(app.now))
    report = await read_drivers(app.context, PROJECT, query)
    assert report.without_spans == report.examined == 120
    assert [each.where for each in report.drivers] == [["user:ada"]]


async def test_reading_stops_at_its_limit_and_those_read_stand_for_the_rest(
    sqlite_app, monkeypatch
):
    app = sqlite_app
    await two_plans(app)
    monkeypatch.setattr(target_reading, "_TARGETS_AT_ONCE", 70)
    _, now, before = await draw(app, sampling.SampleSize())
    found = await drivers.find_drivers(app.context, now, before, max_bytes=1)
    assert (found.examined, found.without_spans) == (120, 50)
    (driver,) = found.drivers
    overall = driver.traffic_share * driver.inside.value / driver.failure_share
    assert overall == pytest.approx(27 / 120) == found.failure_rate.value


async def test_asking_again_reads_no_span_until_a_score_comes_or_is_erased(sqlite_app, monkeypatch):
    app, read, real = sqlite_app, [], drivers.read_properties
    await two_plans(app)
    monkeypatch.setattr(drivers, "read_properties", lambda *x: read.append(1) or real(*x))
    first, second = await asyncio.gather(why(app), why(app))
    app.now += 5
    assert first.drivers == second.drivers == (await why(app)).drivers
    assert len(read) == 120

    erased = first.drivers[0].failures[0].trace_id
    await erasing.erase(app.context, await find_subject(app.context, "trace", erased, PROJECT))
    assert erased not in repr(await why(app))
    await send(app, [turn(app, True, plan="free")])
    await app.wait(60)
    assert (await why(app)).examined == 120


async def test_only_a_few_searches_may_wait(sqlite_app, monkeypatch):
    app, opened, real = sqlite_app, asyncio.Event(), drivers.read_payloads
    await two_plans(app)

    async def held(*arguments):
        await opened.wait()
        return await real(*arguments)

    monkeypatch.setattr(drivers, "read_payloads", held)
    times = {"since": utc(app.now - HOUR).isoformat(), "until": utc(app.now).isoformat()}
    async with client_for(app) as client:

        def ask(number):
            asked = {"name": "sorry", "where": f"version:{number}"} | times
            return client.get(f"/v1/projects/{PROJECT}/series/drivers", params=asked)

        asking = [asyncio.create_task(ask(number)) for number in range(7)]
        (refused,), waiting = await asyncio.wait(asking, timeout=30, return_when="FIRST_COMPLETED")
        assert refused.result().status_code == 429
        opened.set()
        assert {each.status_code for each in await asyncio.gather(*waiting)} == {200}
        assert (await ask(8)).status_code == 200


def run_why(app, *arguments):
    command = ("why", "--project", PROJECT, *arguments)
    return asyncio.to_thread(invoke, *command, env={"SPANJUDGE_DATABASE_URL": app.url})


async def test_the_command_prints_drivers_without_the_extra_and_says_why_not_themes(
    sqlite_app, monkeypatch
):
    monkeypatch.setattr(themes, "find_spec", lambda _: None)
    app, run = sqlite_app, partial(run_why, sqlite_app)
    app.now = time.time() - 30 * 24 * HOUR
    await two_plans(app, bad="free\x1b[31m")

    text = await run("sorry")
    assert "1. Where plan is free\\x1b[31m, 80% fail, against 3.3% elsewhere." in text.stdout
    assert "spanjudge[insights]" in text.stdout.splitlines()[-1]
    printed = json.loads((await run("sorry", "--json", "--since", "31d")).stdout)
    assert (printed["themes"], printed["themes_note"]) == ([], text.stdout.splitlines()[-1])
    (driver,) = printed["drivers"]
    assert (driver["conditions"][0]["key"], driver["inside"]["value"]) == ("plan", 0.8)
    for wrong in (["sory"], ["sorry", "--until", "soon"], ["sorry", "--where", "plan"]):
        result = await run(*wrong)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr


async def test_themes_come_from_the_command_and_from_their_own_route(
    sqlite_app, embedding_model, monkeypatch
):
    app = sqlite_app
    app.now = time.time()
    spans = await two_plans(app, judged=False)
    await rate(app, spans[:30], score=(1, 0), explanation=(None, "The reply is in German."))
    await rate(app, spans[30:], score=(1, 0), explanation=(None, "The search tool timed out."))
    printed = json.loads((await run_why(app, "stars", "--json")).stdout)
    sizes = [(each["count"], len(each["trace_ids"])) for each in printed["themes"]]
    assert sizes == [(24, 24), (3, 3)]
    assert "1. The reply is in German: 24 in the sample" in (await run_why(app, "stars")).stdout

    with monkeypatch.context() as patched:  # This answer must not be kept.
        patched.setattr(themes, "find_spec", lambda _: None)
        assert not (await read_themes(app.context, PROJECT, asking(app, "stars"), "input")).themes
    async with client_for(app) as client:
        asked = {"name": "stars", "since": "1h", "by": "input"}
        answer = await client.get(f"/v1/projects/{PROJECT}/series/themes", params=asked)
    assert [(x["title"], x["count"]) for x in answer.json()["themes"]] == [
        ("Where is my order", 27)
    ]


async def test_the_command_says_when_it_changed_and_looks_before_that_for_its_baseline(sqlite_app):
    app = sqlite_app
    app.now = time.time()
    await app.attach(apology("trace"))
    await send(app, [turn(app, n % 20 == 0, 2 * HOUR + n * 20) for n in range(200)])
    await send(app, [turn(app, n % 2 == 0, 2 * HOUR - n * 35) for n in range(1, 200)], "1.5")
    await app.wait(60)
    asked = ("sorry", "--since", "1h", "--themes-by", "none")
    assert "Version 1.5 began at" in (await run_why(app, *asked)).stdout
    printed = json.loads((await run_why(app, *asked, "--json")).stdout)
    assert [(x["where"], x["change"]) for x in printed["drivers"]] == [(["version:1.5"], "new")]
    async with client_for(app) as client:
        path = f"/v1/projects/{PROJECT}/series/change?name=sorry&since=1h"
        assert (await client.get(path)).json()["release"] == printed["change"]["release"]

    whole = (await run_why(app, "sorry", "--themes-by", "none")).stdout
    since = re.search(r"since then, use --since (\S+)", whole)[1]
    assert "and it is new" in (await run_why(app, "sorry", "--since", since, *asked[3:])).stdout


async def test_a_range_with_a_recovery_is_explained_by_the_fault_before_it(sqlite_app):
    app = sqlite_app
    app.now = time.time()
    await app.attach(apology("trace", output={"direction": "minimize"}))
    for version, ago, every in (("1.4", 3 * HOUR, 20), ("1.5", 2 * HOUR, 2), ("1.6", HOUR, 20)):
        await send(app, [turn(app, n % every == 0, ago - n * 17) for n in range(200)], version)
    await app.wait(60)
    during = (await run_why(app, "sorry", "--since", "150m", "--themes-by", "none")).stdout
    assert re.search(r"rose from .*\n.*Version 1.5 began .*\n.*It got better again", during)
    after = (await run_why(app, "sorry", "--since", "30m", "--themes-by", "none")).stdout
    assert "Version 1.6 began" in after


async def test_an_instance_id_is_not_shown_as_an_alias(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"))
    for version, region in (("1.4", "north"), ("1.5", "south")):
        own = {"service.instance.id": f"id-{region}", "region": region}
        await send(app, [turn(app, version == "1.5", **own) for _ in range(40)], version)
    await app.wait(60)
    (condition,) = (await why(app)).drivers[0].conditions
    sentence = "The cases where version is 1.5 are also those where region is south."
    assert condition.alias_sentence() == sentence
