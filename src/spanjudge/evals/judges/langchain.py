"""Lets a LangChain chat model act as a judge's model, without importing LangChain."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from opentelemetry.trace import Tracer

from spanjudge.evals.blocking import is_blocking_call
from spanjudge.evals.judges.chat import ChatReply, ChatRequest, Usage, content_text
from spanjudge.evals.judges.model import Model
from spanjudge.evals.spend import Meter
from spanjudge.prices import Price, cost_of, price_of


class LangChainModel(Model):
    """The model is asked for plain JSON, and keeps its own retries, limits and errors.

    So a judge's `worst_case` holds only if the model has an output limit.
    """

    _provider_name = "langchain"

    def __init__(self, chat_model: Any) -> None:
        if not callable(getattr(chat_model, "ainvoke", None)):
            raise TypeError(
                "llm must be an LLM(provider=..., model=...) or a LangChain chat model, "
                f"not of type {type(chat_model).__name__}"
            )
        names = (getattr(chat_model, key, None) for key in ("model_name", "model", "model_id"))
        self.model = next((n for n in names if n and isinstance(n, str)), type(chat_model).__name__)
        self._chat_model = chat_model
        # Each provider has a package of its own, such as `langchain_ollama`.
        self._vendor = type(chat_model).__module__.partition(".")[0].removeprefix("langchain_")
        urls = (getattr(chat_model, key, None) for key in ("openai_api_base", "base_url"))
        self._address = next((url for url in urls if url and isinstance(url, str)), None)

    @property
    def price(self) -> Price | None:
        return price_of(self.model, self._vendor, address=self._address)

    async def ask(self, request: ChatRequest, tracer: Tracer, meter: Meter | None) -> ChatReply:
        return await self._call(request, {}, tracer, meter, nullcontext())

    def _cost_of(self, usage: Usage) -> float | None:
        return cost_of(
            self.model,
            usage.input_tokens,
            usage.output_tokens,
            self._vendor,
            address=self._address,
            cached_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )

    async def _send(
        self, request: ChatRequest, settings: Mapping[str, Any], headers: Mapping[str, str]
    ) -> ChatReply:
        messages = request.chat_messages()
        if is_blocking_call():  # The model's async client may belong to its owner's loop.
            answer = await asyncio.to_thread(self._chat_model.invoke, messages)
        else:
            answer = await self._chat_model.ainvoke(messages)
        about = getattr(answer, "response_metadata", None) or {}
        endings = (about.get(key) for key in ("finish_reason", "stop_reason", "done_reason"))
        counts = getattr(answer, "usage_metadata", None)
        return ChatReply(
            content_text(getattr(answer, "content", answer)),
            str(next(filter(None, endings), "stop")).lower(),
            _usage_of(counts) if counts else None,
        )


def _usage_of(counts: Mapping[str, Any]) -> Usage:
    details = counts.get("input_token_details") or {}
    read, written = (details.get(key) or 0 for key in ("cache_read", "cache_creation"))
    return Usage(counts["input_tokens"], counts["output_tokens"], read, written)
