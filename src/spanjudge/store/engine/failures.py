"""The targets whose latest run failed, as the charts count them."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from spanjudge.store.engine.rollups import DAY, SeriesDay, round_down
from spanjudge.store.engine.series import Series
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

    @property
    def day(self) -> SeriesDay:
        series = Series.of_attachment(self.project, self.attachment)
        return series, round_down(self.traffic_time.timestamp(), DAY)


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
        column.project == series.project,
        column.attachment == series.attachment,
        column.traffic_time >= since,
        column.traffic_time < until,
        in_slice(column, where),
    )
    rows = await tx.rows(query.order_by(column.traffic_time.desc()).limit(limit))
    return [Failure(*row) for row in rows]
