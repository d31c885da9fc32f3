"""The watermarks: the time up to which everything from each source has been stored.

Each partition of each source has a row. The OTLP receivers of all replicas share one. A topic has
one more, whose time says when an intake last had it in its topology.

A span's content may come on the logs topic, whose watermark therefore holds back that of spans.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import reduce
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, select, update

from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.schema.engine import watermarks
from spanjudge.store.transaction import Transaction

column = watermarks.c

SPANS_PREFIX, LOGS_PREFIX = "kafka:", "kafka-logs:"
"""These begin the name of a source that is a topic of spans, or of log records."""

_HEARTBEAT = -1
"""The partition number of a topic's extra row."""
_NOT_PROBED = -2
"""The partition number of a row that stands in until a topic's partitions are known."""
_IS_PARTITION = column.partition != _HEARTBEAT


@dataclass(frozen=True, slots=True)
class PartitionProgress:
    """How far one partition has got. Saving it never moves a stored value back."""

    source: str
    partition: int
    time: float = 0
    next_offset: int = 0
    end_offset: int = 0
    outage_start: float = 0
    outage_end: float = 0
    lost: int = 0
    record_time: float = 0
    """The latest timestamp that a producer gave a stored record. It may be wrong."""
    dropped_logs: int = 0
    """Log records dropped since the row was read. Saving adds them to the stored count."""


class Watermark(NamedTuple):
    """How far a source has been stored, which is as far as its slowest partition."""

    source: str
    time: float
    lag: int
    """Records not yet stored."""
    outage_start: float
    outage_end: float
    """The last stretch in which senders could not deliver."""
    lost: int = 0
    """Records that Kafka removed before they were read."""
    dropped_logs: int = 0
    held_by: str | None = None
    """The logs topic that `time` comes from, if it is further behind than the source itself."""


_PROGRESS = Bulk(watermarks, (each.name for each in fields(PartitionProgress)))
_NEVER_BACK = dict.fromkeys(_PROGRESS.names, "{greatest}({old}, {new})")
_UPDATES = _NEVER_BACK | {"dropped_logs": "{old} + {new}"}
_OF_PARTITIONS = Prepared(
    lambda _: select(*(each for each in column if each is not column.dropped_logs)).where(
        column.source == bindparam("source"), _IS_PARTITION
    )
)
_OF_SOURCES = Prepared(
    lambda _: (
        select(
            column.source,
            func.min(column.time),
            func.sum(column.end_offset - column.next_offset),
            func.max(column.outage_start),
            func.max(column.outage_end),
            func.sum(column.lost),
            func.sum(column.dropped_logs),
        )
        .where(_IS_PARTITION)
        .group_by(column.source)
        .order_by(column.source)
    )
)


async def advance(tx: Transaction, progress: Sequence[PartitionProgress]) -> None:
    rows = sorted(_PROGRESS.rows_of(progress), key=lambda row: tuple(row[:2]))
    await _PROGRESS.upsert(tx, rows, _PROGRESS.names[:2], **_UPDATES)


async def hold_if_new(tx: Transaction, source: str) -> None:
    """Gives a source with no rows a watermark of 0, until the row is forgotten as a partition."""
    if not await of_partitions(tx, source):
        await advance(tx, [PartitionProgress(source, _NOT_PROBED)])


def heartbeat(source: str, now: float) -> PartitionProgress:
    """Returns the row by which an intake says that it has this source."""
    return PartitionProgress(source, _HEARTBEAT, now)


async def heartbeats(tx: Transaction) -> dict[str, float]:
    rows = await tx.rows(select(column.source, column.time).where(~_IS_PARTITION))
    return {row.source: row.time for row in rows}


async def forget(
    tx: Transaction, source: str, gone: Collection[int], reset: Collection[int]
) -> None:
    """For a topic that was made anew: some partitions are gone, and others count from zero."""
    of_source = column.source == source
    await tx.execute_among(delete(watermarks).where(of_source), column.partition, gone)
    restart = update(watermarks).where(of_source).values(next_offset=0, end_offset=0)
    await tx.execute_among(restart, column.partition, reset)


async def remove(tx: Transaction, source: str) -> None:
    await tx.execute(delete(watermarks).where(column.source == source))


async def skip_lost(
    tx: Transaction, source: str, partition: int, committed: int, first: int
) -> int:
    """Moves on to the `first` offset that Kafka has. Returns how many were never read."""
    row = (column.source == source, column.partition == partition)
    stored = await tx.value(select(column.next_offset).where(*row).with_for_update())
    if stored is None or (lost := first - max(int(stored), committed)) <= 0:
        return 0
    await tx.execute(
        update(watermarks).where(*row).values(next_offset=first, lost=column.lost + lost)
    )
    return lost


async def of_partitions(tx: Transaction, source: str) -> Mapping[int, PartitionProgress]:
    rows = await _OF_PARTITIONS.run(tx, source=source)
    return {row.partition: PartitionProgress(**row._asdict()) for row in rows}


async def as_stored(tx: Transaction) -> list[Watermark]:
    """How far each source has got by itself."""
    return [
        Watermark(source, time, max(int(lag), 0), began, ended, int(lost), int(dropped))
        for source, time, lag, began, ended, lost, dropped in await _OF_SOURCES.run(tx)
    ]


async def of_sources(tx: Transaction) -> list[Watermark]:
    """The watermarks that traces and sessions wait for."""
    marks = await as_stored(tx)
    logs = [each for each in marks if each.source.startswith(LOGS_PREFIX)]
    return [
        reduce(_held_back, logs, each) if each.source.startswith(SPANS_PREFIX) else each
        for each in marks
        if each not in logs
    ]


def _held_back(mark: Watermark, logs: Watermark) -> Watermark:
    if logs.time < mark.time:
        mark = mark._replace(time=logs.time, held_by=logs.source)
    if logs.outage_end > mark.outage_end:
        mark = mark._replace(outage_start=logs.outage_start, outage_end=logs.outage_end)
    return mark
