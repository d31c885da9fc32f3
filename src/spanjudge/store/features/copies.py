"""Finds copies of erased text: dataset examples, early feedback and unsent messages."""

from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any

import orjson
from sqlalchemy import Table, delete, select, union

from spanjudge.store.engine.outbox import ERASED
from spanjudge.store.engine.traffic import split_ids
from spanjudge.store.features import datasets
from spanjudge.store.features.erasing import ErasureScope
from spanjudge.store.schema.datasets import examples
from spanjudge.store.schema.feedback import early_feedback, revisits
from spanjudge.store.schema.outbox import outbox, withdrawals
from spanjudge.store.schema.rollups import series_days
from spanjudge.store.schema.traffic import traces
from spanjudge.store.transaction import Transaction

_TABLES: Mapping[str, Table] = {
    "dataset examples": examples,
    "early feedback": early_feedback,
    "unsent messages": outbox,
    "pending triggers": revisits,
}
_ROWS_PER_READ = 1000


async def projects(tx: Transaction) -> list[str]:
    """Returns the projects that may have copies, even when retention has removed all else.

    The empty name stands for early feedback that named no project.
    """
    tables = (examples, early_feedback, series_days, withdrawals)
    return sorted(
        x for (x,) in await tx.rows(union(*(select(t.c.project) for t in tables))) if x is not None
    )


async def find(tx: Transaction, scope: ErasureScope) -> dict[str, list[int]]:
    """Returns the ids of the rows that hold copies, by kind."""
    ended = [scope.session_id] if scope.ends_session and scope.session_id else []
    sessions = None if scope.trace_ids is None else ended
    found = [
        await datasets.example_ids_from_traffic(
            tx, scope.project, trace_ids=scope.trace_ids, session_ids=sessions
        ),
        await _early_feedback(tx, scope),
        [row_id async for row_id, about in _unsent(tx) if scope.covers(about)],
        [x.id for x in await tx.rows(select(revisits)) if scope.covers(x._mapping)],
    ]
    return dict(zip(_TABLES, found, strict=True))


async def remove(tx: Transaction, found: Mapping[str, Collection[int]]) -> None:
    for kind, ids in found.items():
        await tx.execute_among(delete(_TABLES[kind]), _TABLES[kind].c.id, ids)


async def _early_feedback(tx: Transaction, scope: ErasureScope) -> list[int]:
    column = early_feedback.c
    if scope.trace_ids is None:
        return [
            x.id for x in await tx.rows(select(column.id).where(column.project == scope.project))
        ]
    stored = await tx.rows(select(traces.c.span_ids).where(scope.of(traces)))
    spans = {each.hex() for (packed,) in stored for each in split_ids(packed)}
    ids = {*scope.trace_ids, *([scope.session_id] if scope.ends_session else ())}
    query = select(column.id, column.project, column.trace_id, column.target_id)
    return [
        row.id
        for row in await tx.rows(query.where(column.project.in_(("", scope.project))))
        if (row.target_id in spans and not row.trace_id)
        or (row.project == scope.project and not ids.isdisjoint((row.trace_id, row.target_id)))
    ]


async def _unsent(tx: Transaction) -> AsyncIterator[tuple[int, dict[str, Any]]]:
    """Yields the messages that carry an annotation."""
    query, after = select(outbox.c.id, outbox.c.body).order_by(outbox.c.id), 0
    while rows := await tx.rows(query.where(outbox.c.id > after).limit(_ROWS_PER_READ)):
        after = rows[-1].id
        for row in rows:
            body = orjson.loads(row.body)
            if "annotation" in body and body["event"] != ERASED:
                yield row.id, body["annotation"]
