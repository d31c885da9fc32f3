"""Provider, a service that hosts models: its address, key, prices and concurrency limit."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from spanjudge import prices as list_prices
from spanjudge.evals.errors import EvaluationError, FlakyError, OutageError, SetupError
from spanjudge.evals.judges.chat import ChatReply, RequestFormat, Usage, parse_reply
from spanjudge.evals.judges.concurrency import ConcurrencySlots
from spanjudge.evals.judges.connection import ProviderConnection, ProviderEndpoint, ProviderKind
from spanjudge.evals.judges.provider_errors import MAX_DETAIL, ProviderResponse, classify_failure
from spanjudge.evals.judges.shutdowns import date_in, listed_shutdown_date
from spanjudge.prices import Price

# With these statuses a gateway gave up, but the model behind it may have kept working.
_TIMED_OUT = (408, 504, 524)


class Provider:
    """Creating a provider makes no call. Raises ValueError for settings that cannot work.

    `prices` gives models their dollars per million input and output tokens. Without `api_key`,
    the kind's usual variable is read, but only for the address that it is meant for.
    """

    def __init__(
        self,
        name: str,
        kind: ProviderKind = "openai",
        base_url: str | None = None,
        api_key: str | None = None,
        api_version: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60,
        max_concurrency: int = 200,
        prices: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        if not (timeout > 0 and max_concurrency >= 1):
            raise ValueError("timeout and max_concurrency must be above zero")
        self._prices = {model: _price(model, pair) for model, pair in (prices or {}).items()}
        self._endpoint = ProviderEndpoint(kind, base_url, api_key, api_version, headers or {})
        self._connection = ProviderConnection(name, self._endpoint, timeout)
        self._redactor = self._endpoint.redactor
        self._formats: dict[str, RequestFormat] = {}
        self._shutdown_dates: dict[str, date | None] = {}
        self._vendor = name if kind == "compatible" else kind
        self.name = name
        self.kind = kind
        self.base_url = self._endpoint.url
        self.timeout = timeout
        self.max_concurrency = max_concurrency
        self.slots = ConcurrencySlots(max_concurrency, timeout)

    def __repr__(self) -> str:
        return f"<provider {self.name} ({self.kind}) at {self.base_url}>"

    @property
    def lacks_key(self) -> bool:
        return self._endpoint.lacks_key

    def price_of(self, model: str, service_tier: str | None = None) -> Price | None:
        own = self._prices.get(model)
        return own or list_prices.price_of(model, self._vendor, service_tier, address=self.base_url)

    def cost_of(self, model: str, usage: Usage) -> float | None:
        read, written, cached, to_cache, service_tier = usage
        if own := self._prices.get(model):
            return own.cost(read, written)
        return list_prices.cost_of(
            model,
            read,
            written,
            self._vendor,
            address=self.base_url,
            cached_tokens=cached,
            cache_write_tokens=to_cache,
            service_tier=service_tier,
        )

    def shutdown_warning(self, model: str) -> str | None:
        """Return a warning if the provider or an installed list announces the model's shutdown."""
        announced = self._shutdown_dates.get(model)
        # Azure keeps its own calendar, and a deployment can have any name.
        if self.kind != "azure":
            announced = announced or listed_shutdown_date(model)
        if announced:
            verb = "was" if announced < datetime.now(UTC).date() else "will be"
            return f"the model {model!r} {verb} shut down on {announced}"
        if list_prices.is_deprecated(model, self._vendor):
            return f"the model {model!r} is deprecated by its provider"
        return None

    def format_of(self, model: str) -> RequestFormat:
        """The format that last worked for this model, or else the one to try first."""
        return self._formats.get(model) or self._endpoint.first_format

    def remember_format(self, model: str, request_format: RequestFormat) -> None:
        self._formats[model] = request_format

    async def open(self) -> None:
        """Prepare the connection. Raises SetupError if there is no key."""
        if self.lacks_key:
            variable = self._endpoint.key_variables[0]
            raise SetupError(
                f"provider {self.name!r} has no key; set {variable}, or give it an api_key",
                reason="the provider has no key",
            )
        await self._connection.open()

    async def check(self) -> list[str]:
        """List the provider's models, at no cost. Raises SetupError or OutageError."""
        await self.open()
        models = (await self._request("/models", None, {})).get("data")
        listed = models if isinstance(models, list) else []
        self._shutdown_dates = {
            str(each["id"]): date_in(each.get("shutdown_date"))
            for each in listed
            if isinstance(each, dict) and "id" in each
        }
        return sorted(self._redactor.redact(name) for name in self._shutdown_dates)

    async def chat(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> ChatReply:
        """Make one request, with no slot, meter or retry. Raises EvaluationError."""
        path = self._endpoint.path(body["model"], "chat/completions")
        reply = parse_reply(await self._request(path, body, headers))
        return replace(reply, text=self._redactor.redact(reply.text))

    async def embed(self, model: str, texts: Sequence[str]) -> dict[str, Any]:
        """Make one request, as `chat` does, and return the response's body."""
        body = {"model": model, "input": texts, "encoding_format": "base64"}
        return await self._request(self._endpoint.path(model, "embeddings"), body, {})

    async def aclose(self) -> None:
        """Close the sockets. A later call opens new ones."""
        await self._connection.aclose()

    async def _request(
        self, path: str, body: Mapping[str, Any] | None, headers: Mapping[str, str]
    ) -> dict[str, Any]:
        response = await self._connection.request(path, body, headers)
        if response.status != 200 or not response.text.lstrip().startswith(("{", "[")):
            raise self._failure(response, body)
        try:
            parsed = json.loads(response.text)
        except (ValueError, RecursionError):
            parsed = None
        if parsed is None:  # Raised out here, since the parser's error holds the response's text.
            broken = FlakyError(
                f"provider {self.name!r} sent broken JSON", reason="the judge's reply was unusable"
            )
            broken.may_be_billed = True
            raise broken
        answer = parsed if isinstance(parsed, dict) else {"data": parsed}
        if (fault := answer.get("error")) and not answer.get("choices"):
            # Some gateways send their 200 before they know how the call will end.
            code = fault.get("code") if isinstance(fault, dict) else None
            status = code if isinstance(code, int) and code >= 400 else 502
            raise self._failure(response._replace(status=status), body)
        return answer

    def _failure(
        self, response: ProviderResponse, body: Mapping[str, Any] | None
    ) -> EvaluationError:
        failure = classify_failure(
            response,
            provider=self.name,
            model=body["model"] if body else None,
            prompt="\n".join(_texts_in(body)) if body else "",
            detail=self._redactor.redact_error(response.text[: 4 * MAX_DETAIL])[:MAX_DETAIL],
        )
        failure.may_be_billed |= response.status in (200, *_TIMED_OUT)
        if isinstance(failure, OutageError):
            failure.may_be_caused_by_input = response.status in (500, *_TIMED_OUT)
        return failure


def _texts_in(body: Mapping[str, Any]) -> list[str]:
    return [each["content"] for each in body["messages"]] if "messages" in body else body["input"]


def _price(model: str, per_million: tuple[float, float]) -> Price:
    if len(per_million) != 2 or not all(0 <= each < math.inf for each in per_million):
        raise ValueError(f"the price of {model!r} must be two numbers, neither below zero")
    return Price(per_million[0] / 1e6, per_million[1] / 1e6)
