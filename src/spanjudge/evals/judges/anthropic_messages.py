"""Translates a Chat Completions request for Anthropic's Messages API, and reads its reply."""

import json
from collections.abc import Mapping
from typing import Any

from spanjudge.evals.judges.chat import (
    TOKEN_KEYS,
    ChatReply,
    Usage,
    content_text,
    count_in,
    object_or_empty,
)

# The Messages API refuses OpenAI's own parameters, so a prompt that has them goes without.
# `cache_control` would pay to cache a prompt that is never sent twice.
_NOT_SENT = {
    *("audio", "frequency_penalty", "logit_bias", "logprobs", "metadata", "modalities"),
    *("parallel_tool_calls", "prediction", "presence_penalty", "reasoning_effort", "seed"),
    *("store", "stream_options", "top_logprobs", "user", "cache_control"),
}
_LIMITS = {"minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength"}
_SYSTEM_ROLES = ("system", "developer")


def messages_request(chat_body: Mapping[str, Any]) -> dict[str, Any]:
    body = {key: value for key, value in chat_body.items() if key not in _NOT_SENT}
    del body["model"]  # The route says where it goes.
    body["max_tokens"] = next(body.pop(key) for key in TOKEN_KEYS if key in body)
    if body.get("service_tier") not in ("auto", "standard_only"):
        body.pop("service_tier", None)
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if isinstance(body.get("temperature"), int | float):
        body["temperature"] = min(body["temperature"], 1)
    if schema := object_or_empty(body.pop("response_format", None)).get("json_schema"):
        output_format = {"type": "json_schema", "schema": _without_limits(schema.get("schema"))}
        body["output_config"] = {**object_or_empty(body.get("output_config"))}
        body["output_config"]["format"] = output_format
    if "tools" in body:
        tool = {**body["tools"][0]["function"]}
        tool["input_schema"] = tool.pop("parameters")
        body |= {"tools": [tool], "tool_choice": {"type": "tool", "name": tool["name"]}}
    system: list[dict[str, Any]] = []
    turns = []
    for message in chat_body["messages"]:
        blocks = _blocks(message["content"])
        if message["role"] in _SYSTEM_ROLES:
            system += blocks
        elif blocks:
            turns.append({"role": message["role"], "content": blocks})
    if system and turns:
        body["system"] = system
    # The API needs a turn, so a prompt that is only a system message is sent as the user's.
    body["messages"] = turns or ([{"role": "user", "content": system}] if system else [])
    return body


def parse_messages_reply(body: Mapping[str, Any]) -> ChatReply:
    usage, stop_reason = _usage_of(object_or_empty(body.get("usage"))), body.get("stop_reason")
    content = body.get("content")
    blocks = [object_or_empty(each) for each in content] if isinstance(content, list) else []
    call = next((each for each in blocks if each.get("type") == "tool_use"), None)
    text = json.dumps(call.get("input"), ensure_ascii=False) if call else content_text(content)
    if stop_reason == "refusal" or body.get("amazon-bedrock-guardrailAction") == "INTERVENED":
        explanation = object_or_empty(body.get("stop_details")).get("explanation")
        return ChatReply(content_text(explanation) or text, "refusal", usage)
    if stop_reason in ("max_tokens", "model_context_window_exceeded"):
        return ChatReply(text, "length", usage)
    # Anthropic says to discard such a reply. An empty one is asked for again.
    return ChatReply("" if stop_reason == "schema_enforcement_failed" else text, "stop", usage)


def _blocks(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    blocks = []
    parts: list[dict[str, Any]] = [{"text": content}] if isinstance(content, str) else content
    for part in parts:
        if "image_url" in part:
            header, _, data = part["image_url"]["url"].partition(";base64,")
            source = {"type": "base64", "media_type": header.removeprefix("data:"), "data": data}
            blocks.append({"type": "image", "source": source})
        elif part["text"].strip():  # A blank text is refused.
            blocks.append({"type": "text", "text": part["text"]})
    return blocks


def _without_limits(schema: Any) -> Any:
    """Structured output refuses limits on numbers and lengths. A property of such a name stays."""
    if not isinstance(schema, Mapping):
        return schema
    return {
        key: _without_limits(value)
        for key, value in schema.items()
        if key not in _LIMITS or isinstance(value, Mapping)
    }


def _usage_of(usage: Mapping[str, Any]) -> Usage | None:
    cached = count_in(usage, "cache_read_input_tokens")
    to_cache = count_in(usage, "cache_creation_input_tokens")
    read = count_in(usage, "input_tokens") + cached + to_cache  # Anthropic counts these apart.
    tier = "fast" if usage.get("speed") == "fast" else None
    is_regional = usage.get("inference_geo") == "us"
    written = count_in(usage, "output_tokens")
    return Usage(read, written, cached, to_cache, tier, is_regional) if read else None
