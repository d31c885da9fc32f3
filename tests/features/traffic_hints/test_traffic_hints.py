import json
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.features.explain.explain import explain
from spanjudge.features.preview.preview import attachment_to_preview, preview
from spanjudge.features.status.status import read_status
from spanjudge.features.traffic_hints import inspection
from spanjudge.otlp.decode import decode_protobuf
from tests.clients import client_for
from tests.commands import invoke
from tests.harness import KAFKA
from tests.pieces import call, records, unfinished
from tests.traffic import PROJECT, apology, request, span, span_id, trace_id

OPENAI_V2 = "opentelemetry.instrumentation.openai_v2"
CORPUS = Path(__file__).parents[2] / "corpus"


def scoped(scope, *spans):
    built = ExportTraceServiceRequest.FromString(request(*spans))
    own = built.resource_spans[0].scope_spans[0].scope
    own.name, _, own.version = scope.partition(" ")
    return built.SerializeToString()


async def send(app, *spans, scope=OPENAI_V2, wait=11):
    await app.processors.intake.receive(lambda: decode_protobuf(scoped(scope, *spans)))
    await app.wait(wait)


async def hints(app):
    status = await read_status(app.context, inspection_seconds=60)
    return [each for each in status.hints if each.startswith("Project ")]


def llm(trace, given=None, output=None, error=False, **attributes):
    attributes["input.value"] = given
    return span(trace, 1, kind="LLM", output=output, error=error, attributes=attributes)


def chat(role, *parts):
    return json.dumps([{"role": role, "parts": parts}])


@pytest.mark.parametrize(
    ("scope", "advice"),
    [
        (OPENAI_V2, "=SPAN_ONLY"),
        ("opentelemetry.util.genai.handler 1.3b0", "/v1/logs"),
        ("opentelemetry.instrumentation.genai.anthropic 1.3b0", "=SPAN_ONLY"),
        ("opentelemetry.instrumentation.vertexai", "=SPAN_ONLY"),
        ("opentelemetry.instrumentation.vertexai 0.62.4", "TRACELOOP_TRACE_CONTENT"),
        ("opentelemetry.instrumentation.openai.v1", "TRACELOOP_TRACE_CONTENT"),
        ("opentelemetry.instrumentation.botocore.bedrock-runtime 0.66b2", "=true. Content then"),
        ("ai", "recordInputs"),
        ("aiohttp", "Turn on its setting"),
        ("gcp.vertex.agent 2.17.1", "ADK_CAPTURE"),
    ],
)
async def test_status_names_the_library_and_its_setting(sqlite_app, scope, advice):
    await send(sqlite_app, call(1, 1), scope=scope)
    (hint,) = await hints(sqlite_app)
    assert repr(scope.split()[0]) in hint
    assert advice in hint


async def test_a_library_is_known_by_its_attributes_where_the_app_names_the_scope(sqlite_app):
    await send(sqlite_app, llm(1, **{"haystack.component.type": "ChatGenerator"}), scope="shop")
    assert "HAYSTACK_CONTENT_TRACING_ENABLED" in (await hints(sqlite_app))[0]


async def test_a_question_on_the_root_does_not_hide_that_the_calls_have_nothing(sqlite_app):
    await send(sqlite_app, span(1, 1, output=None), call(1, 2, 1), scope="haystack")
    assert len(await hints(sqlite_app)) == 1


def test_what_strands_writes_in_place_of_content_is_not_judged(tmp_path):
    sent = call(1, 1)
    for name, key in (("gen_ai.user.message", "content"), ("gen_ai.choice", "message")):
        sent.events.add(name=name).attributes.add(key=key).value.string_value = "[REDACTED]"
    (spans := tmp_path / "spans.pb").write_bytes(scoped("strands.telemetry.tracer", sent))
    result = invoke("extract", spans)
    assert [json.loads(result.stdout)[name] for name in ("input", "output")] == [None, None]
    assert "gen_ai_unredacted_attributes" in result.stderr


async def test_an_unknown_scope_is_shortened_and_stays_text(sqlite_app):
    await send(sqlite_app, call(1, 1), scope="<b>\x1b[2J" + "x" * 5000)
    (hint,) = await hints(sqlite_app)
    assert len(hint) < 500
    assert hint.isprintable()
    async with client_for(sqlite_app) as client:
        for path in (
            "/",
            f"/projects/{PROJECT}/traces",
            f"/projects/{PROJECT}/traces/{trace_id(1)}",
        ):
            page = (await client.get(path)).text
            assert "&lt;b&gt;" in page
            assert "have no prompt or reply" in page


@pytest.mark.parametrize(
    ("sent", "part"),
    [
        (llm(1, "__REDACTED__", "__REDACTED__"), "prompt or reply"),
        (llm(1, "__REDACTED__", "Yes"), "prompt"),
        (llm(1, "Hi", "__REDACTED__"), "reply"),
        (llm(1, "[REDACTED]", "[REDACTED]"), "prompt or reply"),
        (llm(1, "{}", "{}"), "prompt or reply"),
        (llm(1, **{"gen_ai.input.messages": chat("user", {"type": "text"})}), "prompt or reply"),
    ],
)
async def test_placeholders_are_not_content(sqlite_app, sent, part):
    await send(sqlite_app, sent, scope="openinference.instrumentation.openai", wait=0)
    (hint,) = await hints(sqlite_app)
    assert f"have no {part}. Unset OPENINFERENCE_HIDE_INPUTS" in hint


