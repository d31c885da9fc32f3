"""Themes from the real local model, and from a provider that the test scripts."""

import base64
import random
import sys
import threading
import uuid
import zlib
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.explanations import KINDS, TOPICS, explained_failures
from spanjudge.config import Topology
from spanjudge.evals.masking import Mask
from spanjudge.features.insights.sampling import SampledCase, ScoredSample
from spanjudge.features.insights.themes import check_themes, find_themes, model_files, paid_calls
from spanjudge.features.insights.themes.grouping import group_vectors
from spanjudge.features.status.status import read_status
from spanjudge.store.engine.annotations import Annotation
from tests.commands import invoke
from tests.fake_provider import HANG, Answer, completion, error
from tests.processes import write_yaml
from tests.traffic import PROJECT, span, trace_id

TIMEOUT = "The tool search_orders timed out after {} ms."
RUDE = "The reply mocks the customer and is openly rude."


def case(number, explanation=None, weight=1, session=None):
    annotation = Annotation(
        id=f"trace-{number}",
        project=PROJECT,
        name="quality",
        target_type="session" if session else "trace",
        trace_id=None if session else trace_id(number),
        session_id=session,
        explanation=explanation,
        annotator_kind="LLM",
        identifier="",
        traffic_time=datetime(2026, 3, 1, tzinfo=UTC),
    )
    return SampledCase(annotation, weight)


def sample_of(explanations, total=1000, first=1, mask=None):
    failures = [case(number, text) for number, text in enumerate(explanations, first)]
    passes = [case(number) for number in range(first + len(failures), first + total)]
    return ScoredSample(failures, passes, mask)


def explanations_of(seed=0, **counts):
    return [each.explanation for each in explained_failures(counts, seed)]


def counts_of(found):
    return [each.count for each in found.themes]


async def send_inputs(app, inputs):
    await app.send(*(span(n, n, attributes={"input.value": x}) for n, x in enumerate(inputs, 1)))


@pytest.fixture
def local(sqlite_app, embedding_model):
    return sqlite_app


async def test_explanations_are_grouped_by_what_went_wrong_and_not_by_topic(local):
    counts = {"timeout": 60, "rude": 30, "language": 20, "leak": 8}
    failures = explained_failures(counts)
    await send_inputs(local, [each.question for each in failures])

    found = await find_themes(local.context, sample_of(x.explanation for x in failures))

    kinds = [Counter(failures[int(x, 16) - 1].kind for x in y.trace_ids) for y in found.themes]
    assert kinds == [{kind: count} for kind, count in counts.items()]
    for theme, kind in zip(found.themes, counts, strict=True):
        assert theme.title[1:] in " ".join(KINDS[kind]).replace("{small}", "#")
        assert (theme.source, theme.trend, len(theme.examples)) == ("explanation", None, 3)
    assert (found.ungrouped, found.note) == (0, None)


@pytest.mark.parametrize("form", ["{finding} {stock}", "{stock} {finding}"])
async def test_a_judges_stock_sentences_make_no_theme(local, form):
    stock = ["Nobody could be satisfied with that.", "My verdict on this one is negative."]
    findings = [(kind, x) for kind in ("timeout", "language", "leak") for x in KINDS[kind][:3]]
    failures = [(kind, form.format(finding=x, stock=y)) for kind, x in findings for y in stock] * 3

    found = await find_themes(local.context, sample_of(text for _, text in failures))

    kinds = [{failures[int(x, 16) - 1][0] for x in each.trace_ids} for each in found.themes]
    assert set(map(len, kinds)) == {1}
    assert found.ungrouped == 0


async def test_a_finding_that_recurs_beside_all_sorts_of_requests_is_a_theme(local):
    questions = list(TOPICS.values())
    await send_inputs(local, questions * 2)
    texts = [f"{finding} {each}" for finding in (RUDE, TIMEOUT) for each in questions]
    assert counts_of(await find_themes(local.context, sample_of(texts))) == [12, 12]


@pytest.mark.parametrize("count", [1, 2, 5, 40, 200])
async def test_one_kind_of_failure_is_one_theme(local, count):
    found = await find_themes(local.context, sample_of(explanations_of(refusal=count)))
    assert counts_of(found) == [count]


