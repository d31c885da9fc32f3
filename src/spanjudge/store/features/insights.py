"""Draws a stable sample of a series' annotations, and reads few rows that are not in it."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Table, func, literal, select

from spanjudge.store.engine import annotations
from spanjudge.store.engine.annotations import Annotation, AnnotationFilter
from spanjudge.store.engine.series import Series
from spanjudge.store.features.charts import is_from
from spanjudge.store.schema.engine import annotations as tables
from spanjudge.store.slices import Slice, in_slice
from spanjudge.store.transaction import Transaction

_PLACES = 2**31 - 1
"""A prime whose square fits in 64 bits."""
_FIRST_TRY = 12
"""Enough for an outcome that a tenth of the annotations have."""
_MULTIPLIER = 1_327_217_885


class Population(NamedTuple):
    """The annotations that a sample is drawn from."""

    series: Series
    since: datetime
    until: datetime
    where: Slice

    def in_index(self, table: Table) -> list[Any]:
        column, (project, name, _) = table.c, self.series
        during = (column.traffic_time >= self.since, column.traffic_time < self.until)
        return [column.project == project, column.name == name, *during]


class Outcome(NamedTuple):
    """A kind of result: a score in a closed range, or a label that is or is not one of some."""

    min_score: float | None = None
    max_score: float | None = None
    labels: tuple[str, ...] | None = None
    has_label: bool = True

    def conditions(self, table: Table) -> list[Any]:
        if self.labels is None:
            scores = AnnotationFilter(min_score=self.min_score, max_score=self.max_score)
            return [table.c.score.is_not(None), *scores.conditions(table)]
        is_among = func.coalesce(table.c.label.in_(self.labels), False)
        return [is_among == self.has_label]


class Extent(NamedTuple):
    """What the index says of a name in a range. It changes when a score comes, goes or changes."""

    rows: int
    id_sum: int
    score_sum: float


async def extents(tx: Transaction, population: Population) -> dict[str, Extent]:
    """Returns the extent in each table of annotations that has any."""
    found = {}
    for kind, table in tables.items():
        sums = select(func.count(), func.sum(table.c.id), func.sum(table.c.score))
        ((rows, ids, scores),) = await tx.rows(sums.where(*population.in_index(table)))
        if rows:
            found[kind] = Extent(rows, ids, scores or 0)
    return found


async def draw(
    tx: Transaction, population: Population, sizes: dict[str, Extent], outcome: Outcome, limit: int
) -> tuple[list[Annotation], float]:
    """Returns up to `limit` annotations in a shuffled order, and the share of all that they are.

    Each id has a fixed place, and the first places are taken. The index gives the place, so
    only the rows before a bound are read. The bound rises until there are enough.
    """
    total = sum(each.rows for each in sizes.values())
    bound = _PLACES * _FIRST_TRY * limit // max(total, 1) + 1
    while True:
        found = []
        for kind in sizes:
            query = _first_places(tables[kind], population, outcome, bound).limit(limit + 1)
            found += [(place, f"{kind}-{row_id}") for place, row_id in await tx.rows(query)]
        if len(found) > limit or bound >= _PLACES:
            break
        bound = bound * 2 * limit // max(len(found), 1)
    found.sort()
    ids = [annotation_id for _, annotation_id in found[:limit]]
    by_id = {each.id: each for each in await annotations.by_ids(tx, ids)}
    drawn = [by_id[x] for x in ids if x in by_id and Series.of(by_id[x]) == population.series]
    return drawn, found[limit][0] / _PLACES if len(found) > limit else 1


def _first_places(table: Table, population: Population, outcome: Outcome, bound: int) -> Any:
    column = table.c
    factor, places = (literal(x, BigInteger) for x in (_MULTIPLIER, _PLACES))
    # Without the square, evenly spaced ids would be drawn, and traffic has rhythms of its own.
    place = (column.id % places * (column.id % places) % places * factor % places).label("place")
    is_counted = (~column.stale, ~column.shadow, is_from(column, population.series))
    query = select(place, column.id).where(
        *population.in_index(table),
        place < literal(min(bound, _PLACES), BigInteger),
        *outcome.conditions(table),
        *is_counted,
        in_slice(column, population.where),
    )
    return query.order_by("place")