@pytest.mark.parametrize(
    "spans",
    [
        [llm(1, "Hi", "Hello")],
        [span(1, 1, kind=None, output=None, attributes={"input.value": None})],
        [llm(1, None, "A cat", **{"gen_ai.input.messages": chat("user")})],
        [llm(1, **{"gen_ai.input.messages": chat("user", {"type": "uri", "modality": "image"})})],
        [call(1, 1, error=True)],
        [unfinished(call(1, 1))],
        [span(1, 1, kind="EMBEDDING", output=None, attributes={"input.value": None})],
        [span(1, 1), call(1, 2, 1)],
        [*(llm(n, "Hi", "Hello") for n in range(1, 20)), *(call(n, 1) for n in range(20, 24))],
        [call(1, 1), *records(call(1, 1))],
    ],
    ids=[
        "content",
        "http",
        "image",
        "image-part",
        "failed",
        "unfinished",
        "embedding",
        "on-root",
        "few",
        "logs",
    ],
)
async def test_no_hint_is_given_without_cause(sqlite_app, spans):
    await send(sqlite_app, *spans, wait=400)
    assert await hints(sqlite_app) == []


async def test_the_hint_waits_for_log_records_and_goes_with_the_first_content(app):
    await send(app, call(1, 1), call(2, 1), wait=5)
    assert await hints(app) == []
    assert (await explain(app.context, trace_id(1)))[0].hint is None
    await app.wait(6)
    assert len(await hints(app)) == 1
    await send(app, call(3, 1), *records(call(3, 1)), wait=0)
    assert await hints(app) == []
    assert "SPAN_ONLY" in (await explain(app.context, trace_id(1)))[0].hint


async def test_the_hint_waits_while_kafka_is_behind(sqlite_app):
    await sqlite_app.consume(0, sqlite_app.now, call(1, 1))
    await sqlite_app.wait(60)
    assert await hints(sqlite_app) == []
    await sqlite_app.move_watermark(KAFKA)
    assert len(await hints(sqlite_app)) == 1


async def test_a_busy_project_is_judged_by_its_quiet_traces(sqlite_app):
    await send(sqlite_app, *(call(n, 1) for n in range(1, 400)))
    await send(sqlite_app, *(call(n, 1) for n in range(400, 600)), wait=0)
    assert len(await hints(sqlite_app)) == 1


async def test_polls_reuse_a_result_and_a_healthy_project_costs_three_traces(
    sqlite_app, monkeypatch
):
    checked, real = [], inspection.check_content
    monkeypatch.setattr(inspection, "check_content", lambda x: checked.append(x) or real(x))
    await send(sqlite_app, *(llm(n, "Hi", "Hello") for n in range(1, 50)))
    for number in range(50, 55):
        assert await hints(sqlite_app) == []
        await send(sqlite_app, llm(number, "Hi", "Hello"), wait=3)
    assert len(checked) == 3


async def test_preview_and_explain_give_the_hint_beside_the_stored_reason(sqlite_app):
    app = sqlite_app
    await app.attach(apology("span", filter="span_kind == 'LLM'"))
    await send(app, span(1, 1), call(1, 2, 1))
    (explained,) = await explain(app.context, span_id(2))
    assert explained.attachments[0].findings[0].why.endswith("has no value at 'output'")
    attachment = await attachment_to_preview(app.context, PROJECT, "sorry")
    shown = await preview(app.context, BudgetAccounts(app.database), attachment)
    assert "SPAN_ONLY" in shown.hint
    assert shown.hint == explained.hint


def test_eval_and_extract_say_it_on_stderr(tmp_path):
    (spans := tmp_path / "spans.pb").write_bytes(scoped(OPENAI_V2, call(1, 1)))
    (catalog := tmp_path / "c.json").write_text(json.dumps({"attachments": [apology("trace")]}))
    for arguments in (["extract", spans], ["eval", catalog, spans]):
        result = invoke(*arguments)
        assert result.stderr.count("SPAN_ONLY") == 1
        assert "SPAN_ONLY" not in result.stdout


def test_no_recording_with_content_gets_a_hint():
    recordings = [path for path in CORPUS.glob("*/*") if path.stem[-3:].isdigit()]
    result = invoke("extract", *recordings)
    assert result.stdout
    assert "Model calls" not in result.stderr


async def test_status_warns_of_a_declared_key_that_no_trace_has(app):
    keys = ["tier", "teir", "plan", "http.route", "nothing"]
    app.configure(projects={PROJECT: {"metadata_keys": keys}})
    attributes = {"app.plan": "pro", "http.route": "/"}
    await send(app, span(1, 1, metadata={"tier": "gold"}, attributes=attributes), span(2, 1))
    ending = "of metadata_keys is not in any of its 2 newest traces"
    assert [each.partition("The key ")[2] for each in await hints(app)] == [
        f"'teir' {ending}; did you mean 'tier'?",
        f"'plan' {ending}; did you mean 'app.plan'?",
        f"'nothing' {ending}",
    ]


async def test_a_key_that_scores_have_lately_had_is_not_looked_for(app):
    app.configure(projects={PROJECT: {"metadata_keys": ["tier"]}})
    await app.attach(apology("trace"))
    now = {
        "start_time_unix_nano": int(app.now) * 10**9,
        "end_time_unix_nano": int(app.now + 1) * 10**9,
    }
    await send(app, span(1, 1, metadata={"tier": "gold"}, **now))
    await send(app, *(span(n, 1, **now) for n in range(2, 110)))
    assert await hints(app) == []
    await app.wait(3 * 86_400)
    app.configure(projects={PROJECT: {"metadata_keys": ["tier"]}})
    assert len(await hints(app)) == 1
