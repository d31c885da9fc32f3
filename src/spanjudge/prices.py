"""Prices model calls in US dollars.

The list prices are those that ship in genai-prices. Nothing is fetched. A model that is not listed
has a price of None, not of zero. So has one that may be self-hosted.

>>> price_of("openai/gpt-6-luna") == price_of("gpt-6-luna")
True
>>> cost_of("our-own-model", 1000, 50) is None
True
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_MAX_NAME_CHARACTERS = 200
PREMIUM_TIERS = {"priority", "fast", "ultrafast"}

# Signs of a model on one's own machine, whatever it is called: the server's name or usual port...
_OWN_SERVER = re.compile(
    r"ollama|vllm|lm[-_ ]?studio|llama[-_.]?cpp|localai|sglang|:(11434|1234)\b"
)
# ...or a name with Ollama's tag or a file's format.
_OWN_WEIGHTS = re.compile(r":(latest|\d[\d.x]*b)\b|[-.](gguf|awq|gptq|mlx)\b")
_GATEWAY = re.compile(r"gateway|litellm|portkey|helicone|:4000\b")  # The port is LiteLLM's.
# Nobody else can run these, so an unknown server that offers one is a gateway to its maker.
_CLOSED_WEIGHTS = re.compile(
    r"(ft:)?(chatgpt|gpt-(?!oss)|o\d|codex|text-embedding|claude|gemini|grok|voyage|muse-|sonar)"
)
# Names that only an API uses for a model with open weights.
_API_ALIAS = re.compile(
    r"deepseek-(chat|reasoner)$|-(latest|highspeed)$|moonshot-v1|kimi-.*-(preview|turbo)$"
    r"|(mistral|codestral)-embed|^(accounts/fireworks/|@cf/|databricks-)"
)
_BEDROCK_ID = re.compile(r"[a-z-]+\.[a-z]")  # As in `us.anthropic.claude-...`.
_NO_RESELLER = re.compile(
    r"litellm|openai|google|gemini|mistral|deepseek|moonshot|cohere|minimax|zhipu|zai|arcee"
)
# In `mistralai/Mistral-7B`, the prefix is the owner of the weights, and not a route to its API.
_WEIGHTS_OWNER = re.compile(r"(openai|google|mistralai|moonshotai|cohere(labs|forai)|arcee-ai)$")


class Price(NamedTuple):
    """Dollars per token."""

    input: float
    output: float

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return input_tokens * self.input + output_tokens * self.output


def price_of(
    model: str,
    provider: str | None = None,
    service_tier: str | None = None,
    *,
    address: str | None = None,
) -> Price | None:
    """Returns today's price for an ordinary prompt. Some models charge more for long ones."""
    prompt, with_reply = (
        cost_of(model, 1000, reply, provider, address=address, service_tier=service_tier)
        for reply in (0, 1000)
    )
    if prompt is None or with_reply is None:
        return None
    return Price(prompt / 1000, round(with_reply - prompt, 12) / 1000)


def cost_of(
    model: str,
    input_tokens: int,
    output_tokens: int,
    provider: str | None = None,
    *,
    address: str | None = None,
    cached_tokens: int = 0,
    cache_write_tokens: int = 0,
    other_tokens: Mapping[str, int] | None = None,
    service_tier: str | None = None,
    at: datetime | None = None,
) -> float | None:
    """Returns the cost of one call, at the prices in force at the time `at`.

    `address` is the server's URL or host. `input_tokens` and `output_tokens` include all other
    counts, and `other_tokens` has the names of genai-prices, such as `input_audio_tokens`. A
    premium `service_tier` that is not listed has no price, and any other tier has the standard one.
    """
    listed = _listed(model, provider, address)
    rates = listed and listed.rates(input_tokens, service_tier, at or datetime.now(UTC))
    if not rates:
        return None
    cached = min(cached_tokens, input_tokens)
    to_cache = min(cache_write_tokens, input_tokens - cached)
    if other_tokens and (apart := rates.priced_apart & other_tokens.keys()):
        counts = dict.fromkeys(rates.priced_apart, 0) | {name: other_tokens[name] for name in apart}
        counts |= {"cache_read_tokens": cached, "cache_write_tokens": to_cache}
        with suppress(ValueError):  # Parts that exceed their whole are left at the plain price.
            return float(_bill(rates.prices, input_tokens, output_tokens, **counts))
    plain = rates.call + input_tokens * rates.input + output_tokens * rates.output
    return float(plain + cached * rates.cached + to_cache * rates.cache_write)


def is_deprecated(model: str, provider: str | None = None) -> bool:
    listed = _listed(model, provider, None)
    return listed is not None and listed.is_deprecated


class _Rates(NamedTuple):
    call: Decimal
    input: Decimal
    output: Decimal
    cached: Decimal
    """Like `cache_write`, this is added to `input`, so a discount is negative."""
    cache_write: Decimal
    prices: "ModelPrice"
    priced_apart: frozenset[str]
    """The other kinds of token that have a price of their own. genai-prices bills these itself."""


