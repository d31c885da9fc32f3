"""The scores that the firehose should get, worked out without any of spanjudge's code.

They follow from each trace's number and from the rule for sampling, and not from the spans' text.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks.firehose import APOLOGY, PROJECT


class Verdict(NamedTuple):
    name: str
    trace_id: str
    span_id: str
    session_id: str
    score: float


class Outline(NamedTuple):
    """The ids of a trace, of its session and of its two LLM spans."""

    trace: str
    session: str
    plan: str
    final_answer: str


def attachments(rate: float, idle: str = "1s") -> list[dict[str, Any]]:
    """The reference mix: `contains` on LLM spans, on traces and on sessions."""

    def entry(target: str, text: str, **more: str) -> dict[str, Any]:
        mapping = {"path_mapping": {"text": text}, "literal_mapping": {"words": [APOLOGY]}}
        common = {"project": PROJECT, "evaluator": "contains", "sampling_rate": rate}
        return common | {"name": target, "target": target, "input_mapping": mapping} | more

    return [
        entry("span", "output", filter="span_kind == 'LLM'"),
        entry("trace", "output", idle=idle),
        entry("session", "turns[*].output", idle=idle),
    ]


def expected(bodies: Iterable[bytes], rate: float) -> list[Verdict]:
    """What `attachments(rate)` should say of the requests of one run of the firehose."""
    roots, calls = [], {}
    for span in spans_in(bodies):
        if not span.parent_span_id:
            session = next(a.value.string_value for a in span.attributes if a.key == "session.id")
            roots.append((span.start_time_unix_nano, span.trace_id.hex(), session))
        elif span.name in ("plan", "final_answer"):
            calls[span.trace_id.hex(), span.name] = span.span_id.hex()
    outlines = (
        Outline(trace, session, calls[trace, "plan"], calls[trace, "final_answer"])
        for _, trace, session in sorted(roots)
    )
    return expected_of(outlines, rate)


def expected_of(outlines: Iterable[Outline], rate: float) -> list[Verdict]:
    """The same, for traces that are given in the order of their numbers."""
    verdicts, sessions = [], {}
    for number, (trace, session, plan, answer) in enumerate(outlines):
        sorry = float(number % 10 == 0)
        sessions[session] = max(sessions.get(session, 0.0), sorry)
        if _sampled(trace, rate):
            verdicts += [
                Verdict("span", trace, plan, "", 0.0),
                Verdict("span", trace, answer, "", sorry),
                Verdict("trace", trace, "", "", sorry),
            ]
    for session, sorry in sessions.items():
        if _sampled(session, rate):
            verdicts.append(Verdict("session", "", "", session, sorry))
    return sorted(verdicts)


def found(annotations: Iterable[Mapping[str, Any]]) -> list[Verdict]:
    """Annotations from the API or from `eval`, to compare with `expected`. Repeats stay in."""
    ids = ("trace_id", "span_id", "session_id")
    return sorted(
        Verdict(each["name"], *(each[key] or "" for key in ids), each["score"])
        for each in annotations
    )


def spans_in(bodies: Iterable[bytes]) -> Iterator[Span]:
    for body in bodies:
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                yield from scope.spans


def _sampled(target_id: str, rate: float) -> bool:
    return int.from_bytes(hashlib.sha256(f":{target_id}".encode()).digest()[:8]) / 2**64 < rate
