"""Searches conditions and their pairs for those under which a series fails.

The strongest is taken first, and its targets are then set aside. So a mere proxy of it has
nothing left to explain, while another cause still shows.
docs/explanation/statistics.md gives the method.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, islice
from operator import and_, or_
from typing import NamedTuple

from spanjudge.features.insights.conditions import BOUNDS, MIN_TARGETS, Condition
from spanjudge.features.insights.evidence import YATES, Evidence, tail
from spanjudge.features.insights.properties import Property

MAX_DRIVERS = 5

_ALPHA_SINGLE = 0.02
_ALPHA_PAIR = 0.01
"""The chances that noise gives a condition or a pair, over all that are tried."""
_MOST_HALVES = 150
_BANDS_PAIRED = 3
_MOST_TESTED = 50
_NESTED_SHARE = 0.8


class Candidate(NamedTuple):
    conditions: tuple[Condition, ...]
    members: int
    known: int

    @classmethod
    def of(cls, *conditions: Condition) -> "Candidate":
        first, last = conditions[0], conditions[-1]
        return cls(conditions, first.members & last.members, first.known & last.known)


class DriverSearch:
    def __init__(self, evidence: Evidence, conditions: Sequence[Condition]) -> None:
        self._evidence = evidence
        self._conditions = conditions
        # Bonferroni's correction, in which each property has an equal part of the error. A
        # version then pays nothing for the many users or bands that are tried beside it.
        per_property = Counter(each.property for each in conditions)
        self._trials = {x: len(per_property) * per_property[x.property] for x in conditions}

    def run(self, scope: int) -> list[Candidate]:
        found: list[Candidate] = []
        left, unused = scope, list(self._conditions)
        while len(found) < MAX_DRIVERS and (best := self._strongest(unused, left)):
            found.append(best)
            left &= ~best.members
            # A slightly wider band of the same number would be no news.
            bands = {(x.property, x.operator) for x in best.conditions if x.operator in BOUNDS}
            unused = [each for each in unused if (each.property, each.operator) not in bands]
        if found:
            found += self._nested(found, unused, scope)
        return found + list(self._narrower(found, unused, scope))

    def _strongest(self, conditions: Sequence[Condition], scope: int) -> Candidate | None:
        """Conditions compete on the targets whose spans were read. Dimensions can use all."""
        read = reduce(and_, (each.known for each in conditions), scope)
        best = self._strongest_on(conditions, read)
        if read == scope or (best and scope & ~best.known):
            return best
        return self._strongest_on([x for x in conditions if not scope & ~x.known], scope) or best

    def _strongest_on(self, conditions: Sequence[Condition], scope: int) -> Candidate | None:
        ranked = self._ranked(map(Candidate.of, conditions), scope)
        single = next(self._significant(ranked, scope, _ALPHA_SINGLE), None)
        pairs = (
            Candidate.of(one, other)
            for one, other in combinations(self._halves(conditions, scope), 2)
            # Of one number, only a lower and an upper bound say more together.
            if one.property != other.property or len({one.operator, other.operator} & BOUNDS) != 1
        )
        least = self._gain(single, scope) if single else 0
        for pair in self._significant(self._ranked(pairs, scope, least), scope, _ALPHA_PAIR):
            if self._is_clearly_better(pair, single, scope):
                return pair
        return single

    def _halves(self, conditions: Sequence[Condition], scope: int) -> list[Condition]:
        """Returns the conditions to pair. If they are many, the strongest in either direction."""

        def strength(each: Condition) -> float:
            sides = (each.members, ~each.members if each.operator == "==" else 0)
            return max(self._evidence.counts(x, scope).gain() for x in sides)

        chosen: set[Condition] = set()
        bands: Counter[object] = Counter()
        for each in sorted(conditions, key=strength, reverse=True):
            bands[kind := (each.property, each.operator)] += each.operator in BOUNDS
            if bands[kind] <= _BANDS_PAIRED and len(chosen) < _MOST_HALVES:
                chosen.add(each)
        return [each for each in conditions if each in chosen]

    def _gain(self, candidate: Candidate, scope: int) -> float:
        counts = self._evidence.counts(candidate.members, scope & candidate.known)
        return counts.gain() if counts.inside >= MIN_TARGETS else 0

    def _ranked(
        self, candidates: Iterable[Candidate], scope: int, least: float = 0
    ) -> list[Candidate]:
        gains = ((self._gain(each, scope), each) for each in candidates)
        return [x for _, x in sorted((x for x in gains if x[0] > least), key=lambda x: -x[0])]

    def _significant(
        self, ranked: Sequence[Candidate], scope: int, alpha: float
    ) -> Iterator[Candidate]:
        evidence = self._evidence

        def promising() -> Iterator[tuple[Candidate, float]]:
            for each in ranked:
                first, *others = (self._trials[x] for x in each.conditions)
                level = alpha / first * (2 / others[0] if others else 1)
                gain = evidence.counts(each.members, scope & each.known).gain(YATES)
                if tail(gain) < level:
                    yield each, level

        for each, level in islice(promising(), _MOST_TESTED):
            within = scope & each.known
            is_real = evidence.p_value(each.members, within) < level
            if is_real and evidence.weights(each.members, within).gain():
                yield each

    def _is_clearly_better(self, pair: Candidate, single: Candidate | None, scope: int) -> bool:
        """Whether a pair beats both its halves and the best condition by more than chance would."""
        evidence, (one, other) = self._evidence, pair.conditions
        gain = evidence.counts(pair.members, scope).gain()
        rivals = [(one.members, other), (other.members, one)]
        if single and single.conditions[0] not in pair.conditions:
            rivals.append((single.members, min(one, other, key=self._trials.__getitem__)))
        for members, added in rivals:
            margin = gain - evidence.counts(members, scope).gain()
            level = _ALPHA_SINGLE / self._trials[added]
            if tail(margin) >= level or evidence.p_value(pair.members, scope, margin) >= level:
                return False
        return True

    def _nested(
        self, found: Sequence[Candidate], conditions: Sequence[Condition], scope: int
    ) -> list[Candidate]:
        """Returns causes that were set aside with a broader driver, and fail more than its rest.

        Each has passed the test among all conditions already, so few trials are corrected for.
        """
        evidence, aside = self._evidence, reduce(or_, (each.members for each in found))
        nested = (
            Candidate.of(each)
            for each in conditions
            if (own := each.members & scope).bit_count() * _NESTED_SHARE
            <= (own & aside).bit_count()
        )
        best: dict[Property, Candidate] = {}
        for each in self._significant(self._ranked(nested, scope), scope, _ALPHA_SINGLE):
            best.setdefault(each.conditions[0].property, each)
        added: list[Candidate] = []
        for each in best.values():
            parts = (_alone(x, [*found, *added]) & scope & each.known for x in found)
            chances = (
                evidence.p_value(each.members, part)
                for part in parts
                if evidence.weights(each.members, part).gain()
            )
            if min(chances, default=1) < _ALPHA_SINGLE / len(best) / len(found):
                added.append(each)
        return added

    def _narrower(
        self, found: Sequence[Candidate], conditions: Sequence[Condition], scope: int
    ) -> Iterator[Candidate]:
        """Yields a part of a driver that fails even more, as a pair, unless another explains it."""
        for driver in found:
            if len(driver.conditions) > 1:
                continue
            within = scope & _alone(driver, found)
            others = (x for x in conditions if x.property != driver.conditions[0].property)
            ranked = self._ranked(map(Candidate.of, others), within)
            if part := next(self._significant(ranked, within, _ALPHA_PAIR), None):
                yield Candidate.of(*driver.conditions, *part.conditions)


def _alone(driver: Candidate, found: Iterable[Candidate]) -> int:
    """The targets that meet this driver and no other."""
    return driver.members & ~reduce(or_, (x.members for x in found if x is not driver), 0)
