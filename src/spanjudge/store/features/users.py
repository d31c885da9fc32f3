"""Queries for one user's traffic, and for the traces whose user has not been read yet."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import case, func, select, text

from spanjudge.store.compiled import Bulk
from spanjudge.store.engine.traffic import NO_SPAN_YET, TraceRow
from spanjudge.store.schema.engine import traces
from spanjudge.store.transaction import Transaction

column = traces.c

_DIMENSIONS = Bulk(
    traces,
    ("id", "service", "environment", "version", "user_id", "dimension_ranks", "lacks_dimensions"),
)


class UserTotals(NamedTuple):
    traces: int
    sessions: int
    traces_with_errors: int
    first_ns: int
    last_ns: int


async def totals(tx: Transaction, project: str, user_id: str) -> UserTotals | None:
    query = select(
        func.count(),
        func.count(column.session_key.distinct()),
        func.count(case((column.error_count > 0, 1))),
        func.min(column.start_ns),
        func.max(column.start_ns),
    )
    (row,) = await tx.rows(query.where(*_of_user(user_id), column.project == project))
    return UserTotals(*row) if row[0] else None


async def projects_with_user(tx: Transaction, user_id: str) -> list[str]:
    query = select(column.project).distinct().where(*_of_user(user_id))
    return sorted(row.project for row in await tx.rows(query))


def _of_user(user_id: str) -> tuple[Any, ...]:
    return column.user_id == user_id, column.start_ns != NO_SPAN_YET


async def lacking_dimensions(tx: Transaction, limit: int) -> list[int]:
    # The condition is written as the partial index has it, or SQLite would not use that.
    query = select(column.id).where(text(column.lacks_dimensions.name))
    return [row.id for row in await tx.rows(query.order_by(column.id.desc()).limit(limit))]


async def save_dimensions(tx: Transaction, locked: Sequence[TraceRow]) -> None:
    await _DIMENSIONS.update(tx, _DIMENSIONS.rows_of(locked))
