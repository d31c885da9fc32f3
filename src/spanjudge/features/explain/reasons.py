"""Says in a sentence what became of one target under one attachment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from spanjudge.catalog import Attachment, AttachmentHistory, TargetSelector
from spanjudge.config import format_duration
from spanjudge.engine.runner.budgets.admission import OVER_BUDGET
from spanjudge.engine.runner.shedding import SHED
from spanjudge.engine.targets.decisions import FUNNEL_BUCKETS, Decision, Decisions
from spanjudge.engine.targets.quiet_period import quiet_period
from spanjudge.engine.targets.selection import annotations_by_name, awaits_trigger
from spanjudge.extraction import Payload, TracePayload
from spanjudge.selection import FilterWorkError, rho
from spanjudge.store.columns import utc
from spanjudge.store.engine.annotations import SKIPPED_CRITERIA, Annotation
from spanjudge.store.engine.funnels import FunnelState
from spanjudge.store.engine.pauses import Pause
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.engine.watermarks import Watermark

NOT_SEEN = "not_seen"

_BACKFILL = "a backfill would judge it"
_LAGGING_SECONDS = 10
_RESULT_FORMATS = (("label", ""), ("score", "g"))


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
    criteria: dict[str, tuple[str | None, float | None]] | None
    """The label and score of each criterion. `label` and `score` are those of the first."""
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
        criteria = row["criteria"] and {name: tuple(x) for name, x in row["criteria"].items()}
        row = row | {"status": RunStatus(row["status"]), "criteria": criteria}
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
class FindingFacts:
    """All that is known of one target under one attachment."""

    attachment: Attachment
    history: AttachmentHistory
    target: Target
    decision: Decision
    catalog_revision: int
    """The revision that was in force when the target was stored."""
    container: Payload | None
    """The payload of the trace or session, if it was read."""
    decisions: Decisions
    mark: Watermark | None
    pause: Pause | None
    held_up_by: str | None
    """The error that holds up the attachment's runs, as in an outage."""
    runs: list[dict[str, Any]]
    annotations: list[Annotation]
    now: float
    read: Sequence[Annotation]
    """The target's annotations that some version of the attachment reads."""


def finding_for(facts: FindingFacts) -> Finding:
    target, decision, decisions = facts.target, facts.decision, facts.decisions
    payload = None
    if facts.container is not None:
        payload = decisions.kind.payload_within(facts.container, target)
    bucket = FUNNEL_BUCKETS[decision]
    state: str = bucket.state if bucket else NOT_SEEN
    selector: TargetSelector = facts.attachment
    ready_at = None
    if decision is Decision.RUN:
        state, why = _of_run(facts)
    elif decision is Decision.WAITING:
        ready_at = utc(max(decisions.ready_at(facts.attachment), decisions.row.last_arrival))
        why = _why_waiting(facts, ready_at)
    elif decision in (Decision.SAMPLED_OUT, Decision.FILTERED_OUT):
        selector, why = _why_left_out(facts, payload)
    else:
        why = f"{bucket.state}: {bucket.reason}" if bucket else _why_unseen(facts)
    return Finding(
        target.type,
        target.span_id or target.sampling_id,
        payload["name"] if target.span_id and payload else None,
        str(state),
        why,
        rho(selector.spec.cohort, target.sampling_id),
        selector.spec.sampling_rate,
        ready_at,
        facts.annotations,
        [RunRecord.of(run) for run in facts.runs],
    )


def _why_unseen(facts: FindingFacts) -> str:
    if facts.decisions.row.expired_at:
        return "it was not judged, and its spans, which would tell why, have expired"
    then = facts.history.in_force(facts.catalog_revision)
    if then is None:
        return f"it was stored before the attachment was saved; {_BACKFILL}"
    if not then.spec.enabled:
        return f"it was stored while the attachment was disabled; {_BACKFILL}"
    return f"it was stored while the attachment judged {then.spec.target}s; {_BACKFILL}"


def _why_left_out(facts: FindingFacts, payload: Payload | None) -> tuple[TargetSelector, str]:
    """A decision is stored without its version, which is taken to be the first that gives it."""
    versions = facts.history.since(facts.catalog_revision)
    for each in (x for x in versions if x.is_enabled_for(facts.target.type)):
        why = None
        if facts.decision is Decision.SAMPLED_OUT:
            why = why_sampled_out(each, facts.target.sampling_id)
        elif payload is not None and not facts.decisions.row.expired_at:
            why = why_filtered_out(each, payload, facts.container, facts.read)
        if why:
            if each.version != facts.attachment.version:
                why += f" (under version {each.version} of the attachment)"
            return each, why
    if facts.attachment.annotations_read and payload is not None:
        return facts.attachment, "filtered out, but its annotations have just changed"
    return facts.attachment, "filtered out; the spans that decided it have expired"


