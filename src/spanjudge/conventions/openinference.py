"""Reads the attributes of the OpenInference convention."""

from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.convention import Convention
from spanjudge.conventions.crewai import METHODS_GIVEN_STATE
from spanjudge.conventions.parsing import messages
from spanjudge.conventions.parsing.documents import RetrievedDocument
from spanjudge.conventions.parsing.messages import ChatMessage, ToolDefinition
from spanjudge.conventions.parsing.parts import ToolCall, parts_if_json
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import (
    as_dict,
    as_number,
    as_text,
    list_items,
    parsed,
    sanitize,
    sum_known,
    unquoted,
)

REDACTED = "__REDACTED__"
"""The libraries record this in place of content that they were told to hide."""
_TOKEN_DETAILS = ("llm.token_count.prompt_details", "llm.token_count.completion_details")


class OpenInference(Convention):
    SESSION_KEYS = ("session.id",)
    METADATA_PREFIXES = ("metadata.",)

    @classmethod
    def applies_to(cls, attributes: Attributes, span: Span) -> bool:
        return True  # Applications set keys such as `input.value` and `metadata` on any span.

    def kind(self) -> str | None:
        return self.attributes.text("openinference.span.kind")

    def input_value(self) -> Any:
        if self.span.name.endswith(METHODS_GIVEN_STATE):
            return None
        value = self._value("input")
        return self.attributes.get("reranker.query") if value is None else value

    def output_value(self) -> Any:
        return self._value("output")

    def input_messages(self) -> list[ChatMessage] | None:
        chat = self._messages("llm.input_messages", "user")
        return chat or self._completion_texts("llm.prompts", "prompt", "user")

    def output_messages(self) -> list[ChatMessage] | None:
        chat = self._messages("llm.output_messages", "assistant")
        return chat or self._completion_texts("llm.choices", "completion", "assistant")

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("tool.name", "tool_call.function.name")
        call_id = self.attributes.text("tool.id", "tool_call.id")
        arguments = parsed(self.attributes.get("tool_call.function.arguments"))
        return ToolCall(name, arguments, call_id) if name or call_id else None

    def available_tools(self) -> list[ToolDefinition] | None:
        offered = [_unwrapped(item, "tool") for item in self.attributes.listed("llm.tools")]
        schemas = [tool.get("json_schema", tool) for tool in offered]
        return messages.tools_in(schemas or self._invocation_parameters().get("tools"))

    def documents(self) -> list[RetrievedDocument] | None:
        retrieved = self._documents("retrieval.documents")
        return retrieved or self._documents("reranker.output_documents")

    def candidate_documents(self) -> list[RetrievedDocument] | None:
        return self._documents("reranker.input_documents")

    def model(self) -> str | None:
        return self.attributes.text(
            "llm.model_name",
            "llm.response.model_name",
            "llm.request.model_name",
            "embedding.model_name",
            "reranker.model_name",
        ) or as_text(self._invocation_parameters().get("model"))

    def provider(self) -> str | None:
        return self.attributes.text("llm.provider", "llm.system")

    def service_tier(self) -> str | None:
        # The parameters can hold every tool's schema, so they are parsed only if need be.
        if "service_tier" not in str(self.attributes.get("llm.invocation_parameters")):
            return None
        return as_text(self._invocation_parameters().get("service_tier"))

    def usage(self) -> TokenUsage | None:
        if not self.attributes.has_prefix("llm.token_count."):
            return None
        if any(map(self.attributes.has_prefix, _TOKEN_DETAILS)):
            return usage_in(self.attributes.flat_under("llm.token_count"))
        count = self.attributes.count
        return TokenUsage.of(
            count("llm.token_count.prompt"),
            count("llm.token_count.completion"),
            count("llm.token_count.total"),
        )

    def cost(self) -> float | None:
        total = self.attributes.amount("llm.cost.total")
        parts = map(self.attributes.amount, ("llm.cost.prompt", "llm.cost.completion"))
        return sum_known(parts) if total is None else total

    def metadata(self) -> dict[str, Any] | None:
        whole = as_dict(parsed(self.attributes.get("metadata")))
        return whole | sanitize(self.attributes.under("metadata")) or None

    def _value(self, side: str) -> Any:
        value = _unless_hidden(self.attributes.get(f"{side}.value"))
        if value is None:
            return None
        is_json = self.attributes.get(f"{side}.mime_type") == "application/json"
        return unquoted(value) if is_json else value

    def _invocation_parameters(self) -> dict[str, Any]:
        return as_dict(parsed(self.attributes.get("llm.invocation_parameters")))

    def _messages(self, key: str, role: str) -> list[ChatMessage] | None:
        recorded = (_unwrapped(item, "message") for item in self.attributes.listed(key))
        return messages.read_messages([_as_openai_message(each) for each in recorded if each], role)

    def _completion_texts(self, key: str, wrapper: str, role: str) -> list[ChatMessage] | None:
        texts = (
            item if isinstance(item, str) else _unwrapped(item, wrapper).get("text")
            for item in self.attributes.listed(key)
        )
        return [
            ChatMessage(role, as_text(text)) for text in texts if text not in (None, REDACTED)
        ] or None

    def _documents(self, key: str) -> list[RetrievedDocument] | None:
        found = (_unwrapped(item, "document") for item in self.attributes.listed(key))
        return [
            RetrievedDocument(
                as_text(one.get("id")),
                as_text(_unless_hidden(one.get("content"))),
                as_number(one.get("score")),
            )
            for one in found
            if one
        ] or None


def _unless_hidden(value: Any) -> Any:
    return None if value == REDACTED else value


def _unwrapped(item: Any, wrapper: str) -> dict[str, Any]:
    """The convention wraps each item of a list in its type's name: `messages.0.message.role`."""
    fields = as_dict(item)
    return as_dict(fields.get(wrapper, fields))


def _as_openai_message(message: dict[str, Any]) -> dict[str, Any]:
    calls = [_unwrapped(call, "tool_call") for call in list_items(message.get("tool_calls"))]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    parts = [_part(part) for part in list_items(message.get("contents"))]
    parts = [part for part in parts if part.get("text") != REDACTED]
    content = _unless_hidden(message.get("content"))
    if not parts and isinstance(content, str):
        content = parts_if_json(content) if message.get("role") == "user" else content
        return message | {"content": content, "tool_calls": calls}
    # Some libraries write the text both ways; only the parts can also hold images.
    if content and not any("text" in part and part.get("type", "text") == "text" for part in parts):
        parts.insert(0, {"text": content})
    return message | {"content": parts or content, "tool_calls": calls}


def _part(item: Any) -> dict[str, Any]:
    if call := as_dict(as_dict(item).get("tool_call")):
        return call | {"type": "tool_call"}
    return _unwrapped(item, "message_content")
