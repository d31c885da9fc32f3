"""Reads runs as whole rows, for the pages and commands that show them to people."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import select

from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.engine import runs
from spanjudge.store.transaction import Transaction

column = runs.c


async def of_targets(tx: Transaction, verdict_keys: Iterable[str]) -> list[dict[str, Any]]:
    """Newest first."""
    rows = await tx.rows_among(select(runs), column.verdict_key, verdict_keys)
    return [dict(row._mapping) for row in sorted(rows, key=lambda row: -row.id)]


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
    query = select(runs).where(column.attachment_id == attachment_id)
    if status == "errors":
        query = query.where(column.error.is_not(None) | (column.attempts > 1))
    elif status is not None:
        query = query.where(column.status == status)
    if since is not None:
        is_open = column.finished_at.is_(None)
        query = query.where(is_open | (column.finished_at >= since.astimezone(UTC)))
    if until is not None:
        query = query.where(column.queued_at < until.astimezone(UTC))
    if before_id is not None:
        query = query.where(column.id < before_id)
    rows = await tx.rows(query.order_by(column.id.desc()).limit(limit))
    return [dict(row._mapping) for row in rows]