@pytest.mark.parametrize(("annotator", "counts"), [("LLM", [40, 20]), ("CODE", [20, 20, 20])])
async def test_recurring_wordings_of_a_judge_are_one_theme_and_those_of_code_are_not(
    local, annotator, counts
):
    cut = [
        "The output was truncated and ends mid-word.",
        "The answer is cut off in the middle of a sentence.",
    ]
    sample = sample_of([*cut, TIMEOUT.format(300)] * 20)
    for each in sample.failures:
        each.annotation.annotator_kind = annotator

    assert counts_of(await find_themes(local.context, sample)) == counts


async def test_the_order_of_the_sample_and_the_cache_change_nothing(local):
    sample = sample_of(explanations_of(timeout=20, invented=15, rude=10))
    first = await find_themes(local.context, sample)
    shuffled = replace(sample, failures=sample.failures[::-1])
    assert await find_themes(local.context, shuffled) == first
    assert await find_themes(local.replica().context, shuffled) == first


async def test_texts_that_differ_only_in_ids_and_numbers_are_one_theme(local):
    rng = random.Random(0)
    missing = [f"Order {uuid.UUID(int=rng.getrandbits(128))} gave HTTP 404." for _ in range(20)]
    texts = [TIMEOUT.format(rng.randrange(9000)) for _ in range(50)] + missing + [RUDE] * 2

    found = await find_themes(local.context, sample_of(texts))

    assert [(each.title, each.count) for each in found.themes] == [
        ("The tool search_orders timed out after # ms", 50),
        ("Order # gave HTTP 404", 20),
        (RUDE[:-1], 2),
    ]
    assert [len(each.examples) for each in found.themes] == [1, 1, 1]


async def test_outliers_and_failures_with_no_text_are_in_no_theme(local):
    odd = ["Volcanoes erupt basalt.", "The recipe lacks saffron.", "\N{PILE OF POO}", None, " "]
    found = await find_themes(local.context, sample_of(explanations_of(timeout=30) + odd))
    assert (counts_of(found), found.ungrouped) == ([30], 5)
    assert found.themes[0].share == pytest.approx(30 / 35)


async def test_a_long_explanation_is_grouped_by_its_ends(local):
    steps = "I will now go through the transcript step by step. " * 2000
    texts = [f"{each} {steps} {each}" for each in explanations_of(timeout=12, rude=8)]
    found = await find_themes(local.context, sample_of(texts))
    assert counts_of(found) == [12, 8]
    assert len(found.themes[0].examples[0].text) < 1000


@pytest.mark.parametrize(
    ("first", "second", "details"),
    [
        (
            "Инструмент поиска не ответил вовремя: {}",
            "Ассистент высмеял клиента: {}",
            "дом лес чай сон мир",
        ),
        (
            "查询{}时工具调用超时了没有重试",
            "回答{}时语气粗鲁并且嘲笑顾客",
            "订单 退款 地址 密码 发票",
        ),
        ("เครื่องมือค้นหาหมดเวลา {}", "ผู้ช่วยพูดจาหยาบคายกับลูกค้า {}", "บ้าน รถ น้ำ ไฟ ข้าว"),
        (
            "Das Werkzeug lief bei {} in eine Zeitüberschreitung.",
            "Die Antwort zu {} ist unhöflich und herablassend.",
            "Konto Paket Preis Adresse Karte",
        ),
    ],
)
async def test_other_languages_are_told_apart(local, first, second, details):
    texts = [x.format(y) for x in (first, first, second) for y in details.split()]
    assert counts_of(await find_themes(local.context, sample_of(texts))) == [10, 5]


async def test_inputs_are_used_where_there_is_no_explanation_or_when_asked(local):
    refunds = ["I want my money back", "Please refund my order", "How do I get a refund?"] * 2
    logins = ["I forgot my password", "How can I reset my password?"] * 2
    await send_inputs(local, refunds + logins)
    sample = sample_of([RUDE] * 6 + [None] * 4)

    mixed = await find_themes(local.context, sample)
    asked = await find_themes(local.context, sample, by="input")

    assert [(x.source, x.count) for x in mixed.themes] == [("explanation", 6), ("input", 4)]
    assert [(x.source, x.count) for x in asked.themes] == [("input", 6), ("input", 4)]
    assert "refund" in asked.themes[0].title
    assert "password" in asked.themes[1].title


