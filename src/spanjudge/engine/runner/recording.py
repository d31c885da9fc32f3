"""How does a run's outcome become an annotation, once, and never over a newer one?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.config import RunnerSettings
from spanjudge.engine.annotations.settling import write_verdicts
from spanjudge.engine.runner.caller import Attempt
from spanjudge.runtime.outcomes import Paused, Scored, Skipped
from spanjudge.runtime.retries import MAX_ERROR, MAX_REASON, after_setback
from spanjudge.store import Transaction
from spanjudge.store.engine import funnels, pauses, runs
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.runs import Ending, OpenRun, Run, RunStatus
from spanjudge.store.engine.series import facets_of
from spanjudge.store.features import backfills

BACKFILL_CANCELLED = "its backfill was cancelled"


class RunResult(NamedTuple):
    run: Run
    attachment: Attachment | None
    """None if it is no longer active."""
    attempt: Attempt


async def record(
    tx: Transaction,
    results: Sequence[RunResult],
    settings: RunnerSettings,
    catalog: CatalogSnapshot,
) -> None:
    """The second of the two transactions: annotations, outcomes and counts, all or none.

    A crash before the commit leaves the runs leased, and another runner takes them when the leases
    end. A runner that has lost a lease writes nothing for that run. A finished run takes the lease
    from all older runs of its target, so old content never overwrites new.
    """
    open_runs: dict[str, dict[int, OpenRun]] = {}
    for each in await runs.lock_open(tx, (result.run.verdict_key for result in results)):
        open_runs.setdefault(each.verdict_key, {})[each.id] = each

    not_scored = (x.run for x in results if not isinstance(x.attempt.outcome, Scored | Skipped))
    cancelled = await backfills.cancelled(tx, filter(None, (x.backfill_id for x in not_scored)))

    endings, verdicts, stale, superseded, woken = [], [], set(), [], []
    moves, failed = funnels.FunnelDeltas(), []
    for result in sorted(results, key=lambda each: each.run.id, reverse=True):
        run, siblings = result.run, open_runs.get(result.run.verdict_key, {})
        if run.id not in siblings or siblings[run.id].lease != run.lease:
            continue
        ending = _ending(result, settings, tx.now)
        if ending.status is RunStatus.QUEUED and run.backfill_id in cancelled:
            ending = ending._replace(
                status=RunStatus.SKIPPED, reason=BACKFILL_CANCELLED, claimable_at=None
            )
        endings.append(ending)
        woken += [each.id for each in siblings.values() if _awaits(each, run)]
        if ending.status is RunStatus.QUEUED:
            continue
        superseded += [siblings.pop(other).id for other in list(siblings) if other < run.id]
        if isinstance(result.attempt.outcome, Scored):
            verdicts.append(result.attempt.outcome.verdict)
        else:
            stale.add(run.verdict_key)
        if siblings[run.id].counted:
            standing = runs.bucket_of(ending.status, ending.reason)
            moves.move(run.attachment_id, funnels.PENDING, standing)
            if ending.status is RunStatus.FAILED and result.attachment:
                failed += _as_charted(result, result.attachment.spec, ending)

    await runs.end(tx, endings)
    await runs.wake(tx, woken)
    await runs.supersede(tx, superseded)
    await write_verdicts(tx, catalog, written=verdicts, stale=stale, failed=failed)
    await _note_pauses(tx, results)
    await funnels.apply(tx, moves)


def _awaits(other: OpenRun, run: Run) -> bool:
    return (
        other.id > run.id and other.status == RunStatus.QUEUED and other.reason == runs.AWAITS_OLDER
    )


def _as_charted(result: RunResult, spec: AttachmentSpec, ending: Ending) -> list[Failure]:
    run, target, about = result.run, result.run.target, result.attempt.about
    ids = (target.trace_id, target.span_id, target.session_id)
    place = (dict(facets_of(about)), about.traffic_time) if about else ({}, run.traffic_time)
    failure = Failure(run.verdict_key, spec.project, spec.name, *ids, ending.reason or "", *place)
    return [] if spec.shadow else [failure]


async def _note_pauses(tx: Transaction, results: Sequence[RunResult]) -> None:
    reasons = {
        run.attachment_id: attempt.outcome.reason
        for run, _, attempt in results
        if isinstance(attempt.outcome, Paused)
    }
    for attachment_id, reason in sorted(reasons.items()):
        await pauses.pause(tx, attachment_id, reason[:MAX_ERROR])


def _ending(result: RunResult, settings: RunnerSettings, now: float) -> Ending:
    run, ending, outcome = result.run, _so_far(result), result.attempt.outcome
    if isinstance(outcome, Scored):
        first = outcome.verdict.annotations[0]
        label = first.label and first.label[:MAX_REASON]
        return ending._replace(reused=outcome.reused, label=label, score=first.score)
    return ending._replace(**after_setback(outcome, run.attempts, run.waits, settings, now))


def _so_far(result: RunResult) -> Ending:
    """A success, with the versions that were used and all that the run's attempts have cost."""
    run, attachment, attempt = result
    is_drawn = attempt.sampling_rate is not None and isinstance(attempt.outcome, Scored | Skipped)
    rate = (attempt.sampling_rate or 0) if is_drawn else run.sampling_rate
    spent = attempt.spent if attempt.spent and attempt.spent.calls else None
    return Ending(
        run.id,
        RunStatus.SUCCEEDED,
        attachment.version if attachment else run.attachment_version,
        rate,
        run.attempts,
        run.waits,
        unpaced_rate=run.sampling_rate if rate < run.sampling_rate else run.unpaced_rate,
        evaluator=attachment.evaluator.name if attachment else None,
        evaluator_version=attachment.evaluator.version if attachment else None,
        prompt_version=attachment.resolved.prompt_version if attachment else None,
        calls=_sum(run.calls, spent and spent.calls),
        input_tokens=_sum(run.input_tokens, spent and spent.input_tokens),
        output_tokens=_sum(run.output_tokens, spent and spent.output_tokens),
        cost=_sum(run.cost, spent and spent.usd),
        judge_trace_id=attempt.trace_id or run.judge_trace_id,
    )


def _sum(before: Any, added: Any) -> Any:
    return before if added is None else (before or 0) + added
