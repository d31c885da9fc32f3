"""Calls to providers for embeddings and titles, which share one daily budget."""

import asyncio
import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from opentelemetry.trace import NoOpTracer

from spanjudge.config.budget import BudgetSpec
from spanjudge.engine.runner.budgets.admission import OVER_BUDGET, CallTerms
from spanjudge.engine.runner.budgets.reservations import BudgetAccount, SpendMeter
from spanjudge.evals import LLM, EvaluationError, Message
from spanjudge.evals.judges.chat import ChatReply, ChatRequest, parse_reply
from spanjudge.features.insights.themes.grouping import Vectors
from spanjudge.features.insights.themes.results import ThemesUnavailableError
from spanjudge.runtime.context import Context
from spanjudge.runtime.outcomes import NotCalledError
from spanjudge.store.features import account_names

_DEFAULT_BUDGET = BudgetSpec(usd_per_day=1, tokens_per_day=5_000_000)
_TITLE_SECONDS = 30
_TITLE_TOKENS = 1024
"""A title takes about ten. The rest is for models that reason first."""


class PaidCalls:
    """Its methods raise ThemesUnavailableError."""

    def __init__(self, context: Context, project: str | None) -> None:
        self.settings = context.topology.themes
        self._backends = context.backends
        limits = context.backends.limits_of(project)
        self._account = BudgetAccount(context.database, account_names.THEMES, limits)

    async def embed(self, texts: Sequence[str]) -> list[Vectors]:
        settings = self.settings.embeddings
        model = _EmbeddingModel(self._backends.provider(settings.provider or ""), settings.model)
        request = ChatRequest([Message("user", each) for each in texts], max_output_tokens=0)
        reply = await self._ask(model, request, "embeddings")
        assert isinstance(reply, _EmbeddingReply)
        return await asyncio.to_thread(_vectors_in, reply.data, len(texts))

    async def write_title(self, messages: Sequence[Message]) -> ChatReply:
        assert self.settings.titles
        model = LLM(
            self._backends.provider(self.settings.titles.provider), self.settings.titles.model
        )
        try:
            async with asyncio.timeout(_TITLE_SECONDS):
                return await self._ask(model, ChatRequest(messages, _TITLE_TOKENS), "titles")
        except TimeoutError:
            raise ThemesUnavailableError(f"The model took over {_TITLE_SECONDS} s.") from None

    async def _ask(self, model: LLM, request: ChatRequest, purpose: str) -> ChatReply:
        budget, failed = self.settings.budget, f"The call for {purpose} failed"
        if problem := await asyncio.to_thread(self._account.limits.problem_with_model, model):
            raise ThemesUnavailableError(f"No model is called for {purpose}: {problem}.")
        in_dollars = budget is not None and budget.usd_per_day is not None
        if in_dollars and not await asyncio.to_thread(lambda: model.price):
            raise ThemesUnavailableError(
                f"The price of the model '{model.model}' is not known. Give it in the topology "
                f"under providers.{model.provider.name}.prices, or use tokens_per_day."
            )
        terms = CallTerms(budget or _DEFAULT_BUDGET, model, is_preview=True)
        try:
            with SpendMeter(self._account, terms, None) as meter:
                return await model.ask(request, NoOpTracer(), meter)
        except NotCalledError as error:
            if error.outcome.reason != OVER_BUDGET:
                raise ThemesUnavailableError(f"{failed}: {error}.") from None
            raise ThemesUnavailableError(
                f"Today's budget does not cover the {purpose}. Raise themes.budget in the topology."
            ) from None
        except EvaluationError as error:
            remedy = f"See themes.{purpose} in the topology."
            raise ThemesUnavailableError(f"{failed}: {error}. {remedy}") from None
        finally:
            await self._account.save()


@dataclass(frozen=True, slots=True)
class _EmbeddingReply(ChatReply):
    data: Any = None


class _EmbeddingModel(LLM):
    """Embeds a request's messages. As an LLM, it is priced, metered and rate-limited like one."""

    async def _send(
        self, request: ChatRequest, settings: Mapping[str, Any], headers: Mapping[str, str]
    ) -> ChatReply:
        body = await self.provider.embed(self.model, [each.content for each in request.messages])
        return _EmbeddingReply("", usage=parse_reply(body).usage, data=body.get("data"))


def _vectors_in(data: Any, count: int) -> list[Vectors]:
    """A server that does not know base64 sends lists of numbers."""
    try:
        given = [x["embedding"] for x in sorted(data, key=lambda x: x.get("index") or 0)]
        rows = [
            np.frombuffer(base64.b64decode(x), "<f4") if isinstance(x, str) else x for x in given
        ]
        vectors = np.array(rows, np.float32)
        lengths = np.linalg.norm(vectors, axis=1)
        if vectors.ndim == 2 and len(vectors) == count and all(0 < x < np.inf for x in lengths):
            return [vector / length for vector, length in zip(vectors, lengths, strict=True)]
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise ThemesUnavailableError(
        "The provider did not send one embedding for each text. Correct themes.embeddings."
    )