async def test_failures_with_nothing_to_read_get_a_note(local):
    found = await find_themes(local.context, sample_of([None] * 3))
    assert (found.themes, found.ungrouped) == ([], 3)
    assert "No failure has an explanation or a stored input" in found.note


async def test_shares_are_weighted_and_counts_are_not(local):
    failures = [case(n, RUDE) for n in (1, 2, 3)] + [case(n, TIMEOUT, weight=6) for n in (4, 5)]
    found = await find_themes(local.context, ScoredSample(failures, []))
    assert [(each.count, each.share) for each in found.themes] == [(3, 0.2), (2, 0.8)]


async def test_a_theme_of_sessions_has_their_ids_and_their_traces(app, embedding_model):
    await app.send(*(span(n, n, session=name) for n, name in enumerate("aabc", 1)))
    failures = [case(n, RUDE, session=name) for n, name in enumerate("ab")]
    (theme,) = (await find_themes(app.context, ScoredSample(failures, []))).themes
    assert (theme.session_ids, theme.trace_ids) == (["a", "b"], list(map(trace_id, (1, 2, 3))))


async def test_a_theme_is_new_or_growing_only_on_clear_evidence(local):
    now = sample_of(explanations_of(timeout=60, rude=40, language=25, leak=3))
    before = sample_of(explanations_of(seed=1, timeout=15, rude=33), first=5000)

    async def trends(baseline):
        return [each.trend for each in (await find_themes(local.context, now, baseline)).themes]

    assert await trends(before) == ["growing", None, "new", None]
    assert await trends(sample_of([], first=5000)) == ["new", "new", "new", None]
    assert await trends(sample_of([], total=10, first=5000)) == [None] * 4
    assert await trends(sample_of([None] * 100, first=5000)) == [None] * 4
    assert await trends(ScoredSample([], [])) == [None] * 4


async def test_more_traffic_with_the_same_failures_is_no_growth(local):
    now = sample_of(explanations_of(timeout=90, rude=45), total=3000)
    before = sample_of(explanations_of(seed=1, timeout=30, rude=15), first=5000)
    found = await find_themes(local.context, now, before)
    assert [each.trend for each in found.themes] == [None, None]


@pytest.mark.filterwarnings("error")
def test_every_vector_is_in_exactly_one_group():
    rng = np.random.default_rng(0)
    for size in [*range(1, 13)] * 8 + [40, 150]:
        centres = rng.normal(size=(rng.integers(1, 8), 32))
        vectors = rng.choice(centres, size) + rng.choice([0, 0.3, 3]) * rng.normal(size=(size, 32))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        groups = group_vectors(vectors, rng.choice([1, 1, 2, 500], size))
        assert all(groups)
        assert sorted(row for group in groups for row in group) == list(range(size))


# Providers


def embeddings(request, as_base64=True):
    """A bag of words, in which all texts are similar, as they are for some real models."""
    if "input" not in request.body:
        return completion('"Tools time out."')
    data = []
    for index, text in enumerate(request.body["input"]):
        vector = np.bincount([zlib.crc32(x.encode()) % 255 for x in text.split()], minlength=256)
        vector = np.append(vector / np.linalg.norm(vector), 3).astype("<f4")
        encoded = base64.b64encode(vector.tobytes()).decode() if as_base64 else vector.tolist()
        data.append({"index": index, "embedding": encoded})
    return Answer({"data": data[::-1], "usage": {"prompt_tokens": 500, "total_tokens": 500}})


@pytest.fixture
def paid(sqlite_app, provider_server):
    provider_server.respond = embeddings

    def configure(**themes):
        themes = {"embeddings": {"provider": "ours", "model": "text-embedding-3-small"}} | themes
        providers = {"ours": {"kind": "openai", "base_url": provider_server.url}}
        sqlite_app.configure(providers=providers, themes=themes)
        return sqlite_app.context

    return configure


TWO_KINDS = [TIMEOUT.format(n) for n in range(30)] + [RUDE] * 10
TITLES = {"provider": "ours", "model": "gpt-6-luna"}


