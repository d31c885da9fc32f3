"""Tests whether recent scores are past a threshold, or off their baseline, by more than chance.

Each check tests a dozen windows of recent traffic. With so many tests, chance would cross a 95%
interval all day long, so the interval here is much wider.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import add, sub
from typing import NamedTuple, Self

from spanjudge.evals import Output
from spanjudge.features.charts.intervals import SHARE, Z_95, Scale, estimate_of
from spanjudge.features.charts.summaries import scale_of
from spanjudge.store.engine.rollups import MINUTE, Moments, round_down, round_up
from spanjudge.store.features.rollup_totals import AggregatedRow

MIN_SCORES = 30
"""The least effective sample size, so the many spans of one bad trace are not enough."""

STANDARD_ERRORS = 4.8
"""The interval's half width. Chance crosses it about once in a million tests."""
_ROUNDING = 1e-9
_NO_SCORES = Moments(0, 0, 0, 0, 0)


@dataclass(frozen=True)
class ScoreHistory:
    """The scores of one series up to now, by the time of their traffic."""

    minute: int
    """The start of the current minute."""
    since: Callable[[int], Moments]
    """The sums from the start of some minute of the window until now."""
    whole: Moments
    """The sums of the window and of the baseline before it."""
    scale: Scale
    overlap: float = 1
    """How much the variance grows because long traces were summed in several parts."""

    @classmethod
    def of(
        cls, rows: Sequence[AggregatedRow], output: Output, label: str | None, now: float
    ) -> Self:
        """The history of the mean score or, with a `label`, of that label's share."""
        rows = sorted(rows, key=lambda row: row.start)
        starts = [row.start for row in rows]
        newest_first = (_moments(row, label) for row in reversed(rows))
        since = list(accumulate(newest_first, _add, initial=_NO_SCORES))[::-1]
        totals = [row.sums for row in rows if not row.label]
        is_binary, squares = not any(x.graded for x in totals), sum(x.all_ww for x in totals)
        return cls(
            round_down(now, MINUTE),
            lambda start: since[bisect_left(starts, start)],
            since[0],
            scale_of(output, is_binary) if label is None else SHARE,
            max(sum(x.reach for x in totals) / squares, 1) if squares > 0 else 1,
        )

    def effective_size(self, moments: Moments) -> float:
        """The number of independent scores that these are worth."""
        return moments.w**2 / (moments.ww * self.overlap) if moments.ww > _ROUNDING else 0

    def windows(self, earliest: float) -> Iterator[tuple[int, Moments]]:
        """Yields windows that double in length. Short ones show sharp changes, long ones slight."""
        first, length = round_up(earliest, MINUTE), MINUTE
        start, counted = self.minute + MINUTE, 0.0
        while start > first:
            start, length = max(self.minute + MINUTE - length, first), length * 2
            moments = self.since(start)
            if moments.w > counted and self.effective_size(moments) >= MIN_SCORES:
                counted = moments.w
                yield start, moments


class Breach(NamedTuple):
    since: int
    moments: Moments
    line: float
    """The value that the mean has passed."""
    baseline: float | None = None
    """The baseline's mean."""


def threshold_breach(
    history: ScoreHistory, earliest: float, line: float, sign: int
) -> Breach | None:
    """`sign` is 1 for above the line, and -1 for below."""
    found = [
        (z, Breach(start, recent, line))
        for start, recent in history.windows(earliest)
        if sign * (recent.mean - line) > _ROUNDING * abs(line)
        and (z := _z_score(history, recent, line, history.whole)) > STANDARD_ERRORS
    ]
    return max(found)[1] if found else None


def baseline_breach(
    history: ScoreHistory, earliest: float, least_change: Callable[[Moments], float], sign: int
) -> Breach | None:
    """The baseline of a window is all that came before it. `least_change` takes its sums."""
    found, whole = [], history.whole
    for start, recent in history.windows(earliest):
        if sign * (recent.y * whole.w - whole.y * recent.w) <= 0:
            continue
        before = Moments(*map(sub, whole, recent))
        if (size := history.effective_size(before)) < MIN_SCORES:
            continue
        baseline = before.mean
        margin = max(least_change(before), _ROUNDING * abs(baseline))
        if sign * (recent.mean - baseline) > margin:
            z = _z_score(history, recent, baseline, before)
            # The baseline is a sample too.
            z /= math.sqrt(1 + history.effective_size(recent) / size)
            if z > STANDARD_ERRORS:
                found.append((z, Breach(start, recent, baseline + sign * margin, baseline)))
    return max(found)[1] if found else None


def _z_score(history: ScoreHistory, recent: Moments, line: float, baseline: Moments) -> float:
    """Returns how many standard errors lie between the recent mean and the line.

    Scores spread differently at the two. Taking the variance a third of the way from the line
    follows the likelihood ratio, and so stays right far out in a lopsided tail.
    """
    estimate = estimate_of(recent, history.scale, 0, history.overlap)
    own, at_line = 0.0, baseline.variance / history.effective_size(recent)
    if estimate.low is not None and estimate.high is not None:
        own = ((estimate.high - estimate.low) / (2 * Z_95)) ** 2
        (low, high, _), centre = history.scale, (estimate.low + estimate.high) / 2
        if math.isfinite(high - low) and low < centre < high:
            room = (line - low) * (high - line) / ((centre - low) * (high - centre))
            at_line = max(at_line, own * room)
    error = math.sqrt((2 * at_line + own) / 3)
    return abs(estimate.value - line) / error if error else math.inf


def _moments(row: AggregatedRow, label: str | None) -> Moments:
    """A label's share has its weights in the row of all annotations, and the rest in its own."""
    sums = row.sums
    if label is None:
        return _NO_SCORES if row.label else sums.moments()
    if not row.label:
        return Moments(sums.all_w, sums.all_ww, 0, 0, 0)
    is_wanted = row.label.casefold() == label.casefold()
    return Moments(0, 0, sums.y, sums.wy, sums.yy) if is_wanted else _NO_SCORES


def _add(one: Moments, other: Moments) -> Moments:
    return Moments(*map(add, one, other))
