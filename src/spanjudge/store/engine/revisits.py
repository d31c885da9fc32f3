"""The queue of targets to look at again, since an annotation that an attachment reads changed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from spanjudge.store.compiled import Prepared
from spanjudge.store.engine.annotations import Annotation, annotation_of
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.schema.engine import annotations, revisits
from spanjudge.store.transaction import Transaction

column = revisits.c

_LOOK_AHEAD = 20_000
"""How far along the queue other spans of the same traces are looked for."""


class Revisit(NamedTuple):
    attachment_id: int
    project: str
    target_type: TargetType
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    is_feedback: bool
    """Whether the annotation was posted, and not made by a run."""

    @property
    def target(self) -> Target:
        return Target(self.project, self.target_type, self.trace_id, self.span_id, self.session_id)


async def queue(tx: Transaction, new: Iterable[Revisit]) -> None:
    await tx.execute_each(insert(revisits), [each._asdict() for each in dict.fromkeys(new)])


_ANY = Prepared(lambda _: select(column.id).limit(1))


async def any_waiting(tx: Transaction) -> bool:
    return bool(await _ANY.run(tx))


async def take(tx: Transaction, limit: int) -> Sequence[Revisit]:
    """Takes the oldest revisit and later ones of the same attachment. A rollback puts them back.

    Other spans of their traces are taken past the limit, since each step reads the whole trace.
    """
    query = select(column.id, *(column[name] for name in Revisit._fields)).order_by(column.id)
    rows = await tx.rows(query.limit(limit).with_for_update(skip_locked=True))
    same = ("attachment_id", "target_type")
    taken = [row for row in rows if all(getattr(row, x) == getattr(rows[0], x) for x in same)]
    if len(rows) == limit and rows[0].target_type == "span":
        later = query.where(
            column.id.between(rows[-1].id + 1, rows[-1].id + _LOOK_AHEAD),
            *(column[name] == getattr(rows[0], name) for name in same),
        ).with_for_update(skip_locked=True)
        taken += await tx.rows_among(later, column.trace_id, (row.trace_id for row in taken))
    await tx.execute_among(delete(revisits), column.id, (row.id for row in taken))
    return [Revisit(*row[1:]) for row in taken]


async def annotations_on(
    tx: Transaction, kind: TargetType, target_keys: Iterable[str], names: Iterable[str] | None
) -> list[Annotation]:
    """Returns those of every project, but no shadow's. With no `names`, those of any name."""
    table = annotations[kind]
    query = select(table).where(~table.c.shadow)
    query = query if names is None else query.where(table.c.name.in_(sorted(names)))
    rows = await tx.rows_among(query, table.c.target_key, target_keys)
    return [annotation_of(kind, row) for row in rows]