@pytest.mark.parametrize("as_base64", [True, False])
async def test_a_provider_embeds_each_text_once_and_its_cost_is_booked(
    paid, provider_server, as_base64
):
    provider_server.respond = lambda request: embeddings(request, as_base64)
    context = paid()

    for _ in range(2):
        assert counts_of(await find_themes(context, sample_of(TWO_KINDS))) == [30, 10]

    (request,) = provider_server.requests
    assert request.path == "/v1/embeddings"
    assert [each for each in request.body["input"] if "timed out" in each] == [TIMEOUT.format("#")]
    (account,) = (await read_status(context)).spending
    assert (account.name, account.spent.tokens) == ("themes", 500)
    assert account.spent.usd == pytest.approx(500 * 0.02 / 1e6)


async def test_masked_text_is_neither_sent_nor_shown(paid, sqlite_app, provider_server):
    context = paid(titles=TITLES)
    await send_inputs(sqlite_app, ["I am bob@example.com, of Initech"] * 6)
    texts = ["It gave ada@example.com the records of Initech."] * 3 + [None] * 3
    provider_server.script(embeddings, embeddings, error(500), error(500))

    found = await find_themes(context, sample_of(texts, mask=Mask(patterns=["Initech"])))

    assert counts_of(found) == [3, 3]
    for text in (repr(found), repr(provider_server.requests)):
        assert "[email" in text
        assert "example.com" not in text
        assert "Initech" not in text


async def test_a_model_writes_each_title_from_one_themes_texts(paid, provider_server):
    found = await find_themes(paid(titles=TITLES), sample_of(TWO_KINDS))

    assert ([x.title for x in found.themes], found.note) == (["Tools time out"] * 2, None)
    calls = [each.body["messages"] for each in provider_server.requests[1:]]
    assert sorted((RUDE in x[1]["content"], "timed" in x[1]["content"]) for x in calls) == [
        (False, True),
        (True, False),
    ]
    assert calls[0][0] == calls[1][0]


@pytest.mark.parametrize(
    "answer",
    [
        error(503),
        error(401),
        HANG,
        completion(""),
        completion("Sure!\nHere is one"),
        completion("word " * 50),
        completion("Tools", finish_reason="length"),
    ],
)
async def test_a_title_that_fails_falls_back_to_the_themes_words(
    paid, provider_server, answer, monkeypatch
):
    monkeypatch.setattr(paid_calls, "_TITLE_SECONDS", 0.2 if answer is HANG else 30)
    provider_server.script(embeddings, answer)
    found = await find_themes(paid(titles=TITLES), sample_of([RUDE] * 3))
    assert found.themes[0].title == RUDE[:-1]
    assert found.note.startswith("Some titles are the themes' own words.")


async def test_calls_stop_at_the_budget_also_after_a_restart(paid, provider_server):
    settings = {"titles": TITLES, "budget": {"calls_per_day": 2}}
    found = await find_themes(paid(**settings), sample_of(TWO_KINDS))
    assert [each.title for each in found.themes].count("Tools time out") == 1
    assert "budget does not cover the titles" in found.note

    found = await find_themes(paid(**settings), sample_of(TWO_KINDS))
    assert (found.themes, found.is_complete) == ([], False)
    assert "Raise themes.budget" in found.note
    assert len(provider_server.requests) == 2


async def test_a_budget_in_dollars_needs_a_price(paid, provider_server):
    context = paid(embeddings={"provider": "ours", "model": "mine"}, budget={"usd_per_day": 0})
    assert "providers.ours.prices" in (await find_themes(context, sample_of([RUDE]))).note
    assert provider_server.requests == []


@pytest.mark.parametrize(
    "answer",
    [
        error(503),
        error(400),
        Answer({}),
        Answer({"data": [{"embedding": [1, 0]}]}),
        Answer({"data": [{"embedding": [0, 0]}] * 17}),
        Answer({"data": [{"embedding": "?"}] * 17}),
    ],
)
async def test_embeddings_that_fail_give_a_note(paid, provider_server, answer):
    provider_server.script(answer)
    context = paid()
    assert "themes.embeddings" in (await find_themes(context, sample_of([RUDE]))).note
    assert counts_of(await find_themes(context, sample_of([RUDE]))) == [1]


# Setting up


@pytest.mark.parametrize(
    ("themes", "problem"),
    [
        ({"embeddings": {"provider": "openai"}}, "name the provider's model"),
        ({"embeddings": {"model": "text-embedding-3-small"}}, "name the model's provider"),
        ({"embeddings": {"model": "a/b", "folder": "c"}}, "not both"),
        ({"titles": {"provider": "olama", "model": "a"}}, "no provider is named 'olama'"),
    ],
)
def test_settings_that_cannot_work_are_refused(themes, problem):
    with pytest.raises(ValidationError, match=problem):
        Topology(themes=themes)