def _why_waiting(facts: FindingFacts, ready_at: datetime) -> str:
    row, mark = facts.decisions.row, facts.mark
    needed = facts.decisions.quiet_needed(facts.attachment)
    quiet = f"{format_duration(needed)} with no new span in the {row.TYPE}"
    awaited = facts.decisions.kind.awaited(row, facts.attachment)
    why = f"waiting for {awaited}, or for {quiet}" if awaited else f"waiting for {quiet}"
    if needed > quiet_period(facts.attachment.spec, awaited is None):
        why += " (longer than usual, since it has gone on after earlier pauses)"
    why += f", until {ready_at:%F %T} UTC"
    behind = facts.now - mark.time if mark else None
    if behind is None or behind > _LAGGING_SECONDS:
        how_far = f"{behind:,.0f} s behind" if mark and mark.time else "not running"
        source = (mark and mark.held_by) or row.source
        return f"{why}; quiet is measured by the intake of {source}, which is {how_far}"
    if facts.now - ready_at.timestamp() > _LAGGING_SECONDS:
        return f"{why}; that has passed, so check that a process has the readiness role"
    return why


def _of_criteria(run: Mapping[str, Any], facts: FindingFacts) -> str:
    said = (f"{x} {label or format(score, 'g')}" for x, (label, score) in run["criteria"].items())
    skipped = facts.annotations[0].metadata.get(SKIPPED_CRITERIA, {}) if facts.annotations else {}
    notes = (f"{name} was skipped: {why}" for name, why in skipped.items())
    return "\n".join(filter(None, [f"scored: {', '.join(said)}", *notes, run["error"]]))


def _of_run(facts: FindingFacts) -> tuple[str, str]:
    if not facts.runs:
        state = FunnelState.SUCCEEDED if facts.annotations else NOT_SEEN
        return state, "retention has removed its run"
    run = facts.runs[0]
    match RunStatus(run["status"]):
        case RunStatus.SUCCEEDED if run["criteria"]:
            return FunnelState.SUCCEEDED, _of_criteria(run, facts)
        case RunStatus.SUCCEEDED:
            said = (f"{run[key]:{form}}" for key, form in _RESULT_FORMATS if run[key] is not None)
            return FunnelState.SUCCEEDED, f"scored: {' '.join(said)}"
        case RunStatus.SKIPPED:
            hint = f"; {_BACKFILL}" if run["reason"].startswith((OVER_BUDGET, SHED)) else ""
            return FunnelState.SKIPPED, f"skipped: {run['reason']}{hint}"
        case RunStatus.FAILED:
            return FunnelState.FAILED, f"failed: {run['error']}"
        case RunStatus.RUNNING if run["claimable_at"] > facts.now:
            return FunnelState.PENDING, f"being judged, in attempt {run['attempts']}"
    if facts.pause:
        why = f"waiting, since the attachment is paused: {facts.pause.reason}"
    elif run["reason"] and (run["claimable_at"] or 0) > facts.now:
        until = f"{utc(run['claimable_at']):%F %T} UTC"
        why = f"to be tried again at {until}: {run['error'] or run['reason']}"
    elif facts.held_up_by:
        why = f"waiting, since runs are held up: {facts.held_up_by}"
    else:
        why = f"waiting for a runner since {run['queued_at']:%F %T} UTC"
    return FunnelState.PENDING, why


def why_sampled_out(selector: TargetSelector, sampling_id: str) -> str | None:
    """Returns None for a target that is in the sample."""
    drawn, rate = rho(selector.spec.cohort, sampling_id), selector.spec.sampling_rate
    if drawn < rate:
        return None
    needed = (math.floor(drawn * 1000) + 1) / 10
    return f"sampled out: not in the {rate * 100:g}% sample; it would be at a rate of {needed:g}%"


def why_filtered_out(
    selector: TargetSelector,
    payload: Payload,
    container: Payload | None,
    annotations: Sequence[Annotation],
) -> str | None:
    """Returns None for a target that passes."""
    if awaits_trigger(selector, annotations):
        spec = selector.spec
        return f"it awaits its trigger: {spec.trigger} on the {spec.target} itself"
    trace = container if isinstance(container, TracePayload) else None
    named = annotations_by_name(annotations)
    try:
        mismatch = selector.filter and selector.filter.explain(payload, trace, named)
    except FilterWorkError as error:
        return f"the filter could not be evaluated: {error}"
    return f"filtered out: {mismatch}" if mismatch else None
