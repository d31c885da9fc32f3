"""Finds the drivers of a sample's failures, and describes each against the baseline."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, zip_longest
from operator import or_
from typing import Literal, NamedTuple

from spanjudge.evals.masking import Mask
from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.insights.condition_text import (
    ConditionWriter,
    DriverCondition,
)
from spanjudge.features.insights.conditions import Condition, bits_of, distinct, find_conditions
from spanjudge.features.insights.driver_search import MAX_DRIVERS, Candidate, DriverSearch
from spanjudge.features.insights.evidence import Evidence, WeightedResult, indexes_of
from spanjudge.features.insights.properties import (
    Properties,
    Property,
    PropertySource,
    read_properties,
)
from spanjudge.features.insights.sampling import SampledCase, ScoredSample
from spanjudge.features.insights.target_reading import MAX_BYTES, read_payloads, read_session_ids
from spanjudge.runtime.context import Context
from spanjudge.store.engine.series import dimensions_of
from spanjudge.store.engine.targets import TargetType

Change = Literal["new", "worse", "bigger", "unchanged"]

READING_SECONDS = 20

_FEWEST_IN_BASELINE = 20
_STRICTNESS = 1.4
"""Widens two 95% intervals, so that a change against the baseline is wrong 3 times in 1,000."""
_NEW_BELOW = 0.05
"""A slice is new if its share of the baseline was less than this part of its share now."""
_NEARLY_ALL = 0.8
_FEWEST_USERS = 3


class ExaminedCase(NamedTuple):
    case: SampledCase
    is_failure: bool
    properties: Properties | None = None
    """None if its spans were not read."""
    session_id: str | None = None
    scale: float = 1
    """Multiplies its weight in conditions on spans, if reading stopped before the sample's end."""


@dataclass(frozen=True)
class FailingTarget:
    annotation_id: str
    trace_id: str | None
    span_id: str | None
    session_id: str | None


@dataclass(frozen=True)
class DriverBaseline:
    inside: Estimate | None
    """The failure rate then. Null if no target met the conditions."""
    traffic_share: float


@dataclass(frozen=True)
class Driver:
    conditions: list[DriverCondition]
    inside: Estimate
    """The failure rate of the targets that meet all the conditions."""
    outside: Estimate
    """That of the others. For what is new on nearly all traffic, they include the baseline's."""
    traffic_share: float
    """Its share of the scored traffic, from 0 to 1."""
    failure_share: float
    """Its share of the failures."""
    change: Change | None
    """Against the baseline: `new` hardly occurred, `worse` fails clearly more often, and `bigger`
    is a clearly larger share of the traffic. Null if the baseline has too few scores."""
    baseline: DriverBaseline | None
    sentence: str
    anonymous_sentence: str
    """Without any value that may identify a person, for places that erasing does not reach."""
    where: list[str] | None
    """The slice, if all its conditions are dimensions."""
    target: TargetType
    filter: str | None
    """For an attachment on `target`. Null if a mask hides a value."""
    failures: list[FailingTarget]
    """The sampled failures inside it."""


@dataclass(frozen=True)
class DriverFindings:
    drivers: list[Driver]
    """The best first."""
    failure_rate: Estimate | None
    """Null if the range has no scores."""
    baseline_failure_rate: Estimate | None
    examined: int
    """The sampled scores of the range."""
    without_spans: int
    """Those among them whose spans were not read, and that had only their dimensions."""


