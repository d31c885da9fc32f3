"""Reads OpenTelemetry's GenAI convention: its current attributes, older ones, and span events."""

import re
from itertools import zip_longest
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes, nest
from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.documents import RetrievedDocument, documents_in
from spanjudge.conventions.parsing.messages import (
    ChatMessage,
    ToolDefinition,
    messages_in_transcript,
    read_message,
    read_messages,
    tools_in,
    tools_named,
)
from spanjudge.conventions.parsing.parts import ToolCall, parts_if_json
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import as_count, as_dict, list_items, parsed, unquoted
from spanjudge.lazy import cached_property
from spanjudge.otlp.spans import CHOICE_EVENT, LOG_BODY

KINDS_BY_OPERATION = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "completion"), "LLM"),
    **dict.fromkeys(("embeddings", "embedding"), "EMBEDDING"),
    **dict.fromkeys(("invoke_agent", "create_agent"), "AGENT"),
    "invoke_workflow": "CHAIN",
    "execute_tool": "TOOL",
    **dict.fromkeys(("retrieval", "retrieve", "vector_db_retrieve"), "RETRIEVER"),
    "rerank": "RERANKER",
}

_MESSAGE_EVENT = re.compile(r"gen_ai\.([a-z_]+)\.message")
_ELIDED = ("<elided>", "[REDACTED]")  # ADK and Strands write these while content is switched off.
_BODY_KEYS = ("role", "content", "message", "tool_calls", "index")
# A log record of one of these names has a single message as its body.
_STANDARD_NAMES = {
    **dict.fromkeys(("gen_ai.prompt", "gen_ai.content.prompt"), "gen_ai.user.message"),
    "gen_ai.content.completion": CHOICE_EVENT,
}
_WITH_SPAN_ATTRIBUTES = {
    *("gen_ai.content.prompt", "gen_ai.content.completion"),
    "gen_ai.client.inference.operation.details",
}
# Against the convention, these pass on the provider's own count of the prompt.
_SCOPES_THAT_EXCLUDE_CACHE = {
    "opentelemetry.instrumentation.bedrock",
    *("openlit.instrumentation.anthropic", "openlit.instrumentation.bedrock"),
}

Events = list[tuple[str, dict[str, Any]]]
"""Each event's name and body."""


