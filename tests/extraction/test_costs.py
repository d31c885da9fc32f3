"""Each library's record of one call is in the form that its source writes."""

import doctest
import json
import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from spanjudge.conventions.parsing import usage
from spanjudge.extraction import SpanPayload, TracePayload
from tests.extraction.traces import NOON, io, span

CLAUDE, GEMINI = "claude-sonnet-4-5", "gemini-2.5-flash"


def listed(model, prompt, completion, **parts):
    counts = Usage(input_tokens=prompt, output_tokens=completion, **parts)
    at = datetime.fromtimestamp(NOON / 1e9, UTC)
    return pytest.approx(float(calc_price(counts, model, genai_request_timestamp=at).total_price))


def call(attributes, model=CLAUDE, **options):
    texts = {key: json.dumps(x) if isinstance(x, dict) else x for key, x in attributes.items()}
    return SpanPayload(span(1, None, "LLM", texts | {"llm.model_name": model}, **options))


def under(prefix, counts):
    return {f"{prefix}.{key}": count for key, count in counts.items()}


def genai(prompt, completion, more=None):
    counts = {"input_tokens": prompt, "output_tokens": completion}
    return under("gen_ai.usage", counts | (more or {}))


def openinference(prompt, completion, more):
    return under("llm.token_count", {"prompt": prompt, "completion": completion} | more)


# The prompt has 9,000 tokens: 6,000 plain, 1,000 read from the cache and 2,000 written to it.
ANTHROPIC = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 2000}
SEMCONV = {"cache_read.input_tokens": 1000, "cache_creation.input_tokens": 2000}
RAW = {"input_tokens": 6000, "output_tokens": 100} | ANTHROPIC
WHOLE = {"input_tokens": 9000, "output_tokens": 100, "total_tokens": 9100}
CONVERSE = {"inputTokens": 6000, "outputTokens": 100, "totalTokens": 9100}
CONVERSE |= {"cacheReadInputTokens": 1000, "cacheWriteInputTokens": 2000}
LANGCHAIN = {"cache_read": 1000, "cache_creation": 2000}
OPENINFERENCE = openinference(
    9000, 100, {"prompt_details.cache_read": 1000, "prompt_details.cache_write": 2000}
)
LANGFUSE = "langfuse.observation.usage_details"
CACHED = {
    "openinference": OPENINFERENCE,
    "genai": genai(9000, 100, SEMCONV),
    "openllmetry": genai(9000, 100, ANTHROPIC),
    "pydantic-ai": genai(9000, 100, {"details.input_tokens": 6000} | under("details", ANTHROPIC)),
    "early strands": genai(
        6000,
        100,
        {"total_tokens": 9100, "cache_read_input_tokens": 1000, "cache_write_input_tokens": 2000},
    ),
    "langsmith's wrapper": genai(9000, 100, {"input_token_details": str(LANGCHAIN)}),
    "langsmith": genai(9000, 100)
    | {"langsmith.metadata.usage_metadata": WHOLE | {"input_token_details": LANGCHAIN}},
    "mlflow": {"mlflow.chat.tokenUsage": WHOLE | ANTHROPIC},
    "langfuse on langchain": {
        LANGFUSE: {"input": 6000, "output": 100, "total": 9100, "input_priority": 9000}
        | {"input_cache_read": 1000, "input_cache_creation": 2000}
    },
    "langfuse on anthropic": {LANGFUSE: RAW},
    "langfuse on litellm": {
        LANGFUSE: {"prompt_tokens": 9000, "completion_tokens": 100} | ANTHROPIC
    },
    "vercel 6": under("ai.usage", {"inputTokens": 9000, "outputTokens": 100})
    | under("ai.usage.inputTokenDetails", {"cacheReadTokens": 1000, "cacheWriteTokens": 2000})
    | {"ai.model.provider": "anthropic.messages"},
    "vercel 5": under("ai.usage", {"inputTokens": 6000, "outputTokens": 100, "totalTokens": 6100})
    | {"ai.usage.cachedInputTokens": 1000, "ai.model.provider": "anthropic.messages"}
    | {"ai.response.providerMetadata": {"anthropic": {"cacheCreationInputTokens": 2000}}},
    "anthropic's response": {"output.value": {"usage": RAW}},
    "bedrock's response": {"output.value": {"usage": CONVERSE}},
    "logfire": {"logfire.msg": "Message", "response_data": {"usage": RAW}},
}


def test_the_example_runs():
    assert doctest.testmod(usage) == (0, 1)


@pytest.mark.parametrize("library", CACHED)
def test_a_prompt_includes_its_cached_tokens_and_each_has_its_price(library):
    payload = call(CACHED[library])
    assert payload.usage[:3] == (9000, 100, 9100)
    parts = {"cache_read_tokens": 1000, "cache_write_tokens": 2000}
    assert payload["total_cost"] == listed(CLAUDE, 9000, 100, **parts)


