"""The targets whose latest run failed, wholly or for one criterion, as the charts count them."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import delete, func, insert, select

from spanjudge.store.engine.annotations import FAILED_CRITERIA, Annotation
from spanjudge.store.engine.rollups import DAY, SeriesDay, round_down
from spanjudge.store.engine.series import Series, dimensions_of, hash_key
from spanjudge.store.schema.engine import failures
from spanjudge.store.slices import Slice, in_slice
from spanjudge.store.transaction import Transaction

column = failures.c


class Failure(NamedTuple):
    verdict_key: str
    project: str
    attachment: str
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    reason: str
    facets: dict[str, str]
    """The target's dimensions. Empty if the run failed before its spans were read."""
    traffic_time: datetime
    criterion: str | None = None
    """None if the whole run failed, which counts against each of its criteria."""

    @property
    def day(self) -> SeriesDay:
        series = Series.of_attachment(self.project, self.attachment)
        if self.criterion:
            series = series._replace(name=f"{self.attachment}.{self.criterion}")
        return series, round_down(self.traffic_time.timestamp(), DAY)


def of_criteria(annotations: Iterable[Annotation]) -> dict[str, Failure]:
    """The criteria that these charted verdicts lack, by a key that no whole run has."""
    found = {}
    for each in annotations:
        if FAILED_CRITERIA not in each.metadata or each.stale or each.shadow:
            continue
        if attachment := Series.of(each).attachment:
            trace_id = each.trace_id or each.metadata.get("source_trace_id")
            where = (each.project, attachment, trace_id, each.about_span_id, each.session_id)
            facets = dict(dimensions_of(each))
            for name, reason in each.metadata[FAILED_CRITERIA].items():
                key = f"criterion:{hash_key(each.project, each.target_key, each.identifier, name)}"
                found[key] = Failure(key, *where, reason, facets, each.traffic_time, name)
    return found


def of_series(series: Series) -> list[Any]:
    """The conditions on the failures that count against a series."""
    criterion = series.name.removeprefix(f"{series.attachment}.")
    is_own: Any = column.criterion.is_(None)
    if series.name != series.attachment:
        is_own |= column.criterion == criterion
    return [column.project == series.project, column.attachment == series.attachment, is_own]


async def count_of_criteria(tx: Transaction, series: Series, since: datetime) -> dict[str, int]:
    """How often each criterion failed alone. An attachment's own series has all its criteria."""
    own = of_series(series)[: 2 if series.name == series.attachment else None]
    query = select(column.criterion, func.count()).group_by(column.criterion)
    query = query.where(*own, column.criterion.is_not(None), column.traffic_time >= since)
    return {row[0]: row[1] for row in await tx.rows(query)}


async def replace(tx: Transaction, new: Sequence[Failure]) -> list[Failure]:
    """Returns the failures that were replaced. Those are of runs that retention has removed."""
    earlier = await remove(tx, (each.verdict_key for each in new))
    await tx.execute_each(insert(failures), [each._asdict() for each in new])
    return earlier


async def remove(tx: Transaction, verdict_keys: Iterable[str]) -> list[Failure]:
    statement = delete(failures).returning(*column)
    rows = await tx.rows_among(statement, column.verdict_key, verdict_keys)
    return [Failure(*row) for row in rows]


async def remove_of_traces(
    tx: Transaction, project: str, trace_ids: Iterable[str], session_ids: Iterable[str]
) -> list[Failure]:
    """Also removes the failures of these sessions as a whole."""
    statement = delete(failures).where(column.project == project).returning(*column)
    rows = await tx.rows_among(statement, column.trace_id, trace_ids)
    of_sessions = statement.where(column.trace_id.is_(None))
    rows += await tx.rows_among(of_sessions, column.session_id, session_ids)
    return [Failure(*row) for row in rows]


async def newest(
    tx: Transaction, series: Series, since: datetime, until: datetime, where: Slice, limit: int
) -> list[Failure]:
    query = select(failures).where(
        *of_series(series),
        column.traffic_time >= since,
        column.traffic_time < until,
        in_slice(column, where),
    )
    rows = await tx.rows(query.order_by(column.traffic_time.desc()).limit(limit))
    return [Failure(*row) for row in rows]
