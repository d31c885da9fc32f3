"""Reads the span events of OpenTelemetry's GenAI convention.

The convention has had three forms of them: the whole prompt and the whole completion, an event for
each message, and one event with the same attributes that a span may have.
"""

from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes, nest
from spanjudge.conventions.convention import Convention
from spanjudge.conventions.genai import GenAI
from spanjudge.conventions.genai_flat import GenAIFlat
from spanjudge.conventions.parsing.messages import ChatMessage, parts_if_json, read_messages
from spanjudge.conventions.parsing.values import as_dict, parsed
from spanjudge.lazy import cached_property

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"
_WITH_SPAN_ATTRIBUTES = {
    *("gen_ai.content.prompt", "gen_ai.content.completion"),
    "gen_ai.client.inference.operation.details",
}

Events = list[tuple[str, dict[str, Any]]]
"""Each event's name and body."""


class GenAIEvents(Convention):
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
        return (
            self._current.input_messages() or self._flat.input_messages() or prompt_of(self._events)
        )

    def output_messages(self) -> list[ChatMessage] | None:
        return self._current.output_messages() or choice_of(self._events)

    def instructions(self) -> list[ChatMessage] | None:
        return self._current.instructions()

    @cached_property
    def _current(self) -> GenAI:
        events = (event for event in self.span.events if event.name in _WITH_SPAN_ATTRIBUTES)
        return GenAI(Attributes(each for event in events for each in event.attributes), self.span)

    @property
    def _flat(self) -> GenAIFlat:
        return GenAIFlat(self._current.attributes, self.span)

    @cached_property
    def _events(self) -> Events:
        return [
            (event.name, _body(Attributes(event.attributes)))
            for event in self.span.events
            if event.name in _ROLES or event.name == _CHOICE
        ]


def prompt_of(events: Events) -> list[ChatMessage] | None:
    messages = [_message(body, _ROLES[name]) for name, body in events if name in _ROLES]
    return read_messages(messages, "user")


def choice_of(events: Events) -> list[ChatMessage] | None:
    """Returns the first of the model's alternative replies."""
    body = next((body for name, body in events if name == _CHOICE), None)
    if body is None:
        return None
    recorded = body.get("message", body)
    message = as_dict(parsed(recorded))
    if recorded is not body and message.keys().isdisjoint({"role", "content", "tool_calls"}):
        message = {"content": recorded or None}
    return read_messages([_message(message, "assistant")], "assistant")


def _message(body: dict[str, Any], role: str) -> dict[str, Any]:
    defaults = {"role": role, "tool_call_id": body.get("id") if role == "tool" else None}
    return defaults | body | {"content": parts_if_json(body.get("content"))}


def _body(attributes: Attributes) -> dict[str, Any]:
    """A span event has no body, so libraries put it in one attribute or spread it over several."""
    whole = parsed(attributes.first("gen_ai.event.content", "body", "event.body"))
    return as_dict(whole) or nest(attributes.flat())
