"""Input past each limit in the manual. To run one by itself: pytest tests/limits/cases.py -k"""

import gc
import json
import time

import pytest
import zstandard
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.catalog import InvalidCatalogError, read_catalog
from spanjudge.config import ConfigError
from spanjudge.engine.targets.decisions import TOO_MANY_TURNS_REASON
from spanjudge.engine.targets.payloads import TOO_LARGE_REASON
from spanjudge.features.dead_letters.letters import replay_letter
from spanjudge.otlp.files import UnreadableRequest, read_requests
from spanjudge.store.engine import dead_letters
from spanjudge.store.engine.targets import MAX_TURNS
from tests.clients import client_for
from tests.commands import invoke
from tests.fake_provider import verdict
from tests.judging import prompt
from tests.processes import PROTOBUF
from tests.traffic import PROJECT, apology, as_json, request, span, trace_id

CPU_SECONDS_EACH = 10


@pytest.fixture(autouse=True)
def without_earlier_threads():
    """A pool's threads end when it is collected, and the cap counts 8 MiB of stack for each."""
    gc.collect()


@pytest.fixture(autouse=True)
def is_quick():
    begun = time.process_time()
    yield
    assert time.process_time() - begun < CPU_SECONDS_EACH


@pytest.fixture
def app(sqlite_app):
    return sqlite_app


async def letters(app):
    async with app.database.read() as tx:
        return await dead_letters.newest(tx, None, 100)


async def test_request_size_after_decompression(client):
    bomb = zstandard.compress(b" " * 2**24) * 256  # 4 GiB.
    headers = PROTOBUF | {"content-encoding": "zstd"}
    answer = await client.post("/v1/traces", content=bomb, headers=headers)
    assert (answer.status_code, b"larger than 67,108,864 bytes" in answer.content) == (413, True)


def test_request_size_in_a_file(tmp_path):
    (tmp_path / "spans.zst").write_bytes(zstandard.compress(b'{"a": "' + b" " * 2**27))
    first = next(read_requests(tmp_path / "spans.zst"))
    assert isinstance(first, UnreadableRequest)
    assert "64 MiB" in first.reason


async def test_api_body_size(client):
    answer = await client.post("/v1/catalog", json={"prompts": ["x" * 5 * 2**20]})
    assert (answer.status_code, answer.json()["detail"]) == (413, "the body is larger than 4 MiB")


@pytest.mark.parametrize("path", ["/v1/traces", "/v1/catalog", "/v1/trace_annotations"])
async def test_nesting_of_a_json_body(client, path):
    body, headers = "[" * 1_000_000, {"content-type": "application/json"}
    assert (await client.post(path, content=body, headers=headers)).status_code in (400, 422)


async def test_nesting_of_an_attribute(app, client):
    deep = '{"arrayValue": {"values": [' * 60 + "]}}" * 60
    body = as_json(request(span(1, 1, output="DEEP"), span(2, 2))).decode()
    body = body.replace('{"stringValue": "DEEP"}', deep)
    answer = await client.post("/v1/traces", json=json.loads(body))
    assert answer.json()["partialSuccess"]["rejectedSpans"] == "1"
    assert "nested" in (await letters(app))[0]["reason"]


async def test_nesting_of_json_text_in_an_attribute(app):
    await app.attach(apology("span"))
    deep_key = ".".join("a" * 10_000)
    await app.send(
        span(1, 1, output="[" * 500_000 + '"sorry"' + "]" * 500_000, attributes={deep_key: "x"})
    )
    await app.settle()
    assert await app.scores() == {1: 1}  # It stays text.


async def test_spans_of_a_trace_and_of_a_payload(app):
    await app.attach(apology("trace"))
    await app.send(span(1, 1, output="sorry"))
    ids = {
        "trace_id": (1).to_bytes(16),
        "parent_span_id": (1).to_bytes(8),
        "start_time_unix_nano": 1,
    }
    for start in range(2, 100_002, 25_000):
        last = await app.send(
            *(Span(span_id=n.to_bytes(8), **ids) for n in range(start, start + 25_000))
        )
    (refusal,) = last.split.rejections
    assert (refusal.spans, "100,000 spans of limits.trace_spans" in refusal.reason) == (1, True)

    (letter,) = await letters(app)
    again = await replay_letter(app.context, app.processors.intake, letter["id"])
    (letter,) = await letters(app)  # Refused again, and not lost.
    assert again.reason == letter["reason"] == refusal.reason
    app.configure(limits={"trace_spans": 200_000, "payload_spans": 1000})
    assert (await replay_letter(app.context, app.processors.intake, letter["id"])).reason is None
    await app.wait(10)
    assert await app.funnel() == {"seen": 1, "skipped": 1, "reasons": {TOO_LARGE_REASON: 1}}


