"""Computes a weighted mean and its 95% interval.

`docs/explanation/statistics.md` explains the method.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from spanjudge.store.engine.rollups import Moments

Z_95 = 1.959964
"""The standard errors from a mean to either end of its 95% interval."""

_ROUNDING = 1e-12


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float | None
    high: float | None
    """With `low`, the 95% interval. Null if an unbounded score has shown no spread yet."""
    count: int


class Scale(NamedTuple):
    """The range that scores can have."""

    low: float = -math.inf
    high: float = math.inf
    is_choice: bool = False
    """Whether scores are a few fixed values, including both ends."""


SHARE = Scale(0, 1, is_choice=True)
"""The scale of a proportion, such as a pass rate or a label's share."""


def estimate_of(moments: Moments, scale: Scale, count: int, overlap: float = 1) -> Estimate:
    """The sample's size is (ΣW)²/ΣW², where W is the weight of one trace's or session's scores.

    For a free number, the imagined scores stand two standard deviations out, and Student's t is
    used. `overlap` is how much the variance grows because one cluster was summed in several parts.
    """
    w, ww, y, wy, yy = moments
    mean = y / w
    if not scale.low - _ROUNDING**0.5 <= mean <= scale.high + _ROUNDING**0.5:
        scale = Scale()  # The scores are from an earlier version, with another range.
    mean = min(max(mean, scale.low), scale.high)
    size = max(w * w / (ww * overlap), 1)
    squares = yy - 2 * mean * wy + mean * mean * ww
    variance = squares / ww if squares > _ROUNDING * yy and size > 1 + _ROUNDING**0.5 else 0

    ends, quantile = (scale.low, scale.high), Z_95
    if variance and not scale.is_choice:
        freedom = max(size - 1, 1)
        variance *= (freedom + 1) / freedom
        deviations, quantile = 2 * math.sqrt(variance), _t_quantile(freedom)
        ends = (max(mean - deviations, scale.low), min(mean + deviations, scale.high))
    if math.isinf(ends[1] - ends[0]):
        return Estimate(mean, None, None, count)

    # Agresti-Coull: about two imagined scores are added at each end, so no sample is certain.
    imagined = Z_95 * Z_95 / 2
    total = size + 2 * imagined
    centre = (size * mean + imagined * sum(ends)) / total
    spread = size * (variance + (mean - centre) ** 2)
    spread += imagined * sum((end - centre) * (end - centre) for end in ends)
    half_width = quantile * math.sqrt(spread) / total
    below, above = (half_width, half_width) if scale.is_choice else _skewed(half_width, mean, scale)
    low, high = max(centre - below, scale.low), min(centre + above, scale.high)
    return Estimate(mean, min(low, mean), max(high, mean), count)


def _skewed(half_width: float, mean: float, scale: Scale) -> tuple[float, float]:
    """Lengthens the side away from the nearer bound, where a sample tends to miss the tail."""
    floor = 0 if math.isinf(scale.low) and mean > 0 else scale.low
    room = min(mean - floor, scale.high - mean)
    longer = half_width * (1 + half_width / max(room, half_width))
    return (half_width, longer) if mean - floor <= scale.high - mean else (longer, half_width)


def _t_quantile(freedom: float) -> float:
    """The 97.5% quantile of Student's t, by Fisher's series. It is within 1% from 2 degrees up."""
    terms = (Z_95, 2.37227, 2.82250, 2.55585, 1.58953, 1.4)
    return sum(term / freedom**power for power, term in enumerate(terms))
