"""The stored summaries of each project's newest traces and sessions. They hold text of spans."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import delete, select

from spanjudge.store import secure_delete
from spanjudge.store.compiled import Prepared
from spanjudge.store.schema.engine import traces
from spanjudge.store.schema.features import summaries
from spanjudge.store.transaction import Transaction

column = summaries.c

_FIND = Prepared(lambda among: select(column.digest, column.fields).where(among(column.digest)))


class NewSummary(NamedTuple):
    digest: bytes
    trace_rows: Sequence[int]
    fields: dict[str, Any]


async def find(tx: Transaction, digests: Iterable[bytes]) -> dict[bytes, dict[str, Any]]:
    return dict(await _FIND.among(tx, digests))


async def replace(
    tx: Transaction, project: str, kept: Collection[bytes], new: Sequence[NewSummary]
) -> None:
    """Leaves out a new one whose spans have been removed since they were read, or are about to be.

    Whoever removes them locks their trace's row first, and later calls `remove`.
    """
    await secure_delete.enable_secure_delete(
        tx
    )  # The spans of what is deleted may be erased later.
    intact = select(traces.c.id).where(traces.c.expired_at.is_(None))
    locking = intact.with_for_update(read=True, skip_locked=True)
    trace_rows = (row for each in new for row in each.trace_rows)
    locked = {row.id for row in await tx.rows_among(locking, traces.c.id, trace_rows)}
    await tx.execute(delete(summaries).where(column.project == project, column.digest.not_in(kept)))
    rows = [
        {"digest": digest, "project": project, "fields": fields}
        | {"lowest_trace_row": min(own), "highest_trace_row": max(own)}
        for digest, own, fields in new
        if locked.issuperset(own)
    ]
    await tx.execute_each(tx.upsert(summaries).on_conflict_do_nothing(), rows)


async def remove(tx: Transaction, project: str, trace_rows: Collection[int]) -> None:
    """Removes those that were made from these traces, and perhaps their neighbours."""
    await secure_delete.enable_secure_delete(tx)
    overlaps = (
        column.lowest_trace_row <= max(trace_rows),
        column.highest_trace_row >= min(trace_rows),
    )
    await tx.execute(delete(summaries).where(column.project == project, *overlaps))