async def find_drivers(
    context: Context,
    sample: ScoredSample,
    baseline: ScoredSample,
    max_bytes: int = MAX_BYTES,
    seconds: float = READING_SECONDS,
) -> DriverFindings:
    """`max_bytes` bounds the spans that are read of the range. The baseline gets a third of it."""
    now = await _examine(context, sample, max_bytes, seconds * 2 / 3)
    before = await _examine(context, baseline, max_bytes // 3, seconds / 3)
    return await asyncio.to_thread(analyse, now, before, sample.mask)


async def _examine(
    context: Context, sample: ScoredSample, max_bytes: int, seconds: float
) -> list[ExaminedCase]:
    """Reads failures and passes in turn. If a limit ends that, those read stand for the rest."""
    strata = {True: sample.failures, False: sample.passes}
    tagged = ([(case, is_failure) for case in own] for is_failure, own in strata.items())
    cases = list(filter(None, chain.from_iterable(zip_longest(*tagged))))
    targets = [case.target for case, _ in cases]
    found = await read_payloads(context, targets, read_properties, max_bytes, seconds)
    sessions = await read_session_ids(context, targets)
    reached = {True: 0.0, False: 0.0}
    for case, is_failure in cases[: len(found)]:
        reached[is_failure] += case.weight
    scale = {x: sum(each.weight for each in own) / (reached[x] or 1) for x, own in strata.items()}
    found += [None] * (len(cases) - len(found))
    return [
        ExaminedCase(case, is_failure, properties, session_id, scale[is_failure])
        for (case, is_failure), properties, session_id in zip(cases, found, sessions, strict=True)
    ]


def analyse(
    now: Sequence[ExaminedCase], before: Sequence[ExaminedCase] = (), mask: Mask | None = None
) -> DriverFindings:
    analysis, without_spans = _Analysis(now, before, mask), sum(x.properties is None for x in now)
    return DriverFindings(analysis.drivers(), *analysis.rates(), len(now), without_spans)


class _Analysis:
    """Holds the range's cases and then the baseline's, so that one set of bits covers both."""

    def __init__(
        self, now: Sequence[ExaminedCase], before: Sequence[ExaminedCase], mask: Mask | None
    ) -> None:
        self._cases = cases = [*now, *before]
        self._now = (1 << len(now)) - 1
        self._before = ((1 << len(before)) - 1) << len(now)
        self._evidence = Evidence([_result_of(each, 1) for each in cases])
        self._evidence_on_spans = Evidence([_result_of(each, each.scale) for each in cases])
        read = bits_of([index for index, x in enumerate(cases) if x.properties is not None])
        self._conditions = find_conditions(list(map(_with_dimensions, cases)), read)
        kinds = Counter(each.case.target.type for each in now)
        self._target: TargetType = max(kinds, key=kinds.__getitem__, default="trace")
        self._writer = ConditionWriter(mask, self._target)

    def rates(self) -> tuple[Estimate | None, Estimate | None]:
        now, before = (self._evidence.rate(x) if x else None for x in (self._now, self._before))
        return now, before

    def drivers(self) -> list[Driver]:
        evidence, now = self._evidence, self._now
        found = DriverSearch(evidence, distinct(self._conditions, now)).run(now)
        ranked, shifted = [], 0
        for each in found:
            weights = self._evidence_for(each).weights(each.members, now & each.known)
            if gain := weights.gain() / weights.total:
                unrelated = (x for x in found if not set(x.conditions) & set(each.conditions))
                driver = self._describe(each, now, reduce(or_, (x.members for x in unrelated), 0))
                shifted |= each.members if driver.change in ("new", "bigger") else 0
                ranked.append((driver.change != "unchanged", gain, driver))
        # What has always been bad does not explain a fall, so it comes after what changed.
        ranked.sort(key=lambda each: each[:2], reverse=True)
        drivers = [driver for *_, driver in ranked]
        if release := self._new_everywhere(shifted):
            place = sum(each.change in ("new", "worse") for each in drivers)
            drivers.insert(place, self._describe(release, now | self._before))
        return drivers[:MAX_DRIVERS]

    def _new_everywhere(self, explained: int) -> Candidate | None:
        """A range that begins with a release has nothing but the baseline to compare it with."""
        evidence, now, before = self._evidence, self._now & ~explained, self._before & ~explained
        if not now or before.bit_count() < _FEWEST_IN_BASELINE:
            return None
        if not _exceeds(rate := evidence.rate(now), evidence.rate(before)):
            return None

        def is_new_everywhere(each: Condition) -> bool:
            after, earlier = (evidence.counts(each.members, x & each.known) for x in (now, before))
            if after.inside <= _NEARLY_ALL * after.total:
                return False
            # It may have begun just before the range, but then it must have failed there too.
            is_new = earlier.inside < (1 - _NEARLY_ALL) * earlier.total
            return is_new and not (
                earlier.inside and _exceeds(rate, evidence.rate(before & each.members))
            )

        new = distinct(list(filter(is_new_everywhere, self._conditions)), now | before)
        best = min(new, key=lambda each: each.key() != "version", default=None)
        return Candidate.of(best) if best else None

    def _describe(self, found: Candidate, compared: int, others: int = 0) -> Driver:
        """`compared` holds the inside and the outside. `others` meet another driver."""
        evidence, members, now = self._evidence_for(found), found.members, self._now & found.known
        inside = evidence.rate(now & members)
        outside = evidence.rate(compared & found.known & ~members)
        weights = evidence.weights(members, now)
        traffic_share = weights.inside / weights.total
        failure_share = weights.failures_inside / (weights.failures or 1)
        change, baseline = self._against_baseline(found, inside, others)
        figures = (
            f"{percent(inside.value)} fail, against {percent(outside.value)} "
            f"{'elsewhere' if compared == self._now else 'without it'}. "
            f"That is {percent(traffic_share)} of the traffic and {percent(failure_share)} of the "
            f"failures{_change_text(change, baseline)}."
        )
        conditions = [self._writer.shown(each) for each in found.conditions]
        anonymous = [self._writer.anonymous(x, self._is_personal(x)) for x in found.conditions]
        failures = (self._cases[x].case for x in indexes_of(now & members & evidence.failures))
        return Driver(
            conditions,
            inside,
            outside,
            traffic_share,
            failure_share,
            change,
            baseline,
            sentence=f"Where {' and '.join(map(str, conditions))}, {figures}",
            anonymous_sentence=f"Where {' and '.join(anonymous)}, {figures}",
            where=self._writer.where(found.conditions),
            target=self._target,
            filter=self._writer.filter(found.conditions),
            failures=list(map(_failing_target, failures)),
        )

    def _against_baseline(
        self, found: Candidate, inside: Estimate, others: int
    ) -> tuple[Change | None, DriverBaseline | None]:
        evidence, members, before = (
            self._evidence_for(found),
            found.members,
            self._before & found.known,
        )
        if before.bit_count() < _FEWEST_IN_BASELINE:
            return None, None
        share, old_share = (evidence.share(members, x) for x in (self._now & found.known, before))
        old = evidence.rate(before & members) if before & members else None
        baseline = DriverBaseline(old, old_share.value)
        is_bigger = _exceeds(share, old_share)
        if old is None or old_share.value < _NEW_BELOW * share.value:
            return "new" if is_bigger else None, baseline
        # Where it overlaps with another driver, that one may be what got worse.
        own, old_own = (members & ~others & x for x in (self._now, before))
        if not (own and old_own and _exceeds(evidence.rate(own), evidence.rate(old_own))):
            return "bigger" if is_bigger else "unchanged", baseline
        grew_more = is_bigger and share.value * old.value > old_share.value * inside.value
        return "bigger" if grew_more else "worse", baseline

    def _evidence_for(self, found: Candidate) -> Evidence:
        is_known_for_all = found.known == self._now | self._before
        return self._evidence if is_known_for_all else self._evidence_on_spans

    def _is_personal(self, condition: Condition) -> bool:
        """Whether the value is a user's id, or is one that only a user or two have."""
        everyone = [each.case.annotation.user_id for each in self._cases]
        users = {everyone[index] for index in indexes_of(condition.members)} - {None}
        return 0 < len(users) < _FEWEST_USERS or condition.value_text() in everyone


def _result_of(examined: ExaminedCase, scale: float) -> WeightedResult:
    case, own = examined.case, examined.case.annotation
    clusters = (case.target.trace_id, own.session_id or examined.session_id, own.user_id)
    return WeightedResult(
        examined.is_failure, case.weight * scale, *(each or "" for each in clusters)
    )


def _with_dimensions(examined: ExaminedCase) -> Properties:
    pairs = dimensions_of(examined.case.annotation)
    dimensions: Properties = {Property(PropertySource.DIMENSION, key): {x} for key, x in pairs}
    return dimensions | (examined.properties or {})


def _failing_target(case: SampledCase) -> FailingTarget:
    target = case.target
    return FailingTarget(case.annotation.id, target.trace_id, target.span_id, target.session_id)


def _exceeds(one: Estimate, other: Estimate) -> bool:
    """Newcombe's test of a difference, from the two intervals."""
    margin = math.hypot(one.value - (one.low or 0), (other.high or 0) - other.value)
    return one.value - other.value > _STRICTNESS * margin


def _change_text(change: Change | None, baseline: DriverBaseline | None) -> str:
    if change is None or baseline is None:
        return ""
    if change == "new" or baseline.inside is None:
        return ", and it is new"
    rate, share = percent(baseline.inside.value), percent(baseline.traffic_share)
    texts = {
        "worse": f", and it got worse: {rate} failed before",
        "bigger": f", and it got bigger: it was {share} of the traffic, and {rate} failed",
        "unchanged": f", with no clear change: {rate} failed before",
    }
    return texts[change]


def percent(share: float) -> str:
    return f"{share * 100:.2g}%" if 0 < share < 0.095 else f"{share:.0%}"
