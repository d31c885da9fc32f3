"""What does a series come to over a window, and step by step within it?"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import Any

from spanjudge.catalog import Attachment
from spanjudge.evals import Output
from spanjudge.features.charts.intervals import SHARE, Estimate, Scale, estimate_of
from spanjudge.features.charts.remainders import remainder
from spanjudge.features.charts.trends import TrendPoint, latest_change
from spanjudge.features.charts.windows import Window
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import rollups
from spanjudge.store.engine.rollups import DAY, MINUTE, WIDTHS, Stretch, Summed, Sums
from spanjudge.store.engine.series import Series


@dataclass(frozen=True, slots=True)
class Figure:
    count: int = 0
    """Annotations, leaving out the stale."""
    failed: int = 0
    """Targets whose latest run failed."""
    score: Estimate | None = None
    """The mean, weighted for sampling. Null if nothing has a score."""
    labels: dict[str, Estimate] = field(default_factory=dict)
    """The share of each label that occurs or is a choice."""
    absent: Estimate | None = None
    """The share of any other label: 0, but not for certain."""
    blocked: int = 0
    """Those of `failed` that a provider's content filter stopped. The figure leaves them out."""

    def of(self, label: str | None) -> Estimate | None:
        """The share of a label, or with None the mean score."""
        if label is None or not self.count:
            return self.score
        return self.labels.get(label) or self.absent


@dataclass(frozen=True, slots=True)
class Point:
    start: datetime
    figure: Figure


@dataclass(frozen=True)
class ChartLine:
    value: str | None
    """Of the facet, or `(none)` for the scores that lack it. Null for the whole series."""
    overall: Figure
    points: list[Point]
    """Oldest first, without the steps in which nothing happened."""
    earlier: Figure
    lately: Figure
    """Since `changed_at`, and `earlier` at the level before it.

    With no change, `lately` is over the last quarter of the points, and `earlier` over the others.
    """
    changed_at: datetime | None
    """The start of the step at which the level last changed by more than chance explains."""
    is_share: bool
    """Whether the scores are choices from 0 to 1, so that their mean reads as a percentage."""


def output_of(attachment: Attachment) -> Output:
    return attachment.resolved.output.compiled()


