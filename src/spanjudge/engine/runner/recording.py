"""How does a run's outcome become an annotation, once, and never over a newer one?"""

import logging
from collections import Counter as Tally
from collections.abc import Awaitable, Callable, Sequence
from multiprocessing import current_process
from typing import Any, NamedTuple

from prometheus_client import Counter, Summary, disable_created_metrics

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.config import RunnerSettings
from spanjudge.engine.annotations.writing import write_verdicts
from spanjudge.engine.runner.evaluation import Attempt
from spanjudge.runtime.outcomes import (
    MAX_ERROR,
    MAX_REASON,
    Failed,
    Outcome,
    Paused,
    Scored,
    Skipped,
    after_setback,
)
from spanjudge.store import DatabaseRefusedError, Transaction
from spanjudge.store.engine import funnels, pauses, runs
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.runs import Ending, OpenRun, Run, RunStatus
from spanjudge.store.engine.series import facets_of

BACKFILL_CANCELLED = "its backfill was cancelled"

logger = logging.getLogger(__name__)

UNSTORABLE = "its result could not be stored"

OUTCOMES = ("scored", "reused", "skipped", "failed", "unavailable", "paused", "postponed")

disable_created_metrics()  # type: ignore[no-untyped-call]
_OF = ["project", "attachment", "worker"]  # The workers of one server are scraped as one.
_ATTEMPTS = Counter("spanjudge_attempts", "Attempts at runs, by how they ended", [*_OF, "outcome"])
_SCORES = Summary("spanjudge_score", "The scores of new verdicts on live traffic", _OF)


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
    cancelled = await runs.cancelled_backfills(
        tx, filter(None, (x.backfill_id for x in not_scored))
    )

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


async def write_isolating(
    write: Callable[[Sequence[RunResult]], Awaitable[None]], results: Sequence[RunResult]
) -> None:
    try:
        return await write(results)
    except DatabaseRefusedError:
        raise
    except Exception as error:
        cause = type(error).__name__  # Its words might quote the result.
    if middle := len(results) // 2:
        await write_isolating(write, results[:middle])
        await write_isolating(write, results[middle:])
        return None
    (result,) = results
    logger.error("the result of run %d could not be stored: %s", result.run.id, cause)
    failed = Attempt(Failed(UNSTORABLE, cause), result.attempt.spent)
    return await write([result._replace(attempt=failed)])


def count_results(results: Sequence[RunResult]) -> None:
    """They are all of one attachment."""
    if not (attachment := next((each.attachment for each in results if each.attachment), None)):
        return
    names = (attachment.spec.project, attachment.spec.name, current_process().name)
    tally, scores = Tally(_name(x.attempt.outcome) for x in results), _SCORES.labels(*names)
    for name in OUTCOMES:  # Zeros too, so that the first failure shows as a rise.
        _ATTEMPTS.labels(*names, name).inc(tally[name])
    for run, _, attempt in results:
        if isinstance(outcome := attempt.outcome, Scored) and not (
            outcome.reused or run.backfill_id
        ):
            score = outcome.verdict.annotations[0].score
            if score is not None:
                scores.observe(score)


def _name(outcome: Outcome) -> str:
    is_reused = isinstance(outcome, Scored) and outcome.reused
    return "reused" if is_reused else type(outcome).__name__.lower()
