"""Picks the log records that hold a span's GenAI content. All other logs are dropped unread.

A dropped record is counted, but is no dead letter. These libraries send the ones that are kept:

- `gen_ai.ROLE.message` and `gen_ai.choice`: OpenTelemetry's instrumentors for OpenAI and botocore,
  OpenLLMetry in its event mode, Google ADK, Microsoft Agent Framework and Semantic Kernel.
- `gen_ai.client.inference.operation.details`: instrumentors on the latest GenAI conventions.
- `gen_ai.content.*` and `gen_ai.prompt`: LiteLLM and Semantic Kernel.
"""

import re

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from spanjudge.otlp.spans import event_name_of, log_record_spans

CONTENT_EVENT = (
    r"gen_ai[.]([a-z_]+[.]message|choice|prompt|content[.](prompt|completion)"
    r"|client[.]inference[.]operation[.]details)"
)
"""The names of the events that hold prompts and replies. topologies/collector.yaml has a copy."""
CONTENT_BODIES = ("claude_code.assistant_response", "claude_code.tool_result")
"""Claude Code gives an event's full name only as its body. The Collector's file has these too."""

_IS_CONTENT_EVENT = re.compile(CONTENT_EVENT).fullmatch
# Searched one by one, since only a pattern that starts with a literal is searched quickly.
_CONTENT_PATTERNS = [re.compile(x.encode()) for x in (CONTENT_EVENT, "|".join(CONTENT_BODIES))]


def may_hold_content(serialized: bytes) -> bool:
    """Whether the name of such an event is anywhere in some protobuf or JSON."""
    return any(each.search(serialized) for each in _CONTENT_PATTERNS)


def content_as_spans(logs: ExportLogsServiceRequest) -> tuple[ExportTraceServiceRequest, int]:
    """Returns the records with content, each wrapped as a span, and the number of the others.

    They keep their resource, which gives them their project just as it does a span.
    """
    request, dropped = ExportTraceServiceRequest(), 0
    for resource_logs in logs.resource_logs:
        for scope_logs in resource_logs.scope_logs:
            records, kept = scope_logs.log_records, []
            if may_hold_content(scope_logs.SerializeToString()):  # Spares a loop over the records.
                kept = [each for each in records if _is_content_of_a_span(each)]
            dropped += len(records) - len(kept)
            if kept:
                group = request.resource_spans.add(resource=resource_logs.resource)
                group.scope_spans.add(scope=scope_logs.scope, spans=log_record_spans(kept))
    return request, dropped


def _is_content_of_a_span(record: LogRecord) -> bool:
    has_content = (
        _IS_CONTENT_EVENT(event_name_of(record)) or record.body.string_value in CONTENT_BODIES
    )
    return bool(has_content) and any(record.trace_id) and any(record.span_id)
