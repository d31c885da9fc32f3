"""Reads the rollups, for charts, alerts and all else that sums up scores over time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import (
    case,
    func,
    literal,
    literal_column,
    select,
    union_all,
)

from spanjudge.store.engine.rollups import DAY, MINUTE, WIDTHS, AdmittedValues, Sums
from spanjudge.store.engine.series import Series
from spanjudge.store.schema.engine import rollups, series_days
from spanjudge.store.transaction import Transaction

column = rollups.c

Step = int | Sequence[int] | None
"""The length of the steps into which a range is cut, or the start of each, or None for no cut."""


class RollupRange(NamedTuple):
    """The rows of one width, from one time to just before another."""

    width: int
    since: int
    until: int


class AggregatedRow(NamedTuple):
    """The total of the rollups of one step, dimension value and label."""

    start: int
    value: str
    label: str
    row_count: int
    sums: Sums


# These belong to no table, so that they are built once and fit any subquery.
_ROW_KEY = [literal_column(name, column[name].type) for name in ("start", "value", "label")]
_SUMS = [
    literal_column(f"CAST(sum({name}) AS {kind})", column[name].type).label(name)
    for name in Sums._fields
    for kind in ["BIGINT" if column[name].type.python_type is int else "DOUBLE PRECISION"]
]
_COUNTS_SOME: Any = literal_column("sum(total + failed) > 0")


async def read(
    tx: Transaction,
    series: Series,
    ranges: Sequence[RollupRange],
    dimension: str = "",
    step: Step = None,
) -> list[AggregatedRow]:
    """Sums by value and label, and by step."""
    if not ranges:
        return []
    ours: Any = select(literal_column("*")).where(
        column.series == series.key, column.facet == dimension
    )
    parts = (
        ours.where(column.width == width, *_within(sorted(x for x in ranges if x[0] == width)))
        for width in sorted({each.width for each in ranges})
    )
    # Ranges do not overlap, so the rows that have one start, value and label are one row's shards.
    unsharded = select(*_ROW_KEY, *_SUMS).select_from(union_all(*parts).subquery())
    found = unsharded.group_by(*_ROW_KEY).having(_COUNTS_SOME).subquery()
    start, value, label = _ROW_KEY
    query = select(step_of(start, step).label("step_start"), value, label, func.count(), *_SUMS)
    rows = await tx.rows(query.select_from(found).group_by("step_start", value, label))
    return [AggregatedRow(row[0], row[1], row[2], row[3], Sums(*row[4:])) for row in rows]


def _within(ranges: Sequence[RollupRange]) -> list[Any]:
    """Matches sorted ranges of one width. Wide rows have small gaps, and narrow ones large."""
    width, since, until = ranges[0].width, ranges[0].since, ranges[-1].until
    if len(ranges) > 1 and width != WIDTHS[-1]:
        return [column.start.in_([at for x in ranges for at in range(x.since, x.until, width)])]
    gaps = [at for a, b in pairwise(ranges) for at in range(a.until, b.since, width)]
    between = [column.start >= since, column.start < until]
    return [*between, column.start.not_in(gaps)] if gaps else between


def step_of(start: Any, step: Step) -> Any:
    if step is None:
        return literal(0)
    if isinstance(step, int):
        return start - start % step
    return case(*((start >= at, literal(at, start.type)) for at in reversed(step)))


async def series_between(
    tx: Transaction, project: str, since: float, until: float
) -> dict[Series, set[str]]:
    """Returns each series that has rollups on those days, with the dimensions that can split it."""
    days = series_days.c
    query = select(days.name, days.source, days.admitted).where(
        days.project == project, days.day > int(since) - DAY, days.day <= int(until)
    )
    found: dict[Series, set[str]] = {}
    for name, source, admitted in await tx.rows(query):
        found.setdefault(Series(project, name, source), set()).update(filter(None, admitted))
    return found


async def admitted_between(
    tx: Transaction, series: Series, since: int, until: int
) -> list[AdmittedValues]:
    """For each of those days, of the series and of the one that counts its failures."""
    days, keys = series_days.c, {series.key, series._replace(name=series.attachment or "").key}
    query = select(days.admitted).where(
        days.series.in_(keys), days.day > since - DAY, days.day < until
    )
    return [row.admitted for row in await tx.rows(query)]


async def first_starts(
    tx: Transaction, project: str, dimension: str, during: RollupRange
) -> dict[str, int]:
    """For each value of the dimension, the start of its first row in any series of the project."""
    days = series_days.c
    keys = select(days.series).where(days.project == project, days.day > during.since - DAY)
    query = select(column.value, func.min(column.start)).where(
        column.series.in_(keys),
        column.width == during.width,
        column.facet == dimension,
        *_within([during]),
    )
    return {row[0]: row[1] for row in await tx.rows(query.group_by(column.value))}


async def extent(tx: Transaction, project: str) -> tuple[int, int] | None:
    """The beginning of the project's first minute with rollups, and the end of its last."""
    keys = (
        select(series_days.c.series).where(series_days.c.project == project).distinct().subquery()
    )
    minutes = (column.series == keys.c.series, column.width == MINUTE, column.facet == "")
    ends = (
        end(select(end(column.start)).where(*minutes).scalar_subquery())
        for end in (func.min, func.max)
    )
    ((first, last),) = await tx.rows(select(*ends).select_from(keys))
    return None if first is None else (first, last + MINUTE)
