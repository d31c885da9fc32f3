"""Keeps the rollups: sums over annotations by traffic time, from which charts are computed."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    bindparam,
    delete,
    exists,
    func,
    literal_column,
    select,
    tuple_,
    update,
)

from spanjudge.store import shards
from spanjudge.store.columns import utc
from spanjudge.store.compiled import Prepared
from spanjudge.store.engine.series import Series
from spanjudge.store.schema.engine import cluster_sums, failures, rollups, series_days
from spanjudge.store.shards import SUM, Sharded
from spanjudge.store.transaction import Transaction

MINUTE, DAY = 60, 86_400
WIDTHS = (MINUTE, 15 * MINUTE, 360 * MINUTE)
"""The seconds that one row covers. Each divides the next, and a day."""

MAX_VALUES = 20
"""The most values of a dimension, or labels, in a series on one day. Later ones count as OTHER."""
OTHER = "(other)"
LONGEST_LABEL = 200
LARGEST_SCORE = 1e100  # Its square still fits in a float.
LOWEST_RATE = 1e-9

column = rollups.c

AdmittedValues = dict[str, list[int]]
"""By dimension, the checksums of the values that have rows of their own on one day."""
SeriesDay = tuple[Series, int]


def round_down(seconds: float, width: int) -> int:
    return int(seconds // width) * width


def round_up(seconds: float, width: int) -> int:
    return -round_down(-seconds, width)


def checksum_of(value: str) -> int:
    return zlib.crc32(value.encode(errors="replace"))


class Moments(NamedTuple):
    """Sums over clusters of W, their weight, and Y, their weighted score."""

    w: float
    ww: float
    y: float
    wy: float
    yy: float

    @property
    def mean(self) -> float:
        return self.y / self.w

    @property
    def variance(self) -> float:
        mean = self.mean
        return max(self.yy - 2 * mean * self.wy + mean**2 * self.ww, 0) / self.ww


class Sums(NamedTuple):
    """Sums over clusters, where W is the weight of one cluster's scores and Y their weighted sum.

    A label's row has only `total`, `y`, `wy` and `yy`. There W is the weight of all the cluster's
    annotations, and Y that of those with the label.
    """

    total: int = 0
    failed: int = 0
    scored: int = 0
    graded: int = 0
    """Scores other than 0 and 1."""
    all_w: float = 0
    """This and `all_ww` include annotations with no score too."""
    all_ww: float = 0
    reach: float = 0
    """As `all_ww`, but one factor includes the cluster's parts at other times."""
    w: float = 0
    ww: float = 0
    y: float = 0
    wy: float = 0
    yy: float = 0
    blocked: int = 0
    """The failures that a provider's content filter caused."""

    @classmethod
    def of_cluster(
        cls, total: int, scored: int, graded: int, all_w: float, w: float, y: float, day_w: float
    ) -> "Sums":
        """One cluster's part of a row. `day_w` is the cluster's weight over the whole day."""
        weights = (all_w, all_w * all_w, all_w * day_w)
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
        """For a label's row. The weights are in `total`, the row of all annotations."""
        return Moments(total.all_w, total.all_ww, self.y, self.wy, self.yy)


class RollupKey(NamedTuple):
    series: int
    width: int
    facet: str
    """The dimension. It and `value` are empty for the whole series."""
    start: int
    value: str
    label: str


class StoredDay(NamedTuple):
    admitted: AdmittedValues
    has_large_clusters: bool


_ROWS = Sharded(rollups, RollupKey._fields, dict.fromkeys(Sums._fields, SUM))
_ROWS_PER_MERGE = 2000
_IS_UNMERGED = column.shard > literal_column("0")  # As the index has it.
_DAYS = Prepared(
    lambda among: select(
        series_days.c.series,
        series_days.c.day,
        series_days.c.admitted,
        exists().where(
            cluster_sums.c.series == series_days.c.series,
            cluster_sums.c.start >= series_days.c.day,
        ),
    ).where(
        among(series_days.c.series),
        series_days.c.day.between(bindparam("first"), bindparam("last")),
    )
)
_LOCK_DAYS = """
    SELECT CASE WHEN is_exclusive THEN pg_advisory_xact_lock(key)
        ELSE pg_advisory_xact_lock_shared(key) END
    FROM unnest($1::bigint[], $2::boolean[]) AS days (key, is_exclusive)
"""


async def _lock(tx: Transaction, is_exclusive: Mapping[tuple[int, int], bool]) -> None:
    """Locks days by series key and day. A shared lock of a row could starve an exclusive one."""
    if tx.is_postgres and is_exclusive:
        locks = sorted((key ^ day, x) for (key, day), x in is_exclusive.items())
        await tx.connection.fetch(_LOCK_DAYS, list(zip(*locks, strict=True)))


