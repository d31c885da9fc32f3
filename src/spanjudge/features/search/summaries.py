"""What does a list say of one trace or session?"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from spanjudge.engine.targets.fragments import LocatedTarget
from spanjudge.extraction import Payload, TracePayload
from spanjudge.store.columns import utc
from spanjudge.store.engine.annotations import Annotation


@dataclass(frozen=True)
class TargetSummary:
    id: str
    session_id: str | None
    start_time: datetime | None
    expired: bool
    """Retention has removed some or all of its spans. What only they could tell is null."""
    annotations: list[Annotation]
    name: str | None = None
    """Of a trace's root."""
    latency_ms: float | None = None
    num_traces: int | None = None
    num_spans: int | None = None
    error_count: int | None = None
    token_count_total: int | None = None
    total_cost: float | None = None
    input: str | None = None
    output: str | None = None
    too_long: bool = False
    """A session with more turns than are judged. All that is said of it is of some of them."""


def summary_of(
    located: LocatedTarget,
    payload: Payload | None,
    annotations: Sequence[Annotation],
    max_text: int | None = None,
) -> TargetSummary:
    target = located.target
    start = utc(target.start_ns / 1e9) if target.start_ns else None
    known = (target.sampling_id, target.session_id, start, not located.is_whole, list(annotations))
    if payload is None:
        return TargetSummary(*known)
    return TargetSummary(
        *known,
        too_long=target.is_too_long,
        name=payload.root.name if isinstance(payload, TracePayload) else None,
        latency_ms=payload.latency_ms,
        num_traces=len(target.parts),
        num_spans=located.cut["spans"] if located.cut else _span_count(located),
        error_count=payload["error_count"],
        token_count_total=payload.token_count_total,
        total_cost=payload["total_cost"],
        input=payload["input"] and payload["input"][:max_text],
        output=payload["output"] and payload["output"][:max_text],
    )


def _span_count(located: LocatedTarget) -> int:
    return sum(each.span_count for each in located.fragments)
