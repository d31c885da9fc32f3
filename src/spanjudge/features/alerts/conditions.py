"""Decides when an alert fires and when it resolves, for each condition that its `when` can name."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

from spanjudge.catalog import Attachment
from spanjudge.catalog.models import AlertSpec
from spanjudge.catalog.models.alert import SCORE_CONDITIONS
from spanjudge.config import format_duration
from spanjudge.engine.runner.budgets.admission import OVER_BUDGET
from spanjudge.features.alerts.significance import (
    MIN_SCORES,
    Breach,
    ScoreHistory,
    baseline_breach,
    threshold_breach,
)
from spanjudge.features.charts.intervals import Estimate, estimate_of
from spanjudge.features.charts.series import output_of
from spanjudge.features.charts.summaries import read_rows
from spanjudge.features.traffic_metrics.units import UNITS, amount_text
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import pauses, rollups, run_backlogs, spending
from spanjudge.store.engine.annotations import AnnotatorKind
from spanjudge.store.engine.failures import count_of_criteria
from spanjudge.store.engine.rollups import MINUTE, Moments, round_down, round_up
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.series import ATTACHMENT_PREFIX, Series
from spanjudge.store.features import alerts
from spanjudge.store.features.alerts import AlertState, RunOutcomeCount
from spanjudge.store.features.rollup_totals import AggregatedRow, RollupRange

CHECK_SECONDS = 60
"""The usual time between checks, for all replicas together. Each check risks a false alarm."""
AMOUNT_MARGIN = 0.25
"""The default `by` for latency and for usage per trace, as a share of the baseline."""

_SMALL_EFFECT = 0.2
_LEAST_ERROR_RATE_CHANGE = 0.02
_MIN_CHECK_SECONDS = 15
_SCORES_PER_CHECK = 25
_BASELINE_WIDTH = rollups.WIDTHS[1]
_TOLERATED_FAILURES = 0.1
_FAILURE_STANDARD_ERRORS = 3
"""Fewer than for scores, since a healthy failure rate is far below the threshold."""
_FAILING = (RunStatus.FAILED, RunStatus.QUEUED, RunStatus.RUNNING)
_OUTAGE_SECONDS = 60

Describe = Callable[[int], str]
"""Says what the watched figure has been since the start of some minute."""


@dataclass(frozen=True)
class AlertContext:
    spec: AlertSpec
    attachment: Attachment | None
    """None if the alert watches feedback or traffic."""
    before: AlertState
    """The state at the last check. An edit resets it, so that the new condition starts afresh."""
    created_at: float
    now: float

    @property
    def earliest(self) -> float:
        """The window's start. What last made the alert fire or resolve is not counted again."""
        return max(self.now - self.spec.window_seconds, self.before.changed_at or 0)

    @property
    def sign(self) -> int:
        return -1 if self.spec.is_downward else 1

    @property
    def unit(self) -> str:
        return "trace" if self.spec.traffic else "score"


@dataclass(frozen=True)
class ConditionResult:
    is_firing: bool
    summary: str
    details: dict[str, Any] = field(default_factory=dict)
    """Stored while the alert fires. `since` is the start of the traffic that is at fault."""
    next_check_seconds: float = CHECK_SECONDS

    @classmethod
    def unchanged(cls, state: AlertState) -> "ConditionResult":
        return cls(state.is_firing, state.summary, state.details)


async def check_condition(tx: Transaction, alert: AlertContext) -> ConditionResult:
    when, attachment = alert.spec.when, alert.attachment
    if attachment and not attachment.spec.enabled:
        return ConditionResult(False, f"The attachment {attachment.spec.name!r} is disabled.")
    if when in SCORE_CONDITIONS:
        live_since = await alerts.backfilled_until(tx, attachment.id) if attachment else 0
        return check_scores(alert, await _read_history(tx, alert), live_since)
    if when == "no_data":
        return await _no_data(tx, alert)
    if attachment is None:
        return ConditionResult(False, f"There is no attachment {alert.spec.watch!r}.")
    by_runs = {"failing": _failing, "paused": _paused, "over_budget": _over_budget}
    return await by_runs[when](tx, alert, attachment)


