"""Provider, a service that hosts models: its address, key, prices and concurrency limit."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from spanjudge import prices as list_prices
from spanjudge.evals.errors import EvaluationError, FlakyError, OutageError, SetupError
from spanjudge.evals.judges.anthropic_messages import messages_request, parse_messages_reply
from spanjudge.evals.judges.chat import ChatReply, RequestFormat, Usage, content_text, parse_reply
from spanjudge.evals.judges.concurrency import ConcurrencySlots
from spanjudge.evals.judges.connection import ProviderConnection
from spanjudge.evals.judges.endpoint import (
    PROVIDER_KINDS,
    CloudSettings,
    ProviderEndpoint,
    ProviderKind,
)
from spanjudge.evals.judges.provider_errors import MAX_DETAIL, ProviderResponse, classify_failure
from spanjudge.evals.judges.shutdowns import date_in, listed_shutdown_date
from spanjudge.prices import Price

# With these statuses a gateway gave up, but the model behind it may have kept working.
_TIMED_OUT = (408, 504, 524)
_NO_SUCH_PATH = (404, 405, 501)

# The price list has Vertex's global prices. Elsewhere Claude from 4.5 and Gemini from 3 cost more.
_REGIONAL_PREMIUM = 1.1
_HAS_REGIONAL_PRICE = re.compile(r"claude-(?!3|\w+-4(-[01]\b|@|$))|gemini-(?![12]\.|embedding)")


class Provider:
    """Creating a provider makes no call. Raises ValueError for settings that cannot work.

    `prices` gives models their dollars per million input and output tokens. Without `api_key`,
    the kind's usual variable is read, but only for the address that it is meant for. With no
    key, `bedrock` and `vertex` use the cloud's own credentials. So does `azure` with `entra_id`.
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
        region: str | None = None,
        project: str | None = None,
        profile: str | None = None,
        entra_id: bool = False,
    ) -> None:
        if not (timeout > 0 and max_concurrency >= 1):
            raise ValueError("timeout and max_concurrency must be above zero")
        self._prices = {model: _price(model, pair) for model, pair in (prices or {}).items()}
        cloud = CloudSettings(region, project, profile, entra_id)
        self._endpoint = ProviderEndpoint(
            kind, base_url, api_key, api_version, headers or {}, cloud
        )
        self._connection = ProviderConnection(name, self._endpoint, timeout)
        self._redactor = self._endpoint.redactor
        self._formats: dict[str, RequestFormat] = {}
        self._without_messages: set[str] = set()
        """The models for which a gateway turned out to have only Chat Completions."""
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
        if own := self._prices.get(model):
            return own
        listed = list_prices.price_of(model, self._vendor, service_tier, address=self.base_url)
        premium = self._premium(model)
        return listed and Price(listed.input * premium, listed.output * premium)

    def cost_of(self, model: str, usage: Usage) -> float | None:
        if own := self._prices.get(model):
            return own.cost(usage.input_tokens, usage.output_tokens)
        listed = list_prices.cost_of(
            model,
            usage.input_tokens,
            usage.output_tokens,
            self._vendor,
            address=self.base_url,
            cached_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            service_tier=usage.service_tier,
        )
        return listed and listed * self._premium(model, usage.is_regional)

    def _premium(self, model: str, is_regional: bool = False) -> float:
        if self.kind == "vertex":
            is_global = self._endpoint.cloud.region == "global"
            is_regional = not is_global and bool(_HAS_REGIONAL_PRICE.search(model))
        # A Bedrock id says whether it is regional, so its list price has the premium already.
        return _REGIONAL_PREMIUM if is_regional and self.kind != "bedrock" else 1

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
        # Over Chat Completions, Claude accepts a response schema and ignores it. A server that does
        # not know `max_completion_tokens` may ignore that too, while one that needs it says so.
        is_openai = (
            self.kind in ("azure", "bedrock") or self.base_url == PROVIDER_KINDS["openai"].url
        )
        return self._formats.get(model) or RequestFormat(
            "tool" if model in self._without_messages else "schema",
            "max_completion_tokens" if is_openai else "max_tokens",
        )

    def remember_format(self, model: str, request_format: RequestFormat) -> None:
        self._formats[model] = request_format

    async def open(self) -> None:
        """Prepare the connection and its credentials. Raises SetupError or OutageError."""
        if self.lacks_key:
            variable = next(iter(self._endpoint.key_variables), "its api_key_env")
            raise SetupError(
                f"provider {self.name!r} has no key; set {variable}, or give it an api_key",
                reason="the provider has no key",
            )
        await self._connection.open()

    async def check(self) -> list[str] | None:
        """List the provider's models at no cost, or return None if it keeps no list.

        Raises SetupError or OutageError.
        """
        await self.open()
        if (route := self._endpoint.models_route) is None:
            return None
        response = await self._connection.request(route.url, None, route.headers)
        if response.status in (403, *_NO_SUCH_PATH):  # Gateways forbid the paths that they lack.
            return None
        try:
            models = self._answer_in(response, None).get("data")
        except FlakyError:
            return None
        if not isinstance(models, list):
            return None
        self._shutdown_dates = {
            str(each["id"]): date_in(each.get("shutdown_date"))
            for each in models
            if isinstance(each, dict) and "id" in each
        }
        return sorted(self._redactor.redact(name) for name in self._shutdown_dates)

    async def check_model(self, model: str) -> None:
        """Send a request with no messages, which is refused at no cost. Raises as `check` does.

        Why it is refused shows whether the address, the key and the model are right.
        """
        await self.open()
        try:
            await self.chat({"model": model, "messages": [], "max_tokens": 1}, {})
        except FlakyError:
            pass
        except OutageError as outage:
            if not (outage.may_be_caused_by_input and outage.detail):  # Some answer it with a 500.
                raise

    async def chat(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> ChatReply:
        """Send a Chat Completions body, with no slot, meter or retry. Raises EvaluationError."""
        model, reply = body["model"], None
        tries_messages = (
            self._endpoint.takes_messages(model) and model not in self._without_messages
        )
        if tries_messages:
            reply = await self._post_messages(body, headers)
        if reply is None:
            reply = parse_reply(await self._post("chat/completions", body, headers))
            if tries_messages:
                self._without_messages.add(model)
        return replace(reply, text=self._redactor.redact(reply.text))

    async def embed(self, model: str, texts: Sequence[str]) -> dict[str, Any]:
        """Make one request, as `chat` does, and return the response's body."""
        body = {"model": model, "input": texts, "encoding_format": "base64"}
        return await self._post("embeddings", body, {})

    async def aclose(self) -> None:
        """Close the sockets. A later call opens new ones."""
        await self._connection.aclose()

    async def _post(
        self, operation: str, body: Mapping[str, Any], headers: Mapping[str, str]
    ) -> dict[str, Any]:
        route = self._endpoint.openai_route(body["model"], operation)
        response = await self._connection.request(route.url, {**body, **route.fields}, headers)
        return self._answer_in(response, body)

    async def _post_messages(
        self, body: Mapping[str, Any], headers: Mapping[str, str]
    ) -> ChatReply | None:
        """Return None if the address is a gateway that has no Messages API."""
        route = self._endpoint.messages_route(body["model"])
        request = {**messages_request(body), **route.fields}
        response = await self._connection.request(route.url, request, {**route.headers, **headers})
        may_be_gateway = not self._endpoint.cloud.region and "not_found_error" not in response.text
        if response.status in _NO_SUCH_PATH and may_be_gateway:
            return None
        return parse_messages_reply(self._answer_in(response, body))

    def _answer_in(
        self, response: ProviderResponse, body: Mapping[str, Any] | None
    ) -> dict[str, Any]:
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
            failure.may_be_caused_by_input = response.status in (424, 500, *_TIMED_OUT)
        return failure


def _texts_in(body: Mapping[str, Any]) -> list[str]:
    if "messages" not in body:
        return list(body["input"])
    return [content_text(each["content"]) for each in body["messages"]]


def _price(model: str, per_million: tuple[float, float]) -> Price:
    if len(per_million) != 2 or not all(0 <= each < math.inf for each in per_million):
        raise ValueError(f"the price of {model!r} must be two numbers, neither below zero")
    return Price(per_million[0] / 1e6, per_million[1] / 1e6)