async def test_bytes_of_a_payload(app):
    await app.attach(apology("trace"))
    for number in range(1, 10):
        await app.send(span(1, number, number - 1, attributes={"file": "x" * 8_000_000}))
    await app.wait(10)
    assert await app.funnel() == {"seen": 1, "skipped": 1, "reasons": {TOO_LARGE_REASON: 1}}


async def test_turns_of_a_session(app):
    await app.attach(apology("session"))
    await app.send(*(span(n, n, session="everyone") for n in range(1, MAX_TURNS + 2)))
    await app.wait(300)
    assert await app.funnel() == {"seen": 1, "skipped": 1, "reasons": {TOO_MANY_TURNS_REASON: 1}}
    assert await app.runs() == []


async def test_length_of_a_session_id(app):
    await app.attach(apology("session"))
    await app.send(*(span(n, n, session="s" * 1_000_000 + str(n)) for n in (1, 2)))
    await app.wait(300)
    assert [len(each) for each in await app.scores()] == [65_536, 65_536]


async def test_number_of_projects_and_length_of_their_names(app):
    requests = (request(span(n, n), project=f"pod-{n:04}") for n in range(1, 1002))
    async with client_for(app) as client:
        await client.post("/v1/traces", content=b"".join(requests), headers=PROTOBUF)
        await app.send(span(1, 2), project="pod-0001")
        await app.send(span(1, 2), project="p" * 201)
        projects = (await client.get("/v1/projects")).json()["data"]
    assert (len(projects), projects[0]["span_count"]) == (1000, 2)
    too_long, one_more = (each["reason"] for each in await letters(app))
    assert "201 characters, over 200" in too_long
    assert "'pod-1001' is one more than the 1,000 of limits.projects" in one_more


def code(source):
    return {"name": "own", "kind": "code", "language": "python", "source": source}


