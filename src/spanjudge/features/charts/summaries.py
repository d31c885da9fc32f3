"""Sums up a series over a range of time: its mean, its labels' shares, and their intervals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import sub
from typing import Any

from spanjudge.evals import Output
from spanjudge.features.charts.intervals import SHARE, Estimate, Scale, estimate_of
from spanjudge.features.slices import ALL_TRAFFIC, Slice
from spanjudge.store import Transaction
from spanjudge.store.engine import rollups
from spanjudge.store.engine.rollups import MAX_VALUES, MINUTE, WIDTHS, Sums
from spanjudge.store.engine.series import NO_VALUE, USER, Series
from spanjudge.store.features import rollup_totals, slice_sums
from spanjudge.store.features.rollup_totals import AggregatedRow, RollupRange, Step


@dataclass(frozen=True, slots=True)
class ScoreSummary:
    count: int = 0
    """Annotations that are not stale."""
    failed: int = 0
    """Targets whose latest run failed."""
    score: Estimate | None = None
    """The mean, weighted for sampling. Null if nothing has a score."""
    labels: dict[str, Estimate] = field(default_factory=dict)
    """The share of each label that occurs or is a choice."""
    absent: Estimate | None = None
    """The share of any other label. It is 0, with an interval."""
    blocked: int = 0
    """The failures that a provider's content filter caused. The mean leaves them out."""

    def of(self, label: str | None) -> Estimate | None:
        """The share of a label, or with None the mean score."""
        if label is None or not self.count:
            return self.score
        return self.labels.get(label) or self.absent


async def read_summaries(
    tx: Transaction,
    series: Series,
    output: Output,
    since: float,
    until: float,
    dimension: str = "",
    where: Slice = ALL_TRAFFIC,
) -> dict[str, ScoreSummary]:
    """Returns a summary for each value of the dimension. With no dimension, the key is empty."""
    ranges = covering_ranges(rollups.round_down(since, MINUTE), rollups.round_up(until, MINUTE))
    rows = await read_rows(tx, series, ranges, dimension, where=where)
    return {value: summarise(own, output) for value, own in group_by(rows, "value").items()}


def summarise(
    rows: Sequence[AggregatedRow], output: Output, may_be_binary: bool = True
) -> ScoreSummary:
    by_label = {label: total_of(own) for label, own in group_by(rows, "label").items()}
    sums = by_label.pop("", Sums())
    if sums.total <= 0 or sums.all_ww <= 0:
        return ScoreSummary(failed=sums.failed, blocked=sums.blocked)
    # A long trace is summed in parts, at most one for each row.
    parts = sum(row.row_count for row in rows if not row.label)
    overlap = min(max(sums.reach / sums.all_ww, 1), parts)
    score = None
    if sums.scored > 0 and sums.w > 0 and sums.ww > 0:
        scale = scale_of(output, may_be_binary and not sums.graded)
        score = estimate_of(sums.moments(), scale, sums.scored, overlap)

    def share(own: Sums) -> Estimate:
        return estimate_of(own.share_of(sums), SHARE, own.total, overlap)

    labels = {label: share(own) for label, own in sorted(by_label.items())}
    absent = share(Sums())
    labels |= {x.label: absent for x in output.choices if x.label not in labels}
    return ScoreSummary(sums.total, sums.failed, score, labels, absent, sums.blocked)


def scale_of(output: Output, is_binary: bool) -> Scale:
    if scores := [each.score for each in output.choices if each.score is not None]:
        return Scale(min(scores), max(scores), is_choice=True)
    low = -math.inf if output.min is None else output.min
    high = math.inf if output.max is None else output.max
    return SHARE if is_binary and low <= 0 and high in (1, math.inf) else Scale(low, high)


async def read_rows(
    tx: Transaction,
    series: Series,
    ranges: Sequence[RollupRange],
    dimension: str,
    step: Step = None,
    where: Slice = ALL_TRAFFIC,
) -> list[AggregatedRow]:
    """Sums a slice of the series by value and label, from the rollups if they can tell it apart."""
    if not ranges:
        return []
    since, until = min(x.since for x in ranges), max(x.until for x in ranges)
    if not where and dimension != USER:
        return await _read_rollups(tx, series, ranges, dimension, step)
    wanted = where.by_dimension()
    if len(wanted) == 1 and USER not in wanted:
        ((key, values),) = wanted.items()
        # The sums of two values cannot be added, since one cluster may have both.
        is_one_line_each = dimension == key or (not dimension and len(values) == 1)
        if is_one_line_each and await _kept_apart(tx, series, since, until, key, values):
            rows = await _read_rollups(tx, series, ranges, key, step)
            return [x._replace(value=dimension and x.value) for x in rows if x.value in values]
    whole = await _read_rollups(tx, series, ranges, "", None)
    if not whole:
        return []
    scope = slice_sums.Scope(series, since, until, where)
    values = wanted.get(dimension, [])
    if dimension and not values:
        values = await slice_sums.commonest_values(tx, scope, dimension, MAX_VALUES)
    labels = {row.label for row in whole}
    return await slice_sums.read(tx, scope, dimension, values, labels, step)


