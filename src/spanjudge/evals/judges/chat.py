"""Requests and replies in the Chat Completions format, and estimates of their tokens."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from spanjudge.conventions.parsing.images import EmbeddedImage
from spanjudge.evals.json_values import as_text
from spanjudge.evals.judges.images import likely_image_tokens, worst_case_image_tokens
from spanjudge.evals.judges.prompt import Message

JsonMode = Literal["schema", "tool", "json"]
TOKEN_KEYS = ("max_tokens", "max_completion_tokens")

# Servers add words of their own: a chat template, a default system prompt, how to call a tool.
_MAX_ADDED_TOKENS = 1000
_MAX_ADDED_PER_MESSAGE = 16
_LIKELY_ADDED_PER_MESSAGE = 4
_NAME = "verdict"  # Of the response schema, or of the tool.


def likely_tokens(text: str) -> float:
    """Estimate tokens with no tokenizer: a quarter per ASCII character, one per Chinese one."""
    return len(text) / 4 + (worst_case_tokens(text) - len(text)) * 3 / 8


def worst_case_tokens(text: str) -> int:
    """An upper bound on a text's tokens, since no token is shorter than a byte."""
    return len(text) if text.isascii() else len(text.encode())


class RequestFormat(NamedTuple):
    """How one model is asked for JSON, and under which key it takes a limit on its output."""

    mode: JsonMode
    token_key: str


@dataclass(frozen=True, slots=True)
class ChatRequest:
    messages: Sequence[Message]
    max_output_tokens: int
    schema: Mapping[str, Any] | None = None
    images: Sequence[EmbeddedImage] = ()
    images_at: int = 0
    """The index of the message that begins with the images."""

    @property
    def likely_input_tokens(self) -> int:
        added = _LIKELY_ADDED_PER_MESSAGE * len(self.messages)
        added += sum(map(likely_image_tokens, self.images))
        return round(sum(map(likely_tokens, self._texts()))) + added

    def worst_case_input_tokens(self, *, may_be_4o_mini: bool = True) -> int:
        added = _MAX_ADDED_TOKENS + _MAX_ADDED_PER_MESSAGE * len(self.messages)
        added += sum(worst_case_image_tokens(x, may_be_4o_mini=may_be_4o_mini) for x in self.images)
        return sum(map(worst_case_tokens, self._texts())) + added

    def chat_messages(self) -> list[dict[str, Any]]:
        """Each image follows its marker, by which the judge can find its place in the text."""
        messages: list[dict[str, Any]] = [each._asdict() for each in self.messages]
        parts: list[dict[str, Any]] = []
        for image in self.images:
            parts.append({"type": "text", "text": str(image)})
            parts.append({"type": "image_url", "image_url": {"url": image.data_url}})
        if parts:
            message = messages[self.images_at]
            message["content"] = [*parts, {"type": "text", "text": message["content"]}]
        return messages

    def settings(
        self, request_format: RequestFormat, parameters: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the request's body, except for the model and the messages."""
        settings = {**parameters, request_format.token_key: self.max_output_tokens}
        if self.schema is None:
            return settings
        settings.pop("response_format", None)
        if request_format.mode == "schema":
            schema = {"name": _NAME, "strict": True, "schema": self.schema}
            settings["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request_format.mode == "tool":
            tool = {"name": _NAME, "description": "Give the verdict.", "parameters": self.schema}
            settings["tools"] = [{"type": "function", "function": tool}]
            settings["tool_choice"] = {"type": "function", "function": {"name": _NAME}}
        return settings

    def _texts(self) -> list[str]:
        schema = [json.dumps(self.schema)] if self.schema else []
        return [*(message.content for message in self.messages), *map(str, self.images), *schema]


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    service_tier: str | None = None
    """The tier that served the call, if the provider says. It may differ from the one asked for."""
    is_regional: bool = False
    """Whether Anthropic kept the call within the US, which costs more."""


@dataclass(frozen=True, slots=True)
class ChatReply:
    text: str
    finish_reason: str = "stop"
    usage: Usage | None = None
    is_from_ollama: bool = False

    @property
    def is_cut_short(self) -> bool:
        return self.finish_reason in ("length", "max_tokens")

    @property
    def is_refusal(self) -> bool:
        # Gemini adds its cause, as in "content_filter: PROHIBITED_CONTENT".
        return self.finish_reason.startswith(("content_filter", "refusal", "safety"))


def parse_reply(body: Mapping[str, Any]) -> ChatReply:
    """Read a response body. Servers may leave out any part of it."""
    choice = _first_object(body.get("choices"))
    message = object_or_empty(choice.get("message"))
    usage = _usage_of(object_or_empty(body.get("usage")), body.get("service_tier"))
    if refusal := message.get("refusal"):
        return ChatReply(as_text(refusal), "refusal", usage)
    tool_call = _first_object(message.get("tool_calls"))
    arguments = object_or_empty(tool_call.get("function")).get("arguments")
    text = as_text(arguments) if arguments else content_text(message.get("content"))
    finish_reason = str(choice.get("finish_reason") or "stop").lower()
    return ChatReply(text, finish_reason, usage, body.get("system_fingerprint") == "fp_ollama")


def content_text(content: Any) -> str:
    """Return the text of a message's content, a string or a list of parts, without reasoning."""
    if isinstance(content, list):
        parts = (
            part if isinstance(part, str) else object_or_empty(part).get("text") for part in content
        )
        return "".join(as_text(part) for part in parts if part)
    return "" if content is None else as_text(content)


def _usage_of(usage: Mapping[str, Any], service_tier: Any) -> Usage | None:
    prompt, completion = count_in(usage, "prompt_tokens"), count_in(usage, "completion_tokens")
    # Gemini counts its thinking, which is billed as output, only in the total.
    completion = max(completion, count_in(usage, "total_tokens") - prompt)
    details = object_or_empty(usage.get("prompt_tokens_details"))
    cache = count_in(details, "cached_tokens"), count_in(details, "cache_write_tokens")
    tier = service_tier if isinstance(service_tier, str) else None
    return Usage(prompt, completion, *cache, tier) if prompt else None


def count_in(fields: Mapping[str, Any], key: str) -> int:
    value = fields.get(key)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0


def object_or_empty(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _first_object(items: Any) -> Mapping[str, Any]:
    return object_or_empty(items[0]) if isinstance(items, list) and items else {}
