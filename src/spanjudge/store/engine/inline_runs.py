"""Runs that were evaluated inline. Such a run has no row: its annotation stands for it.

It takes its id from the same sequence as any run. It gets a row only when its annotation is about
to be replaced or to expire, so all that deals with later runs of a target can ignore this module.
"""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Text,
    bindparam,
    cast,
    func,
    insert,
    literal,
    null,
    select,
    update,
)

from spanjudge.store.compiled import Prepared
from spanjudge.store.engine.annotations import Annotation, InlineRun, annotation_of, row_ids
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.engine import annotations as tables
from spanjudge.store.schema.engine import runs
from spanjudge.store.transaction import Transaction

_EMPTY_RUN = dict.fromkeys(runs.c.keys())
_NEXT_IDS = Prepared(
    lambda _: select(func.nextval("runs_id_seq", type_=BigInteger)).select_from(
        func.generate_series(1, bindparam("count", type_=BigInteger))
    )
)
_ADVANCE_SQLITE = "UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'runs' RETURNING seq"
_BEGIN_SQLITE = "INSERT INTO sqlite_sequence VALUES ('runs', ?) RETURNING seq"


async def new_ids(tx: Transaction, count: int) -> Sequence[int]:
    if tx.is_postgres:
        return [row[0] for row in await _NEXT_IDS.run(tx, count=count)]
    fetch = tx.connection.fetch  # SQLite makes a table's sequence with its first row.
    ((last,),) = await fetch(_ADVANCE_SQLITE, [count]) or await fetch(_BEGIN_SQLITE, [count])
    return range(last - count + 1, last + 1)


async def of_targets(tx: Transaction, verdict_keys: Collection[str]) -> list[dict[str, Any]]:
    return [_as_run(kind, row) async for kind, rows in _rows(tx, verdict_keys) for row in rows]


async def annotations_of(tx: Transaction, verdict_keys: Collection[str]) -> dict[str, Annotation]:
    """By verdict key. `annotations.current_verdicts` finds only those whose runs have rows."""
    found = _rows(tx, verdict_keys)
    return {_key(x): annotation_of(kind, x) async for kind, rows in found for x in rows}


async def newest(
    tx: Transaction,
    attachment_id: int,
    limit: int,
    conditions: Callable[[Any, Any, Any], Iterable[Any]],
) -> list[dict[str, Any]]:
    """Returns up to `limit` runs for each kind of target.

    `conditions` is given the columns that hold a run's id, when it was queued, and when it ended.
    """
    found: list[dict[str, Any]] = []
    for kind, table in tables.items():
        own = select(table).where(table.c.inline_attachment_id == attachment_id)
        own = own.where(*conditions(table.c.run_id, table.c.created_at, table.c.created_at))
        query = own.order_by(table.c.run_id.desc()).limit(limit)
        found += (_as_run(kind, row) for row in await tx.rows(query))
    return found


def newest_outcomes(attachment_id: int, limit: int) -> Iterator[Any]:
    """Yields queries for the runs' ids, statuses, reasons, versions (left at zero) and ends."""
    for table in tables.values():
        column = table.c
        outcome = (literal(RunStatus.SUCCEEDED.value), cast(null(), Text), literal(0))
        query = select(column.run_id, *outcome, column.created_at)
        own = query.where(column.inline_attachment_id == attachment_id)
        yield own.order_by(column.run_id.desc()).limit(limit)


async def store_for_verdicts(tx: Transaction, verdict_keys: Collection[str]) -> None:
    """Stores the inline runs of these targets as any other run is stored."""
    async for kind, rows in _rows(tx, verdict_keys, lock=True):
        await store_as_rows(tx, kind, rows)


async def store_as_rows(tx: Transaction, kind: Any, locked: Sequence[Any]) -> None:
    """`locked` are whole rows of the annotations of `kind`. Those of queued runs are left alone."""
    table, rows = tables[kind], [row for row in locked if row.inline_attachment_id]
    await tx.execute_each(insert(runs), [_as_run(kind, row) for row in rows])
    key = cast(table.c.inline_attachment_id, Text) + "/" + table.c.target_key
    cleared = update(table).values(verdict_key=key, **dict.fromkeys(InlineRun._fields))
    await tx.execute_among(cleared, table.c.id, (row.id for row in rows))


async def attachments_of(tx: Transaction, stored: Sequence[Annotation]) -> list[int]:
    """Returns an attachment's id for each of these annotations that stands for a run."""
    found = []
    for kind, table in tables.items():
        ids = row_ids((each.id for each in stored), kind)
        rows = await tx.rows_among(select(table.c.inline_attachment_id), table.c.id, ids)
        found += [key for (key,) in rows if key]
    return found


async def _rows(
    tx: Transaction, verdict_keys: Collection[str], *, lock: bool = False
) -> AsyncIterator[tuple[str, list[Any]]]:
    """Yields the annotations that stand for runs with these keys, by kind of target."""
    wanted = set(verdict_keys)
    targets = {key.partition("/")[2] for key in wanted}
    for kind, table in tables.items() if wanted else ():
        rows = await tx.rows_among(select(table), table.c.target_key, targets)
        if own := [row for row in rows if _key(row) in wanted]:
            if lock:
                locking = select(table).order_by(table.c.id).with_for_update()
                own = await tx.rows_among(locking, table.c.id, (row.id for row in own))
            yield kind, own


def _key(row: Any) -> str:
    return f"{row.inline_attachment_id}/{row.target_key}"


def _as_run(kind: str, row: Any) -> dict[str, Any]:
    annotation = row._mapping
    metadata = annotation["metadata"]
    of_target = ("project", "trace_id", "span_id", "traffic_time")
    of_plan = ("attachment_version", "evaluator", "evaluator_version", "sampling_rate")
    return {
        **_EMPTY_RUN,
        **{name: annotation.get(name) for name in of_target},
        **{name: metadata[name] for name in of_plan},
        "id": annotation["run_id"],
        "verdict_key": _key(row),
        "attachment_id": annotation["inline_attachment_id"],
        "target_type": kind,
        "revision": annotation["inline_revision"],
        "session_id": annotation["inline_session_id"],
        "status": RunStatus.SUCCEEDED.value,
        "label": annotation["label"],
        "score": annotation["score"],
        "queued_at": annotation["created_at"],
        "finished_at": annotation["created_at"],
        "counted": True,
        "reused": False,
        "attempts": 1,
        "waits": 0,
        "backfill_id": 0,
        # Only a run that may still be judged needs these.
        "parts": [],
        "rho": 0,
    }
