"""Tells which tool wrote a JSON document in a file, and decodes it if it is a known format."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from spanjudge.otlp.decode import DecodedRequest, UndecodableError, decode_document
from spanjudge.otlp.jaeger import jaeger_as_otlp
from spanjudge.otlp.json_decoding import has_any_key
from spanjudge.otlp.python_console import console_log_as_otlp, console_span_as_otlp
from spanjudge.otlp.signals import LOGS, SIGNALS, TRACES, Signal

_READABLE_START = re.compile(
    rb'"(resource_?(spans|logs)|scope_?(spans|logs)|batches|operationName|severity_number)"\s*:'
    rb'|"trace_id"\s*:\s*"0x',
    re.IGNORECASE,
)
_START_BYTES = 4096

METRICS = "OTLP metrics"
_OTHER_FORMATS = {
    "Zipkin JSON": ("localEndpoint", "binaryAnnotations"),
    "a Langfuse export": ("observations", "parentObservationId", "htmlPath"),
    "a LangSmith export": ("run_type", "dotted_order"),
    "a Phoenix export": ("context.span_id", "span_kind"),
    "Go's console output": ("SpanContext",),
    METRICS: ("resourceMetrics", "resource_metrics"),
}
"""Each with keys that tell it apart."""


class OtherFormatError(UndecodableError):
    """The data is in no format that spanjudge reads, as opposed to a broken one."""

    def __init__(self, what: str) -> None:
        super().__init__(
            "not an OTLP, Jaeger or Tempo export of traces, nor the Python SDK's console output, "
            f"but {what}; send the spans to a Collector with a file exporter, and use its file"
        )
        self.what = what


def starts_as_readable_format(text: bytes) -> bool:
    """For a document that is not valid JSON."""
    return _READABLE_START.search(text, 0, _START_BYTES) is not None


def is_console_output(document: Any) -> bool:
    """Whether an SDK printed it, Python's or Java's, so that other output may stand around it."""
    printed = ("context", "severity_number", *TRACES.scopes, *LOGS.scopes)
    return has_any_key(document, ("resource",)) and has_any_key(document, printed)


def decode_any_format(document: Any) -> Iterator[DecodedRequest | UndecodableError]:
    for part in _parts(document):
        try:
            yield from _decode_part(part)
        except UndecodableError as error:
            yield error


def _parts(document: Any) -> Iterator[Any]:
    """Unpacks arrays, and the envelopes of Jaeger's and Tempo's APIs."""
    waiting = [document]
    while waiting:
        match part := waiting.pop():
            case list(members) | {"data": list(members)}:
                waiting += reversed(members)
            case {"result": dict(inner)} | {"trace": dict(inner)} if _is_otlp(inner):
                yield inner
            case _ if part != {}:  # That is how an empty request is written.
                yield part


def _is_otlp(document: dict[str, Any]) -> bool:
    return has_any_key(document, ("batches", *TRACES.resources))


def _decode_part(part: Any) -> Iterator[DecodedRequest]:
    if signals := [each for each in SIGNALS if has_any_key(part, each.resources)]:
        yield from (decode_document(part, each) for each in signals)
    elif signal := next((each for each in SIGNALS if has_any_key(part, each.scopes)), None):
        # Java's logging exporter writes each resource by itself.
        yield decode_document({signal.resources[0]: [part]}, signal)
    else:
        yield _decode_other_tool(part)


def _decode_other_tool(part: Any) -> DecodedRequest:
    match part:
        case {"batches": list(batches)} if all(has_any_key(x, TRACES.scopes) for x in batches):
            return decode_document({TRACES.resources[0]: batches}, TRACES)
        case {"traceID": _, "spans": list()}:
            return _convert(jaeger_as_otlp, part, TRACES, "a trace in Jaeger's JSON")
        case {"traceID": _, "operationName": _, "process": _}:
            return _convert(jaeger_as_otlp, {"spans": [part]}, TRACES, "a span in Jaeger's JSON")
        case {"context": _, "kind": str(kind)} if "resource" in part or "SpanKind" in kind:
            return _convert(console_span_as_otlp, part, TRACES, "a span in console output")
        case {"body": _, "severity_number": _, "resource": _}:
            return _convert(console_log_as_otlp, part, LOGS, "a log record in console output")
    named = (name for name, keys in _OTHER_FORMATS.items() if has_any_key(part, keys))
    raise OtherFormatError(next(named, "other JSON"))


def _convert(as_otlp: Callable[[Any], Any], part: Any, signal: Signal, what: str) -> DecodedRequest:
    try:
        document = as_otlp(part)
    except KeyError as error:
        raise UndecodableError(f"{what} lacks {str(error)[:40]}") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        raise UndecodableError(f"{what} has a value of the wrong kind") from None
    return decode_document(document, signal)