class _ModelRates:
    """Caches one model's rates, since genai-prices takes 0.2 ms to price each call itself."""

    def __init__(self, model: "ModelInfo") -> None:
        self._model = model
        self.is_deprecated = bool(model.deprecated)
        self._tiers_by_prices: dict[tuple[int, ...], tuple[ModelPrice, list[int]]] = {}
        self._rates: dict[tuple[tuple[int, ...], int], _Rates | None] = {}

    def rates(self, input_tokens: int, service_tier: str | None, at: datetime) -> _Rates | None:
        """The length of the prompt chooses the rates, which then apply to all tokens."""
        context = {"service_tier": service_tier} if service_tier else None
        if service_tier == "fast" and self._model.id.startswith("claude"):
            context = {"speed": "fast"}
        variants = [
            each
            for each in (context and self._model.price_variants) or ()
            if each.when == context and (each.constraint is None or each.constraint.active(at))
        ]
        if not variants and service_tier in PREMIUM_TIERS:
            return None
        key = (id(self._model.get_prices(at)), *map(id, variants))
        if key not in self._tiers_by_prices:
            prices = self._model.get_prices(at, context)
            tiers = (tier for each in vars(prices).values() for tier in getattr(each, "tiers", ()))
            self._tiers_by_prices[key] = prices, [tier.start for tier in tiers]
        prices, starts = self._tiers_by_prices[key]
        start = max((start for start in starts if start < input_tokens), default=0)
        if (key, start) not in self._rates:
            self._rates[key, start] = _rates_from(start + 1, prices)
        return self._rates[key, start]


def _bill(prices: "ModelPrice", input_tokens: int, output_tokens: int, **parts: int) -> Decimal:
    from genai_prices import Usage

    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, **parts)
    return prices.calc_price(usage)["total_price"]


def _rates_from(tokens: int, prices: "ModelPrice") -> _Rates | None:
    if prices.input_mtok is None:
        return None
    base = _bill(prices, tokens, 0)
    input_rate = _bill(prices, tokens + 1, 0) - base
    priced = {key for key, price in vars(prices).items() if price is not None}
    priced -= {"input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok"}
    return _Rates(
        call=base - tokens * input_rate,
        input=input_rate,
        output=_bill(prices, tokens, 1) - base,
        cached=_bill(prices, tokens, 0, cache_read_tokens=1) - base,
        cache_write=_bill(prices, tokens, 0, cache_write_tokens=1) - base,
        prices=prices,
        priced_apart=frozenset(key[:-4] + "tokens" for key in priced if key.endswith("_mtok")),
    )


def _listed(model: str, provider: str | None, address: str | None) -> _ModelRates | None:
    names = model, provider or "", address or ""
    return _model_rates(*(name[:_MAX_NAME_CHARACTERS].strip().lower() for name in names))


@lru_cache(maxsize=1024)
def _model_rates(model: str, provider: str, address: str) -> _ModelRates | None:
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    # The library's own snapshot can be replaced, and remembers every name that it is asked for.
    snapshot = DataSnapshot(providers, from_auto_update=False)
    url = address if "://" in address else f"https://{address}"
    at_address = next((each.id for each in providers if re.match(each.api_pattern, url)), "")
    for seller, reference in _possible_sellers(model, provider, address, at_address):
        if seller != "" and reference:
            with suppress(LookupError):
                return _ModelRates(snapshot.find_provider_model(reference, None, seller, None)[1])
    return None


def _possible_sellers(
    model: str, provider: str, address: str, at_address: str
) -> list[tuple[str | None, str]]:
    """Returns who may have sold the call, and under which name, best first. None is its maker."""
    router, _, routed = model.partition("/")
    name = model.rpartition("/")[2]
    if _OWN_SERVER.search(f"{provider} {router if routed else ''} {address}"):
        return []
    by_address: list[tuple[str | None, str]] = [(at_address, model), (at_address, name)]
    if _BEDROCK_ID.match(name):
        return [*by_address, ("aws", name), (provider, name), (None, name)]
    if _CLOSED_WEIGHTS.match(name):
        return [*by_address, (provider, model), (router, routed), (provider, name), (None, name)]
    if _OWN_WEIGHTS.search(name):
        return by_address
    if address and not at_address and not _GATEWAY.search(address):
        # A maker's client works with any server, while a reseller's name shows who was paid.
        sellers = ((provider, model), (router, routed), (provider, name))
        return [(seller, sold) for seller, sold in sellers if not _NO_RESELLER.search(seller)]
    if provider == "litellm":
        provider = ""  # genai-prices would take this as a reason to go by the model's name.
    if _WEIGHTS_OWNER.match(router):
        router = ""
    named = [*by_address, (provider, model), (router, routed), (provider, name)]
    return [*named, (None, model), (None, name)] if _API_ALIAS.search(model) else named