async def _kept_apart(
    tx: Transaction, series: Series, since: int, until: int, dimension: str, values: Sequence[str]
) -> bool:
    """Whether each value had rollups of its own on all those days."""
    if NO_VALUE in values:  # The rollups give its interval only roughly.
        return False
    wanted = set(map(rollups.checksum_of, values))
    days = await rollup_totals.admitted_between(tx, series, since, until)
    taken = (day.get(dimension, []) for day in days)
    return all(len(each) < MAX_VALUES or wanted.issubset(each) for each in taken)


async def _read_rollups(
    tx: Transaction,
    series: Series,
    ranges: Sequence[RollupRange],
    dimension: str,
    step: Step,
) -> list[AggregatedRow]:
    """Reads the rollups, with the series' failures and with rows for scores that lack a value."""

    async def read(of: Series) -> list[AggregatedRow]:
        rows = await rollup_totals.read(tx, of, ranges, dimension, step)
        if dimension:
            rows += _rows_without_value(await rollup_totals.read(tx, of, ranges, step=step), rows)
        return rows

    rows = await read(series)
    if series.attachment not in (None, series.name):  # One of several scores that fail together.
        for row in await read(series._replace(name=series.attachment or "")):
            if row.sums.failed:
                rows.append(row._replace(row_count=0, sums=row.sums.failures()))
    return rows


def covering_ranges(since: int, until: int, widths: Sequence[int] = WIDTHS) -> list[RollupRange]:
    """Covers the time with the widest rows that fit, and with narrower ones at both ends."""
    if since >= until:
        return []
    *narrower, width = widths
    first, last = rollups.round_up(since, width), rollups.round_down(until, width)
    if first >= last:
        return covering_ranges(since, until, narrower)
    ends = covering_ranges(since, first, narrower) + covering_ranges(last, until, narrower)
    return [RollupRange(width, first, last), *ends]


def group_by(rows: Iterable[AggregatedRow], attribute: str) -> dict[Any, list[AggregatedRow]]:
    groups: dict[Any, list[AggregatedRow]] = {}
    for row in rows:
        groups.setdefault(getattr(row, attribute), []).append(row)
    return groups


def total_of(rows: Sequence[AggregatedRow]) -> Sums:
    if len(rows) == 1:
        return rows[0].sums
    return Sums(*map(sum, zip(*(row.sums for row in rows), strict=True)))


def _rows_without_value(
    whole: Sequence[AggregatedRow], by_value: Sequence[AggregatedRow]
) -> list[AggregatedRow]:
    """Returns the sums of the scores that lack a dimension: the whole series less its values.

    Counts and means are exact. So are intervals, unless a trace has several scores, whose squared
    sums cannot be subtracted. There the spread is taken to be at least that of the whole series.
    """
    left = {(row.start, row.label): row.sums for row in whole}
    totals = {row.start: row.sums for row in whole if not row.label}
    for row in by_value:
        if (key := (row.start, row.label)) in left:
            left[key] = Sums(*map(sub, left[key], row.sums))
    found = []
    for row in whole:
        sums = left[row.start, row.label]
        if sums.total > 0:
            if not _has_single_scores(total := totals[row.start]):
                sums = _widened(sums, row, left[row.start, ""], total)
            found.append(row._replace(value=NO_VALUE, sums=sums))
        elif sums.failed > 0:
            found.append(row._replace(value=NO_VALUE, row_count=0, sums=sums.failures()))
    return found


def _has_single_scores(total: Sums) -> bool:
    """The two sides are equal only if each cluster is one annotation, and all weigh the same."""
    return math.isclose(total.all_ww * total.total, total.all_w**2)


def _widened(sums: Sums, row: AggregatedRow, total: Sums, whole_total: Sums) -> Sums:
    own, whole = sums.moments(), row.sums.moments()
    if row.label:
        own, whole = sums.share_of(total), row.sums.share_of(whole_total)
    if min(own.w, own.ww, whole.w, whole.ww) <= 0:
        return sums
    mean, variance = own.mean, max(own.variance, whole.variance)
    return sums._replace(wy=mean * own.ww, yy=(mean * mean + variance) * own.ww)
