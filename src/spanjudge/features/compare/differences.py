"""The difference between two estimates, and which of many differences chance does not explain.

`docs/explanation/statistics.md` explains the method.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import NormalDist

from spanjudge.features.charts.intervals import Z_95, Estimate, Scale, estimate_of
from spanjudge.features.traffic_metrics.sampling import Observation
from spanjudge.store.engine.rollups import Moments

FALSE_VERDICT_RATE = 0.05
"""With no true difference, at most this share of comparisons has any verdict."""
MAX_SESSION_TURNS = 100
"""An id with more turns in a sample is most likely shared by many users, and is no cluster."""

_ROUNDING = 1e-9
_MIN_CONSTANT_SIZE = 5


@dataclass(frozen=True, slots=True)
class Difference:
    value: float
    """B minus A."""
    low: float | None
    high: float | None
    """With `low`, the 95% interval. An end is null if the data are too few to bound it."""

    @property
    def standard_errors(self) -> float:
        """How far the difference is from 0, by the side of the interval that faces 0."""
        end = self.low if self.value > 0 else self.high
        if end is None or not self.value:
            return 0
        return Z_95 * abs(self.value / (self.value - end)) if end != self.value else math.inf


@dataclass(frozen=True, slots=True)
class MeanEvidence:
    """What one side knows about a mean."""

    moments: Moments
    count: int
    design_effect: float = 1
    """How much the variance grows because the clusters of `moments` are not independent."""

    @property
    def size(self) -> float:
        return self.moments.w**2 / (self.moments.ww * self.design_effect)


def difference_of(a: Estimate, b: Estimate) -> Difference:
    """B minus A, for independent estimates.

    The interval is Newcombe's, which joins the sides' own intervals, and so keeps their weights,
    clusters and skew.
    """
    value = b.value - a.value
    if abs(value) <= _ROUNDING * max(abs(a.value), abs(b.value)):
        value = 0
    low = value - math.hypot(_distance(b, b.low), _distance(a, a.high))
    high = value + math.hypot(_distance(b, b.high), _distance(a, a.low))
    return Difference(value, *(end if math.isfinite(end) else None for end in (low, high)))


def _distance(estimate: Estimate, end: float | None) -> float:
    return math.inf if end is None else end - estimate.value


def estimate_means(a: MeanEvidence, b: MeanEvidence, scale: Scale) -> tuple[Estimate, Estimate]:
    """A side that shows no spread may still hide values as far off as the other side's."""

    def estimate(own: MeanEvidence, other: Moments) -> Estimate:
        found = estimate_of(own.moments, scale, own.count, own.design_effect)
        if found.low is not None or own.size < _MIN_CONSTANT_SIZE:
            return found
        reach = 2 * max(abs(other.mean - found.value), math.sqrt(other.variance))
        around = Scale(found.value - reach, found.value + reach, is_choice=True)
        return estimate_of(own.moments, around, own.count, own.design_effect)

    return estimate(a, b.moments), estimate(b, a.moments)


def significant_by_holm(differences: Sequence[Difference | None]) -> list[bool]:
    """Says which differences are significant by Holm's method, which allows for their number."""
    errors = {n: each.standard_errors for n, each in enumerate(differences) if each}
    found = [False] * len(differences)
    for done, n in enumerate(sorted(errors, key=lambda n: -errors[n])):
        if 2 * NormalDist().cdf(-errors[n]) * (len(errors) - done) > FALSE_VERDICT_RATE:
            break
        found[n] = True
    return found


def session_effect(traces: Sequence[Observation], sampled_share: float = 1) -> float:
    """How much the variance of a mean over traces grows because a session's turns fare alike.

    `traces` may be a share of those in the mean. Two turns of a session are then seen together
    less often, by that share.
    """
    by_session: dict[bytes | None, list[Observation]] = defaultdict(list)
    for each in traces:
        by_session[each.session].append(each)
    sessions = [x for key, x in by_session.items() if key and 1 < len(x) <= MAX_SESSION_TURNS]
    if not sessions:
        return 1
    weight = sum(each.weight for each in traces)
    mean = sum(each.weight * each.value for each in traces) / weight

    def deviation(trace: Observation) -> float:
        return 0 if math.isclose(trace.value, mean) else trace.weight * (trace.value - mean)

    def agreement_of(term: Callable[[Observation], float]) -> float:
        """The products of the terms of two turns, over the squares of all terms."""
        turns = ([term(each) for each in own] for own in sessions)
        pairs = sum(sum(own) ** 2 - math.hypot(*own) ** 2 for own in turns)
        return max(pairs, 0) / (math.hypot(*map(term, traces)) ** 2 or 1)

    # A few odd traces, or none, say little about agreement. So one more is imagined, whose
    # session agrees fully.
    squares = [deviation(each) ** 2 for each in traces]
    odd = (sum(squares) / math.hypot(*squares)) ** 2 if any(squares) else 0
    full = agreement_of(attrgetter("weight"))
    agreement = (odd * agreement_of(deviation) + full) / (odd + 1)
    # Few sessions give a rough variance. This factor is close to what Student's t allows for that.
    count = max(weight**2 / sum(x.weight**2 for x in traces) / (1 + full), 1.5)
    return (1 + agreement / sampled_share) * ((count + 1) / (count - 1)) ** 2
