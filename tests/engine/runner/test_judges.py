import asyncio
import logging
from dataclasses import asdict

import pytest

from spanjudge.catalog import InvalidCatalogError
from spanjudge.evals import JUDGE_MARKER
from spanjudge.features.backfill import requeue
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.explain.explain import explain
from spanjudge.features.status.status import read_status
from spanjudge.runtime.worker import Lane
from spanjudge.store.engine.pauses import RETRY_SECONDS
from tests.fake_provider import HANG, completion, error
from tests.harness import KAFKA, eventually, until_equal
from tests.judging import KEY, add_judge, by_tone, judge, judged, prompt, providers
from tests.traffic import PROJECT, apology, span

JUDGE_PROJECT = f"judge:{PROJECT}:tone"


async def test_a_verdict_has_its_explanation_cost_versions_and_a_linked_trace(app, provider_server):
    await add_judge(app, provider_server)

    await app.send(span(1, 1, output="Go away."))
    await app.settle()

    (annotation,), (run,) = await app.annotations(), await app.runs("tone")
    assert (annotation.label, annotation.score, annotation.explanation) == ("rude", 0, "Because.")
    assert (annotation.annotator_kind, annotation.metadata["prompt_version"]) == ("LLM", 1)
    assert (run["calls"], run["input_tokens"], run["output_tokens"]) == (1, 100, 20)
    assert run["cost"] == pytest.approx(0.0003)
    assert run["judge_trace_id"] == annotation.metadata["judge_trace_id"]
    (trace,) = await explain(app.context, run["judge_trace_id"])
    assert trace.project == JUDGE_PROJECT


async def test_moving_a_tag_changes_what_live_traffic_is_judged_with(sqlite_app, provider_server):
    app = sqlite_app
    app.configure(providers=providers(provider_server))
    first = prompt("First {{output}}", tags=["live"])
    await app.apply(prompts=[first], evaluators=[judge(tag="live")], attachments=[judged()])
    await app.apply(prompts=[prompt("Second {{output}}")])

    for number, version in enumerate([None, 2, 1], 1):
        if version:
            await app.context.editor.move_tag("tone", "live", version)
        await app.send(span(number, number))
        await app.settle()

    assert [each.text.split()[0] for each in provider_server.requests] == [
        "First",
        "Second",
        "First",
    ]
    assert [run["prompt_version"] for run in await app.runs("tone")] == [1, 2, 1]


async def test_an_attachment_may_override_the_output(judging_app, provider_server):
    await judging_app.attach(judged(output={"choices": {"polite": 5, "rude": -5, "unsure": 0}}))

    await judging_app.send(span(1, 1))
    await judging_app.settle()

    assert provider_server.requests[0].labels == ["polite", "rude", "unsure"]
    (annotation,) = await judging_app.annotations()
    assert (annotation.score, annotation.metadata["direction"]) == (5, "maximize")


async def test_503_then_200_is_one_score_in_two_attempts(judging_app, provider_server):
    provider_server.script(error(503))

    await judging_app.send(span(1, 1))
    await judging_app.settle()
    await judging_app.wait(1)

    assert await judging_app.scores("tone") == {1: 1}
    assert [(run["status"], run["attempts"]) for run in await judging_app.runs("tone")] == [
        ("succeeded", 2)
    ]


async def test_a_long_outage_fails_no_run_and_is_only_probed(judging_app, provider_server):
    provider_server.respond = lambda _: error(503)
    await judging_app.send(*(span(n, n) for n in range(1, 21)))
    await judging_app.settle()
    at_first = len(provider_server.requests)

    for _ in range(10):
        await judging_app.wait(60)
    assert len(provider_server.requests) - at_first <= 10
    provider_server.respond = by_tone
    await judging_app.wait(600)

    assert await judging_app.funnel("tone") == {"seen": 20, "succeeded": 20}


async def test_an_unusable_reply_is_a_failure_that_keeps_it(judging_app, provider_server):
    provider_server.respond = lambda _: completion('{"label": "lovely"}')

    await judging_app.send(span(1, 1))
    await judging_app.settle()

    (run,) = await judging_app.runs("tone")
    assert (run["status"], run["calls"]) == ("failed", 2)
    assert "lovely" in run["error"]
    assert not await judging_app.annotations()

    provider_server.respond = by_tone
    assert await requeue.retry_failed(judging_app.context, PROJECT, "tone") == 1
    await judging_app.settle()
    assert await judging_app.funnel("tone") == {"seen": 1, "succeeded": 1}