def check_scores(
    alert: AlertContext, history: ScoreHistory, live_since: float = 0
) -> ConditionResult:
    """Checks a condition on scores. Resolving takes as much evidence as firing, to avoid flapping.

    Traffic before `live_since` may have been backfilled, and counts only as baseline.
    """
    spec, sign, earliest = alert.spec, alert.sign, max(alert.earliest, live_since)
    describe = partial(_describe, alert, history)
    if alert.before.is_firing:
        return check_recovery(alert, history, earliest, alert.before.details["line"], describe)
    if spec.threshold is not None:
        breach = threshold_breach(history, earliest, spec.threshold, sign)
    else:
        breach = baseline_breach(history, earliest, partial(_least_change, spec), sign)
    if breach:
        return firing(alert, breach, describe(breach.since))
    return not_firing(alert, history, earliest, describe)


def _least_change(spec: AlertSpec, baseline: Moments) -> float:
    small = _SMALL_EFFECT * math.sqrt(baseline.variance)
    if spec.traffic == "error_rate":  # After a baseline with no error, a stray one is no fault.
        return spec.by or max(small, _LEAST_ERROR_RATE_CHANGE)
    return spec.by or (AMOUNT_MARGIN * baseline.mean if spec.traffic else small)


def firing(alert: AlertContext, breach: Breach, description: str) -> ConditionResult:
    summary = f"{description} since {utc(breach.since):%F %H:%M} UTC"
    if breach.baseline is None:
        summary += f", which is {threshold_text(alert.spec)}."
    else:
        direction = "down" if alert.spec.is_downward else "up"
        summary += f", {direction} from {figure_text(alert.spec, breach.baseline)}."
    return ConditionResult(True, summary, {"line": breach.line, "since": breach.since})


def not_firing(
    alert: AlertContext, history: ScoreHistory, earliest: float, describe: Describe
) -> ConditionResult:
    if not (windows := list(history.windows(earliest))):
        summary = f"At its last check it had under {MIN_SCORES} recent {alert.unit}s."
        if earliest > alert.earliest:
            live_since = utc(round_up(earliest, MINUTE))
            summary += f" After a backfill, only traffic since {live_since:%F %H:%M} UTC is recent."
        return ConditionResult(False, summary)
    # Busy traffic is checked sooner. Scores may come minutes late, so each window gives a pace.
    pace = min((alert.now - start) / history.effective_size(moments) for start, moments in windows)
    wait = min(max(_SCORES_PER_CHECK * pace, _MIN_CHECK_SECONDS), CHECK_SECONDS)
    return ConditionResult(False, f"{describe(windows[-1][0])}.", next_check_seconds=wait)


def check_recovery(
    alert: AlertContext, history: ScoreHistory, earliest: float, line: float, describe: Describe
) -> ConditionResult:
    spec, sign = alert.spec, alert.sign
    firing_for = alert.now - (alert.before.changed_at or 0)
    if breach := threshold_breach(history, earliest, line, -sign):
        return ConditionResult(False, f"{describe(breach.since)} again.")
    if firing_for < spec.window_seconds:
        return ConditionResult.unchanged(alert.before)
    # Thin traffic may never give that much evidence.
    if not history.since(int(alert.now - spec.window_seconds)).w:
        window = format_duration(spec.window_seconds)
        return ConditionResult(False, f"{spec.subject} has had no {alert.unit} for {window}.")
    longest = min((start for start, _ in history.windows(earliest)), default=None)
    if longest is not None and sign * (history.since(longest).mean - line) <= 0:
        return ConditionResult(False, f"{describe(longest)} again.")
    if spec.threshold is None and firing_for >= spec.window_seconds + spec.baseline_seconds:
        lasted = format_duration(spec.window_seconds + spec.baseline_seconds)
        summary = f"It has not recovered, but after {lasted} this is its baseline."
        return ConditionResult(False, summary)
    return ConditionResult.unchanged(alert.before)


