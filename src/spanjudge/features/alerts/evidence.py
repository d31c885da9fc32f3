"""Do the scores show, beyond noise, that their mean is past a line? Pure arithmetic.

An alert looks at a dozen stretches of recent traffic at each check. With so many looks, a 95%
interval would be crossed by chance all day long, so the interval here is much wider.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spanjudge.features.charts.intervals import Z_95, Scale, estimate_of
from spanjudge.store.engine.rollups import MINUTE, Moments

FEWEST_SCORES = 30
"""In effect, so that the many spans of one bad trace are not enough."""

_ERRORS = 4.8
"""The interval's reach, in standard errors. Chance crosses it about once in a million looks."""
_SMALL_EFFECT = 0.2
_ROUNDING = 1e-9


@dataclass(frozen=True)
class History:
    """The scores of one series up to now, by the time of their traffic."""

    minute: int
    """The start of the current one."""
    since: Callable[[int], Moments]
    """The sums from the start of some minute of the window until now."""
    whole: Moments
    """The sums of the window and of the baseline before it."""
    scale: Scale
    overlap: float = 1

    def size(self, moments: Moments) -> float:
        """The number of independent scores that these are worth."""
        return moments.w**2 / (moments.ww * self.overlap) if moments.ww > _ROUNDING else 0

    def stretches(self, earliest: float) -> Iterator[tuple[int, Moments]]:
        """Each twice as long as the last: short ones see a sharp change, long ones a slight one."""
        first, length = math.ceil(earliest / MINUTE) * MINUTE, MINUTE
        start, counted = self.minute + MINUTE, 0.0
        while start > first:
            start, length = max(self.minute + MINUTE - length, first), length * 2
            moments = self.since(start)
            if moments.w > counted and self.size(moments) >= FEWEST_SCORES:
                counted = moments.w
                yield start, moments


class Crossing(NamedTuple):
    since: int
    moments: Moments
    line: float
    """What the mean is past."""
    usual: float | None = None
    """The baseline's mean."""


def past_line(history: History, earliest: float, line: float, sign: int) -> Crossing | None:
    """`sign` is 1 for above the line, and -1 for below."""
    found = [
        (errors, Crossing(start, recent, line))
        for start, recent in history.stretches(earliest)
        if sign * (mean(recent) - line) > _ROUNDING * abs(line)
        and (errors := _errors_from(history, recent, line, history.whole)) > _ERRORS
    ]
    return max(found)[1] if found else None


def off_baseline(history: History, earliest: float, by: float | None, sign: int) -> Crossing | None:
    """The baseline of a stretch is all that came before it."""
    found = []
    w, ww, y, wy, yy = history.whole
    for start, recent in history.stretches(earliest):
        if sign * (recent.y * w - y * recent.w) <= 0:
            continue
        before = Moments(w - recent.w, ww - recent.ww, y - recent.y, wy - recent.wy, yy - recent.yy)
        if (size := history.size(before)) < FEWEST_SCORES:
            continue
        usual = mean(before)
        margin = by or max(_SMALL_EFFECT * math.sqrt(_variance(before)), _ROUNDING * abs(usual))
        if sign * (mean(recent) - usual) > margin:
            errors = _errors_from(history, recent, usual, before)
            errors /= math.sqrt(1 + history.size(recent) / size)  # The baseline is a sample too.
            if errors > _ERRORS:
                found.append((errors, Crossing(start, recent, usual + sign * margin, usual)))
    return max(found)[1] if found else None


def mean(moments: Moments) -> float:
    return moments.y / moments.w


def _variance(moments: Moments) -> float:
    centre = mean(moments)
    return max(moments.yy - 2 * centre * moments.wy + centre**2 * moments.ww, 0) / moments.ww


def _errors_from(history: History, recent: Moments, line: float, usual: Moments) -> float:
    """How many standard errors lie between the recent mean and the line.

    Scores spread differently at the two. Taking the variance a third of the way from the line
    follows the likelihood ratio, and so stays right far out in a lopsided tail.
    """
    shown = estimate_of(recent, history.scale, 0, history.overlap)
    own, at_line = 0.0, _variance(usual) / history.size(recent)
    if shown.low is not None and shown.high is not None:
        own = ((shown.high - shown.low) / (2 * Z_95)) ** 2
        (low, high, _), centre = history.scale, (shown.low + shown.high) / 2
        if math.isfinite(high - low) and low < centre < high:
            room = (line - low) * (high - line) / ((centre - low) * (high - centre))
            at_line = max(at_line, own * room)
    error = math.sqrt((2 * at_line + own) / 3)
    return abs(shown.value - line) / error if error else math.inf