@pytest.mark.parametrize(
    "scope", ["opentelemetry.instrumentation.bedrock", "openlit.instrumentation.anthropic"]
)
def test_some_libraries_pass_on_a_count_without_the_cache(scope):
    assert call(genai(6000, 100, SEMCONV), scope=scope).usage[:3] == (9000, 100, 9100)


def test_more_cached_tokens_than_the_prompt_has_are_not_a_part_of_it():
    assert call(genai(10, 100, SEMCONV)).usage[:3] == (3010, 100, 3110)


BY_LIFETIME = {"ephemeral_5m_input_tokens": 500, "ephemeral_1h_input_tokens": 1500}
RESPONSE = {"output.value": {"usage": RAW | {"cache_creation": BY_LIFETIME}}}
HOUR = {"ttl": "1h", "inputTokens": 1500}


@pytest.mark.parametrize(
    "attributes",
    [
        RESPONSE,
        RESPONSE | OPENINFERENCE,
        {"output.value": {"usage": CONVERSE | {"cacheDetails": [HOUR]}}},
        genai(9000, 100, {"input_token_details": str({"cache_read": 1000} | BY_LIFETIME)}),
        {
            "mlflow.chat.tokenUsage": WHOLE
            | ANTHROPIC
            | {"cache_creation_input_tokens_above_1hr": 1500}
        },
        {
            LANGFUSE: {"input": 6000, "output": 100, "cache_read_input_tokens": 1000}
            | {"input_cache_creation_5m": 500, "input_cache_creation_1h": 1500}
        },
    ],
)
def test_a_cache_entry_for_an_hour_costs_more(attributes):
    parts = {"cache_read_tokens": 1000, "cache_write_tokens": 2000, "cache_write_1h_tokens": 1500}
    assert call(attributes)["total_cost"] == listed(CLAUDE, 9000, 100, **parts)


@pytest.mark.parametrize(
    "attributes",
    [
        openinference(1000, 100, {"total": 2100}),
        openinference(1000, 1100, {"total": 2100, "completion_details.reasoning": 1000}),
        genai(1000, 100, {"reasoning.output_tokens": 1000}),
        {LANGFUSE: {"input": 1000, "output": 100, "output_reasoning": 1000}},
        {
            "output.value": {
                "usageMetadata": {"promptTokenCount": 600, "toolUsePromptTokenCount": 400}
                | {"candidatesTokenCount": 100, "thoughtsTokenCount": 1000, "totalTokenCount": 2100}
            }
        },
    ],
)
def test_thinking_is_billed_as_output_once(attributes):
    payload = call(attributes, GEMINI)
    assert payload["token_count_total"] == 2100
    assert payload["total_cost"] == listed(GEMINI, 1000, 1100)


def test_claudes_tokens_that_show_only_in_the_total_are_not_output():
    payload = call(openinference(1000, 100, {"total": 51100}))
    assert payload["total_cost"] == listed(CLAUDE, 51000, 100, cache_read_tokens=50000)


def test_audio_has_its_own_price():
    heard = openinference(1000, 100, {"prompt_details.audio": 800, "completion_details.audio": 90})
    parts = {"input_audio_tokens": 800, "output_audio_tokens": 90}
    assert call(heard, "gpt-realtime")["total_cost"] == listed("gpt-realtime", 1000, 100, **parts)

    counts = {"prompt_token_count": 1000, "candidates_token_count": 100}
    counts["prompt_tokens_details"] = [{"modality": "AUDIO", "token_count": 800}]
    raw = call({"output.value": {"usage_metadata": counts}}, GEMINI)
    assert raw["total_cost"] == listed(GEMINI, 1000, 100, input_audio_tokens=800)


def test_any_counts_give_a_cost_and_a_prompt_that_holds_its_cache():
    chance = random.Random(4)
    names = [*SEMCONV, *BY_LIFETIME, "total_tokens", "reasoning_tokens", "audio.input_tokens"]
    names += ["audio.output_tokens", "audio.cache_read.input_tokens", "image.input_tokens"]
    for _ in range(300):
        more = {name: chance.randrange(50) for name in chance.sample(names, chance.randrange(8))}
        counts = genai(chance.randrange(99), chance.randrange(99), more)
        payload = call(counts, chance.choice([CLAUDE, GEMINI, "gpt-realtime"]))
        assert payload["total_cost"] >= 0
        assert payload["token_count_prompt"] >= more.get("cache_read.input_tokens", 0)