def _describe(alert: AlertContext, history: ScoreHistory, since: int) -> str:
    estimate = estimate_of(history.since(since), history.scale, 0, history.overlap)
    return describe_estimate(alert.spec, estimate)


def describe_estimate(spec: AlertSpec, estimate: Estimate) -> str:
    what = "mean of" if spec.label is None else f"share of {spec.label!r} in"
    written = partial(figure_text, spec)
    text = f"The {'figure' if spec.traffic else what} {spec.subject} is {written(estimate.value)}"
    if estimate.low is not None and estimate.high is not None and estimate.high < math.inf:
        text += f" (95% interval {written(estimate.low)} to {written(estimate.high)})"
    return text


def threshold_text(spec: AlertSpec) -> str:
    """As in `above 0.25`."""
    line = figure_text(spec, spec.threshold or 0) if spec.traffic else f"{spec.threshold:g}"
    return f"{spec.when} {line}"


def figure_text(spec: AlertSpec, value: float) -> str:
    if spec.traffic:
        return amount_text(value, UNITS[spec.traffic])
    return f"{value:,.0f}" if 999 <= abs(value) < 1e12 else f"{value:.3g}"


async def _read_history(tx: Transaction, alert: AlertContext) -> ScoreHistory:
    spec = alert.spec
    start = round_down(alert.now - spec.window_seconds, _BASELINE_WIDTH)
    rows = await _read_minutes(tx, alert, start)
    if spec.threshold is None:
        baseline = RollupRange(_BASELINE_WIDTH, int(start - spec.baseline_seconds), start)
        rows += await _read_rows(tx, alert, baseline)  # With no step, these start at zero.
    return ScoreHistory.of(rows, output_of(alert.attachment, spec.watch), spec.label, alert.now)


async def _read_minutes(tx: Transaction, alert: AlertContext, since: float) -> list[AggregatedRow]:
    minutes = RollupRange(MINUTE, round_down(since, MINUTE), round_down(alert.now, MINUTE) + MINUTE)
    return await _read_rows(tx, alert, minutes, MINUTE)


async def _read_rows(
    tx: Transaction, alert: AlertContext, during: RollupRange, step: int | None = None
) -> list[AggregatedRow]:
    """A person's correction has the attachment's name too, but is no part of its scores."""
    spec, attachment = alert.spec, alert.attachment
    sources = [ATTACHMENT_PREFIX + attachment.spec.name] if attachment else get_args(AnnotatorKind)
    watched = (Series(spec.project, spec.watch, source) for source in sources)
    return [row for x in watched for row in await read_rows(tx, x, [during], "", step, spec.slice)]


async def _no_data(tx: Transaction, alert: AlertContext) -> ConditionResult:
    name, window = alert.spec.subject, alert.spec.window_seconds
    recent = f"on the traffic of the last {format_duration(window)}"
    rows = await _read_minutes(tx, alert, alert.now - window)
    if count := sum(row.sums.total for row in rows if not row.label):
        return ConditionResult(False, f"{name} has {count:,} annotations {recent}.")
    is_old_enough = alert.now - alert.created_at >= window
    return ConditionResult(is_old_enough, f"{name} has no annotation {recent}.")


