"""Finds the latest change in the level of a line, by binary segmentation."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from spanjudge.features.charts.intervals import Z_95, Estimate

_STANDARD_ERRORS = 3.5
"""The standard errors between two levels. It is over two since the best of 50 cuts is tested."""

_LevelOf = Callable[[slice], Estimate | None]
"""Gives the estimate over a slice of the steps."""


class TrendPoint(NamedTuple):
    value: float
    size: float
    """The number of independent scores that the step is worth."""


def latest_change(steps: Sequence[TrendPoint], level: _LevelOf) -> tuple[slice, slice] | None:
    """Returns the steps at the previous level and those since, or None if it may all be chance."""
    *earlier, lately = _segments(steps, level, 0, len(steps))
    if not earlier:
        return None
    # The step in which the change happened has scores of both levels.
    if len(earlier) > 1 and earlier[-1].stop - earlier[-1].start == 1:
        before, mixed, after = (_mean(steps[each]) for each in (*earlier[-2:], lately))
        if min(before, after) < mixed < max(before, after):
            earlier.pop()
    return earlier[-1], lately


def _segments(steps: Sequence[TrendPoint], level: _LevelOf, start: int, stop: int) -> list[slice]:
    if stop - start > 1:
        cut = start + _best_cut(steps[start:stop])
        if _differ(level(slice(start, cut)), level(slice(cut, stop))):
            return _segments(steps, level, start, cut) + _segments(steps, level, cut, stop)
    return [slice(start, stop)]


def _best_cut(steps: Sequence[TrendPoint]) -> int:
    """Returns the index at which two levels fit the steps best, by least squares."""
    mean, total = _mean(steps), sum(each.size for each in steps)
    sizes = accumulate(each.size for each in steps[:-1])
    excesses = accumulate((each.value - mean) * each.size for each in steps[:-1])
    fits = [abs(x) / math.sqrt(n * (total - n)) for x, n in zip(excesses, sizes, strict=True)]
    return 1 + fits.index(max(fits))


def _mean(steps: Sequence[TrendPoint]) -> float:
    return sum(each.value * each.size for each in steps) / sum(each.size for each in steps)


def _differ(one: Estimate | None, other: Estimate | None) -> bool:
    if one is None or other is None:
        return False
    lower, higher = sorted((one, other), key=lambda each: each.value)
    if lower.high is None or higher.low is None:
        return False
    # An interval may be lopsided, so each counts with the side that faces the other.
    error = math.hypot(lower.high - lower.value, higher.value - higher.low) / Z_95
    return higher.value - lower.value > _STANDARD_ERRORS * error
