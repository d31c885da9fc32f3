"""The payload of a session, which joins the payloads of its traces."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from spanjudge.conventions import TokenUsage, sum_known, total_usage
from spanjudge.extraction import rendering
from spanjudge.extraction.payload import Payload, first_attribute
from spanjudge.extraction.trace import TracePayload
from spanjudge.lazy import cached_property
from spanjudge.otlp.spans import RawSpan


class CondensedTrace(TracePayload):
    """A trace of a large session. To save memory it keeps extracted fields and no spans."""

    _KEPT = (
        *("trace_id", "session_id", "start_ns", "end_ns", "root_inferred"),
        *("model", "recorded_dimensions"),
        *("input", "output", "own_messages", "tool_calls", "retrieved", "metadata"),
        *("usage", "total_cost", "dropped_attributes", "num_spans", "error_count"),
        *("llm_call_count", "llm_span_count", "tool_span_count"),
    )

    def __init__(
        self,
        spans: Sequence[RawSpan],
        session_keys: Sequence[str],
        load: Callable[[], Sequence[RawSpan]],
        attribute_keys: Sequence[str] = (),
    ) -> None:
        """`load` fetches the spans again if a field that is not kept is read. It may raise."""
        trace = TracePayload(spans, session_keys)
        vars(self).update({name: getattr(trace, name) for name in self._KEPT})
        self._session_keys = session_keys
        self._load = load
        self._attributes = {key: trace.attribute(key) for key in attribute_keys}
        texts = (rendering.transcript_of(self.own_messages), self.context, repr(self.metadata))
        self.size = sum(len(text or "") for text in texts)
        """The approximate number of characters that are kept."""

    def attribute(self, key: str) -> Any:
        return self._attributes[key] if key in self._attributes else super().attribute(key)

    @cached_property
    def _raw(self) -> Sequence[RawSpan]:  # type: ignore[override]
        return self._load()


class SessionPayload(Payload):
    FIELDS = {
        "session_id": str,
        "user_id": str,
        "version": str,
        "turns": list,
        "input": str,
        "first_input": str,
        "output": str,
        "last_output": str,
        "transcript": str,
        "conversation": str,
        "tool_calls": list,
        "context": str,
        "num_traces": float,
        "error_count": float,
        "start_time": str,
        "end_time": str,
        "duration_ms": float,
        "token_count_prompt": float,
        "token_count_completion": float,
        "token_count_total": float,
        "total_cost": float,
        "metadata": dict,
        "traces": list,
    }

    def __init__(self, session_id: str, traces: Sequence[TracePayload]) -> None:
        """Takes at least one trace, in any order."""
        self.session_id = session_id
        self._traces = traces

    def __repr__(self) -> str:
        return f"<SessionPayload {self.session_id!r}>"

    @cached_property
    def start_ns(self) -> int:
        return min(filter(None, (trace.start_ns for trace in self._traces)), default=0)

    @cached_property
    def end_ns(self) -> int | None:
        return max(filter(None, (trace.end_ns for trace in self._traces)), default=None)

    @cached_property
    def model(self) -> str | None:
        return next(filter(None, (trace.model for trace in reversed(self.traces))), None)

    @cached_property
    def recorded_dimensions(self) -> dict[str, str]:
        """Each comes from the latest trace that called a model, or else the latest that has it."""
        with_model = islice((trace for trace in reversed(self.traces) if trace.model), 1)
        in_order = (*self.traces, *with_model)
        return {name: x for trace in in_order for name, x in trace.recorded_dimensions.items()}

    def attribute(self, key: str) -> Any:
        return first_attribute(reversed(self.traces), key)

    @cached_property
    def usage(self) -> TokenUsage | None:
        return total_usage(trace.usage for trace in self.traces)

    @property
    def dropped_attributes(self) -> int:
        return sum(trace.dropped_attributes for trace in self._traces)

    @cached_property
    def turns(self) -> list[dict[str, Any]]:
        return [
            {"trace_id": trace.trace_id, "input": trace.input, "output": trace.output}
            for trace in self.traces
        ]

    @cached_property
    def first_input(self) -> str | None:
        return next((trace.input for trace in self.traces if trace.input is not None), None)

    @cached_property
    def last_output(self) -> str | None:
        """The last turn's output. If its question went unanswered, no earlier answer is used."""
        for trace in reversed(self.traces):
            if trace.output is not None or trace.input is not None:
                return trace.output
        return None

    @property
    def input(self) -> str | None:
        return self.first_input

    @property
    def output(self) -> str | None:
        return self.last_output

    @cached_property
    def transcript(self) -> str | None:
        return rendering.transcript_of(
            message for trace in self.traces for message in trace.own_messages
        )

    @cached_property
    def conversation(self) -> str | None:
        return rendering.conversation_of(
            message
            for trace in self.traces
            for message in rendering.turn_messages(trace.input, (), trace.output)
        )

    @cached_property
    def tool_calls(self) -> list[dict[str, Any]]:
        return [call for trace in self.traces for call in trace.tool_calls]

    @cached_property
    def context(self) -> str | None:
        searches = [trace.retrieved for trace in self.traces if trace.retrieved is not None]
        distinct = {document.content: document for found in searches for document in found}
        return rendering.context_of(list(distinct.values()) if searches else None)

    @property
    def num_traces(self) -> int:
        return len(self._traces)

    @cached_property
    def error_count(self) -> int:
        return sum(trace.error_count for trace in self.traces)

    @property
    def duration_ms(self) -> float | None:
        return self.latency_ms

    @cached_property
    def total_cost(self) -> float | None:
        if any(trace.total_cost is None and trace.usage for trace in self.traces):
            return None  # A partial sum would be mistaken for the whole cost.
        return sum_known(trace.total_cost for trace in self.traces)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return {key: value for trace in self.traces for key, value in trace.metadata.items()}

    @cached_property
    def traces(self) -> list[TracePayload]:
        return sorted(self._traces, key=lambda trace: (trace.start_ns, trace.trace_id))