async def test_without_the_extra_the_note_says_how_to_install_it(sqlite_app, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    found = await find_themes(sqlite_app.context, sample_of([RUDE]))
    assert "pip install 'spanjudge[insights]'" in found.note


def test_doctor_fails_on_a_model_that_the_topology_names_and_that_is_missing(tmp_path):
    topology = write_yaml(tmp_path, {"themes": {"embeddings": {"folder": str(tmp_path)}}})
    result = invoke("doctor", "--topology", str(topology))
    assert (result.returncode, "FAIL themes" in result.stdout) == (1, True)


async def test_the_model_may_be_in_a_folder(local, embedding_model):
    local.configure(themes={"embeddings": {"folder": embedding_model}})
    assert counts_of(await find_themes(local.context, sample_of(TWO_KINDS))) == [30, 10]
    assert await check_themes(local.context) == f"the model {embedding_model} runs"


async def test_a_folder_without_a_model_is_named(sqlite_app, tmp_path):
    sqlite_app.configure(themes={"embeddings": {"folder": tmp_path}})
    note = (await find_themes(sqlite_app.context, sample_of([RUDE]))).note
    assert f"{tmp_path} needs the files tokenizer.json and" in note

    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).write_text("not a model")
    note = (await find_themes(sqlite_app.context, sample_of([RUDE]))).note
    assert f"{tmp_path} cannot be loaded" in note


@pytest.fixture
def hub(embedding_model, tmp_path, monkeypatch):
    """A hub on loopback that has the real model, and an empty cache. `is_open` can stall it."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            content = (embedding_model / self.path.split("/", 5)[5]).read_bytes()
            self.send_response(server.status)
            self.send_header("X-Repo-Commit", embedding_model.name)
            self.send_header("ETag", f'"{len(content)}"')
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return content

        def do_GET(self):
            server.is_open.wait()
            self.wfile.write(self.do_HEAD())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.status, server.is_open = [], 200, threading.Event()
    server.is_open.set()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    yield server
    server.is_open.set()
    server.shutdown()
    server.server_close()


async def test_the_model_is_fetched_once_with_progress(sqlite_app, hub):
    assert "will be fetched" in await check_themes(sqlite_app.context)
    lines = []
    found = await find_themes(sqlite_app.context, sample_of(TWO_KINDS), progress=lines.append)
    assert counts_of(found) == [30, 10]
    assert lines[0].startswith("Fetching the model Xenova/all-MiniLM-L6-v2")
    assert lines[-1].endswith("100% of 23 MB")

    hub.requests.clear()
    assert await find_themes(sqlite_app.replica().context, sample_of(TWO_KINDS)) == found
    assert hub.requests == []


async def test_a_page_is_not_kept_waiting_for_the_download(sqlite_app, hub, monkeypatch):
    monkeypatch.setattr(model_files, "_PENDING_AFTER_SECONDS", 0)
    hub.is_open.clear()
    found = await find_themes(sqlite_app.context, sample_of(TWO_KINDS))
    assert (found.is_pending, found.note[:18]) == (True, "Fetching the model")

    hub.is_open.set()
    while found.is_pending:
        found = await find_themes(sqlite_app.context, sample_of(TWO_KINDS))
    assert counts_of(found) == [30, 10]


async def test_a_hub_that_fails_gives_one_line_and_is_tried_again(sqlite_app, hub, monkeypatch):
    monkeypatch.setattr(model_files, "_RETRY_AFTER_SECONDS", 0)
    hub.status = 503
    found = await find_themes(sqlite_app.context, sample_of(TWO_KINDS), progress=print)
    assert "(HTTP 503)" in found.note
    assert "themes.embeddings.folder" in found.note
    assert (found.is_pending, len(hub.requests)) == (False, 1)

    hub.status = 200
    found = await find_themes(sqlite_app.context, sample_of(TWO_KINDS), progress=print)
    assert counts_of(found) == [30, 10]


async def test_a_long_input_keeps_its_real_end(local):
    await send_inputs(local, ["Here is some context. " * 200 + "Now refund my order."])
    (theme,) = (await find_themes(local.context, sample_of([None]))).themes
    assert theme.examples[0].text.endswith("refund my order.")
