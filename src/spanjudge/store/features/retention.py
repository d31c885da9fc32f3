"""Finds the rows that are old enough to go, and those that something still needs.

Row ids rise with time, so each table is read from its lowest id up to its first young row, and
needs no index on a time. The rows that are still needed are passed over.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Column, delete, select, tuple_, update

from spanjudge.store.columns import utc
from spanjudge.store.engine import inline_runs, segments, span_index
from spanjudge.store.engine.fragments import unpack_pointers
from spanjudge.store.engine.spending import DAY, day_of
from spanjudge.store.engine.targets import session_key
from spanjudge.store.engine.traffic import ContainerRow, Row, SessionRow, TraceRow
from spanjudge.store.features import summaries
from spanjudge.store.schema.engine import (
    annotations,
    backfills,
    fragments,
    projects,
    runs,
    series_days,
    sessions,
    span_blocks,
    spending,
    traces,
    withdrawals,
)
from spanjudge.store.transaction import AnyRow, Transaction

ROWS_PER_STEP = 500
_SEGMENTS_PER_READ = 100
_BLOCKS_PER_STEP = 100
_DAYS_PER_STEP = 2


class ExpiryBatch(NamedTuple):
    """One step's worth of old rows."""

    old: Sequence[Any]
    resume_after: Any
    """None once a young row or the end is reached."""


async def _page(tx: Transaction, query: Any, after: int | None, cutoff: Any) -> ExpiryBatch:
    """`query` selects the row id first and its time second."""
    row_id = query.selected_columns[0]
    rows = await tx.rows(query.where(row_id > (after or 0)).order_by(row_id).limit(ROWS_PER_STEP))
    young = next((place for place, row in enumerate(rows) if row[1] >= cutoff), len(rows))
    return ExpiryBatch(rows[:young], rows[-1][0] if young == ROWS_PER_STEP else None)


async def old_segments(tx: Transaction, after: Any, cutoff: float) -> ExpiryBatch:
    """Returns the rows of the traces that are in old segments and are quiet since `cutoff`."""
    keys: set[tuple[str, bytes]] = set()
    resume_after = None
    for each in await segments.stored_before(tx, cutoff, after, _SEGMENTS_PER_READ):
        if len(keys) >= ROWS_PER_STEP:
            break
        keys.update((each.project, trace_id) for trace_id in each.traces)
        resume_after = (each.stored_at, each.id)
    query = select(*traces.c["id", "project", "trace_id"]).where(
        traces.c.stored_at < cutoff, traces.c.last_arrival < cutoff
    )
    rows = await tx.rows_among(query, traces.c.trace_id, (trace_id for _, trace_id in keys))
    return ExpiryBatch([x.id for x in rows if (x.project, x.trace_id) in keys], resume_after)


async def old_fragments(tx: Transaction, after: int | None, cutoff: float) -> ExpiryBatch:
    """As `old_segments`, for the spans that were stored before there were segments."""
    query = select(fragments.c.id, traces.c.stored_at, traces.c.last_arrival, fragments.c.trace_row)
    joined = query.join_from(fragments, traces, traces.c.id == fragments.c.trace_row)
    page = await _page(tx, joined, after, cutoff)
    return page._replace(old=[row.trace_row for row in page.old if row.last_arrival < cutoff])


async def old_rows(
    kind: type[Row], tx: Transaction, after: int | None, cutoff: float
) -> ExpiryBatch:
    """Returns the ids of the traces or sessions that were stored before `cutoff`."""
    page = await _page(tx, select(kind.TABLE.c.id, kind.TABLE.c.stored_at), after, cutoff)
    return page._replace(old=[row.id for row in page.old])


async def lock_idle(
    tx: Transaction, kind: type[Row], ids: Iterable[int], since: float
) -> list[Row]:
    """Locks the rows that are quiet and wait for nothing, unless another transaction has them."""
    column = kind.TABLE.c
    query = select(kind.TABLE).where(column.due_at.is_(None), column.last_arrival < since)
    rows = await tx.rows_among(query.with_for_update(skip_locked=True), column.id, ids)
    return [kind(**row._mapping) for row in rows]


