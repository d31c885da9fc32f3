"""When does an alert on scores fire, and when does it resolve?

It takes as much evidence to resolve as to fire, so a mean near the line does not flap.
"""

from spanjudge.config import format_duration
from spanjudge.features.alerts.evidence import (
    FEWEST_SCORES,
    Crossing,
    History,
    mean,
    off_baseline,
    past_line,
)
from spanjudge.features.alerts.look import CHECK_SECONDS, AlertContext, ConditionResult
from spanjudge.features.charts.intervals import estimate_of
from spanjudge.store.columns import utc
from spanjudge.store.engine.rollups import Moments

_SCORES_PER_CHECK = 25
_SHORTEST_WAIT = 15


def judge_scores(look: AlertContext, history: History, live_since: float = 0) -> ConditionResult:
    """Traffic before `live_since` may have been backfilled, and counts only as baseline."""
    spec, sign = look.spec, -1 if look.spec.is_downward else 1
    # What made it fire or resolve is not held against it a second time.
    earliest = max(look.now - spec.window_seconds, live_since, look.before.changed_at or 0)
    if look.before.is_firing:
        return _unless_recovered(look, history, earliest, sign)
    if spec.threshold is not None:
        crossing = past_line(history, earliest, spec.threshold, sign)
    else:
        crossing = off_baseline(history, earliest, spec.by, sign)
    if crossing:
        memo = {"line": crossing.line, "since": crossing.since}
        return ConditionResult(True, _why_firing(look, history, crossing), memo)
    if not (stretches := list(history.stretches(earliest))):
        return ConditionResult(
            False, f"At its last check it had under {FEWEST_SCORES} recent scores."
        )
    # Busy traffic is checked sooner. Scores may come minutes late, so each stretch gives a pace.
    pace = min((look.now - start) / history.size(moments) for start, moments in stretches)
    wait = min(max(_SCORES_PER_CHECK * pace, _SHORTEST_WAIT), CHECK_SECONDS)
    return ConditionResult(False, f"{_shown(look, history, stretches[-1][1])}.", holds_for=wait)


def _unless_recovered(
    look: AlertContext, history: History, earliest: float, sign: int
) -> ConditionResult:
    spec, line = look.spec, look.before.memo["line"]
    firing_for = look.now - (look.before.changed_at or 0)
    if crossing := past_line(history, earliest, line, -sign):
        return ConditionResult(False, f"{_shown(look, history, crossing.moments)} again.")
    if firing_for < spec.window_seconds:
        return ConditionResult.unchanged(look.before)
    # Thin traffic may never give that much evidence.
    if not history.since(int(look.now - spec.window_seconds)).w:
        return ConditionResult(
            False, f"{spec.watch!r} has had no score for {format_duration(spec.window_seconds)}."
        )
    if (all_of_it := _longest(history, earliest)) and sign * (mean(all_of_it) - line) <= 0:
        return ConditionResult(False, f"{_shown(look, history, all_of_it)} again.")
    if spec.threshold is None and firing_for >= spec.window_seconds + spec.baseline_seconds:
        lasted = format_duration(spec.window_seconds + spec.baseline_seconds)
        return ConditionResult(
            False, f"It has not recovered, but after {lasted} this is its baseline."
        )
    return ConditionResult.unchanged(look.before)


def _longest(history: History, earliest: float) -> Moments | None:
    return max((moments for _, moments in history.stretches(earliest)), default=None)


def _why_firing(look: AlertContext, history: History, crossing: Crossing) -> str:
    said = f"{_shown(look, history, crossing.moments)} since {utc(crossing.since):%F %H:%M} UTC"
    if crossing.usual is None:
        return f"{said}, which is {look.spec.when} {crossing.line:g}."
    return f"{said}, {'down' if look.spec.is_downward else 'up'} from {crossing.usual:.3g}."


def _shown(look: AlertContext, history: History, moments: Moments) -> str:
    spec, shown = look.spec, estimate_of(moments, history.scale, 0, history.overlap)
    what = "mean of" if spec.label is None else f"share of {spec.label!r} in"
    interval = "" if shown.low is None else f" (95% interval {shown.low:.3g} to {shown.high:.3g})"
    return f"The {what} {spec.watch!r} is {shown.value:.3g}{interval}"