@pytest.mark.parametrize(
    ("kind", "entry", "message"),
    [
        ("attachment", apology("span", filter="name == 'a' or " * 100_000), "10,000 characters"),
        ("attachment", apology("span", filter="not " * 2000 + "name"), "nested"),
        ("attachment", apology("span", filter="(" * 4000 + "1" + ")" * 4000), "nested"),
        ("attachment", apology("span", text="a." * 500_000), "500 characters"),
        ("attachment", apology("span", name="n" * 101), "100 characters"),
        ("attachment", apology("span", mask={"patterns": ["a"] * 51}), "may have 50"),
        ("attachment", apology("span", mask={"patterns": "a" * 1001}), "1000 characters"),
        ("attachment", apology("span", output={"choices": list(map(str, range(101)))}), "100"),
        ("prompt", prompt("{{a}}" * 200_000, provider="openai"), "100,000 characters"),
        ("prompt", prompt("{{#a}}" * 5000 + "{{/a}}" * 5000, provider="openai"), "nest"),
        ("prompt", prompt(messages=[{"role": "user", "content": "a"}] * 101), "100 items"),
        ("evaluator", code("x = 1\n" * 200_000), "100,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_size_of_a_catalog_entry(app, kind, entry, message):
    with pytest.raises(InvalidCatalogError, match=message) as refusal:
        await app.context.editor.save(kind, entry)
    assert len(str(refusal.value)) < 2000


async def test_work_of_a_filter(app):
    await app.attach(apology("trace", filter="any(a.name == 'x' for a in spans for b in spans)"))
    await app.send(*(span(1, n) for n in range(1, 2001)))
    await app.wait(10)
    assert (await app.funnel())["reasons"] == {"the filter could not be evaluated": 1}


async def test_number_of_catalog_entries(app):
    with pytest.raises(InvalidCatalogError, match="2,001 attachments, and may have 2,000"):
        await app.attach(*(apology("span", f"n{number}") for number in range(2001)))


def aliases(seed, width, depth):
    levels = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * width)}]" for n in range(1, depth))
    return "\n".join((f"l0: &l0 {seed}", *levels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 5 * 2**20, "larger than 4 MiB"),
        (aliases("a", 9, 12), "200,000 values, with aliases expanded"),
        (aliases("a" * 50_000, 9, 6), "16,000,000 characters, with aliases expanded"),
        ("a: &a [*a]", "nested more than 64 deep"),
        ("[" * 1000, "nested more than 64 deep"),
    ],
    ids=["size", "values", "characters", "cycle", "depth"],
)
def test_size_of_a_yaml_file(tmp_path, text, message):
    (tmp_path / "catalog.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_catalog(tmp_path / "catalog.yaml")


@pytest.mark.parametrize(
    ("entry", "count", "message"),
    [
        ({"result": {"label": "l" * 201}}, 1, "200 characters"),
        ({"result": {"explanation": "e" * 65_537}}, 1, "65536 characters"),
        ({"metadata": {"m": "m" * 65_537}}, 1, "65,536 characters"),
        ({}, 1001, "1000 items"),
    ],
    ids=["label", "explanation", "metadata", "entries"],
)
async def test_size_of_feedback(client, entry, count, message):
    entry = {"trace_id": trace_id(1), "name": "thumbs", "result": {"score": 1}} | entry
    answer = await client.post("/v1/trace_annotations", json={"data": [entry] * count})
    assert (answer.status_code, message in answer.text) == (422, True)


async def test_length_of_a_judges_explanation(judging_app, provider_server):
    provider_server.script(verdict("polite", "e" * 500_000))
    await judging_app.send(span(1, 1))
    await judging_app.settle()
    (annotation,) = await judging_app.annotations()
    assert len(annotation.explanation) == 65_536
    assert annotation.explanation.endswith("[cut from 500,000 characters]")


MISBEHAVING = """
def evaluate(output):
    held = []
    while output == "memory":
        held.append("x" * 10**7)
    while output == "time":
        pass
    return 1, "long", "x" * 10**6
"""


@pytest.mark.parametrize(
    ("output", "seconds", "message"),
    [
        ("time", 0.2, "0.2"),
        ("memory", 60, "ran out of memory"),
        ("result", 60, "larger than 64 KiB"),
        ("x" * 2**24, 60, "larger than 16 MiB"),
    ],
    ids=["time", "memory", "result", "arguments"],
)
async def test_what_code_may_use(app, output, seconds, message):
    attachment = {"project": PROJECT, "name": "own", "evaluator": "own", "target": "span"}
    await app.apply(evaluators=[code(MISBEHAVING) | {"timeout": seconds}], attachments=[attachment])
    await app.send(span(1, 1, output=output))
    await app.settle()
    (run,) = await app.runs("own")
    assert (run["status"], message in run["error"]) == ("failed", True), run["error"]


@pytest.mark.parametrize(
    ("size", "count", "message"),
    [
        (1, 50_001, "at most 50,000 examples"),
        (10**6, 68, "and 64 MiB"),
        (2**20, 1, "1 MiB at most"),
        (2**20, 257, "256 MiB"),
    ],
    ids=["examples", "bytes", "example", "file"],
)
def test_size_of_a_dataset(tmp_path, size, count, message):
    with (path := tmp_path / "cases.jsonl").open("w") as file:
        file.writelines([json.dumps({"input": "x" * size}) + "\n"] * count)
    result = invoke("dataset", "import", "cases", str(path))
    path.unlink()
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("limit", [{"max_entries": 100}, {"max_bytes": "4MiB"}], ids=str)
async def test_feedback_that_waits_for_its_target(app, limit):
    """With lower limits, since it takes minutes to reach the usual ones."""
    app.configure(early_feedback=limit)
    said = {"name": "thumbs", "result": {"explanation": "e" * 65_000}}
    batches = ([said | {"trace_id": trace_id(n + at)} for n in range(60)] for at in (1, 61))
    async with client_for(app) as client:
        answers = [await client.post("/v1/trace_annotations", json={"data": x}) for x in batches]
    assert [each.status_code for each in answers] == [200, 429]
    assert "no more feedback can wait" in answers[1].text