async def _present(
    tx: Transaction, column: Column[Any], wanted: Collection[tuple[str, Any]], *conditions: Any
) -> set[tuple[str, Any]]:
    """Returns the wanted pairs of project and value that some row has in `column`."""
    query = select(column.table.c.project, column).where(*conditions).distinct()
    found = await tx.rows_among(query, column, (value for _, value in wanted))
    return {(project, value) for project, value in found if (project, value) in wanted}


async def with_open_runs(tx: Transaction, rows: Sequence[ContainerRow]) -> set[int]:
    """Returns the ids of the traces or sessions that an unfinished run will read."""
    ids = {(row.project, row.public_id): row.id for row in rows}
    column, of_kind = runs.c.trace_id, []
    if rows and isinstance(rows[0], SessionRow):
        column, of_kind = runs.c.session_id, [runs.c.target_type == "session"]
    found = await _present(tx, column, ids, runs.c.claimable_at.is_not(None), *of_kind)
    return {ids[key] for key in found}


async def with_annotations(tx: Transaction, rows: Sequence[ContainerRow]) -> set[int]:
    """Returns the ids of the rows that have an annotation, on themselves or on one of their spans.

    A withdrawn one counts for a trace, since erasing a session finds it through the trace's row.
    """
    ids = {(row.project, row.target().key): row.id for row in rows}
    columns = [annotations[rows[0].TYPE].c.target_key]
    if isinstance(rows[0], TraceRow):
        columns += [annotations["span"].c.trace_id, withdrawals.c.trace_id]
    return {ids[key] for column in columns for key in await _present(tx, column, ids)}


async def lifted_to_sessions(tx: Transaction, verdict_keys: Iterable[str]) -> set[str]:
    column = annotations["session"].c.verdict_key
    return {row.verdict_key for row in await tx.rows_among(select(column), column, verdict_keys)}


async def with_spans(tx: Transaction, trace_rows: Collection[int]) -> set[int]:
    pointing = select(traces.c.id).where(traces.c.fragments.is_not(None))
    rows = await tx.rows_among(pointing, traces.c.id, trace_rows)
    query = select(fragments.c.trace_row).distinct()
    rows += await tx.rows_among(query, fragments.c.trace_row, trace_rows)
    return {row[0] for row in rows}


async def with_traces(tx: Transaction, rows: Sequence[SessionRow]) -> set[int]:
    ids = {(row.project, row.session_key): row.id for row in rows}
    return {ids[key] for key in await _present(tx, traces.c.session_key, ids)}


async def release_spans(tx: Transaction, locked: Sequence[TraceRow]) -> None:
    """Marks their segments as stale. The caller then expires or removes the rows."""
    await tx.execute_among(delete(fragments), fragments.c.trace_row, (row.id for row in locked))
    stored = (each for row in locked for each in unpack_pointers(row.id, row.fragments))
    await segments.mark_stale(tx, (each.segment for each in stored))
    for project in sorted({row.project for row in locked}):
        await summaries.remove(tx, project, [row.id for row in locked if row.project == project])


async def mark_expired(tx: Transaction, kind: type[Row], ids: Iterable[int]) -> None:
    pointers = {"fragments": None} if kind is TraceRow else {}
    expire = update(kind.TABLE).values(expired_at=tx.now, **pointers)
    await tx.execute_among(expire, kind.TABLE.c.id, ids)


async def remove_containers(tx: Transaction, kind: type[Row], ids: Iterable[int]) -> None:
    await tx.execute_among(delete(kind.TABLE), kind.TABLE.c.id, ids)


async def old_span_blocks(tx: Transaction, after: Any, cutoff: float) -> ExpiryBatch:
    """Returns the keys of the blocks none of whose traces still has spans."""
    column, key = span_blocks.c, tuple_(*span_blocks.primary_key)
    query = select(span_blocks, traces.c.stored_at).outerjoin_from(
        span_blocks, traces, traces.c.id == column.trace_row
    )
    query = query.order_by(*span_blocks.primary_key).limit(_BLOCKS_PER_STEP)
    blocks = await tx.rows(query if after is None else query.where(key > tuple_(*after)))
    old, resume_after = {}, None
    for block in blocks:
        if (block.stored_at or 0) >= cutoff:
            resume_after = (block.bucket + 1, 0, 0)
            break
        resume_after = (block.bucket, block.trace_row, block.revision)
        old[resume_after] = {trace_row for _, trace_row in span_index.entries_of(block)}
    needed = await with_spans(tx, set().union(*old.values()))
    return ExpiryBatch([each for each, own in old.items() if needed.isdisjoint(own)], resume_after)


