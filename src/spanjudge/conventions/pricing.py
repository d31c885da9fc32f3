"""Prices the tokens that a span recorded, at list prices.

Fees for tools that the provider ran, such as web search, are left out.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.parsing.usage import TokenUsage
from spanjudge.prices import cost_of


def list_cost(
    model: str,
    usage: TokenUsage,
    start_ns: int,
    attributes: Attributes,
    recorded: Callable[[str], Any],
) -> float | None:
    """`recorded` returns what the span's conventions give for a method of `Convention`."""
    prompt, completion, details = usage.prompt or 0, usage.completion or 0, usage.details
    cached, written = details.get("cache_read_tokens", 0), details.get("cache_write_tokens", 0)
    # Tokens that show only in the total are Gemini's thinking, or on Bedrock those of the cache.
    only_in_total = max((usage.total or 0) - prompt - completion, 0)
    if usage.prompt is None:  # An embedding may have only a total.
        prompt = only_in_total
    elif "claude" in model or "nova" in model:
        prompt, cached = prompt + only_in_total, cached + only_in_total
    else:
        completion += only_in_total
    provider = recorded("provider")
    if provider and "gpt-oss" in model and provider.lower() == "openai":
        provider = None  # Libraries say this of any server that speaks OpenAI's protocol.
    return cost_of(
        model,
        prompt,
        completion,
        provider,
        address=recorded("server_address") or _server_address(attributes),
        cached_tokens=cached,
        cache_write_tokens=written,
        other_tokens=details,
        service_tier=recorded("service_tier"),
        at=datetime.fromtimestamp(start_ns // 10**9, UTC),
    )


def _server_address(attributes: Attributes) -> str | None:
    if url := attributes.text("gen_ai.openai.api_base", "url.full"):
        return url
    host, port = attributes.text("server.address"), attributes.count("server.port")
    return f"{host}:{port}" if host and port not in (None, 443) else host
