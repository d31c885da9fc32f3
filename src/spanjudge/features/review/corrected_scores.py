"""The score that people would have given the traffic that they reviewed a sample of.

Each label was drawn from the newest verdicts of its time, so verdicts differ in their chance of
being drawn, as they do in their sampling rate. Labels are weighted for both.
"""

import asyncio
import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

from spanjudge.catalog import Attachment
from spanjudge.features.charts.intervals import SHARE, Scale
from spanjudge.features.charts.series import ChartSubject
from spanjudge.features.charts.summaries import scale_of
from spanjudge.features.review.labels import ReviewedJudge, human_labels, read_judge
from spanjudge.features.review.ppi import CorrectedEstimate, LabelledPair, corrected_estimate
from spanjudge.features.review.sampling import POOL_SIZE
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import rollups
from spanjudge.store.engine.rollups import DAY, LOWEST_RATE, WIDTHS
from spanjudge.store.features import review, rollup_totals
from spanjudge.store.features.review import HumanLabel, PooledVerdict
from spanjudge.store.features.rollup_totals import RollupRange

MIN_LABELS = 30

_MIN_EFFECTIVE_LABELS = 24
_MAX_VERDICTS = 50_000
_KEPT_SECONDS = 600


@dataclass(frozen=True)
class CorrectedScore:
    prompt_version: int
    since: datetime
    until: datetime
    """With `since`, when the traffic that it holds for began. It says nothing of other traffic."""
    verdicts: int
    """How many verdicts of that version the labels stand for."""
    drawn: int
    score: CorrectedEstimate | None
    """Null if the choices have no scores."""
    labels: dict[str, CorrectedEstimate]
    """The share of each choice."""


class DrawnLabel(NamedTuple):
    run_id: int
    pool_end: int
    """The id of the newest run that could have been drawn instead."""
    pool_since: float
    """The spans of verdicts before this time had expired."""
    label: str


_RECENT: WeakKeyDictionary[Attachment, dict[str, tuple[object, CorrectedScore | None]]]
_RECENT = WeakKeyDictionary()


