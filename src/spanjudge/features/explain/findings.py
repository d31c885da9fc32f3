"""What became of one target under one attachment, in a sentence?"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from spanjudge.catalog import Attachment, Selector
from spanjudge.config import format_duration
from spanjudge.engine.runner.budgets.accounts import OVER_BUDGET
from spanjudge.engine.runner.shedding import SHED
from spanjudge.engine.targets.decisions import FUNNEL_BUCKETS, Decision, Decisions
from spanjudge.extraction import Payload, TracePayload
from spanjudge.features.explain.reasons import why_filtered_out, why_sampled_out
from spanjudge.selection import rho
from spanjudge.store.columns import utc
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.funnels import FunnelState
from spanjudge.store.engine.pauses import Pause
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.engine.watermarks import Watermark

NOT_SEEN = "not_seen"

_BACKFILL = "a backfill would judge it"
_LAGGING_SECONDS = 10
_SAID = (("label", ""), ("score", "g"))


@dataclass(frozen=True)
class RunRecord:
    id: int
    target_type: TargetType
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    revision: int
    status: RunStatus
    attempts: int
    reason: str | None
    error: str | None
    label: str | None
    score: float | None
    reused: bool
    attachment_version: int
    evaluator: str | None
    evaluator_version: int | None
    prompt_version: int | None
    sampling_rate: float
    calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    judge_trace_id: str | None
    queued_at: datetime
    finished_at: datetime | None

    @classmethod
    def of(cls, row: dict[str, Any]) -> "RunRecord":
        row = row | {"status": RunStatus(row["status"])}
        return cls(**{each.name: row[each.name] for each in fields(cls)})


@dataclass(frozen=True)
class Finding:
    target_type: TargetType
    id: str
    span_name: str | None
    state: str
    """Where the funnel counts it, or `not_seen` if it does not."""
    why: str
    rho: float
    sampling_rate: float
    ready_at: datetime | None
    annotations: list[Annotation]
    runs: list[RunRecord]
    """Newest first, so the later ones hold its earlier verdicts."""


@dataclass(frozen=True)
class Grounds:
    attachment: Attachment
    target: Target
    decision: Decision
    on_arrival: Selector | None
    versions_since: list[Selector]
    whole: Payload | None
    """The payload of the trace or session."""
    row: TraceRow | SessionRow
    entry: Decisions
    mark: Watermark | None
    pause: Pause | None
    setback: str | None
    """The error that holds up the attachment's runs, as in an outage."""
    runs: list[dict[str, Any]]
    annotations: list[Annotation]
    now: float
    read: Sequence[Annotation]
    """Those on the target that some version of the attachment reads."""

    @property
    def payload(self) -> Payload | None:
        if self.target.span_id and isinstance(self.whole, TracePayload):
            return self.whole.span_by_id(self.target.span_id)
        return self.whole


def finding_for(grounds: Grounds) -> Finding:
    target, decision, payload = grounds.target, grounds.decision, grounds.payload
    standing = FUNNEL_BUCKETS[decision]
    state: str = standing.state if standing else NOT_SEEN
    selector: Selector = grounds.attachment
    ready_at = None
    if decision is Decision.RUN:
        state, why = _of_run(grounds)
    elif decision is Decision.WAITING:
        ready_at = utc(max(grounds.entry.due_at(grounds.attachment), grounds.row.last_arrival))
        why = _why_waiting(grounds, ready_at)
    elif decision in (Decision.SAMPLED_OUT, Decision.FILTERED_OUT):
        selector, why = _why_left_out(grounds)
    else:
        why = f"{standing.state}: {standing.reason}" if standing else _why_unseen(grounds)
    return Finding(
        target.type,
        target.span_id or target.sampling_id,
        payload["name"] if target.span_id and payload else None,
        str(state),
        why,
        rho(selector.spec.cohort, target.sampling_id),
        selector.spec.sampling_rate,
        ready_at,
        grounds.annotations,
        [RunRecord.of(run) for run in grounds.runs],
    )


