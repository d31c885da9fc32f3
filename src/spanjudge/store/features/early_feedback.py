"""Feedback that came before its span, trace or session."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from sqlalchemy import bindparam, delete, func, select, update

from spanjudge.store.columns import to_json
from spanjudge.store.compiled import Prepared
from spanjudge.store.database import Transaction
from spanjudge.store.engine.targets import TargetType
from spanjudge.store.schema.feedback import early_feedback

column = early_feedback.c

_UNIQUE = ("subject", "project", "trace_id")


@dataclass(frozen=True)
class Feedback:
    target_type: TargetType
    target_id: str
    said: dict[str, Any]
    """The annotation's name, identifier, kind, label, score, explanation and metadata."""
    project: str | None = None
    trace_id: str | None = None
    """Tells apart spans that have the same id."""

    @property
    def subject(self) -> bytes:
        identity = [self.target_type, self.target_id, self.said["name"], self.said["identifier"]]
        return hashlib.sha256(to_json(identity).encode()).digest()[:16]

    @property
    def key(self) -> tuple[bytes, str, str]:
        return self.subject, self.project or "", self.trace_id or ""


class Early(NamedTuple):
    id: int
    posted_at: float
    feedback: Feedback


class Load(NamedTuple):
    entries: int
    size: int


async def keep(tx: Transaction, entries: Sequence[Feedback]) -> list[int]:
    """Gives their ids. One that is posted again takes the earlier one's place."""
    if not entries:
        return []
    rows = []
    for key, each in sorted({each.key: each for each in entries}.items()):
        said = to_json(each.said).encode()
        target = {"target_type": each.target_type, "target_id": each.target_id}
        kept = {"said": said, "size": len(said) + len(each.target_id)}
        times = {"posted_at": tx.now, "due_at": tx.now}
        rows.append(dict(zip(_UNIQUE, key, strict=True)) | target | kept | times)
    insert = tx.upsert(early_feedback)
    changes = {name: insert.excluded[name] for name in ("said", "size", "posted_at", "due_at")}
    await tx.execute_each(insert.on_conflict_do_update(index_elements=_UNIQUE, set_=changes), rows)
    query = select(column.id, *(column[name] for name in _UNIQUE))
    found = await tx.rows_among(query, column.subject, (each.subject for each in entries))
    ids = {tuple(row[1:]): row.id for row in found}
    return [ids[each.key] for each in entries]


async def load(tx: Transaction) -> Load:
    ((entries, size),) = await tx.rows(select(func.count(), func.sum(column.size)))
    return Load(entries, size or 0)


_ANY_DUE = Prepared(lambda _: select(column.id).where(column.due_at <= bindparam("now")).limit(1))


async def due(tx: Transaction, limit: int) -> list[Early]:
    if not await _ANY_DUE.run(tx, now=tx.now):
        return []
    query = select(early_feedback).where(column.due_at <= tx.now).order_by(column.due_at)
    return list(map(_of, await tx.rows(query.limit(limit))))


async def lock_about(tx: Transaction, entries: Iterable[Feedback]) -> list[Early]:
    """All that waits with the same target id, name and identifier as one of these."""
    query = select(early_feedback).order_by(*(column[name] for name in _UNIQUE)).with_for_update()
    return list(map(_of, await tx.rows_among(query, column.subject, (x.subject for x in entries))))


async def postpone(tx: Transaction, due_at: Mapping[int, float]) -> None:
    statement = update(early_feedback).where(column.id == bindparam("row"))
    await tx.execute_each(statement, [{"row": key, "due_at": at} for key, at in due_at.items()])


async def remove(tx: Transaction, ids: Iterable[int]) -> None:
    await tx.execute_among(delete(early_feedback), column.id, ids)


def _of(row: Any) -> Early:
    hints = (row.project or None, row.trace_id or None)
    feedback = Feedback(row.target_type, row.target_id, orjson.loads(row.said), *hints)
    return Early(row.id, row.posted_at, feedback)