async def remove_span_blocks(tx: Transaction, keys: Sequence[Any], _: float) -> int:
    for key in keys:
        same = (each == value for each, value in zip(span_blocks.primary_key, key, strict=True))
        await tx.execute(delete(span_blocks).where(*same))
    return len(keys)


async def old_runs(tx: Transaction, after: int | None, cutoff: float) -> ExpiryBatch:
    """Returns the ids of the runs that ended before `cutoff`, and that no funnel will ask about."""
    names = ("id", "queued_at", "finished_at", "counted", "project", "trace_id", "session_id")
    page = await _page(tx, select(*(runs.c[name] for name in names)), after, utc(cutoff))
    ended = [run for run in page.old if run.finished_at and run.finished_at < utc(cutoff)]
    keys = {run.id: _row_key(run) for run in ended if run.counted}
    wanted = set(keys.values())
    remembered = await _present(tx, traces.c.trace_id, wanted)
    remembered |= await _present(tx, sessions.c.session_key, wanted)
    return page._replace(old=[run.id for run in ended if keys.get(run.id) not in remembered])


def _row_key(run: AnyRow) -> tuple[str, bytes]:
    return run.project, bytes.fromhex(run.trace_id) if run.trace_id else session_key(run.session_id)


async def old_by_column(
    changed_at: Column[Any], tx: Transaction, after: int | None, cutoff: float
) -> ExpiryBatch:
    """Returns the ids of the rows that were created, and last changed, before `cutoff`."""
    column = changed_at.table.c
    query = select(column.id, column.created_at, changed_at.label("changed_at"))
    page = await _page(tx, query, after, utc(cutoff))
    return page._replace(old=[row.id for row in page.old if row.changed_at < utc(cutoff)])


async def remove_annotations(kind: str, tx: Transaction, ids: Sequence[int], cutoff: float) -> int:
    """An inline run gets a row, since its funnel needs it for as long as its target is known."""
    table = annotations[kind]
    free = select(table).where(table.c.updated_at < utc(cutoff)).with_for_update(skip_locked=True)
    await inline_runs.store_as_rows(tx, kind, await tx.rows_among(free, table.c.id, ids))
    return await remove_by_column(table.c.updated_at, tx, ids, cutoff)


async def remove_by_column(
    changed_at: Column[Any], tx: Transaction, ids: Sequence[int], cutoff: float
) -> int:
    """Removes the rows that are still old. It waits for no lock, so it cannot deadlock."""
    table = changed_at.table
    free = select(table.c.id).where(changed_at < utc(cutoff)).with_for_update(skip_locked=True)
    locked = [row.id for row in await tx.rows_among(free, table.c.id, ids)]
    await tx.execute_among(delete(table), table.c.id, locked)
    return len(locked)


async def old_days(tx: Transaction, _: Any, cutoff: float) -> ExpiryBatch:
    """Finds old rollups, which expire by the day on which they are plotted."""
    day = series_days.c.day
    old = await tx.rows(select(day).where(day <= int(cutoff) - DAY).limit(_DAYS_PER_STEP))
    return ExpiryBatch(old, True if old else None)


async def remove_bookkeeping(tx: Transaction, cutoff: float) -> None:
    """Cleans the small tables: finished backfills, past spending and projects that have ended."""
    await tx.execute(delete(backfills).where(backfills.c.finished_at < utc(cutoff)))
    await tx.execute(delete(spending).where(spending.c.day < day_of(cutoff)))
    in_use = [
        select(table.c.id).where(table.c.project == projects.c.name).exists()
        for table in (TraceRow.TABLE, *annotations.values())
    ]
    is_old = projects.c.last_stored_at < utc(cutoff)
    is_live = projects.c.name.in_(select(projects.c.name).where(~is_old).correlate(None))
    ended = select(projects.c.name).where(is_old, ~is_live, *(~each for each in in_use))
    names = [row.name for row in await tx.rows(ended.with_for_update(skip_locked=True))]
    await tx.execute_among(delete(projects).where(is_old), projects.c.name, names)
