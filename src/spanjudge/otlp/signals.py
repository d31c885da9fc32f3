"""OTLP's two signals that spanjudge reads. Their requests are nested alike, under other names."""

from dataclasses import dataclass
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.otlp.spans import UndecodableError


@dataclass(frozen=True, eq=False)
class Signal:
    name: str
    request_class: Any
    item_class: Any
    item_noun: str
    resources: tuple[str, ...]
    """The keys of a request's resources: the protobuf field, and then its spellings in JSON."""
    scopes: tuple[str, ...]
    items: tuple[str, ...]

    @property
    def path(self) -> str:
        return f"/v1/{self.name}"


TRACES = Signal(
    "traces",
    ExportTraceServiceRequest,
    Span,
    "span",
    ("resource_spans", "resourceSpans"),
    ("scope_spans", "instrumentation_library_spans", "instrumentationLibrarySpans", "scopeSpans"),
    ("spans",),
)
LOGS = Signal(
    "logs",
    ExportLogsServiceRequest,
    LogRecord,
    "log record",
    ("resource_logs", "resourceLogs"),
    ("scope_logs", "scopeLogs"),
    ("log_records", "logRecords"),
)
SIGNALS = (TRACES, LOGS)


class WrongSignalError(UndecodableError):
    """The request is OTLP, but of another signal. `found` is None for metrics."""

    def __init__(self, found: Signal | None, expected: Signal) -> None:
        name = found.name if found else "metrics"
        advice = f"send them to {found.path}" if found else "spanjudge takes only traces and logs"
        super().__init__(f"OTLP {name}, not {expected.name}; {advice}")
        self.found = found