async def corrected_for_chart(
    context: Context, subject: ChartSubject, since: float, until: float
) -> CorrectedScore | None:
    """None unless some of its traffic is in that range. It is kept while no label changes."""
    series, attachment = subject.series, subject.attachment
    if not (attachment and attachment.judge and series.name in attachment.outputs):
        return None
    async with context.database.read() as tx:
        always = RollupRange(WIDTHS[-1], 0, rollups.round_up(tx.now + DAY, DAY))
        sums = await rollup_totals.read(tx, series._replace(source="HUMAN"), [always])
        if sum(row.sums.total for row in sums if not row.label) < MIN_LABELS:
            return None
        recent, stamp = _RECENT.setdefault(attachment, {}), (sums, tx.now // _KEPT_SECONDS)
        if series.name not in recent or recent[series.name][0] != stamp:
            judge = await read_judge(tx, context, series.project, series.name)
            drawn = await human_labels(tx, judge, only_drawn=True)
            recent[series.name] = stamp, await read_corrected(tx, context, judge, drawn)
    found = recent[series.name][1]
    is_within = found and found.since.timestamp() < until and found.until.timestamp() >= since
    return found if is_within else None


async def read_corrected(
    tx: Transaction, context: Context, judge: ReviewedJudge, drawn: Mapping[str, HumanLabel]
) -> CorrectedScore | None:
    """For the live version or, if it lacks drawn labels, the last reviewed that has enough."""
    labels = _drawn_labels(judge, list(drawn.values()), context.topology.retention.spans)
    if len(labels) < MIN_LABELS:
        return None
    verdicts, ends = await _read_pools(tx, judge, {each.pool_end for each in labels})
    covered = [each for each in labels if each.pool_end in ends]
    return await asyncio.to_thread(_corrected, judge, verdicts, covered)


def _drawn_labels(
    judge: ReviewedJudge, given: Sequence[HumanLabel], spans_kept: float
) -> list[DrawnLabel]:
    """For a label that does not record its pool, the newest run labelled on that day stands in."""
    newest: dict[date, int] = {}
    for each in sorted(given, key=lambda each: each.metadata["run_id"]):
        newest[each.updated_at.date()] = each.metadata["run_id"]
    return [
        DrawnLabel(
            each.metadata["run_id"],
            each.metadata.get("pool_end") or newest[each.updated_at.date()],
            each.updated_at.timestamp() - spans_kept,
            label,
        )
        for each in given
        if (label := judge.history.name_now(each.label, each.updated_at))
        and judge.accepts(label, each.updated_at)
    ]


async def _read_pools(
    tx: Transaction, judge: ReviewedJudge, ends: set[int]
) -> tuple[list[PooledVerdict], set[int]]:
    """Returns the verdicts of the newest pools, oldest first, and the ends of those pools."""
    verdicts: list[PooledVerdict] = []
    read, is_exhausted = set(), False
    for end in sorted(ends, reverse=True):
        lacking = POOL_SIZE - len(verdicts) + bisect_left(verdicts, -end, key=lambda x: -x.run_id)
        if lacking > 0 and not is_exhausted:
            if len(verdicts) + lacking > _MAX_VERDICTS:
                break
            last = min(end, verdicts[-1].run_id - 1) if verdicts else end
            # Reading ahead saves a query for each label of a sitting during which traffic came.
            wanted = (judge.attachment.id, judge.question, last, lacking + POOL_SIZE // 10)
            found = await review.verdicts_up_to(tx, *wanted)
            verdicts += found
            is_exhausted = len(found) < wanted[-1]
        read.add(end)
    return verdicts[::-1], read


def _corrected(
    judge: ReviewedJudge, verdicts: Sequence[PooledVerdict], labels: Sequence[DrawnLabel]
) -> CorrectedScore | None:
    evaluator, live = judge.attachment.spec.evaluator, judge.attachment.resolved.prompt_version
    usable = [x for x in verdicts if x.label and x.evaluator == evaluator and x.prompt_version]
    if judge.output.is_numeric:
        usable = [each for each in usable if judge.accepts(each.label or "", each.finished_at)]
    # Of a target that one version judged twice, only the later verdict counts.
    latest = {(each.prompt_version, each.verdict_key): each for each in usable}
    by_id = {each.run_id: each for each in latest.values()}
    labels = [each for each in labels if each.run_id in by_id]
    counts = Counter(by_id[each.run_id].prompt_version for each in reversed(labels))
    version = next((each for each in (live, *counts) if counts[each or 0] >= MIN_LABELS), None)
    if version is None:
        return None
    pool = sorted(each for each in by_id.values() if each.prompt_version == version)
    labels = [each for each in labels if by_id[each.run_id].prompt_version == version]
    chances = chances_of_being_drawn(pool, labels)
    least = _least_chance_covered(list(chances.values()))
    pool = [each for each in pool if chances[each.run_id] >= least]
    labels = [each for each in labels if chances[each.run_id] >= least]
    said = {x.run_id: judge.history.name_now(x.label or "", x.finished_at) for x in pool}
    clusters, shares = defaultdict[str, float](float), defaultdict[str, float](float)
    for each in pool:
        clusters[each.cluster] += _weight(each)
        shares[said[each.run_id]] += _weight(each)
    total = sum(clusters.values())
    size = total * total / sum(weight * weight for weight in clusters.values())

    def estimate(value_of: Callable[[str], float], scale: Scale) -> CorrectedEstimate:
        weights = (_weight(by_id[x.run_id]) / chances[x.run_id] for x in labels)
        pairs = [
            LabelledPair(value_of(each.label), value_of(said[each.run_id]), weight)
            for each, weight in zip(labels, weights, strict=True)
        ]
        mean = sum(value_of(label) * weight for label, weight in shares.items()) / total
        return corrected_estimate(pairs, mean, size, scale)

    output, scale = judge.output, scale_of(judge.output, is_binary=False)
    scores = {each.label: each.score for each in output.choices if each.score is not None}
    score = None
    if output.is_numeric:
        score = estimate(float, scale)
    elif scores:  # Any fixed value will do for a choice that was removed.
        score = estimate(lambda label: scores.get(label, scale.low), scale)
    times = [each.traffic_time for each in pool]
    by_label = {each: estimate(each.__eq__, SHARE) for each in judge.choices}
    return CorrectedScore(version, min(times), max(times), len(pool), len(labels), score, by_label)


def _weight(verdict: PooledVerdict) -> float:
    return 1 / max(verdict.sampling_rate, LOWEST_RATE)


def chances_of_being_drawn(
    verdicts: Sequence[PooledVerdict], labels: Sequence[DrawnLabel]
) -> Mapping[int, float]:
    """Each label was one draw from its pool's unlabelled verdicts. Both lists are oldest first."""
    ids = [each.run_id for each in verdicts]
    times = list(accumulate((each.finished_at.timestamp() for each in verdicts), max))
    steps, draws, labelled = [0.0] * (len(ids) + 1), [0] * (len(ids) + 1), list[int]()
    for each in labels:
        own = bisect_left(ids, each.run_id)
        end = max(bisect_right(ids, each.pool_end), own + 1)
        start = min(max(end - POOL_SIZE, bisect_left(times, each.pool_since)), own)
        left = end - start - (bisect_left(labelled, end) - bisect_left(labelled, start))
        missed = math.log(max(1 - 1 / left, 1e-9))
        steps[start], steps[end] = steps[start] + missed, steps[end] - missed
        draws[start], draws[end] = draws[start] + 1, draws[end] - 1
        insort(labelled, own)
    sums = zip(ids, accumulate(steps), accumulate(draws), strict=False)
    return {run_id: -math.expm1(log) if count else 0 for run_id, log, count in sums}


def _least_chance_covered(chances: Sequence[float]) -> float:
    """Leaves out thinly reviewed traffic, where one label would outweigh all the others."""
    count, inverses, sizes = 0, 0.0, {}
    for chance, verdicts in sorted(Counter(filter(None, chances)).items(), reverse=True):
        count, inverses = count + verdicts, inverses + verdicts / chance
        sizes[chance] = count * count / inverses
    enough = min(_MIN_EFFECTIVE_LABELS, max(sizes.values()))
    return min(chance for chance, size in sizes.items() if size >= enough)