def _why_unseen(grounds: Grounds) -> str:
    if grounds.row.expired_at:
        return "it was not judged, and its spans, which would tell why, have expired"
    then = grounds.on_arrival
    if then is None:
        return f"it was stored before the attachment was saved; {_BACKFILL}"
    if not then.spec.enabled:
        return f"it was stored while the attachment was disabled; {_BACKFILL}"
    return f"it was stored while the attachment judged {then.spec.target}s; {_BACKFILL}"


def _why_left_out(grounds: Grounds) -> tuple[Selector, str]:
    """The ledger has the decision but not its version: that is the first one that gives it."""
    payload, whole = grounds.payload, grounds.whole
    for each in grounds.versions_since:
        why = None
        if each.takes(grounds.target.type) and grounds.decision is Decision.SAMPLED_OUT:
            why = why_sampled_out(each, grounds.target.sampling_id)
        elif each.takes(grounds.target.type) and payload is not None and not grounds.row.expired_at:
            why = why_filtered_out(
                each, payload, whole if isinstance(whole, TracePayload) else None, grounds.read
            )
        if why:
            is_old = each.version != grounds.attachment.version
            return each, why + (
                f" (under version {each.version} of the attachment)" if is_old else ""
            )
    if grounds.attachment.reads and payload is not None:
        return grounds.attachment, "filtered out, but its annotations have just changed"
    return grounds.attachment, "filtered out; the spans that decided it have expired"


def _why_waiting(grounds: Grounds, ready_at: datetime) -> str:
    row, mark, needed = grounds.row, grounds.mark, grounds.entry.quiet_needed(grounds.attachment)
    has_root = row.has_root if isinstance(row, TraceRow) else True
    whole = "session" if isinstance(row, SessionRow) else "trace"
    quiet = f"{format_duration(needed)} with no new span in the {whole}"
    why = f"waiting for {quiet if has_root else f'the root span, or for {quiet}'}"
    if needed > grounds.attachment.spec.quiet_needed(has_root):
        why += " (longer than usual, since it has gone on after earlier pauses)"
    why += f", until {ready_at:%F %T} UTC"
    behind = grounds.now - mark.time if mark else None
    if behind is None or behind > _LAGGING_SECONDS:
        how_far = f"{behind:,.0f} s behind" if mark and mark.time else "not running"
        return f"{why}; quiet is measured by the intake of {row.source}, which is {how_far}"
    if grounds.now - ready_at.timestamp() > _LAGGING_SECONDS:
        return f"{why}; that has passed, so check that a process has the readiness role"
    return why


def _of_run(grounds: Grounds) -> tuple[str, str]:
    if not grounds.runs:
        return (
            FunnelState.SUCCEEDED if grounds.annotations else NOT_SEEN,
            "retention has removed its run",
        )
    run = grounds.runs[0]
    match RunStatus(run["status"]):
        case RunStatus.SUCCEEDED:
            said = " ".join(f"{run[key]:{form}}" for key, form in _SAID if run[key] is not None)
            return FunnelState.SUCCEEDED, f"scored: {said}"
        case RunStatus.SKIPPED:
            could_be_judged = run["reason"].startswith((OVER_BUDGET, SHED))
            return (
                FunnelState.SKIPPED,
                f"skipped: {run['reason']}" + f"; {_BACKFILL}" * could_be_judged,
            )
        case RunStatus.FAILED:
            return FunnelState.FAILED, f"failed: {run['error']}"
        case RunStatus.RUNNING if run["claimable_at"] > grounds.now:
            return FunnelState.PENDING, f"being judged, in attempt {run['attempts']}"
    if grounds.pause:
        return (
            FunnelState.PENDING,
            f"waiting, since the attachment is paused: {grounds.pause.reason}",
        )
    if run["reason"] and (run["claimable_at"] or 0) > grounds.now:
        until = f"{utc(run['claimable_at']):%F %T} UTC"
        return FunnelState.PENDING, f"to be tried again at {until}: {run['error'] or run['reason']}"
    if grounds.setback:
        return FunnelState.PENDING, f"waiting, since runs are held up: {grounds.setback}"
    return FunnelState.PENDING, f"waiting for a runner since {run['queued_at']:%F %T} UTC"