class GenAI(Convention):
    PREFIXES = ("gen_ai.",)
    SESSION_KEYS = ("gen_ai.conversation.id",)

    def kind(self) -> str | None:
        if operation := self.attributes.text("gen_ai.operation.name"):
            if kind := KINDS_BY_OPERATION.get(operation.lower()):
                return kind
            # The list of operations is open, and only a model's reply has a responding model.
            return "LLM" if self.attributes.text("gen_ai.response.model") else "CHAIN"
        # Older versions name no operation, so the kind is inferred from the other attributes.
        if self.attributes.text("gen_ai.tool.name"):
            return "TOOL"
        if self.attributes.text("gen_ai.agent.name"):
            return "AGENT"
        if model := self.model():
            return "EMBEDDING" if "embed" in model else "LLM"
        return None

    def input_value(self) -> Any:
        return self.attributes.first("gen_ai.tool.call.arguments", "gen_ai.retrieval.query.text")

    def output_value(self) -> Any:
        return unquoted(self.attributes.get("gen_ai.tool.call.result"))

    def input_messages(self) -> list[ChatMessage] | None:
        return read_messages(self.attributes.listed("gen_ai.input.messages"), "user")

    def output_messages(self) -> list[ChatMessage] | None:
        return read_messages(self.attributes.listed("gen_ai.output.messages"), "assistant")

    def instructions(self) -> list[ChatMessage] | None:
        recorded = parsed(parts_if_json(self.attributes.get("gen_ai.system_instructions")))
        return read_message({"content": recorded}, "system") if recorded else None

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("gen_ai.tool.name")
        call_id = self.attributes.text("gen_ai.tool.call.id")
        return ToolCall(name, None, call_id) if name or call_id else None

    def available_tools(self) -> list[ToolDefinition] | None:
        if defined := tools_in(self.attributes.get("gen_ai.tool.definitions")):
            return defined
        return tools_named(self.attributes.listed("gen_ai.agent.tools"))

    def documents(self) -> list[RetrievedDocument] | None:
        key = "gen_ai.retrieval.documents"
        return documents_in(self.attributes.listed(key) or self.attributes.get(key)) or None

    def model(self) -> str | None:
        return self.attributes.text("gen_ai.response.model", "gen_ai.request.model")

    def provider(self) -> str | None:
        return self.attributes.text("gen_ai.provider.name", "gen_ai.system")

    def service_tier(self) -> str | None:
        return self.attributes.text(
            *("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
            *("openai.request.service_tier", "gen_ai.openai.request.service_tier"),
        )

    def usage(self) -> TokenUsage | None:
        counts = self.attributes.flat_under("gen_ai.usage")
        counts.setdefault("total_tokens", self.attributes.get("llm.usage.total_tokens"))
        return usage_in(counts, excludes_cache=self.scope in _SCOPES_THAT_EXCLUDE_CACHE)

    def cost(self) -> float | None:
        # Libraries write 0 for a model whose price they do not know.
        keys = ("gen_ai.usage.cost", "gen_ai.cost.total_cost", "operation.cost")
        return self.attributes.amount(*keys) or None


class GenAIFlat(Convention):
    """The older attributes: numbered messages (`gen_ai.prompt.0.role`), or a whole text each."""

    PREFIXES = ("gen_ai.prompt", "gen_ai.completion", "gen_ai.content.")

    def input_value(self) -> Any:
        match value := self.attributes.first("gen_ai.prompt", "gen_ai.content.prompt"):
            case [*_, str(last)]:  # An array has the text of each message, without its role.
                return last
        return unquoted(value)

    def output_value(self) -> Any:
        match value := self.attributes.first("gen_ai.completion", "gen_ai.content.completion"):
            case [str(first), *_]:  # An array has the text of each alternative reply.
                return first
        return unquoted(value)

    def input_messages(self) -> list[ChatMessage] | None:
        numbered = self._messages("gen_ai.prompt", "user")
        return numbered or messages_in_transcript(self.input_value())

    def output_messages(self) -> list[ChatMessage] | None:
        return self._messages("gen_ai.completion", "assistant")

    def requested_calls(self) -> list[ToolCall] | None:
        if calls := [call for each in self.output_messages() or () for call in each.tool_calls]:
            return calls
        # OpenLIT joins the names, the ids and the arguments of a reply's calls with commas.
        names, ids, arguments = (
            self.attributes.text(f"gen_ai.tool.{key}") or "" for key in ("name", "call.id", "args")
        )
        columns = names.split(", "), list_items(parsed(f"[{arguments}]")), ids.split(", ")
        return [
            ToolCall(name, given, key or None) for name, given, key in zip_longest(*columns) if name
        ] or None

    def _messages(self, prefix: str, default_role: str) -> list[ChatMessage] | None:
        recorded = (as_dict(item) for item in list_items(self.attributes.under(prefix)))
        chat = [
            fields | {"content": parts_if_json(fields.get("content"))}
            for fields in recorded
            if fields.get("role") != "thinking"
        ]
        return read_messages(chat, default_role)


class GenAIEvents(Convention):
    """Span events and log records, of which the convention has had three forms.

    They are the whole prompt and the whole completion, an event for each message, and one event
    with the same attributes that a span may have.
    """

    @classmethod
    def applies_to(cls, attributes: Attributes, span: Span) -> bool:
        return bool(span.events)

    def input_value(self) -> Any:
        match self._events:
            case [("gen_ai.tool.message", body), *_] if self.attributes.text("gen_ai.tool.name"):
                return body.get("content")  # On a tool's own span, these are its arguments.
        return self._flat.input_value()

    def output_value(self) -> Any:
        return self._flat.output_value()

    def input_messages(self) -> list[ChatMessage] | None:
        recorded = self._current.input_messages() or self._flat.input_messages()
        return recorded or prompt_of(self._events)

    def output_messages(self) -> list[ChatMessage] | None:
        return self._current.output_messages() or choice_of(self._events)

    def instructions(self) -> list[ChatMessage] | None:
        return self._current.instructions()

    def available_tools(self) -> list[ToolDefinition] | None:
        return self._current.available_tools()

    @cached_property
    def _current(self) -> GenAI:
        found: list[KeyValue] = []
        for event in (each for each in self.span.events if each.name in _WITH_SPAN_ATTRIBUTES):
            bodies = [each.value for each in event.attributes if each.key == LOG_BODY]
            if not (any(body.ByteSize() for body in bodies) and event.name in _STANDARD_NAMES):
                found += (each for body in bodies for each in body.kvlist_value.values)
                found += event.attributes
        return GenAI(Attributes(found), self.span)

    @property
    def _flat(self) -> GenAIFlat:
        return GenAIFlat(self._current.attributes, self.span)

    @cached_property
    def _events(self) -> Events:
        """Where a library records a message in both ways, its log records alone are read."""
        found = []
        for event in (each for each in self.span.events if each.name.startswith("gen_ai.")):
            attributes, name = Attributes(event.attributes), event.name
            if name in _STANDARD_NAMES and attributes.get(LOG_BODY):
                name = _STANDARD_NAMES[name]
            if name == CHOICE_EVENT or _MESSAGE_EVENT.fullmatch(name):
                found.append((name, _body(attributes), attributes.has_prefix(LOG_BODY)))
        logged = {name for name, _, is_logged in found if is_logged}
        return [(name, body) for name, body, is_logged in found if is_logged or name not in logged]


def prompt_of(events: Events) -> list[ChatMessage] | None:
    named = ((_MESSAGE_EVENT.fullmatch(name), body) for name, body in events)
    return read_messages([_message(body, role[1]) for role, body in named if role], "user")


def choice_of(events: Events) -> list[ChatMessage] | None:
    """Returns the first of the model's alternative replies."""
    choices = (body for name, body in events if name == CHOICE_EVENT)
    body = min(choices, key=lambda body: as_count(body.get("index")) or 0, default=None)
    if body is None:
        return None
    recorded = body.get("message", body)
    message = as_dict(parsed(recorded))
    if recorded is not body and message.keys().isdisjoint({"role", "content", "tool_calls"}):
        message = {"content": recorded or None}
    message = {"tool_calls": body.get("tool_calls")} | message  # OpenLLMetry has them beside it.
    return read_messages([_message(message, "assistant")], "assistant")


def _message(body: dict[str, Any], role: str) -> dict[str, Any]:
    defaults = {"role": role, "tool_call_id": body.get("id") if role == "tool" else None}
    if body.get("content") in _ELIDED:
        return defaults
    if "parts" in (content := as_dict(body.get("content"))):  # Google's is a message of its own.
        return defaults | content
    return defaults | body | {"content": parts_if_json(body.get("content"))}


def _body(attributes: Attributes) -> dict[str, Any]:
    """A log record has a body. For a span event, it is in one attribute or spread over several."""
    whole = parsed(attributes.first("gen_ai.event.content", "body", "event.body"))
    if fields := as_dict(whole):
        return fields
    if not (logged := attributes.get(LOG_BODY)):
        return nest(attributes.flat())
    fields = as_dict(parsed(logged))
    is_whole = isinstance(logged, dict) or not fields.keys().isdisjoint(_BODY_KEYS)
    return fields if is_whole else {"content": logged}
