"""The payload of a trace."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from spanjudge.conventions import (
    ChatMessage,
    NormalizedSpan,
    RetrievedDocument,
    TokenUsage,
    ToolCall,
    dimensions_of_trace,
    session_id_of,
)
from spanjudge.extraction import rendering
from spanjudge.extraction.model_calls import ModelCall
from spanjudge.extraction.payload import Payload, first_attribute
from spanjudge.extraction.retrieval import documents_of
from spanjudge.extraction.span import SpanPayload
from spanjudge.extraction.tool_calls import tool_calls_of
from spanjudge.extraction.tree import find_root, start_order
from spanjudge.extraction.turn import Turn
from spanjudge.lazy import cached_property
from spanjudge.otlp.spans import RawSpan

Value = TypeVar("Value")


class TracePayload(Payload):
    FIELDS = {
        "trace_id": str,
        "session_id": str,
        "user_id": str,
        "version": str,
        "input": str,
        "output": str,
        "messages": list,
        "transcript": str,
        "conversation": str,
        "tool_calls": list,
        "available_tools": list,
        "documents": list,
        "context": str,
        "num_spans": float,
        "error_count": float,
        "llm_call_count": float,
        "llm_span_count": float,
        "tool_span_count": float,
        "start_time": str,
        "end_time": str,
        "latency_ms": float,
        "token_count_prompt": float,
        "token_count_completion": float,
        "token_count_total": float,
        "total_cost": float,
        "metadata": dict,
        "root_inferred": bool,
        "root": dict,
        "spans": list,
    }

    def __init__(self, spans: Sequence[RawSpan], session_keys: Sequence[str] = ()) -> None:
        """Takes the spans of one trace: at least one, in any order, each once."""
        self._raw = spans
        self._session_keys = session_keys

    def __repr__(self) -> str:
        return f"<TracePayload {self.trace_id}>"

    def span_by_id(self, hex_id: str) -> SpanPayload | None:
        return self._spans_by_id.get(hex_id.lower())

    def memoized(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Computes once what every span of the trace would otherwise compute for itself."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]  # type: ignore[no-any-return]

    @cached_property
    def _memo(self) -> dict[Hashable, Any]:
        return {}

    @cached_property
    def _spans_by_id(self) -> dict[str, SpanPayload]:
        return {span.span_id: span for span in self.spans}

    @cached_property
    def _root_choice(self) -> tuple[int, bool]:
        return find_root([span.raw for span in self.spans])

    @cached_property
    def _turn(self) -> Turn:
        return Turn(self.root.normalized, (span.normalized for span in self.spans))

    @cached_property
    def _tool_calls(self) -> list[ToolCall]:
        return tool_calls_of(self._turn.tree, self._turn.calls.all)

    @cached_property
    def _results_by_id(self) -> dict[str | None, str | None]:
        return {call.id: call.result for call in self._tool_calls if call.id}

    def _result_of(self, tool: NormalizedSpan) -> str | None:
        return tool.output or self._results_by_id.get(tool.tool_calls[0].id)

    @cached_property
    def retrieved(self) -> list[RetrievedDocument] | None:
        return documents_of(self._turn.tree, self._result_of)

    @property
    def main_calls(self) -> list[ModelCall]:
        """The model calls that speak with the user."""
        return self._turn.calls.main

    @cached_property
    def history(self) -> list[ChatMessage]:
        """The instructions and earlier turns that the first model call was shown."""
        return self._turn.history()

    @cached_property
    def own_messages(self) -> list[ChatMessage]:
        """This turn's messages, with its tool calls and without the history before it."""
        return rendering.turn_messages(self.input, self._tool_calls, self.output)

    @cached_property
    def start_ns(self) -> int:
        """The root's start time, since a child may come from a machine whose clock is off."""
        if not self.root_inferred and self.root.start_ns:
            return self.root.start_ns
        return min(filter(None, (span.start_ns for span in self._raw)), default=0)

    @cached_property
    def end_ns(self) -> int | None:
        latest = max(filter(None, (span.end_ns for span in self._raw)), default=None)
        return latest if latest and latest >= self.start_ns else None

    @cached_property
    def model(self) -> str | None:
        last_call = self._turn.calls.last
        return last_call.model if last_call else None

    @cached_property
    def recorded_dimensions(self) -> dict[str, str]:
        return {name: value for name, (_, value) in dimensions_of_trace(self._raw).items()}

    def attribute(self, key: str) -> Any:
        return first_attribute((self.root, *self.spans), key)

    @cached_property
    def usage(self) -> TokenUsage | None:
        return self._turn.calls.usage()

    @cached_property
    def dropped_attributes(self) -> int:
        return sum(span.proto.dropped_attributes_count for span in self._raw)

    @cached_property
    def trace_id(self) -> str:
        return self._raw[0].proto.trace_id.hex()

    @cached_property
    def session_id(self) -> str | None:
        found = session_id_of(self._raw, self._session_keys)
        return found[1] if found else None

    @cached_property
    def input(self) -> str | None:
        return self._turn.question()

    @cached_property
    def output(self) -> str | None:
        return self._turn.answer()

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        call = self._turn.calls.last
        if call and call.input_messages:
            reply = call.output_messages or rendering.turn_messages(None, (), call.span.output)
            chat = [*call.input_messages, *reply]
        else:
            chat = [*self.history, *self.own_messages]
        return [rendering.message_fields(message) for message in chat]

    @cached_property
    def transcript(self) -> str | None:
        return rendering.transcript_of([*self.history, *self.own_messages])

    @cached_property
    def conversation(self) -> str | None:
        turn = rendering.turn_messages(self.input, (), self.output)
        return rendering.conversation_of([*self.history, *turn])

    @cached_property
    def tool_calls(self) -> list[dict[str, Any]]:
        return [rendering.tool_call_fields(call) for call in self._tool_calls]

    @cached_property
    def available_tools(self) -> list[dict[str, Any]]:
        offered = (tool for span in self.spans for tool in span.normalized.available_tools)
        by_name = {tool.name: tool for tool in offered}
        return [rendering.tool_fields(tool) for tool in by_name.values()]

    @cached_property
    def documents(self) -> list[dict[str, Any]]:
        return [rendering.document_fields(document) for document in self.retrieved or ()]

    @cached_property
    def context(self) -> str | None:
        return rendering.context_of(self.retrieved)

    @cached_property
    def num_spans(self) -> int:
        return len(self._raw)

    @cached_property
    def error_count(self) -> int:
        return sum(span.status_code == "ERROR" for span in self.spans)

    @cached_property
    def llm_call_count(self) -> int:
        return len(self._turn.calls.all)

    @cached_property
    def llm_span_count(self) -> int:
        return sum(span.span_kind == "LLM" for span in self.spans)

    @cached_property
    def tool_span_count(self) -> int:
        return sum(span.span_kind == "TOOL" for span in self.spans)

    @cached_property
    def total_cost(self) -> float | None:
        return self._turn.calls.cost()

    @cached_property
    def metadata(self) -> dict[str, Any]:
        spans = (*self.spans, self.root)
        return {key: value for span in spans for key, value in span.metadata.items()}

    @cached_property
    def root_inferred(self) -> bool:
        return self._root_choice[1]

    @property
    def root(self) -> SpanPayload:
        return self.spans[self._root_choice[0]]

    @cached_property
    def spans(self) -> list[SpanPayload]:
        in_order = sorted(self._raw, key=start_order)
        return [SpanPayload(span, self._session_keys) for span in in_order]
