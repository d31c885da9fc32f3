import doctest
import random
from datetime import UTC, datetime, timedelta

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from spanjudge import prices
from spanjudge.extraction import SpanPayload
from spanjudge.prices import cost_of, price_of
from tests.extraction.traces import span, tokens


def test_the_example_runs():
    assert doctest.testmod(prices) == (0, 2)


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("gpt-4o-mini", None),
        ("GPT-4o-mini-2024-07-18", "openai"),
        ("openai/gpt-4o-mini", None),
        ("gateway/openai/gpt-4o-mini", "our-gateway"),
        ("gpt-4o-mini", "anthropic"),
    ],
)
def test_a_model_is_found_however_it_is_routed(model, provider):
    assert price_of(model, provider) == pytest.approx((0.15e-6, 0.6e-6))


@pytest.mark.parametrize("model", ["", "/", "prod-deployment", "ollama/mistral-small", "x" * 300])
def test_an_unlisted_model_has_no_price(model):
    assert price_of(model) is None


@pytest.mark.parametrize(
    ("model", "provider", "address"),
    [
        ("mistral-large-2512", None, None),
        ("mistral-large-2512", "litellm", None),
        ("mistral-large-2512", "our-gateway", None),
        ("mistral-large-2512", "mistral_ai", "192.168.1.20"),
        ("mistralai/mistral-large-2512", "openai", None),
        ("mistral-small-latest", "openai", "http://localhost:8000/v1"),
        ("deepseek-r1:14b", "deepseek", None),
        ("gpt-oss-20b", "openai", "models.example.com"),
        ("openai/gpt-oss-20b", None, None),
        ("gpt-4o-mini", "llama.cpp", None),
        ("gpt-4o-mini", "openai", "localhost:11434"),
        ("hosted_vllm/gpt-4o-mini", "litellm", None),
    ],
)
def test_a_model_that_may_be_self_hosted_has_no_price(model, provider, address):
    assert price_of(model, provider, address=address) is None


@pytest.mark.parametrize(
    ("model", "provider", "address", "seller"),
    [
        ("mistral-large-2512", "mistral_ai", None, "mistral"),
        ("mistral/mistral-large-2512", "litellm", None, "mistral"),
        ("mistral-small-latest", None, None, "mistral"),
        ("deepseek-chat", "openai", None, "deepseek"),
        ("openai/gpt-oss-20b", "openai", "https://api.groq.com/openai/v1", "groq"),
        ("openai/gpt-oss-20b", "groq", "egress.internal", "groq"),
        ("gpt-4o-mini", "openai", "127.0.0.1:4000", "openai"),
        ("deepseek-chat", "openai", "127.0.0.1:4000", "deepseek"),
        ("mistral/mistral-large-2512", "openai", "https://ai-gateway.example.com/v1", "mistral"),
        ("groq/llama-3.3-70b-versatile", "openai", "llm.example.com", "groq"),
        ("kimi-k2-0905-preview", None, None, "moonshotai"),
        ("mistral-embed", None, None, "mistral"),
        ("us.amazon.nova-pro-v1:0", "strands-agents", None, "aws"),
    ],
)
def test_a_model_has_the_price_of_whoever_sold_it(model, provider, address, seller):
    at, name = datetime(2026, 6, 1, 12, tzinfo=UTC), model.removeprefix(f"{seller}/")
    usage = Usage(input_tokens=1000, output_tokens=50)
    bill = calc_price(usage, name, provider_id=seller, genai_request_timestamp=at)
    assert cost_of(model, 1000, 50, provider, address=address, at=at) == float(bill.total_price)


def test_a_call_costs_its_tokens_and_cached_ones_cost_less():
    full = cost_of("gpt-4o-mini", 2000, 100)
    assert full == pytest.approx(price_of("gpt-4o-mini").cost(2000, 100))
    assert 0 < cost_of("gpt-4o-mini", 2000, 100, cached_tokens=9999) < full


def test_costs_are_the_price_lists_own_in_every_tier_and_at_any_time():
    chance = random.Random(1)
    sellers = [each for each in providers if each.id in ("openai", "anthropic", "google")]
    listed = [(seller, model) for seller in sellers for model in seller.models]
    named = [(s.id, m.id) for s, m in listed if s.find_model(m.id.lower())]
    assert len(named) > 30
    for seller, model in named:
        for read in (0, 700, 200_000, 200_001, 900_000):
            written, cached = chance.randrange(5000), chance.randint(0, read)
            at = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=chance.uniform(0, 700))
            more = {"cache_write_tokens": chance.randint(0, read - cached)}
            usage = Usage(
                input_tokens=read, output_tokens=written, cache_read_tokens=cached, **more
            )
            bill = calc_price(usage, model, provider_id=seller, genai_request_timestamp=at)
            right = None if bill.model_price.input_mtok is None else float(bill.total_price)
            ours = cost_of(model, read, written, seller, cached_tokens=cached, at=at, **more)
            assert ours == right


def test_costs_are_the_price_lists_own_for_every_service_tier():
    listed = [
        (seller.id, model.id, variant.when)
        for seller in providers
        for model in seller.models
        for variant in model.price_variants or ()
        if "service_tier" in variant.when and seller.find_model(model.id.lower()) is model
    ]
    assert len(listed) > 30
    for seller, model, context in listed:
        for read in (700, 900_000):
            usage = Usage(input_tokens=read, output_tokens=50, cache_read_tokens=100)
            bill = calc_price(usage, model, provider_id=seller, price_context=context)
            ours = cost_of(model, read, 50, seller, cached_tokens=100, **context)
            assert ours == float(bill.total_price), (model, context)


@pytest.mark.parametrize(
    "tier",
    [
        {"llm.invocation_parameters": '{"service_tier": "priority"}'},
        {"gen_ai.operation.name": "chat", "openai.response.service_tier": "priority"},
    ],
)
def test_a_span_of_the_priority_tier_costs_its_price(tier):
    raw = span(1, None, "LLM", tokens(1000, 100) | {"llm.model_name": "gpt-6-luna"} | tier)
    raw.proto.start_time_unix_nano = int(datetime(2026, 12, 1, tzinfo=UTC).timestamp() * 1e9)
    assert SpanPayload(raw)["total_cost"] == pytest.approx(2 * cost_of("gpt-6-luna", 1000, 100))