async def estimate(
    tx: Transaction, series: Series, output: Output, since: float, until: float, facet: str = ""
) -> dict[str, Figure]:
    """By the facet's value, which is empty if there is no facet."""
    stretches = _cover(int(since // MINUTE) * MINUTE, math.ceil(until / MINUTE) * MINUTE, WIDTHS)
    rows = await _read(tx, series, stretches, facet, None)
    return {value: figure_of(each, output) for value, each in _grouped(rows, "value").items()}


async def is_pass_or_fail(tx: Transaction, series: Series, since: float, until: float) -> bool:
    """Whether every score on those days is 0 or 1."""
    days = Stretch(WIDTHS[-1], int(since // DAY) * DAY, math.ceil(until / DAY) * DAY)
    rows = await rollups.read(tx, series, [days], "", None)
    return bool(rows) and not any(row.sums.graded for row in rows)


async def timeline(
    tx: Transaction, series: Series, output: Output, window: Window, facet: str = ""
) -> list[ChartLine]:
    """A line for each of the facet's values, the most frequent first."""
    edges, step = window.edges, window.step
    if any(edge % step for edge in edges):
        stretches = [each for pair in pairwise(edges) for each in _cover(*pair, WIDTHS)]
        rows = await _read(tx, series, stretches, facet, edges[:-1])
    else:
        width = max(each for each in WIDTHS if step % each == 0)
        rows = await _read(tx, series, [Stretch(width, window.since, window.until)], facet, step)
    lines = [_line_of(value, own, output) for value, own in _grouped(rows, "value").items()]
    return sorted(lines, key=lambda line: (-line.overall.count, line.value))


def charted_label(overall: Figure, output: Output) -> str | None:
    """The label whose share is drawn where there are no scores."""
    if overall.score or not overall.labels:
        return None
    # Not the commonest, which would change under the reader's eyes.
    return output.choices[0].label if output.choices else min(overall.labels)


def _line_of(value: str, rows: Sequence[Summed], output: Output) -> ChartLine:
    is_binary, overall = not any(row.sums.graded for row in rows), figure_of(rows, output)
    by_start, label = dict(sorted(_grouped(rows, "start").items())), charted_label(overall, output)
    figures = {start: figure_of(each, output, is_binary) for start, each in by_start.items()}
    drawn = {start: found for start, each in figures.items() if (found := each.of(label))}
    starts = list(drawn) or list(by_start)

    def over(part: slice) -> Figure:
        return figure_of([row for at in starts[part] for row in by_start[at]], output, is_binary)

    steps = [TrendPoint(found.value, _size(by_start[start])) for start, found in drawn.items()]
    change, cut = latest_change(steps, lambda part: over(part).of(label)), len(starts) * 3 // 4
    earlier, lately = change or (slice(cut), slice(cut, None))
    return ChartLine(
        value or None,
        overall,
        [Point(utc(start), figure) for start, figure in figures.items()],
        over(earlier),
        over(lately),
        changed_at=utc(starts[lately.start]) if change else None,
        is_share=scale_of(output, is_binary) == SHARE,
    )


def _size(rows: Sequence[Summed]) -> float:
    sums = _sum([row for row in rows if not row.label])
    return max(sums.all_w**2 / sums.all_ww, 1)


def figure_of(rows: Sequence[Summed], output: Output, may_be_binary: bool = True) -> Figure:
    by_label = {label: _sum(each) for label, each in _grouped(rows, "label").items()}
    sums = by_label.pop("", Sums())
    if sums.total <= 0 or sums.all_ww <= 0:
        return Figure(failed=sums.failed, blocked=sums.blocked)
    # A trace that lasts is summed in parts, at most one for each row.
    parts = sum(row.rows for row in rows if not row.label)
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
    return Figure(sums.total, sums.failed, score, labels, absent, sums.blocked)


def scale_of(output: Output, is_binary: bool) -> Scale:
    if scores := [each.score for each in output.choices if each.score is not None]:
        return Scale(min(scores), max(scores), is_choice=True)
    low = -math.inf if output.min is None else output.min
    high = math.inf if output.max is None else output.max
    return SHARE if is_binary and low <= 0 and high in (1, math.inf) else Scale(low, high)


async def _read(
    tx: Transaction,
    series: Series,
    stretches: Sequence[Stretch],
    facet: str,
    step: int | Sequence[int] | None,
) -> list[Summed]:
    async def read(of: Series) -> list[Summed]:
        rows = await rollups.read(tx, of, stretches, facet, step)
        if facet:
            rows += remainder(await rollups.read(tx, of, stretches, "", step), rows)
        return rows

    rows = await read(series)
    if series.attachment not in (None, series.name):  # One of several scores that fail together.
        for row in await read(series._replace(name=series.attachment or "")):
            if row.sums.failed:
                rows.append(row._replace(rows=0, sums=row.sums.failures()))
    return rows


def _cover(since: int, until: int, widths: Sequence[int]) -> list[Stretch]:
    """The widest rows that fit, and narrower ones at both ends."""
    if since >= until:
        return []
    *narrower, width = widths
    first, last = -(-since // width) * width, until // width * width
    if first >= last:
        return _cover(since, until, narrower)
    ends = _cover(since, first, narrower) + _cover(last, until, narrower)
    return [Stretch(width, first, last), *ends]


def _grouped(rows: Iterable[Summed], by: str) -> dict[Any, list[Summed]]:
    groups: dict[Any, list[Summed]] = {}
    for row in rows:
        groups.setdefault(getattr(row, by), []).append(row)
    return groups


def _sum(rows: Sequence[Summed]) -> Sums:
    if len(rows) == 1:
        return rows[0].sums
    return Sums(*map(sum, zip(*(row.sums for row in rows), strict=True)))
