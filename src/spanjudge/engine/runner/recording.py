"""Recording runs: scores become annotations, which are written once and never over newer ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.config import RunnerSettings
from spanjudge.engine.annotations.writing import write_verdicts
from spanjudge.engine.evaluation.binding import PreparedCall
from spanjudge.engine.evaluation.metrics import count_attempts
from spanjudge.engine.runner.budgets.reservations import Attempt
from spanjudge.otlp.spans import RawSpan
from spanjudge.runtime.outcomes import Failed, NoResult, Paused, Reused, Scored, Skipped
from spanjudge.runtime.retries import MAX_ERROR, MAX_REASON, retry_or_end
from spanjudge.runtime.worker import JobResult
from spanjudge.store import Transaction
from spanjudge.store.engine import funnels, pauses, runs, users
from spanjudge.store.engine.annotations import FAILED_CRITERIA, Annotation, Verdict
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.runs import OpenRun, Run, RunStatus, RunUpdate
from spanjudge.store.engine.series import dimensions_of

BACKFILL_CANCELLED = "its backfill was cancelled"


@dataclass(slots=True)
class RunResult(JobResult[Run]):
    attachment: Attachment | None = None
    """None if the attachment is no longer active."""
    verdict: Verdict | None = None
    template: Annotation | None = None
    """What the run would have annotated. It gives a failure its time and dimensions in charts."""
    paced_rate: float | None = None
    spans: Sequence[RawSpan] = ()
    """The judge's own trace."""

    def as_failure(self, failure: Failed) -> Self:
        return type(self)(self.job, failure, self.spent, self.attachment)


def annotate(
    run: Run, call: PreparedCall, attempt: Attempt, spans: Sequence[RawSpan] = ()
) -> RunResult:
    """Makes the run's result, with a verdict if the attempt gave scores."""
    (outcome, spent, paced_rate), template, verdict = attempt, call.template, None
    rate = None if paced_rate is None else min(float(run.sampling_rate), paced_rate)
    if isinstance(outcome, Scored):
        verdict = template.filled(outcome.scores, rate, _trace_id(spans))
    elif not (isinstance(outcome, Failed) or (spent and spent.calls)):
        spans = ()  # An outage, a pause or a skip would fill the project with empty traces.
    return RunResult(run, outcome, spent, call.attachment, verdict, template.blank(), rate, spans)


def can_reuse(run: Run, call: PreparedCall, current: Verdict) -> bool:
    """A backfill tries a failed criterion again, as it does a failed run."""
    is_retry = run.backfill_id and FAILED_CRITERIA in current.annotations[0].metadata
    return call.template.can_reuse(current) and not is_retry


def reuse(run: Run, call: PreparedCall, current: Verdict) -> RunResult:
    """Makes the result of a run whose target's current verdict came from the same input."""
    # Only a backfill samples anew. A late span leaves the verdict with the weight that it had.
    verdict = call.template.renewed(current, keep_rate=not run.backfill_id)
    return RunResult(run, Reused(), None, call.attachment, verdict)


async def record(
    tx: Transaction,
    results: Sequence[RunResult],
    settings: RunnerSettings,
    catalog: CatalogSnapshot,
) -> None:
    """The recording transaction: annotations, outcomes and counts, all or none.

    A crash before the commit leaves the runs leased, and another runner takes them when the leases
    end. A runner that has lost a lease writes nothing for that run. A finished run takes the lease
    from all older runs of its target, so old content never overwrites new.
    """
    open_runs: dict[str, dict[int, OpenRun]] = {}
    for each in await runs.lock_open(tx, (result.job.verdict_key for result in results)):
        open_runs.setdefault(each.verdict_key, {})[each.id] = each

    may_retry = (x.job for x in results if x.verdict is None and not isinstance(x.outcome, Skipped))
    cancelled = await runs.cancelled_backfills(tx, filter(None, (x.backfill_id for x in may_retry)))

    await _add_users_of_traces(tx, results)
    updates, verdicts, stale, superseded, woken = [], [], set(), [], []
    deltas, failed = funnels.FunnelDeltas(), []
    for result in sorted(results, key=lambda each: each.job.id, reverse=True):
        run, siblings = result.job, open_runs.get(result.job.verdict_key, {})
        if run.id not in siblings or siblings[run.id].lease != run.lease:
            continue
        update = _update_for(result, settings, tx.now)
        if update.status is RunStatus.QUEUED and run.backfill_id in cancelled:
            update = update._replace(
                status=RunStatus.SKIPPED, reason=BACKFILL_CANCELLED, claimable_at=None
            )
        updates.append(update)
        woken += [each.id for each in siblings.values() if _awaits(each, run)]
        if update.status is RunStatus.QUEUED:
            continue
        superseded += [siblings.pop(other).id for other in list(siblings) if other < run.id]
        if result.verdict is not None:
            verdicts.append(result.verdict)
        else:
            stale.add(run.verdict_key)
        if siblings[run.id].counted:
            bucket = runs.bucket_of(update.status, update.reason)
            deltas.move(run.attachment_id, funnels.PENDING, bucket)
            if update.status is RunStatus.FAILED and result.attachment:
                failed += _charted_failures(result, result.attachment.spec, update.reason or "")

    await runs.end(tx, updates)
    await runs.wake(tx, woken)
    await runs.supersede(tx, superseded)
    await write_verdicts(tx, catalog, written=verdicts, stale=stale, failed=failed)
    paused = {x.job.attachment_id: x.outcome for x in results if isinstance(x.outcome, Paused)}
    for attachment_id in sorted(paused):
        await pauses.pause(tx, attachment_id, paused[attachment_id].reason[:MAX_ERROR])
    await funnels.apply(tx, deltas)