async def lock_days(
    tx: Transaction,
    wanted: Collection[SeriesDay],
    create: Collection[SeriesDay],
    exclusive: Collection[SeriesDay],
) -> dict[SeriesDay, StoredDay]:
    """Keeps the days from retention, and those in `exclusive` from other writers too.

    One that is missing, and not in `create`, was deleted by retention.
    """
    by_key = {(series.key, day): (series, day) for series, day in wanted}
    first, last = min(day for _, day in wanted), max(day for _, day in wanted)

    async def read() -> dict[SeriesDay, StoredDay]:
        rows = await _DAYS.among(tx, (key for key, _ in by_key), first=first, last=last)
        return {by_key[row[:2]]: StoredDay(*row[2:]) for row in rows if row[:2] in by_key}

    await _lock(tx, {key: each in exclusive for key, each in by_key.items()})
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


async def lock_admitted(tx: Transaction, day: SeriesDay) -> AdmittedValues:
    """Take it before admitting a value. One that is admitted stays, so reading needs no lock."""
    query = select(series_days.c.admitted).where(*_is_day(day)).with_for_update()
    return await tx.value(query)  # type: ignore[no-any-return]


async def save_admitted(tx: Transaction, day: SeriesDay, admitted: AdmittedValues) -> None:
    await tx.execute(update(series_days).where(*_is_day(day)).values(admitted=admitted))


def _is_day(day: SeriesDay) -> tuple[Any, Any]:
    return series_days.c.series == day[0].key, series_days.c.day == day[1]


async def add(tx: Transaction, changes: Mapping[RollupKey, Sequence[float]]) -> None:
    """Adds to rows of locked days."""
    await _ROWS.add(tx, [(*key, *sums) for key, sums in changes.items() if any(sums)])
    await _delete_empty(tx, [key for key, sums in changes.items() if min(sums[:2]) < 0])


async def _delete_empty(tx: Transaction, keys: Iterable[Sequence[Any]]) -> None:
    """A row that counts nothing goes, with its text and rounding errors, once it has one shard."""
    if rows := [dict(zip(RollupKey._fields, key, strict=True)) for key in keys]:
        other, own = rollups.alias(), await shards.own(tx)
        elsewhere = exists().where(
            *(other.c[name] == column[name] for name in RollupKey._fields), other.c.shard != own
        )
        same = (column[name] == bindparam(name) for name in RollupKey._fields)
        is_empty = (column.shard == own, column.total + column.failed <= 0, ~elsewhere)
        await tx.execute_each(delete(rollups).where(*same, *is_empty), rows)


async def unmerged_shards(tx: Transaction) -> list[int]:
    return [x for (x,) in await tx.rows(select(column.shard).where(_IS_UNMERGED).distinct())]


async def merge_shard(tx: Transaction, shard: int) -> bool:
    """Moves rows of that shard into the first. Returns whether more may be left.

    Writers take other shards meanwhile, so none waits for it.
    """
    await shards.wait_for(tx, 0)
    await shards.wait_for(tx, shard)
    keys, sums = ([column[name] for name in x._fields] for x in (RollupKey, Sums))
    some = select(*keys).where(column.shard == shard, _IS_UNMERGED).limit(_ROWS_PER_MERGE)
    taken = delete(rollups).where(column.shard == shard, tuple_(*keys).in_(some.correlate(None)))
    rows = await tx.rows(taken.returning(*keys, *sums))
    await _ROWS.add(tx, rows)
    await _delete_empty(tx, [row[: len(keys)] for row in rows])
    return len(rows) == _ROWS_PER_MERGE


async def delete_before(
    tx: Transaction, cutoff: float, *, project: str | None = None, limit: int = 5
) -> int:
    """Deletes up to `limit` days, each of one series, that ended by `cutoff`. Returns how many.

    Keep rollups at least as long as annotations: a replaced verdict is subtracted from them.
    """
    days = series_days.c
    query = select(days.series, days.day, days.project, days.name, days.admitted)
    query = query.where(days.day <= int(min(cutoff, 2**62)) - DAY)
    if project is not None:
        query = query.where(days.project == project)
    await shards.wait_for(tx, 0)  # So that no merge moves a row out of sight.
    found = await tx.rows(query.order_by(days.day).limit(limit))
    await _lock(tx, dict.fromkeys(((row.series, row.day) for row in found), True))
    is_locked = tuple_(days.series, days.day).in_([(row.series, row.day) for row in found])
    old = await tx.rows(query.where(is_locked))  # They may have admitted more values by now.
    for key, day, its_project, name, admitted in old:
        await tx.execute(
            delete(failures).where(
                failures.c.project == its_project,
                failures.c.attachment + func.coalesce("." + failures.c.criterion, "") == name,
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
