"""The schedule on which stored feedback is compared with its target again."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select, update

from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.engine.annotations import Annotation, annotation_of, row_ids, split_id
from spanjudge.store.engine.series import FIELD_OF_DIMENSION
from spanjudge.store.engine.targets import TargetType
from spanjudge.store.schema.engine import annotations as tables
from spanjudge.store.schema.features import feedback_checks
from spanjudge.store.transaction import Transaction

column = feedback_checks.c

TARGET_FIELDS = (*FIELD_OF_DIMENSION.values(), "dimensions", "traffic_time")
"""The fields of an annotation that are copied from its target."""


class FeedbackCheck(NamedTuple):
    annotation_id: str
    revision: int
    due_at: float


_ROWS = Bulk(feedback_checks, ("target_type", *FeedbackCheck._fields))
_DUE = Prepared(
    lambda _: (
        select(feedback_checks)
        .where(column.due_at <= bindparam("now"))
        .order_by(column.due_at)
        .limit(bindparam("limit"))
    )
)


async def due(tx: Transaction, limit: int) -> list[FeedbackCheck]:
    rows = await _DUE.run(tx, now=tx.now, limit=limit)
    return [FeedbackCheck(f"{kind}-{row_id}", *rest) for kind, row_id, *rest in rows]


async def schedule(tx: Transaction, checks: Iterable[FeedbackCheck]) -> None:
    rows = {split_id(each.annotation_id): each[1:] for each in checks}
    in_order = [(*key, *rows[key]) for key in sorted(rows)]
    await _ROWS.upsert(tx, in_order, ("target_type", "annotation_id"))


async def remove(tx: Transaction, ids: Sequence[str]) -> None:
    for kind in tables:
        statement = delete(feedback_checks).where(column.target_type == kind)
        await tx.execute_among(statement, column.annotation_id, row_ids(ids, kind))


async def annotations_with_dimensions(
    tx: Transaction, kind: TargetType, target_keys: Iterable[str]
) -> list[Annotation]:
    """The annotations on these targets that have a service or a model, oldest first."""
    table = tables[kind]
    query = select(table).where(table.c.service.is_not(None) | table.c.model.is_not(None))
    rows = await tx.rows_among(query.order_by(table.c.updated_at), table.c.target_key, target_keys)
    return [annotation_of(kind, row) for row in rows]


async def save_target_fields(tx: Transaction, locked: Sequence[Annotation]) -> None:
    """Leaves `updated_at` alone, since it tells which of two people's answers is the later."""
    for kind, table in tables.items():
        rows = [
            {"row": split_id(each.id)[1]} | {name: getattr(each, name) for name in TARGET_FIELDS}
            for each in locked
            if each.target_type == kind
        ]
        await tx.execute_each(update(table).where(table.c.id == bindparam("row")), rows)