@pytest.mark.parametrize(
    ("served", "is_priced"),
    [
        ({"gen_ai.system": "deepseek"}, True),
        ({"gen_ai.system": "openai", "server.address": "api.deepseek.com"}, True),
        ({"gen_ai.system": "deepseek", "server.address": "10.0.0.7"}, False),
        ({"gen_ai.system": "deepseek", "gen_ai.openai.api_base": "http://gpu-3:8000/v1/"}, False),
        ({"gen_ai.system": "deepseek", "langsmith.span.kind": "llm"}, False),
        ({"gen_ai.system": "deepseek", "langsmith.metadata.ls_provider": "ollama"}, False),
    ],
)
def test_a_span_is_priced_by_who_served_it(served, is_priced):
    payload = call(genai(1000, 100) | served, "deepseek-v4-pro")
    assert (payload["total_cost"] is not None) is is_priced


def test_openais_protocol_does_not_show_that_it_served_its_open_model():
    assert call(genai(1000, 100) | {"llm.system": "openai"}, "gpt-oss-20b")["total_cost"] is None


class TestAnAgentBesideItsCalls:
    def step(self, number, kind, counts, at, parent=1, **more):
        attributes = genai(*counts) | {"gen_ai.request.model": "gpt-4o"} | more
        return span(number, parent, kind, attributes, at=at)

    def trace(self, *steps):
        calls = self.step(2, "LLM", (40, 12), (10, 20)), self.step(3, "LLM", (70, 9), (30, 40))
        return TracePayload([span(1, at=(0, 99)), *calls, *steps])

    @pytest.mark.parametrize(
        ("counts", "at"), [((110, 21), (5, 45)), ((110, 21), (50, 50)), ((70, 9), (5, 45))]
    )
    def test_it_adds_no_tokens_and_no_cost(self, counts, at):
        trace = self.trace(self.step(4, "AGENT", counts, at, **{"llm.cost.total": 0.000485}))
        assert (trace["token_count_total"], trace["total_cost"]) == (131, listed("gpt-4o", 110, 21))

    def test_nor_do_several_at_once(self):
        agents = self.step(4, "AGENT", (40, 12), (5, 45)), self.step(5, "AGENT", (70, 9), (5, 45))
        assert self.trace(*agents)["token_count_total"] == 131

    def test_a_call_inside_its_tool_is_added(self):
        tool = span(5, 1, "TOOL", at=(21, 29)), self.step(6, "LLM", (7, 2), (22, 28), parent=5)
        trace = self.trace(self.step(4, "AGENT", (110, 21), (5, 45)), *tool)
        assert trace["token_count_total"] == 140

    def test_it_has_the_whole_count_if_one_of_its_calls_has_none(self):
        reply = {"gen_ai.response.id": "r3"}
        streamed = span(5, 1, "LLM", reply | {"output.value": "A"}, at=(41, 44))
        trace = self.trace(self.step(4, "AGENT", (200, 30), (5, 45), **reply), streamed)
        assert (trace["token_count_total"], trace["total_cost"]) == (230, listed("gpt-4o", 200, 30))

    def test_an_agent_whose_calls_have_no_spans_counts(self):
        assert self.trace(self.step(4, "AGENT", (500, 50), (5, 45)))["token_count_total"] == 681


@pytest.mark.parametrize(
    "attributes",
    [
        openinference(9000, 100, {}) | genai(9000, 100, SEMCONV),
        openinference(9000, 100, {}) | {"output.value": {"usage": RAW}},
        {
            "mlflow.chat.tokenUsage": {"input_tokens": 6000, "output_tokens": 100},
            "mlflow.spanOutputs": {"usage": RAW},
        },
    ],
)
def test_cache_counts_that_a_library_left_out_come_from_another_record(attributes):
    payload = call(attributes)
    cache = {"cache_read_tokens": 1000, "cache_write_tokens": 2000}
    assert payload["token_count_total"] == 9100
    assert payload["total_cost"] == listed(CLAUDE, 9000, 100, **cache)


@pytest.mark.parametrize(
    ("given", "returned", "model"),
    [
        ({"modelId": "amazon.nova-lite-v1:0"}, {"usage": CONVERSE}, "amazon.nova-lite-v1:0"),
        ({}, {"model": CLAUDE, "usage": RAW}, CLAUDE),
        ({}, {"modelVersion": GEMINI, "usageMetadata": {"promptTokenCount": 9}}, GEMINI),
        ({}, {"make": "Ford", "model": "T"}, None),
    ],
)
def test_the_model_may_be_named_only_in_the_request_or_the_response(given, returned, model):
    payload = SpanPayload(span(1, None, "LLM", io(given, returned)))
    assert (payload["model"], bool(payload["total_cost"])) == (model, bool(model))
