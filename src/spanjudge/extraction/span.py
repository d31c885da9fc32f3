"""The payload of a span."""

from collections.abc import Sequence
from typing import Any

from spanjudge.conventions import (
    ChatMessage,
    NormalizedSpan,
    TokenUsage,
    as_text,
    dimensions_of_span,
    session_id_of,
)
from spanjudge.conventions.attributes import Attributes, finite_only, nest
from spanjudge.extraction import rendering
from spanjudge.extraction.payload import Payload, iso_time
from spanjudge.extraction.retrieval import is_retrieval
from spanjudge.lazy import cached_property
from spanjudge.otlp.spans import LATEST_TIME_NS, RawSpan

_STATUS_CODES = {1: "OK", 2: "ERROR"}


class SpanPayload(Payload):
    FIELDS = {
        "trace_id": str,
        "span_id": str,
        "parent_id": str,
        "session_id": str,
        "user_id": str,
        "version": str,
        "name": str,
        "span_kind": str,
        "status_code": str,
        "status_message": str,
        "start_time": str,
        "end_time": str,
        "latency_ms": float,
        "input": str,
        "output": str,
        "messages": list,
        "conversation": str,
        "tool_calls": list,
        "available_tools": list,
        "documents": list,
        "context": str,
        "model": str,
        "token_count_prompt": float,
        "token_count_completion": float,
        "token_count_total": float,
        "total_cost": float,
        "metadata": dict,
        "attributes": dict,
        "resource": dict,
        "events": list,
    }

    def __init__(self, span: RawSpan, session_keys: Sequence[str] = ()) -> None:
        self.raw = span
        self._session_keys = session_keys

    def __repr__(self) -> str:
        return f"<SpanPayload {self.span_id}>"

    def uncached_copy(self) -> "SpanPayload":
        """Returns a copy with no field built, so that reading it caches nothing here."""
        return SpanPayload(self.raw, self._session_keys)

    @cached_property
    def normalized(self) -> NormalizedSpan:
        return NormalizedSpan(self.raw)

    @cached_property
    def flat_attributes(self) -> dict[str, Any]:
        return self.normalized.attributes.flat()

    @property
    def start_ns(self) -> int:
        return self.raw.start_ns

    @property
    def end_ns(self) -> int | None:
        return self.raw.end_ns

    @cached_property
    def recorded_dimensions(self) -> dict[str, str]:
        return dimensions_of_span(self.raw)

    def attribute(self, key: str) -> Any:
        own = self.normalized.attributes.get(key)
        return finite_only(self.raw.origin.attributes.get(key) if own is None else own)

    @property
    def usage(self) -> TokenUsage | None:
        return self.normalized.usage

    @property
    def dropped_attributes(self) -> int:
        return self.raw.proto.dropped_attributes_count

    @property
    def trace_id(self) -> str:
        return self.raw.proto.trace_id.hex()

    @property
    def span_id(self) -> str:
        return self.raw.proto.span_id.hex()

    @property
    def parent_id(self) -> str | None:
        parent_id = self.raw.parent_id
        return parent_id.hex() if parent_id else None

    @cached_property
    def session_id(self) -> str | None:
        found = session_id_of([self.raw], self._session_keys)
        return found[1] if found else None

    @property
    def name(self) -> str:
        return self.raw.proto.name

    @property
    def span_kind(self) -> str:
        return self.normalized.kind

    @property
    def status_code(self) -> str:
        return _STATUS_CODES.get(self.raw.proto.status.code, "UNSET")

    @cached_property
    def status_message(self) -> str | None:
        return as_text(self.raw.proto.status.message or None)

    @property
    def input(self) -> str | None:
        return self.normalized.input

    @property
    def output(self) -> str | None:
        return self.normalized.output

    @cached_property
    def chat(self) -> list[ChatMessage]:
        """The messages that the span was given, then those that it added."""
        given, returned = self.normalized.input_messages, self.normalized.output_messages
        # A graph returns its whole state, which begins with what it was given.
        if self.span_kind != "LLM" and any(message.role == "user" for message in returned):
            return returned
        if self.span_kind not in ("LLM", "AGENT", "CHAIN", "UNKNOWN"):
            return [*given, *returned]
        return [
            *(given or rendering.turn_messages(self.input, (), None)),
            *(returned or rendering.turn_messages(None, (), self.output)),
        ]

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        return [rendering.message_fields(message) for message in self.chat]

    @cached_property
    def conversation(self) -> str | None:
        return rendering.conversation_of(self.chat)

    @cached_property
    def tool_calls(self) -> list[dict[str, Any]]:
        return [rendering.tool_call_fields(call) for call in self.normalized.tool_calls]

    @cached_property
    def available_tools(self) -> list[dict[str, Any]]:
        return [rendering.tool_fields(tool) for tool in self.normalized.available_tools]

    @cached_property
    def documents(self) -> list[dict[str, Any]]:
        return [rendering.document_fields(document) for document in self.normalized.documents]

    @cached_property
    def context(self) -> str | None:
        span = self.normalized
        return rendering.context_of(span.documents) if is_retrieval(span) else None

    @property
    def model(self) -> str | None:
        return self.normalized.model

    @cached_property
    def total_cost(self) -> float | None:
        recorded = self.normalized.cost
        return self.normalized.list_cost(self.model) if recorded is None else recorded

    @property
    def metadata(self) -> dict[str, Any]:
        return self.normalized.metadata

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return nest(self.flat_attributes)

    @cached_property
    def resource(self) -> dict[str, Any]:
        return nest(finite_only(self.raw.origin.attributes))

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        return [
            {
                "name": event.name,
                "time": iso_time(min(event.time_unix_nano, LATEST_TIME_NS)),
                "attributes": nest(Attributes(event.attributes).flat()),
            }
            for event in self.raw.proto.events
        ]
