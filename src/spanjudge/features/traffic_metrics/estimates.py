"""Estimates totals, means and quantiles from weighted observations, each with its 95% interval."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import attrgetter

from spanjudge.features.charts.intervals import Z_95, Estimate, Scale
from spanjudge.features.traffic_metrics.sampling import Observation
from spanjudge.store.engine.rollups import Moments

AMOUNT = Scale(low=0)
"""The scale of tokens and of cost."""


def moments_of(observations: Iterable[Observation]) -> Moments:
    w = ww = y = wy = yy = 0.0
    for value, weight, _, _, _ in observations:
        part = weight * value
        w, ww, y = w + weight, ww + weight * weight, y + part
        wy, yy = wy + weight * part, yy + part * part
    return Moments(w, ww, y, wy, yy)


def exactly(value: float, count: int) -> Estimate:
    return Estimate(value, value, value, count)


def estimate_total(observations: Sequence[Observation]) -> Estimate:
    """The sum over all traces. As with any count, the interval reaches further up than down."""
    total = sum(x.weight * x.value for x in observations)
    variance = sum(x.weight * (x.weight - 1) * x.value**2 for x in observations)
    shift = Z_95**2 / 2 * variance / total if total > 0 else 0
    half_width = math.sqrt(Z_95**2 * variance + shift**2)
    low, high = total + shift - half_width, total + shift + half_width
    return Estimate(total, low, high, len(observations))


def estimate_quantile(
    observations: Sequence[Observation], share: float, design_effect: float = 1, z: float = Z_95
) -> Estimate:
    """The least value that `share` of the traces do not exceed, with Woodruff's interval.

    That is the interval of the share, read off the sorted values, so it assumes no distribution.
    With too few observations to bound a tail, the interval reaches to 0 or to infinity.
    """
    ordered = sorted(observations, key=attrgetter("value"))
    weights = list(accumulate(each.weight for each in ordered))
    whole = weights[-1]

    def at(place: float) -> float:
        return ordered[bisect_left(weights, min(place, 1 - 1e-12) * whole * (1 - 1e-12))].value

    if not design_effect:
        return exactly(at(share), len(ordered))
    size = whole**2 / sum(each.weight**2 for each in ordered) / design_effect
    reach = z * math.sqrt(share * (1 - share) / size) + 0.5 / size
    low = at(share - reach) if share > reach else 0
    high = at(share + reach) if share + reach < 1 else math.inf
    return Estimate(at(share), low, high, len(ordered))
