"""Cuts a range of time into steps, and reads a series step by step as the lines of a chart."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise

from spanjudge.evals import Output
from spanjudge.features.charts.intervals import SHARE
from spanjudge.features.charts.summaries import (
    ScoreSummary,
    covering_ranges,
    group_by,
    read_rows,
    scale_of,
    summarise,
    total_of,
)
from spanjudge.features.charts.trends import TrendPoint, latest_change
from spanjudge.features.slices import ALL_TRAFFIC, Slice
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine.rollups import DAY, MINUTE, WIDTHS
from spanjudge.store.engine.series import Series
from spanjudge.store.features.rollup_totals import AggregatedRow, RollupRange

MAX_STEPS = 50
_HOUR = 60 * MINUTE
_STEPS = tuple(MINUTE * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 1440))


@dataclass(frozen=True)
class Window:
    """A chart's range, in seconds since 1970. Its steps begin at round times in the time zone."""

    edges: tuple[int, ...]
    """The start of each step, and the end of the last."""
    step: int
    """The usual length of a step. It differs where clocks change, or the last day cuts it short."""
    zone: tzinfo = UTC

    @classmethod
    def around(cls, since: float, until: float, zone: tzinfo = UTC) -> "Window":
        """Widens the range to whole steps, or to whole days if the steps are longer."""
        least = (until - since) / MAX_STEPS
        step = next((each for each in _STEPS if each >= least), math.ceil(least / DAY) * DAY)
        edges = round_times(since, until, step, zone)
        if step > DAY:
            edges[-1] = round_times(until - 1, until, DAY, zone)[-1]
        return cls(tuple(edges), step, zone)

    @property
    def since(self) -> int:
        return self.edges[0]

    @property
    def until(self) -> int:
        return self.edges[-1]

    def end_of(self, start: float) -> int:
        """The end of the step that begins at `start`."""
        return self.edges[bisect_right(self.edges, start)]


def round_times(since: float, until: float, every: int, zone: tzinfo) -> list[int]:
    """Returns two or more times that enclose the range, `every` seconds apart by local clocks."""
    local = datetime.fromtimestamp(max(since, 0), zone)
    midnight = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    # Datetimes of one zone add and subtract by the wall clock. Short steps go by elapsed time.
    at = local if every > _HOUR else local.astimezone(UTC)
    at -= (local - midnight) % timedelta(seconds=every)
    times: list[int] = []
    while len(times) < 2 or times[-1] < until:
        time = max(int(at.timestamp()) // MINUTE * MINUTE, 0)
        if not times or time > times[-1]:
            times.append(time)
        at += timedelta(seconds=every)
    return times


@dataclass(frozen=True, slots=True)
class ChartPoint:
    start: datetime
    figure: ScoreSummary


@dataclass(frozen=True)
class ChartLine:
    value: str | None
    """The dimension's value, or `(none)` for scores that lack one. Null for the whole series."""
    overall: ScoreSummary
    points: list[ChartPoint]
    """Oldest first, without the steps in which nothing happened."""
    earlier: ScoreSummary
    lately: ScoreSummary
    """The scores since `changed_at`. `earlier` has those at the level before it.

    With no change, `lately` is over the last quarter of the points, and `earlier` over the others.
    """
    changed_at: datetime | None
    """The start of the step at which the level last changed by more than chance explains."""
    is_share: bool
    """Whether the scores are choices from 0 to 1, so that their mean reads as a percentage."""


async def read_lines(
    tx: Transaction,
    series: Series,
    output: Output,
    window: Window,
    dimension: str = "",
    where: Slice = ALL_TRAFFIC,
) -> list[ChartLine]:
    """Returns a line for each value of the dimension, the most frequent first."""
    edges, step = window.edges, window.step
    if any(edge % step for edge in edges):
        ranges = [each for pair in pairwise(edges) for each in covering_ranges(*pair)]
        rows = await read_rows(tx, series, ranges, dimension, edges[:-1], where)
    else:
        width = max(each for each in WIDTHS if step % each == 0)
        ranges = [RollupRange(width, window.since, window.until)]
        rows = await read_rows(tx, series, ranges, dimension, step, where)
    lines = [_line_of(value, own, output) for value, own in group_by(rows, "value").items()]
    return sorted(lines, key=lambda line: (-line.overall.count, line.value))


def charted_label(overall: ScoreSummary, output: Output) -> str | None:
    """The label whose share is drawn where there are no scores."""
    if overall.score or not overall.labels:
        return None
    # The commonest label could change from one refresh to the next.
    return output.choices[0].label if output.choices else min(overall.labels)


def _line_of(value: str, rows: Sequence[AggregatedRow], output: Output) -> ChartLine:
    is_binary, overall = not any(row.sums.graded for row in rows), summarise(rows, output)
    by_start, label = dict(sorted(group_by(rows, "start").items())), charted_label(overall, output)
    summaries = {start: summarise(each, output, is_binary) for start, each in by_start.items()}
    drawn = {start: found for start, each in summaries.items() if (found := each.of(label))}
    starts = list(drawn) or list(by_start)

    def over(part: slice) -> ScoreSummary:
        return summarise([row for at in starts[part] for row in by_start[at]], output, is_binary)

    steps = [TrendPoint(x.value, _effective_size(by_start[start])) for start, x in drawn.items()]
    change = latest_change(steps, lambda part: over(part).of(label))
    last_quarter = len(starts) * 3 // 4
    earlier, lately = change or (slice(last_quarter), slice(last_quarter, None))
    return ChartLine(
        value or None,
        overall,
        [ChartPoint(utc(start), summary) for start, summary in summaries.items()],
        over(earlier),
        over(lately),
        changed_at=utc(starts[lately.start]) if change else None,
        is_share=scale_of(output, is_binary) == SHARE,
    )


def _effective_size(rows: Sequence[AggregatedRow]) -> float:
    sums = total_of([row for row in rows if not row.label])
    return max(sums.all_w**2 / sums.all_ww, 1)
