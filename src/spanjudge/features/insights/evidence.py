"""Measures how strongly a set of sampled targets fails, allowing for weights and clusters.

A set of targets is an integer, in which bit N stands for target N. Tests go by counts, since a
judged target is one piece of evidence whatever it stands for. Rates and shares go by weights.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spanjudge.features.charts.intervals import SHARE, Estimate, estimate_of
from spanjudge.features.insights.conditions import bits_of
from spanjudge.store.engine.rollups import Moments

YATES = 0.5
"""The correction for counts being whole numbers."""

_TINY = 1e-9


class WeightedResult(NamedTuple):
    is_failure: bool
    weight: float
    trace: str
    """Empty for a session."""
    session: str = ""
    user: str = ""


class Counts(NamedTuple):
    """A two-by-two table."""

    failures_inside: float
    inside: float
    failures: float
    total: float

    def gain(self, correction: float = 0) -> float:
        """The G statistic, or 0 unless the inside fails more."""
        hits, inside, failures, total = self
        hits -= correction
        if hits * total <= inside * failures:
            return 0
        apart = _log_likelihood(hits, inside) + _log_likelihood(failures - hits, total - inside)
        return 2 * (apart - _log_likelihood(failures, total))


class Evidence:
    def __init__(self, results: Sequence[WeightedResult]) -> None:
        self._results = results
        self.failures = bits_of([index for index, x in enumerate(results) if x.is_failure])
        self._traces = self._clusters([each.trace for each in results])
        self._sessions = self._clusters([each.session for each in results])
        self._users = self._clusters([each.user for each in results])

    @staticmethod
    def _clusters(keys: Sequence[str]) -> list[int]:
        members = defaultdict(list)
        for index, key in enumerate(keys):
            members[key].append(index)
        return [bits_of(own) for key, own in members.items() if key and len(own) > 1]

    def counts(self, members: int, scope: int) -> Counts:
        inside, failures = members & scope, self.failures & scope
        sets = (inside & failures, inside, failures, scope)
        return Counts(*map(int.bit_count, sets))

    def weights(self, members: int, scope: int) -> Counts:
        inside, failures = members & scope, self.failures & scope
        return Counts(*map(self.weight, (inside & failures, inside, failures, scope)))

    def weight(self, members: int) -> float:
        return sum(self._results[index].weight for index in indexes_of(members))

    def p_value(self, members: int, scope: int, margin: float | None = None) -> float:
        """The chance of such a gain with no cause, by the level of clusters that matters most.

        With `margin`, it is the chance of a gain that exceeds a rival's by that much.
        """
        counts, found = self.counts(members, scope), []
        # Where nothing shows how alike they are, turns are taken to fail together, and users not.
        for clusters, default in ((self._traces, 1), (self._sessions, 1), (self._users, 0)):
            effect, freedom = self._design_effect(members, scope, clusters, default)
            gain = (counts.gain(YATES * effect) if margin is None else margin) / effect
            # Wallace's step from Student's t to the normal.
            found.append(tail((freedom - 0.5) * math.log1p(gain / freedom)))
        return max(found)

    def _design_effect(
        self, members: int, scope: int, clusters: Sequence[int], default: float
    ) -> tuple[float, float]:
        """Returns how many targets count as one, and Satterthwaite's degrees of freedom of that.

        The correlation within clusters is estimated from what the condition leaves unexplained.
        So one bad user is compared with the spread of the others.
        """
        hits, inside, failures, total = self.counts(members, scope)
        outside, share = total - inside, inside / total
        rate_in, rate_out = hits / inside, (failures - hits) / outside
        pairs = covariance = variance = freedom = 0.0
        for cluster in clusters:
            if (size := (cluster := cluster & scope).bit_count()) < 2:
                continue
            own = (cluster & members).bit_count()
            rest = size - own
            pairs += (own - size * share) ** 2 - own * (1 - share) ** 2 - rest * share**2
            residual = (cluster & self.failures).bit_count() - own * rate_in - rest * rate_out
            expected = own * rate_in * (1 - rate_in) + rest * rate_out * (1 - rate_out)
            # A cluster that sets its own rate cannot stray from it.
            unfitted = 1 - (own * own / inside + rest * rest / outside) / size
            covariance += (residual**2 - unfitted * expected) / size
            variance += unfitted * expected * (size - 1) / size
            freedom += unfitted
        correlation = min(covariance / variance, 1) if variance > _TINY else default
        effect = 1 + max(correlation, 0) * max(pairs, 0) / (total * share * (1 - share))
        return effect, max(freedom, 1) * (effect / max(effect - 1, _TINY)) ** 2

    def share(self, members: int, scope: int) -> Estimate:
        """The weighted share of `scope`, which is not empty, that is in `members`."""
        clusters: dict[str, list[float]] = defaultdict(lambda: [0, 0])
        inside = set(indexes_of(members & scope))
        for index in indexes_of(scope):
            each = self._results[index]
            sums = clusters[each.session or each.trace]
            sums[0] += each.weight
            sums[1] += each.weight * (index in inside)
        total, part = map(sum, zip(*clusters.values(), strict=True))
        share, size = part / total, total**2 / sum(w * w for w, _ in clusters.values())
        # Korn and Graubard's effective size. A rare failure is known better than its count among
        # the sampled passes suggests, by as much as failures were drawn more often.
        if variance := sum((y - share * w) ** 2 for w, y in clusters.values()) / total**2:
            lightest = min(self._results[index].weight for index in indexes_of(scope))
            most = max(size, len(clusters)) * total / scope.bit_count() / lightest
            size = min(share * (1 - share) / variance, most)
        moments = Moments(size, size, size * share, size * share, size * share)
        return estimate_of(moments, SHARE, scope.bit_count())

    def rate(self, scope: int) -> Estimate:
        return self.share(self.failures, scope)


def tail(gain: float) -> float:
    """The one-sided p-value of a G statistic."""
    return math.erfc(math.sqrt(max(gain, 0) / 2)) / 2


def indexes_of(members: int) -> Iterator[int]:
    return (index for index, bit in enumerate(reversed(f"{members:b}")) if bit == "1")


def _log_likelihood(hits: float, total: float) -> float:
    if hits <= _TINY or total - hits <= _TINY:
        return 0
    return hits * math.log(hits / total) + (total - hits) * math.log1p(-hits / total)
