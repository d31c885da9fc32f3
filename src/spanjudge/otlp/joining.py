"""Joins all that was sent under one span id: the span's copies, and its log records."""

from collections.abc import Iterable

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanjudge.otlp.spans import CHOICE_EVENT, RawSpan

_PLACE_AMONG_EQUAL_TIMES = {"gen_ai.system.message": -1, CHOICE_EVENT: 1}


def join_spans(received: Iterable[RawSpan]) -> dict[str, RawSpan]:
    """Returns the spans of one trace by their ids in hex, each with its log records as events.

    Order and repeats change nothing, except that records with the very same times stay in the
    order in which they came. A record whose span is absent is left out.
    """
    spans: dict[str, RawSpan] = {}
    records: dict[str, list[Span]] = {}
    for span in received:
        span_id = span.proto.span_id.hex()
        if span.is_log_record:
            records.setdefault(span_id, []).append(span.proto)
        elif (other := spans.setdefault(span_id, span)) is not span:
            spans[span_id] = max(other, span, key=_completeness)
    for span_id in records.keys() & spans.keys():
        spans[span_id] = _with_records(spans[span_id], records[span_id])
    return spans


def _completeness(copy: RawSpan) -> tuple[bool, bool, int, int, bytes]:
    """A finished copy beats any other. A span only grows, so the larger is otherwise the later."""
    span, content = copy.proto, copy.proto.SerializeToString()
    has_failed = span.status.code == Status.STATUS_CODE_ERROR
    return copy.is_final, has_failed, span.end_time_unix_nano, len(content), content


def _with_records(span: RawSpan, records: Iterable[Span]) -> RawSpan:
    distinct = {record.SerializeToString(): record for record in records if record.events}
    joined = Span()
    joined.CopyFrom(span.proto)
    joined.events.extend(each.events[0] for each in sorted(distinct.values(), key=_emission_order))
    return RawSpan(joined, span.origin)


def _emission_order(record: Span) -> tuple[int, int, int]:
    event, observed = record.events[0], record.start_time_unix_nano
    return event.time_unix_nano, observed, _PLACE_AMONG_EQUAL_TIMES.get(event.name, 0)
