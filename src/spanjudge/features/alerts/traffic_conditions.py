"""Decides when an alert on traffic fires and resolves, from observations of its traces.

A mean is tested as scores are. A quantile is past a line if enough traces are, so it is tested as
the mean of a share. A total follows the time of day, and so has rules of its own.
"""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, Self

from spanjudge.config import format_duration
from spanjudge.evals import Output
from spanjudge.features.alerts.conditions import (
    AMOUNT_MARGIN,
    AlertContext,
    ConditionResult,
    check_recovery,
    check_scores,
    describe_estimate,
    figure_text,
    firing,
    not_firing,
    threshold_text,
)
from spanjudge.features.alerts.significance import (
    MIN_SCORES,
    STANDARD_ERRORS,
    ScoreHistory,
    baseline_breach,
    threshold_breach,
)
from spanjudge.features.traffic_metrics.estimates import estimate_quantile
from spanjudge.features.traffic_metrics.sampling import Observation
from spanjudge.store.engine.rollups import MINUTE, Sums, round_down
from spanjudge.store.features.rollup_totals import AggregatedRow

_QUANTILES = {"latency_p50_ms": 0.5, "latency_p95_ms": 0.95}
_TOTAL_MARGIN = 0.5
"""The default `by` for a total, as a share of the baseline."""


def check_observations(alert: AlertContext, observed: Sequence[Observation]) -> ConditionResult:
    """Checks a mean or a quantile. `observed` has the traces of the baseline and of the window."""
    if share := _QUANTILES.get(alert.spec.traffic or ""):
        return _check_quantile(alert, observed, share)
    return check_scores(alert, _history(alert, observed))


def _history(alert: AlertContext, observed: Iterable[Observation]) -> ScoreHistory:
    """A trace counts when it ends. By their starts, the last minute would have only quick ones."""
    first, minutes = round_down(alert.earliest, MINUTE) - MINUTE, dict[int, list[Sums]]()
    for each in observed:
        weight, is_graded = each.weight, each.value not in (0, 1)
        sums = Sums.of_cluster(1, 1, is_graded, weight, weight, weight * each.value, weight)
        minutes.setdefault(max(round_down(min(each.end, alert.now), MINUTE), first), []).append(
            sums
        )
    rows = [
        AggregatedRow(start, "", "", 1, Sums(*map(sum, zip(*own, strict=True))))
        for start, own in minutes.items()
    ]
    return ScoreHistory.of(rows, Output(min=0), None, alert.now)


def _check_quantile(
    alert: AlertContext, observed: Sequence[Observation], share: float
) -> ConditionResult:
    spec, sign, earliest = alert.spec, alert.sign, alert.earliest

    def share_over(line: float) -> ScoreHistory:
        return _history(alert, (x._replace(value=x.value > line) for x in observed))

    def describe(since: int) -> str:
        recent = [each for each in observed if each.end >= since]
        return describe_estimate(spec, estimate_quantile(recent, share))

    if alert.before.is_firing:
        history = share_over(alert.before.details["line"])
        return check_recovery(alert, history, earliest, 1 - share, describe)
    if spec.threshold is not None:
        history = share_over(spec.threshold)
        if breach := threshold_breach(history, earliest, 1 - share, sign):
            return firing(alert, breach._replace(line=spec.threshold), describe(breach.since))
        return not_firing(alert, history, earliest, describe)

    # With no change, as large a share of recent traces as of earlier ones lies past any line.
    earlier = [each for each in observed if each.end < earliest]
    if len(earlier) < MIN_SCORES:
        earlier = sorted(observed, key=attrgetter("end"))[: len(observed) // 2]
    line = estimate_quantile(earlier, share).value if earlier else 0
    history = share_over(math.nextafter(line, sign * math.inf))  # A tie is not past it.
    if breach := baseline_breach(history, earliest, lambda _: 0, sign):
        usual = estimate_quantile([x for x in observed if x.end < breach.since], share).value
        lately = estimate_quantile([x for x in observed if x.end >= breach.since], share).value
        line = usual + sign * (spec.by or AMOUNT_MARGIN * usual)
        if sign * (lately - line) > 0:
            return firing(alert, breach._replace(line=line, baseline=usual), describe(breach.since))
    return not_firing(alert, history, earliest, describe)


class WindowTotal(NamedTuple):
    """The traces, tokens or cost of one window."""

    value: float
    variance: float
    """How much it would vary among windows in which traces arrive at random, at the same rate."""
    sampling_variance: float = 0
    """The part of that which comes from reading only a sample."""

    @classmethod
    def of(cls, observed: Sequence[Observation]) -> Self:
        variance = sum((x.weight * x.value) ** 2 for x in observed)
        unsampled = sum(x.weight * x.value**2 for x in observed)
        return cls(
            sum(x.weight * x.value for x in observed), variance, max(variance - unsampled, 0)
        )

    @property
    def dispersion(self) -> float:
        """The variance for each unit of the value. For an exact count it is 1."""
        return self.variance / self.value if self.value else 0


def check_total(
    alert: AlertContext,
    total: WindowTotal,
    earlier: Sequence[WindowTotal],
    since: int,
    notes: Sequence[str] = (),
) -> ConditionResult:
    """`earlier` has the same hours of earlier days, and `since` is the start of the window.

    `notes` say what the total leaves out.
    """
    spec, sign, before = alert.spec, alert.sign, alert.before
    window = format_duration(spec.window_seconds)
    summary = f"The figure {spec.subject} is {'about ' if total.sampling_variance else ''}"
    summary += f"{figure_text(spec, total.value)} over the last {window}"
    ending = " ".join([".", *notes])
    if spec.threshold is not None:
        line, cause = spec.threshold, f", which is {threshold_text(spec)}"
        # A sample that missed the largest traces understates its own error too.
        variance = total.sampling_variance * max(line / (total.value or 1), 1)
        is_past = sign * (total.value - line) > STANDARD_ERRORS * math.sqrt(variance)
        # A project that is not sending yet has had no fall.
        is_past &= sign > 0 or alert.now - alert.created_at >= spec.window_seconds
    elif not earlier:
        return ConditionResult(
            False, f"{summary}, and has no earlier day to be compared with{ending}"
        )
    else:
        usual = max(earlier, key=lambda each: sign * each.value)
        line = usual.value + sign * (spec.by or _TOTAL_MARGIN * usual.value)
        cause = ", down from at least" if spec.is_downward else ", up from at most"
        cause += f" {figure_text(spec, usual.value)} at that time on earlier days"
        dispersion = 2 * max(total.dispersion, usual.dispersion)  # Both vary.
        is_past = sign * (total.value - line) > 0 and _differ(total.value, usual.value, dispersion)

    if not before.is_firing:
        details = {"since": since} if is_past else {}
        return ConditionResult(is_past, f"{summary}{cause if is_past else ''}{ending}", details)
    # A total that hovers at the line changes the alert's state at most once in a window.
    is_settled = alert.now - (before.changed_at or 0) >= spec.window_seconds
    is_clear = is_settled or _differ(total.value, max(line, 0), total.dispersion)
    if sign * (total.value - line) <= 0 and is_clear:
        return ConditionResult(False, summary + ending)
    return ConditionResult.unchanged(before)


def _differ(one: float, other: float, dispersion: float) -> bool:
    """The square root of a count has a standard error of a half, whatever its size."""
    return 2 * abs(math.sqrt(one) - math.sqrt(other)) > STANDARD_ERRORS * math.sqrt(dispersion)
