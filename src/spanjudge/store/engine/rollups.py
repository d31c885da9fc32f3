"""Sums over annotations for each stretch of traffic time, from which every figure is worked out."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, delete, func, literal, select, union_all, update

from spanjudge.store.columns import utc
from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.database import Transaction
from spanjudge.store.engine.series import Series
from spanjudge.store.schema.rollups import cluster_sums, failures, rollups, series_days

MINUTE, DAY = 60, 86_400
WIDTHS = (MINUTE, 15 * MINUTE, 360 * MINUTE)
"""The seconds that one row covers. Each divides the next, and a day."""

column = rollups.c

Admitted = dict[str, list[int]]
SeriesDay = tuple[Series, int]


class Moments(NamedTuple):
    """Sums over clusters of W, their weight, and Y, their weighted score."""

    w: float
    ww: float
    y: float
    wy: float
    yy: float


class Sums(NamedTuple):
    """With W the weight of one cluster's scores, and Y their weighted sum, summed over clusters.

    A label's row has only `total`, `y`, `wy` and `yy`. There W is the weight of all the cluster's
    annotations, and Y that of those with the label.
    """

    total: int = 0
    failed: int = 0
    scored: int = 0
    graded: int = 0
    """Scores other than 0 and 1."""
    all_w: float = 0
    """This and `all_ww` take in annotations with no score too."""
    all_ww: float = 0
    reach: float = 0
    """As `all_ww`, but one factor includes the cluster's parts at other times."""
    w: float = 0
    ww: float = 0
    y: float = 0
    wy: float = 0
    yy: float = 0
    blocked: int = 0
    """Those of `failed` that a provider's content filter stopped."""

    @classmethod
    def of_cluster(
        cls, total: int, scored: int, graded: int, all_w: float, w: float, y: float, whole: float
    ) -> "Sums":
        """One cluster's part of a row. `whole` is the cluster's weight at all times of the day."""
        weights = (all_w, all_w * all_w, all_w * whole)
        return cls(total, 0, scored, graded, *weights, w, w * w, y, w * y, y * y)

    @classmethod
    def of_label(cls, total: int, y: float, all_w: float) -> "Sums":
        """One cluster's part of a label's row."""
        return cls(total, y=y, wy=all_w * y, yy=y * y)

    def failures(self) -> "Sums":
        return Sums(failed=self.failed, blocked=self.blocked)

    def moments(self) -> Moments:
        return Moments(self.w, self.ww, self.y, self.wy, self.yy)

    def share_of(self, total: "Sums") -> Moments:
        """For a label's row. Its weights are in `total`, the row of all annotations."""
        return Moments(total.all_w, total.all_ww, self.y, self.wy, self.yy)


class Cell(NamedTuple):
    series: int
    width: int
    facet: str
    start: int
    value: str
    label: str


class Stretch(NamedTuple):
    """The rows of one width, from one time to just before another."""

    width: int
    since: int
    until: int


class Summed(NamedTuple):
    start: int
    value: str
    label: str
    rows: int
    sums: Sums


_ROWS = Bulk(rollups, (*Cell._fields, *Sums._fields))
_LOCK_DAYS = Prepared(
    lambda among: (
        select(series_days.c.series, series_days.c.day, series_days.c.admitted)
        .where(among(series_days.c.series))
        .where(series_days.c.day.between(bindparam("first"), bindparam("last")))
        .order_by(series_days.c.series, series_days.c.day)
        .with_for_update()
    )
)


async def lock_days(
    tx: Transaction, wanted: Collection[SeriesDay], create: Collection[SeriesDay]
) -> dict[SeriesDay, Admitted]:
    """A day that is missing, and not in `create`, has been deleted by retention."""
    by_key = {(series.key, day): (series, day) for series, day in wanted}
    first, last = min(day for _, day in wanted), max(day for _, day in wanted)

    async def read() -> dict[SeriesDay, Admitted]:
        rows = await _LOCK_DAYS.among(tx, (key for key, _ in by_key), first=first, last=last)
        return {by_key[key, day]: admitted for key, day, admitted in rows if (key, day) in by_key}

    found = await read()
    new = [
        {"series": key, "day": day, "admitted": {}, **each[0]._asdict()}
        for (key, day), each in sorted(by_key.items())
        if each in create and each not in found
    ]
    if not new:
        return found
    await tx.execute_each(tx.upsert(series_days).on_conflict_do_nothing(), new)
    return await read()


