"""What does each condition find? Those on scores have modules of their own."""

import math

from spanjudge.catalog import Attachment
from spanjudge.catalog.models.alert import ON_SCORES
from spanjudge.config import format_duration
from spanjudge.engine.runner.budgets.accounts import OVER_BUDGET
from spanjudge.features.alerts.history import read_history, read_minutes
from spanjudge.features.alerts.look import AlertContext, ConditionResult
from spanjudge.features.alerts.scores import judge_scores
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import pauses, run_backlogs, spending
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import alerts
from spanjudge.store.features.alerts import Outcomes

_TOLERATED_FAILURES = 0.1
_ERRORS = 3
"""Fewer than for scores, since failures are rare when all is well, and not just under the line."""
_FAILING = (RunStatus.FAILED, RunStatus.QUEUED, RunStatus.RUNNING)
_OUTAGE_SECONDS = 60


async def find(tx: Transaction, look: AlertContext) -> ConditionResult:
    when, attachment = look.spec.when, look.attachment
    if attachment and not attachment.spec.enabled:
        return ConditionResult(False, f"The attachment {attachment.spec.name!r} is disabled.")
    if when in ON_SCORES:
        live_since = await alerts.backfilled_until(tx, attachment.id) if attachment else 0
        return judge_scores(look, await read_history(tx, look), live_since)
    if when == "no_data":
        return await _no_data(tx, look)
    if attachment is None:
        return ConditionResult(False, f"There is no attachment {look.spec.watch!r}.")
    by_runs = {"failing": _failing, "paused": _paused, "over_budget": _over_budget}
    return await by_runs[when](tx, look, attachment)


async def _no_data(tx: Transaction, look: AlertContext) -> ConditionResult:
    name, window = look.spec.watch, look.spec.window_seconds
    recent = f"on the traffic of the last {format_duration(window)}"
    rows = await read_minutes(tx, look, look.now - window)
    if count := sum(row.sums.total for row in rows if not row.label):
        return ConditionResult(False, f"{name!r} has {count:,} annotations {recent}.")
    return ConditionResult(
        look.now - look.created_at >= window, f"{name!r} has no annotation {recent}."
    )


async def _failing(tx: Transaction, look: AlertContext, attachment: Attachment) -> ConditionResult:
    """A run that waits for another attempt counts too, or an outage would go unsaid for hours."""
    since = look.now - look.spec.window_seconds
    outcomes = await alerts.live_outcomes(tx, attachment.id, since)
    failures = [each for each in outcomes if each.status in _FAILING]
    failed = sum(each.runs for each in failures)
    failed += await _untried_in_outage(tx, attachment, outcomes, look.now)
    tried = failed + sum(each.runs for each in outcomes if each.status is RunStatus.SUCCEEDED)
    if not tried:
        idle = ConditionResult(False, f"{attachment.spec.name!r} has no recent runs.")
        return ConditionResult.unchanged(look.before) if look.before.is_firing else idle
    share = _TOLERATED_FAILURES if look.spec.threshold is None else look.spec.threshold
    expected, noise = tried * share, _ERRORS * math.sqrt(tried * share * (1 - share))
    # Between these two bounds it stays as it is.
    fires_above, resolves_at = expected + noise + (share > 0), max(expected - noise, expected / 2)
    most = resolves_at if look.before.is_firing else fires_above
    said = f"{failed:,} of the last {tried:,} runs of {attachment.spec.name!r} failed"
    if any(each.status is not RunStatus.FAILED for each in failures):
        said += " or wait for another attempt"
    cause = f", most often: {failures[0].reason}" if failures else ""
    memo = {"since": look.before.memo.get("since", int(since))} if failed > most else {}
    return ConditionResult(failed > most, f"{said}{cause}.", memo)


async def _untried_in_outage(
    tx: Transaction, attachment: Attachment, outcomes: list[Outcomes], now: float
) -> int:
    """The runner stops calling a provider that is down, so most waiting runs have no error."""
    retrying = sum(each.runs for each in outcomes if each.last_finished_at is None)
    began = utc(now - _OUTAGE_SECONDS)
    successes = (each.last_finished_at for each in outcomes if each.status is RunStatus.SUCCEEDED)
    if not retrying or any(at and at > began for at in successes):
        return 0
    backlog = (await run_backlogs.read(tx, [attachment.id])).get(attachment.id)
    return max(backlog.live_runs - retrying, 0) if backlog and backlog.oldest <= began else 0


async def _paused(tx: Transaction, look: AlertContext, attachment: Attachment) -> ConditionResult:
    if pause := (await pauses.read(tx)).get(attachment.id):
        return ConditionResult(True, f"{attachment.spec.name!r} is paused: {pause.reason}")
    return ConditionResult(False, f"{attachment.spec.name!r} is not paused.")


async def _over_budget(
    tx: Transaction, look: AlertContext, attachment: Attachment
) -> ConditionResult:
    """Pacing lets some runs through all day, so it holds until the day or the budget changes."""
    name, day = attachment.spec.name, spending.day_of(look.now)
    memo = {"day": day, "budget": attachment.budget and attachment.budget.model_dump()}
    if look.before.is_firing and look.before.memo == memo:
        return ConditionResult.unchanged(look.before)
    for each in await alerts.live_outcomes(tx, attachment.id, day * spending.DAY):
        if each.reason.startswith(OVER_BUDGET) and each.attachment_version == attachment.version:
            return ConditionResult(
                True, f"{name!r} skips live traffic, since it is {each.reason}.", memo
            )
    return ConditionResult(False, f"{name!r} is within its budget.")
