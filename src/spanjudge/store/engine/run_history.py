"""Reads runs as whole rows, for the pages and commands that show them to people."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import select

from spanjudge.store.engine import inline_runs
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.engine import runs
from spanjudge.store.transaction import Transaction

column = runs.c


async def of_targets(tx: Transaction, verdict_keys: Collection[str]) -> list[dict[str, Any]]:
    """Newest first."""
    inline = await inline_runs.of_targets(tx, verdict_keys)
    return _merged(inline, await tx.rows_among(select(runs), column.verdict_key, verdict_keys))


async def newest(
    tx: Transaction,
    attachment_id: int,
    status: RunStatus | Literal["errors"] | None,
    before_id: int | None,
    limit: int,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[dict[str, Any]]:
    """`errors` are the runs with a failed attempt, whatever became of them after it.

    `since` and `until` keep the runs that were open at some time between them.
    """

    def in_range(run_id: Any, queued_at: Any, finished_at: Any) -> Iterator[Any]:
        if since is not None:
            yield finished_at.is_(None) | (finished_at >= since.astimezone(UTC))
        if until is not None:
            yield queued_at < until.astimezone(UTC)
        if before_id is not None:
            yield run_id < before_id

    inline = []
    if status in (None, RunStatus.SUCCEEDED):
        inline = await inline_runs.newest(tx, attachment_id, limit, in_range)
    query = select(runs).where(column.attachment_id == attachment_id)
    if status == "errors":
        query = query.where(column.error.is_not(None) | (column.attempts > 1))
    elif status is not None:
        query = query.where(column.status == status)
    query = query.where(*in_range(column.id, column.queued_at, column.finished_at))
    return _merged(inline, await tx.rows(query.order_by(column.id.desc()).limit(limit)))[:limit]


def _merged(inline: Sequence[dict[str, Any]], rows: Sequence[Any]) -> list[dict[str, Any]]:
    """Read the inline runs first, so that one which gets its row meanwhile is not missed."""
    by_id = {run["id"]: run for run in (*inline, *(dict(row._mapping) for row in rows))}
    return [by_id[key] for key in sorted(by_id, reverse=True)]