async def _failing(tx: Transaction, alert: AlertContext, attachment: Attachment) -> ConditionResult:
    """A run that waits for another attempt counts too, or an outage would be missed for hours."""
    since = alert.now - alert.spec.window_seconds
    outcomes = await alerts.live_outcomes(tx, attachment.id, since)
    failures = [each for each in outcomes if each.status in _FAILING]
    failed = sum(each.runs for each in failures)
    failed += await _untried_in_outage(tx, attachment, outcomes, alert.now)
    tried = failed + sum(each.runs for each in outcomes if each.status is RunStatus.SUCCEEDED)
    series = Series(alert.spec.project, alert.spec.watch, ATTACHMENT_PREFIX + attachment.spec.name)
    alone = await count_of_criteria(tx, series, utc(since)) if attachment.evaluator.criteria else {}
    worst = max(alone, key=alone.__getitem__, default=None)
    failed = min(failed + (alone[worst] if worst else 0), tried)
    if not tried:
        idle = ConditionResult(False, f"{attachment.spec.name!r} has no recent runs.")
        return ConditionResult.unchanged(alert.before) if alert.before.is_firing else idle
    share = _TOLERATED_FAILURES if alert.spec.threshold is None else alert.spec.threshold
    expected = tried * share
    noise = _FAILURE_STANDARD_ERRORS * math.sqrt(expected * (1 - share))
    # Between these two bounds the alert keeps its state.
    fires_above, resolves_at = expected + noise + (share > 0), max(expected - noise, expected / 2)
    limit = resolves_at if alert.before.is_firing else fires_above
    summary = f"{failed:,} of the last {tried:,} runs of {attachment.spec.name!r} failed"
    if any(each.status is not RunStatus.FAILED for each in failures):
        summary += " or wait for another attempt"
    cause = f", most often: {failures[0].reason}" if failures else ""
    if worst and alone[worst] > (failures[0].runs if failures else 0):
        cause = f", most often for the criterion {worst!r} alone"
    details = {"since": alert.before.details.get("since", int(since))} if failed > limit else {}
    return ConditionResult(failed > limit, f"{summary}{cause}.", details)


async def _untried_in_outage(
    tx: Transaction, attachment: Attachment, outcomes: list[RunOutcomeCount], now: float
) -> int:
    """The runner stops calling a provider that is down, so most waiting runs have no error."""
    retrying = sum(each.runs for each in outcomes if each.last_finished_at is None)
    began = utc(now - _OUTAGE_SECONDS)
    successes = (each.last_finished_at for each in outcomes if each.status is RunStatus.SUCCEEDED)
    if not retrying or any(at and at > began for at in successes):
        return 0
    backlog = (await run_backlogs.read(tx, [attachment.id])).get(attachment.id)
    return max(backlog.live_runs - retrying, 0) if backlog and backlog.oldest <= began else 0


async def _paused(tx: Transaction, alert: AlertContext, attachment: Attachment) -> ConditionResult:
    if pause := (await pauses.read(tx)).get(attachment.id):
        # The provider's words, in brackets, might quote a span, and history is never erased.
        prefix, cause = f"{attachment.spec.name!r} is paused: ", pause.reason.partition(" (")[0]
        return ConditionResult(True, prefix + pause.reason, {"history_summary": prefix + cause})
    return ConditionResult(False, f"{attachment.spec.name!r} is not paused.")


async def _over_budget(
    tx: Transaction, alert: AlertContext, attachment: Attachment
) -> ConditionResult:
    """Pacing lets some runs through all day, so this fires until the day or the budget changes."""
    name, day = attachment.spec.name, spending.day_of(alert.now)
    details = {"day": day, "budget": attachment.budget and attachment.budget.model_dump()}
    if limit := attachment.limits.budget:
        details["project_limit"] = limit.model_dump()
    if alert.before.is_firing and alert.before.details == details:
        return ConditionResult.unchanged(alert.before)
    for each in await alerts.live_outcomes(tx, attachment.id, day * spending.DAY):
        if each.reason.startswith(OVER_BUDGET) and each.attachment_version == attachment.version:
            summary = f"{name!r} skips live traffic, since it is {each.reason}."
            return ConditionResult(True, summary, details)
    return ConditionResult(False, f"{name!r} is within its budget.")