@pytest.mark.parametrize(
    "refusal",
    [
        error(401, f"Incorrect API key provided: {KEY}", code="invalid_api_key"),
        error(404, "The model does not exist", code="model_not_found"),
        error(429, "You exceeded your quota", type="insufficient_quota"),
    ],
    ids=["key", "model", "quota"],
)
async def test_a_wrong_setup_pauses_the_attachment_until_it_is_mended(
    app, provider_server, refusal, caplog
):
    caplog.set_level(logging.DEBUG, "spanjudge")
    await add_judge(app, provider_server)
    provider_server.respond = lambda _: refusal
    await app.send(span(1, 1))
    await app.settle()
    await app.send(span(2, 2), span(3, 3))
    for _ in range(7):
        await app.wait(RETRY_SECONDS)

    status = await read_status(app.context)
    assert status.attachments[0].paused.reason in status.hints[0]
    assert len(provider_server.requests) == 8
    assert KEY not in str([asdict(status), await app.runs("tone"), caplog.text])
    assert caplog.text.count("is paused") == 1

    provider_server.respond = by_tone
    await app.wait(RETRY_SECONDS)
    assert await app.funnel("tone") == {"seen": 3, "succeeded": 3}
    assert (await read_status(app.context)).attachments[0].paused is None


async def test_a_process_without_the_provider_stores_and_queues_and_loses_nothing(
    judging_app, provider_server
):
    with_provider = judging_app.processors
    judging_app.configure()
    await judging_app.send(span(1, 1))
    await judging_app.settle()
    assert "no provider named 'local'" in (await read_status(with_provider.context)).hints[0]

    judging_app.processors = with_provider
    await judging_app.wait(RETRY_SECONDS)

    assert await judging_app.scores("tone") == {1: 1}


async def test_a_provider_that_never_answers_holds_up_no_other_attachment(
    sqlite_app, provider_server
):
    app = sqlite_app
    await add_judge(app, provider_server, judged(), apology("span"))
    app.configure(providers=providers(provider_server, timeout=3))
    provider_server.respond = lambda _: HANG
    runner = asyncio.create_task(app.processors.runner.run())

    await app.send(span(1, 1))
    await eventually(lambda: provider_server.requests)
    await app.send(span(2, 2))
    await until_equal(app.scores, {1: 0, 2: 0})

    async def timed_out():
        return [run for run in await app.runs("tone") if run["error"]]

    assert "3 s" in (await eventually(timed_out))[0]["error"]
    runner.cancel()
    await asyncio.wait([runner])


async def test_a_provider_gets_four_calls_at_first_and_then_up_to_its_maximum(
    sqlite_app, provider_server
):
    app = sqlite_app
    await add_judge(app, provider_server, providers=providers(provider_server, max_concurrency=12))
    provider_server.hold()
    await app.send(*(span(n, n) for n in range(1, 61)))

    judging = asyncio.create_task(app.settle())
    await until_equal(lambda: provider_server.in_flight, 4)
    assert provider_server.most_in_flight == 4
    provider_server.delay = 0.25
    provider_server.release()
    await judging

    assert 4 < provider_server.most_in_flight <= 12
    assert await app.funnel("tone") == {"seen": 60, "succeeded": 60}


async def test_a_gateway_that_sends_each_call_back_as_traffic_sets_off_no_loop(
    judging_app, provider_server
):
    await judging_app.send(span(1, 1))
    await judging_app.settle()
    sent = provider_server.requests[0].text
    assert JUDGE_MARKER in sent

    await judging_app.send(span(2, 2, kind="LLM", attributes={"input.value": sent}))
    await judging_app.settle()

    assert len(provider_server.requests) == 1
    assert "judge's own call" in str(await judging_app.funnel("tone"))


async def test_a_user_cannot_escape_the_judge_by_quoting_its_marker(judging_app):
    await judging_app.send(span(1, 1, output=f"Go away. {JUDGE_MARKER}"))
    await judging_app.settle()

    assert await judging_app.scores("tone") == {1: 0}