async def _add_users_of_traces(tx: Transaction, results: Sequence[RunResult]) -> None:
    """Often only the root names the user, and it may have come while a span was being judged."""
    on_spans = [x for x in results if x.job.target.span_id and x.template]
    found = await users.of_traces(tx, (each.job.target.trace_id or "" for each in on_spans))
    for result in on_spans:
        target, verdict = result.job.target, result.verdict
        for each in filter(None, (result.template, *(verdict.annotations if verdict else ()))):
            each.user_id = found.get((target.project, target.trace_id or ""), each.user_id)


def _awaits(other: OpenRun, run: Run) -> bool:
    return (
        other.id > run.id and other.status == RunStatus.QUEUED and other.reason == runs.AWAITS_OLDER
    )


def _charted_failures(result: RunResult, spec: AttachmentSpec, reason: str) -> list[Failure]:
    run, target, about = result.job, result.job.target, result.template
    ids = (target.trace_id, target.span_id, target.session_id)
    place = (dict(dimensions_of(about)), about.traffic_time) if about else ({}, run.traffic_time)
    failure = Failure(run.verdict_key, spec.project, spec.name, *ids, reason, *place)
    return [] if spec.shadow else [failure]


def _update_for(result: RunResult, settings: RunnerSettings, now: float) -> RunUpdate:
    """The run's new row, with the versions that were used and the cost of all its attempts."""
    run, outcome, attachment = result.job, result.outcome, result.attachment
    rate = run.sampling_rate
    if result.paced_rate is not None and isinstance(outcome, Scored | Skipped):
        rate = result.paced_rate
    spent = result.spent if result.spent and result.spent.calls else None
    first = None if result.verdict is None else result.verdict.annotations[0]
    version = attachment.evaluator.version if attachment else None
    prompt_version = attachment.resolved.prompt_version if attachment else None
    given_by = first.metadata if first else {}  # A reused verdict may predate a template's upgrade.
    update = RunUpdate(
        run.id,
        RunStatus.SUCCEEDED,
        attachment.version if attachment else run.attachment_version,
        rate,
        run.attempts,
        run.waits,
        unpaced_rate=run.sampling_rate if rate < run.sampling_rate else run.unpaced_rate,
        evaluator=attachment.evaluator.name if attachment else None,
        evaluator_version=given_by.get("evaluator_version", version),
        prompt_version=given_by.get("prompt_version", prompt_version),
        label=first.label and first.label[:MAX_REASON] if first else None,
        score=first.score if first else None,
        criteria=_criteria_of(result),
        error=_failed_criteria(result),
        reused=isinstance(outcome, Reused),
        calls=_sum(run.calls, spent and spent.calls),
        input_tokens=_sum(run.input_tokens, spent and spent.input_tokens),
        output_tokens=_sum(run.output_tokens, spent and spent.output_tokens),
        cost=_sum(run.cost, spent and spent.usd),
        judge_trace_id=_trace_id(result.spans) or run.judge_trace_id,
    )
    if isinstance(outcome, NoResult):
        return update._replace(**retry_or_end(run, outcome, settings, now))
    return update


def _criteria_of(result: RunResult) -> dict[str, tuple[str | None, float | None]] | None:
    """The results by criterion, which people's labels are compared with."""
    if not (result.verdict and result.attachment and result.attachment.evaluator.criteria):
        return None
    prefix = f"{result.attachment.spec.name}."
    named = (each for each in result.verdict.annotations if each.name.startswith(prefix))
    return {x.name.removeprefix(prefix): (x.label, x.score) for x in named} or None


def _failed_criteria(result: RunResult) -> str | None:
    """Why a verdict lacks some of its criteria, with the judge's reply if it was just called."""
    failed = result.verdict and result.verdict.annotations[0].metadata.get(FAILED_CRITERIA)
    if not failed:
        return None
    lines = [f"{name} failed: {why}" for name, why in failed.items()]
    if isinstance(result.outcome, Scored):
        lines += dict.fromkeys(each.detail for each in result.outcome.scores.failures.values())
    return "\n".join(lines).strip()[:MAX_ERROR]


def _sum(before: Any, added: Any) -> Any:
    return before if added is None else (before or 0) + added


def _trace_id(spans: Sequence[RawSpan]) -> str | None:
    return spans[-1].proto.trace_id.hex() if spans else None


def update_metrics(results: Sequence[RunResult]) -> None:
    """Counts recorded results for Prometheus. They are all of one attachment."""
    if not (attachment := next((each.attachment for each in results if each.attachment), None)):
        return
    new = (x for x in results if isinstance(x.outcome, Scored) and not x.job.backfill_id)
    verdicts = (each.verdict for each in new if each.verdict)
    count_attempts(attachment, Counter(type(x.outcome).__name__.lower() for x in results), verdicts)
