"""Prices model calls in US dollars.

The list prices are those that ship in genai-prices. Nothing is fetched. A model that is not listed
has a price of None, not of zero.

>>> price_of("openai/gpt-6-luna") == price_of("gpt-6-luna")
True
>>> cost_of("our-own-model", 1000, 50) is None
True
"""

from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_MAX_NAME_CHARACTERS = 200
# These run a model on one's own machine, where its maker's price does not apply.
_SELF_HOSTED = {"ollama", "ollama_chat", "vllm", "hosted_vllm", "lm_studio", "llamacpp"}
PREMIUM_TIERS = {"priority", "fast", "ultrafast"}


class Price(NamedTuple):
    """Dollars per token."""

    input: float
    output: float

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return input_tokens * self.input + output_tokens * self.output


def price_of(
    model: str, provider: str | None = None, service_tier: str | None = None
) -> Price | None:
    """Returns today's price for an ordinary prompt. Some models charge more for long ones."""
    prompt = cost_of(model, 1000, 0, provider, service_tier=service_tier)
    with_reply = cost_of(model, 1000, 1000, provider, service_tier=service_tier)
    if prompt is None or with_reply is None:
        return None
    return Price(prompt / 1000, round(with_reply - prompt, 12) / 1000)


def cost_of(
    model: str,
    input_tokens: int,
    output_tokens: int,
    provider: str | None = None,
    *,
    cached_tokens: int = 0,
    cache_write_tokens: int = 0,
    service_tier: str | None = None,
    at: datetime | None = None,
) -> float | None:
    """Returns the cost of one call, at the prices in force at the time `at`.

    `input_tokens` includes the cached and cache-write tokens. A premium `service_tier` that is not
    listed has no price, and any other tier has the standard one.
    """
    listed = _model_rates(model[:_MAX_NAME_CHARACTERS], (provider or "")[:_MAX_NAME_CHARACTERS])
    if listed is None:
        return None
    rates = listed.rates(input_tokens, service_tier, at or datetime.now(UTC))
    if rates is None:
        return None
    cached = min(cached_tokens, input_tokens)
    to_cache = min(cache_write_tokens, input_tokens - cached)
    plain = rates.call + input_tokens * rates.input + output_tokens * rates.output
    return float(plain + cached * rates.cached + to_cache * rates.cache_write)


def is_deprecated(model: str, provider: str | None = None) -> bool:
    listed = _model_rates(model[:_MAX_NAME_CHARACTERS], (provider or "")[:_MAX_NAME_CHARACTERS])
    return listed is not None and listed.is_deprecated


class _Rates(NamedTuple):
    call: Decimal
    input: Decimal
    output: Decimal
    cached: Decimal
    """Like `cache_write`, this is added to `input`, so a discount is negative."""
    cache_write: Decimal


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


def _rates_from(tokens: int, prices: "ModelPrice") -> _Rates | None:
    from genai_prices import Usage

    def bill(**counts: int) -> Decimal:
        usage = Usage(**{"input_tokens": tokens, "output_tokens": 0} | counts)
        return prices.calc_price(usage)["total_price"]

    if prices.input_mtok is None:
        return None
    base = bill()
    input_rate = bill(input_tokens=tokens + 1) - base
    others = (bill(output_tokens=1), bill(cache_read_tokens=1), bill(cache_write_tokens=1))
    return _Rates(base - tokens * input_rate, input_rate, *(each - base for each in others))


@lru_cache(maxsize=1024)
def _model_rates(model: str, provider: str) -> _ModelRates | None:
    prefix, _, name = model.strip().lower().rpartition("/")
    if provider.lower() in _SELF_HOSTED or prefix.partition("/")[0] in _SELF_HOSTED:
        return None
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    # The library's own snapshot can be replaced, and remembers every name that it is asked for.
    snapshot = DataSnapshot(providers, from_auto_update=False)
    router, _, routed = model.partition("/")
    # A gateway speaks one provider's protocol for all models, so the name alone is the last try.
    for seller, reference in ((provider, model), (router, routed), (provider, name), (None, name)):
        if seller != "" and reference:
            try:
                return _ModelRates(snapshot.find_provider_model(reference, None, seller, None)[1])
            except LookupError:
                continue
    return None