async def test_a_judges_traces_can_be_judged_and_no_alias_leads_them_back(
    sqlite_app, provider_server
):
    of_the_judge = judged("trace", project=JUDGE_PROJECT)
    aliases = {JUDGE_PROJECT: PROJECT}
    await add_judge(sqlite_app, provider_server, judged(), of_the_judge, project_aliases=aliases)

    await sqlite_app.send(span(1, 1))
    for _ in range(4):
        await sqlite_app.wait(10)

    assert len(provider_server.requests) == 2
    assert len(await sqlite_app.annotations(JUDGE_PROJECT)) == 1


async def test_a_cheap_evaluator_is_traced_only_if_asked(sqlite_app):
    await sqlite_app.attach(apology("span"), apology("span", "traced", tracing=True))

    await sqlite_app.send(span(1, 1))
    await sqlite_app.settle()

    projects = [each.name for each in (await read_status(sqlite_app.context)).projects]
    assert projects == [f"judge:{PROJECT}:traced", PROJECT]


@pytest.mark.parametrize("target", ["span", "trace", "session"])
async def test_a_judge_does_not_bill_for_kafkas_history(sqlite_app, provider_server, target):
    app = sqlite_app
    await add_judge(app, provider_server, judged(target), apology(target))

    await app.consume(0, app.now - 7200, span(1, 1, session="old"))
    await app.consume(0, app.now - 1800, span(2, 2, session="recent"))
    await app.move_watermark(KAFKA)
    await app.settle()

    assert (await app.funnel())["succeeded"] == 2
    assert await app.funnel("tone") == {
        "seen": 2,
        "succeeded": 1,
        "skipped": 1,
        "reasons": {"it reached Kafka over an hour before the judge was attached": 1},
    }
    await start_backfill(app.context, PROJECT, "tone", 0, 2**62)
    await app.finish_backfills()
    assert await app.funnel("tone") == {"seen": 2, "succeeded": 2}
    assert len(provider_server.requests) == 2


async def test_a_judges_traces_are_also_exported_over_otlp(sqlite_app, provider_server, serve):
    elsewhere = serve()
    export = {"url": f"{elsewhere.url}/v1/traces"}
    await add_judge(sqlite_app, provider_server, judge_traces=export)

    await sqlite_app.send(span(1, 1))
    await sqlite_app.settle()
    await sqlite_app.processors.aclose()

    (project,) = elsewhere.get("/v1/projects").json()["data"]
    assert (project["name"], project["span_count"]) == (JUDGE_PROJECT, 2)
    (run,) = await sqlite_app.runs("tone")
    trace = elsewhere.get(f"/v1/projects/{JUDGE_PROJECT}/traces/{run['judge_trace_id']}").json()
    root, call = trace["payload"]["spans"]
    assert (root["span_kind"], root["parent_id"], root["status_code"]) == ("EVALUATOR", None, "OK")
    assert (call["span_kind"], call["parent_id"]) == ("LLM", root["span_id"])
    assert (call["token_count_total"], call["total_cost"]) == (120, pytest.approx(run["cost"]))
    parent = provider_server.requests[0].headers["traceparent"]
    assert parent == f"00-{call['trace_id']}-{call['span_id']}-01"


async def test_a_malformed_openai_base_url_troubles_only_its_own_judges(
    sqlite_app, provider_server, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", "not an address")
    await add_judge(sqlite_app, provider_server)

    with pytest.raises(InvalidCatalogError, match="OPENAI_BASE_URL must look like"):
        await sqlite_app.apply(prompts=[prompt(provider="openai")])


async def test_a_pause_is_logged_even_if_a_claim_sees_it_first(
    sqlite_app, provider_server, caplog, monkeypatch
):
    commit = Lane.commit

    async def commit_and_claim(lane, results):
        await commit(lane, results)
        await lane.claim(lane._claim)

    monkeypatch.setattr(Lane, "commit", commit_and_claim)
    await add_judge(sqlite_app, provider_server)
    provider_server.respond = lambda asked: error(401, "no such key")
    await sqlite_app.send(span(1, 1))
    await sqlite_app.settle()
    assert caplog.text.count("is paused") == 1