async def save_admitted(tx: Transaction, days: Mapping[SeriesDay, Admitted]) -> None:
    if not days:
        return
    same = (series_days.c.series == bindparam("of"), series_days.c.day == bindparam("on"))
    rows = [{"of": series.key, "on": day, "admitted": x} for (series, day), x in days.items()]
    await tx.execute_each(update(series_days).where(*same), rows)


async def add(tx: Transaction, changes: Mapping[Cell, Sequence[float]]) -> None:
    """For locked days. A row that counts nothing any more goes, with its rounding errors."""
    rows = [(*cell, *sums) for cell, sums in changes.items() if any(sums)]
    await _ROWS.upsert(tx, rows, Cell._fields, **dict.fromkeys(Sums._fields, "{old} + {new}"))
    lowered = [cell for cell, (total, failed, *_) in changes.items() if min(total, failed) < 0]
    if lowered:
        same = (column[name] == bindparam(name) for name in Cell._fields)
        statement = delete(rollups).where(*same, column.total + column.failed <= 0)
        await tx.execute_each(statement, [cell._asdict() for cell in lowered])


async def read(
    tx: Transaction,
    series: Series,
    stretches: Sequence[Stretch],
    facet: str,
    step: int | Sequence[int] | None,
) -> list[Summed]:
    """By value and label, and by `step` if it is given: its seconds, or the start of each."""
    if not stretches:
        return []
    ours = select(rollups).where(column.series == series.key, column.facet == facet)
    parts = (
        ours.where(column.width == width, *_within(sorted(x for x in stretches if x[0] == width)))
        for width in sorted({each.width for each in stretches})
    )
    found = union_all(*parts).subquery().c
    start = _step_of(found.start, step).label("step_start")
    sums = (func.sum(found[name]).cast(found[name].type) for name in Sums._fields)
    query = select(start, found.value, found.label, func.count(), *sums)
    rows = await tx.rows(query.group_by("step_start", found.value, found.label))
    return [Summed(row[0], row[1], row[2], row[3], Sums(*row[4:])) for row in rows]


def _within(stretches: Sequence[Stretch]) -> list[Any]:
    """For stretches of one width, in order. Wide rows have small gaps, and narrow ones large."""
    width, since, until = stretches[0].width, stretches[0].since, stretches[-1].until
    if len(stretches) > 1 and width != WIDTHS[-1]:
        return [column.start.in_([at for x in stretches for at in range(x.since, x.until, width)])]
    gaps = [at for a, b in pairwise(stretches) for at in range(a.until, b.since, width)]
    between = [column.start >= since, column.start < until]
    return [*between, column.start.not_in(gaps)] if gaps else between


def _step_of(start: Any, step: int | Sequence[int] | None) -> Any:
    if step is None:
        return literal(0)
    if isinstance(step, int):
        return start - start % step
    return case(*((start >= at, literal(at, start.type)) for at in reversed(step)))


async def series_between(
    tx: Transaction, project: str, since: float, until: float
) -> dict[Series, set[str]]:
    """Each series that has something on those days, with the facets that can split it."""
    days = series_days.c
    query = select(days.name, days.source, days.admitted).where(
        days.project == project, days.day > int(since) - DAY, days.day <= int(until)
    )
    found: dict[Series, set[str]] = {}
    for name, source, admitted in await tx.rows(query):
        found.setdefault(Series(project, name, source), set()).update(filter(None, admitted))
    return found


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


async def delete_before(
    tx: Transaction, cutoff: float, *, project: str | None = None, limit: int = 5
) -> int:
    """Deletes up to `limit` days, each of one series, that ended by `cutoff`. Says how many.

    Keep rollups at least as long as annotations: a replaced verdict is subtracted from them.
    """
    days = series_days.c
    query = select(days.series, days.day, days.project, days.name, days.admitted)
    query = query.where(days.day <= int(min(cutoff, 2**62)) - DAY)
    if project is not None:
        query = query.where(days.project == project)
    old = await tx.rows(query.order_by(days.day).limit(limit).with_for_update(skip_locked=True))
    for key, day, its_project, name, admitted in old:
        await tx.execute(
            delete(failures).where(
                failures.c.project == its_project,
                failures.c.attachment == name,
                failures.c.traffic_time < utc(min(day + DAY, tx.now + DAY)),
            )
        )
        await tx.execute(
            delete(rollups).where(
                column.series == key,
                column.width.in_(WIDTHS),
                column.facet.in_({"", *admitted}),
                column.start.between(day, day + DAY - 1),
            )
        )
        own = cluster_sums.c.series == key, cluster_sums.c.start.between(day, day + DAY - 1)
        await tx.execute(delete(cluster_sums).where(*own))
        await tx.execute(delete(series_days).where(days.series == key, days.day == day))
    return len(old)
