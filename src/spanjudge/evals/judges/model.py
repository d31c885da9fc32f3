"""The base class of a judge's model. It meters each call, and traces it as an LLM span."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from opentelemetry.trace import Span, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.judges.chat import ChatReply, ChatRequest, Usage
from spanjudge.evals.judges.guidance import without_examples
from spanjudge.evals.judges.prompt import Messages, messages_of
from spanjudge.evals.judges.provider_errors import refusal_error, token_limit_error
from spanjudge.evals.spend import Meter, Spend
from spanjudge.evals.tracing import traced, tracer_or_global
from spanjudge.prices import Price

# A verdict takes about a hundred tokens. The rest is for models that reason first.
DEFAULT_MAX_OUTPUT_TOKENS = 4096

# An SDK keeps 128 attributes of a span, and a message takes two.
_MAX_MESSAGES = 50


class Model(ABC):
    """A chat model with its settings."""

    model: str
    max_output_tokens: int = DEFAULT_MAX_OUTPUT_TOKENS

    _provider_name: str
    _knows_price = False

    @property
    @abstractmethod
    def price(self) -> Price | None:
        """Dollars per token; None when unknown."""

    @abstractmethod
    async def ask(self, request: ChatRequest, tracer: Tracer, meter: Meter | None) -> ChatReply:
        """Get a reply, in as many calls as that takes. Raises EvaluationError."""

    @abstractmethod
    def _cost_of(self, usage: Usage) -> float | None: ...

    @abstractmethod
    async def _send(
        self, request: ChatRequest, settings: Mapping[str, Any], headers: Mapping[str, str]
    ) -> ChatReply: ...

    async def complete(
        self, messages: Messages, *, meter: Meter | None = None, tracer: Tracer | None = None
    ) -> str:
        """Send the messages unchanged and return the model's answer. Raises EvaluationError."""
        request = ChatRequest(messages_of(messages), self.max_output_tokens)
        reply = await self.ask(request, tracer_or_global(tracer), meter)
        check_is_complete(reply, request)
        return reply.text

    def spend_of(self, usage: Usage) -> Spend:
        return Spend(1, usage.input_tokens, usage.output_tokens, self._cost_of(usage))

    def worst_case(self, request: ChatRequest) -> Spend:
        return self.spend_of(Usage(request.worst_case_input_tokens(), request.max_output_tokens))

    async def _call(
        self,
        request: ChatRequest,
        settings: Mapping[str, Any],
        tracer: Tracer,
        meter: Meter | None,
        slot: AbstractAsyncContextManager[None],
    ) -> ChatReply:
        """Make exactly one request. Whatever happens to it, the reservation is settled.

        It reserves before it takes the `slot`, so that no slot is idle while a meter decides.
        """
        if not self._knows_price:
            await asyncio.to_thread(lambda: self.price)  # The price list is slow to import.
            self._knows_price = True
        worst, spent = self.worst_case(request), Spend()
        if meter is not None:
            await meter.reserve(worst)
        try:
            async with slot:
                if meter is not None:
                    await meter.confirm()
                with traced(tracer, self.model, "LLM") as span:
                    _record_request(span, self._provider_name, self.model, request, settings)
                    spent = worst
                    try:
                        reply = await self._send(request, settings, _trace_headers(span))
                    except EvaluationError as error:
                        spent = worst if error.may_be_billed else Spend()
                        raise
                    spent = self.spend_of(reply.usage) if reply.usage else worst
                    _record_reply(span, reply, spent)
                    return reply
        finally:
            if meter is not None:
                meter.settle(worst, spent)


def check_is_complete(reply: ChatReply, request: ChatRequest) -> None:
    if reply.is_refusal:
        raise refusal_error(reply.text)
    if reply.is_cut_short:
        limit = f"the token limit ({request.max_output_tokens:,} output tokens, reasoning included)"
        raise token_limit_error(f"{limit} or the end of the model's context", reply.text)


def _trace_headers(span: Span) -> dict[str, str]:
    """Return the headers that make a gateway trace the call inside the judge's trace."""
    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers, set_span_in_context(span))
    return headers


def _record_request(
    span: Span, provider: str, model: str, request: ChatRequest, settings: Mapping[str, Any]
) -> None:
    if not span.is_recording():
        return
    span.set_attribute("llm.provider", provider)
    span.set_attribute("llm.model_name", model)
    span.set_attribute("llm.invocation_parameters", json.dumps(settings))
    for index, message in enumerate(request.messages[-_MAX_MESSAGES:]):
        span.set_attribute(f"llm.input_messages.{index}.message.role", message.role)
        content = without_examples(message.content)
        span.set_attribute(f"llm.input_messages.{index}.message.content", content)


def _record_reply(span: Span, reply: ChatReply, spent: Spend) -> None:
    span.set_attribute("llm.output_messages.0.message.role", "assistant")
    span.set_attribute("llm.output_messages.0.message.content", reply.text)
    span.set_attribute("output.value", reply.text)
    if reply.usage:
        span.set_attribute("llm.token_count.prompt", spent.input_tokens)
        span.set_attribute("llm.token_count.completion", spent.output_tokens)
        span.set_attribute("llm.token_count.total", spent.tokens)
        if spent.usd is not None:
            span.set_attribute("llm.cost.total", spent.usd)
