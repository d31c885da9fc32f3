"""The watermarks: the time up to which everything from each source has been stored.

Each partition of each source has a row, in shards whose greatest values count. The OTLP receivers
of all replicas share one. A topic has one more, whose time says when an intake last had it in its
topology.

A span's content may come on the logs topic, whose watermark therefore holds back that of spans.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, select, update

from spanjudge.store.compiled import Prepared
from spanjudge.store.schema.engine import watermarks
from spanjudge.store.shards import GREATEST, SUM, Sharded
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


_FIELDS = [each.name for each in fields(PartitionProgress)]
_NEVER_BACK = [name for name in _FIELDS[2:] if name != "dropped_logs"]
_PROGRESS = Sharded(
    watermarks, _FIELDS[:2], dict.fromkeys(_NEVER_BACK, GREATEST) | {"dropped_logs": SUM}
)
_row_of = attrgetter(*_FIELDS[:2], *_NEVER_BACK, "dropped_logs")
_partitions = (
    select(
        column.source,
        column.partition,
        *(func.max(column[name]).label(name) for name in _NEVER_BACK),
        func.sum(column.dropped_logs).label("dropped_logs"),
    )
    .where(_IS_PARTITION)
    .group_by(column.source, column.partition)
    .subquery()
    .c
)
_OF_PARTITIONS = Prepared(
    lambda _: select(*(each for each in _partitions if each.key != "dropped_logs")).where(
        _partitions.source == bindparam("source")
    )
)
_OF_SOURCES = Prepared(
    lambda _: (
        select(
            _partitions.source,
            func.min(_partitions.time),
            func.sum(_partitions.end_offset - _partitions.next_offset),
            func.max(_partitions.outage_start),
            func.max(_partitions.outage_end),
            func.sum(_partitions.lost),
            func.sum(_partitions.dropped_logs),
        )
        .group_by(_partitions.source)
        .order_by(_partitions.source)
    )
)


async def advance(tx: Transaction, progress: Sequence[PartitionProgress]) -> None:
    await _PROGRESS.add(tx, sorted(map(_row_of, progress)))


async def hold_if_new(tx: Transaction, source: str) -> None:
    """Gives a source with no rows a watermark of 0, until the row is forgotten as a partition."""
    if not await of_partitions(tx, source):
        await advance(tx, [PartitionProgress(source, _NOT_PROBED)])


def heartbeat(source: str, now: float) -> PartitionProgress:
    """Returns the row by which an intake says that it has this source."""
    return PartitionProgress(source, _HEARTBEAT, now)


async def heartbeats(tx: Transaction) -> dict[str, float]:
    latest = select(column.source, func.max(column.time)).where(~_IS_PARTITION)
    return {row[0]: row[1] for row in await tx.rows(latest.group_by(column.source))}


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
    await tx.execute(select(column.shard).where(*row).order_by(column.shard).with_for_update())
    stored = (await of_partitions(tx, source)).get(partition)
    if stored is None or (lost := first - max(stored.next_offset, committed)) <= 0:
        return 0
    await tx.execute(
        update(watermarks).where(*row).values(next_offset=first, lost=stored.lost + lost)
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
