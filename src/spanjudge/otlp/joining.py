"""Joins all that was sent under one span id: the span's copies, and its log records."""

import re
from collections.abc import Iterable

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanjudge.otlp.spans import CHOICE_EVENT, RawSpan

_ROLE_LETTERS = {
    f"gen_ai.{role}.message": role[0] for role in ("system", "user", "assistant", "tool")
}
# A prompt has instructions, perhaps a greeting, and a question. After that, each message of the
# assistant is followed by the results of its tools or by the next question.
_IS_PROMPT = re.compile("s*a?u+(a(t+u*|u+))*").fullmatch


def join_spans(received: Iterable[RawSpan]) -> dict[str, RawSpan]:
    """Returns the spans of one trace by their ids in hex, each with its log records as events.

    Order and repeats change nothing, except among messages whose order neither their times nor
    their roles tell. A record whose span is absent is left out.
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
    messages = [each for each in distinct.values() if each.events[0].name in _ROLE_LETTERS]
    others = [each for each in distinct.values() if each.events[0].name not in _ROLE_LETTERS]
    in_order = sorted(_as_a_prompt(messages) + others, key=_emission_order)
    joined = Span()
    joined.CopyFrom(span.proto)
    joined.events.extend(each.events[0] for each in in_order)
    return RawSpan(joined, span.origin)


def _as_a_prompt(arrived: list[Span]) -> list[Span]:
    """Orders messages by their roles, since some libraries give all of a prompt one time.

    The order of arrival stays if a prompt can have it. If not, the prompt's second half may have
    overtaken its first, or the messages of a single turn may have come one by one.
    """
    if _IS_PROMPT(roles := _roles(arrived)):
        return arrived
    candidates = []
    if start := re.search("(?<=[ut])s", roles) or re.search("(?<=[ut])u", roles):
        candidates.append(arrived[start.start() :] + arrived[: start.start()])
    if roles.count("u") == 1:
        candidates.append(sorted(arrived, key=lambda each: "suat".index(_roles([each]))))
    return next((each for each in candidates if _IS_PROMPT(_roles(each))), arrived)


def _roles(messages: Iterable[Span]) -> str:
    return "".join(_ROLE_LETTERS[each.events[0].name] for each in messages)


def _emission_order(record: Span) -> tuple[int, int, bytes]:
    """Among records with the same times, the replies come last, and in a fixed order."""
    event, observed = record.events[0], record.start_time_unix_nano
    reply = record.SerializeToString() if event.name == CHOICE_EVENT else b""
    return event.time_unix_nano, observed, reply
