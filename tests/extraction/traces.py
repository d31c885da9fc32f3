"""Builds spans for tests, and loads the recorded ones."""

import json
from collections import defaultdict
from pathlib import Path

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.otlp.files import read_requests
from spanjudge.otlp.joining import join_spans
from spanjudge.otlp.spans import RawSpan, SpanOrigin
from spanjudge.otlp.split import spans_of

CORPUS = Path(__file__).parents[1] / "corpus"
NOON = 1_767_268_800 * 10**9  # 2026-01-01T12:00:00Z
MS = 10**6


def span(number, parent=None, kind=None, attributes=None, *, at=None, **options):
    """Span `number` starts `number` ms after noon and lasts 1 ms, unless `at` gives both in ms."""
    start, end = at or (number, number + 1)
    proto = Span(
        trace_id=options.pop("trace", 1).to_bytes(16, "big"),
        span_id=number.to_bytes(8, "big"),
        parent_span_id=parent.to_bytes(8, "big") if parent else b"",
        start_time_unix_nano=NOON + start * MS,
        end_time_unix_nano=0 if end is None else NOON + end * MS,
    )
    scope = InstrumentationScope(name=options.pop("scope", "test"))
    origin = SpanOrigin(Resource(), scope, options.pop("resource", {}))
    proto.MergeFrom(Span(**options))
    marked = {"openinference.span.kind": kind} if kind else {}
    for key, value in (marked | (attributes or {})).items():
        put(proto.attributes.add(key=key).value, value)
    return RawSpan(proto, origin)


def put(slot, value):
    if isinstance(value, list):
        slot.array_value.SetInParent()
        for item in value:
            put(slot.array_value.values.add(), item)
    elif isinstance(value, dict):
        slot.kvlist_value.SetInParent()
        for key, item in value.items():
            put(slot.kvlist_value.values.add(key=key).value, item)
    elif value is not None:
        name = {str: "string", bool: "bool", int: "int", float: "double", bytes: "bytes"}
        setattr(slot, f"{name[type(value)]}_value", value)


def io(given=None, returned=None):
    """`input.value` and `output.value`, with structures as JSON text."""
    values = {"input.value": given, "output.value": returned}
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in values.items()
        if value is not None
    }


def tokens(prompt, completion):
    return {"llm.token_count.prompt": prompt, "llm.token_count.completion": completion}


def chat(prompt=(), reply=None, calls=()):
    """Messages are `(role, content[, call id])`; calls are `(id, name, arguments)`."""
    attributes = {}
    for index, message in enumerate(prompt):
        for field, value in zip(("role", "content", "tool_call_id"), message, strict=False):
            attributes[f"llm.input_messages.{index}.message.{field}"] = value
    if reply is not None or calls:
        attributes["llm.output_messages.0.message.role"] = "assistant"
    if reply is not None:
        attributes["llm.output_messages.0.message.content"] = reply
    for index, (call_id, name, arguments) in enumerate(calls):
        prefix = f"llm.output_messages.0.message.tool_calls.{index}.tool_call"
        attributes[f"{prefix}.id"] = call_id
        attributes[f"{prefix}.function.name"] = name
        attributes[f"{prefix}.function.arguments"] = json.dumps(arguments)
    return attributes


def documents(*contents, key="retrieval.documents"):
    return {f"{key}.{index}.document.content": text for index, text in enumerate(contents)}


def recorded(folder):
    """A recording's spans with their log records, by hex trace id."""
    traces = defaultdict(list)
    for path in sorted((CORPUS / folder).glob("*0*")):
        for decoded in read_requests(path):
            for raw in spans_of(decoded.request):
                traces[raw.proto.trace_id.hex()].append(raw)
    return {key: list(join_spans(spans).values()) for key, spans in traces.items()}
