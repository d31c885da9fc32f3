"""Writes and removes annotations, and reports what each write changed.

Call these through `engine/annotations/writing.py`, which also updates the rollups and the outbox.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from sqlalchemy import delete, func, literal, select, union_all, update

from spanjudge.store.columns import utc
from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.engine.annotations import (
    INLINE_KEY,
    STORED,
    UNIQUE,
    Annotation,
    InlineRun,
    Verdict,
    annotation_of,
    by_ids,
    row_ids,
)
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.schema.engine import annotations as tables
from spanjudge.store.transaction import Transaction

_FEEDBACK_LOCK = 0x66656564
_VERDICTS = Prepared(
    lambda among: union_all(
        *(
            select(literal(kind), table.c.id, table.c.verdict_key).where(among(table.c.verdict_key))
            for kind, table in tables.items()
        )
    )
)
_identity = attrgetter(*UNIQUE)
_READERS = {kind: attrgetter(*names) for kind, names in STORED.items()}
_OF_VERDICT = ("verdict_key", "fingerprint", *InlineRun._fields)
_QUEUED = (None,) * len(InlineRun._fields)
_ROWS = {
    kind: Bulk(table, (*STORED[kind], "target_key", *_OF_VERDICT)) for kind, table in tables.items()
}


@dataclass(slots=True)
class AnnotationChanges:
    """An annotation that was replaced or marked stale is in both lists: as it was, and as it is."""

    removed: list[Annotation] = field(default_factory=list)
    written: list[Annotation] = field(default_factory=list)
    """A verdict's annotations have no `id` here, since that costs a statement."""

    def __add__(self, other: "AnnotationChanges") -> "AnnotationChanges":
        return AnnotationChanges(self.removed + other.removed, self.written + other.written)

    @property
    def withdrawn(self) -> list[Annotation]:
        """The annotations that were removed and not replaced."""
        kept = set(map(_identity, self.written)) if self.removed else set()
        return [each for each in self.removed if _identity(each) not in kept]


async def write_verdicts(tx: Transaction, verdicts: Sequence[Verdict]) -> AnnotationChanges:
    """Replaces annotations in place, and removes any that the new verdict no longer has.

    The caller holds the verdicts' open runs or their targets, so nobody else writes them.
    """
    entries = [(x, _of_verdict(verdict)) for verdict in verdicts for x in verdict.annotations]
    earlier = await _lock_verdicts(tx, [each.key for each in verdicts if not each.inline_run])
    changes = AnnotationChanges(earlier, await _upsert(tx, entries, earlier))
    await remove(tx, changes.withdrawn)
    return changes


def _of_verdict(verdict: Verdict) -> tuple[object, ...]:
    if verdict.inline_run:
        return INLINE_KEY, verdict.fingerprint, *verdict.inline_run
    return verdict.key, verdict.fingerprint, *_QUEUED


async def keys_with_verdicts(tx: Transaction, verdict_keys: Collection[str]) -> set[str]:
    return {key for _, _, key in await _VERDICTS.among(tx, verdict_keys)}


async def write_feedback(tx: Transaction, annotations: Sequence[Annotation]) -> AnnotationChanges:
    """Saves posted annotations. Of two with one target, name and identifier, the later wins."""
    await _lock_feedback(tx)
    latest = list({_identity(each): each for each in annotations}.values())
    earlier = await _lock_by_identity(tx, latest)
    await _upsert(tx, [(each, (None,) * len(_OF_VERDICT)) for each in latest], earlier)
    return AnnotationChanges(earlier, await _lock_by_identity(tx, latest))


async def would_replace(tx: Transaction, feedback: Annotation) -> Annotation | None:
    """The annotation that saving `feedback` would replace. It is locked until the commit."""
    await _lock_feedback(tx)
    return next(iter(await _lock_by_identity(tx, [feedback])), None)


async def withdraw(tx: Transaction, verdict_keys: Collection[str]) -> AnnotationChanges:
    return await remove(tx, await _lock_verdicts(tx, verdict_keys))


async def mark_stale(tx: Transaction, verdict_keys: Collection[str]) -> AnnotationChanges:
    fresh = [each for each in await _lock_verdicts(tx, verdict_keys) if not each.stale]
    now = utc(tx.now)
    for kind, table in tables.items():
        statement = update(table).values(stale=True, updated_at=now)
        await tx.execute_among(statement, table.c.id, row_ids((x.id for x in fresh), kind))
    return AnnotationChanges(fresh, [replace(each, stale=True, updated_at=now) for each in fresh])


async def toggle_superseded(tx: Transaction, locked: Sequence[Annotation]) -> AnnotationChanges:
    """Keeps `updated_at`, which says which of several people answered last."""
    for kind, table in tables.items():
        statement = update(table).values(stale=~table.c.stale)
        await tx.execute_among(statement, table.c.id, row_ids((x.id for x in locked), kind))
    return AnnotationChanges(list(locked), [replace(x, stale=not x.stale) for x in locked])


async def lock_posted(
    tx: Transaction, targets: Collection[Target], names: Collection[str]
) -> list[Annotation]:
    """The posted annotations with these names on targets with these keys, in any project."""
    await _lock_feedback(tx)
    found = []
    for kind, table in tables.items():
        is_posted = func.coalesce(table.c.verdict_key, "") == ""  # So the target's index is used.
        query = select(table).where(table.c.name.in_(names), is_posted).order_by(table.c.id)
        keys = (each.key for each in targets if each.type == kind)
        rows = await tx.rows_among(query.with_for_update(), table.c.target_key, keys)
        found += [annotation_of(kind, row) for row in rows]
    return found


async def remove(tx: Transaction, stored: Sequence[Annotation]) -> AnnotationChanges:
    for kind, table in tables.items():
        await tx.execute_among(delete(table), table.c.id, row_ids((x.id for x in stored), kind))
    return AnnotationChanges(removed=list(stored))


async def _lock_feedback(tx: Transaction) -> None:
    if tx.is_postgres:  # A row that is not there yet cannot be locked.
        await tx.execute(select(func.pg_advisory_xact_lock(_FEEDBACK_LOCK)))


async def _lock_verdicts(tx: Transaction, keys: Collection[str]) -> list[Annotation]:
    """Looks in all three tables, since an edit of `annotate` may have moved the annotations.

    It takes one statement if there are none, which is the usual case.
    """
    hits = await _VERDICTS.among(tx, keys)
    return await by_ids(tx, [f"{kind}-{row_id}" for kind, row_id, _ in hits], lock=True)


async def _lock_by_identity(tx: Transaction, annotations: Sequence[Annotation]) -> list[Annotation]:
    wanted, found = set(map(_identity, annotations)), []
    for kind, table in tables.items():
        if ours := [each for each in annotations if each.target_type == kind]:
            query = select(table).where(table.c.name.in_({each.name for each in ours}))
            locking = query.order_by(table.c.id).with_for_update()
            rows = await tx.rows_among(locking, table.c.target_key, (x.target_key for x in ours))
            found += [annotation_of(kind, row) for row in rows]
    return [each for each in found if _identity(each) in wanted]


async def _upsert(
    tx: Transaction,
    entries: Sequence[tuple[Annotation, Sequence[object]]],
    earlier: Sequence[Annotation],
) -> list[Annotation]:
    now = utc(tx.now)
    created = {_identity(each): each.created_at for each in earlier}
    rows: dict[TargetType, list[tuple[Any, ...]]] = {}
    by_identity = {_identity(entry[0]): entry for entry in entries}
    for identity in sorted(by_identity):
        annotation, of_verdict = by_identity[identity]
        annotation.created_at, annotation.updated_at = created.get(identity, now), now
        kind = annotation.target_type
        rows.setdefault(kind, []).append((*_READERS[kind](annotation), identity[0], *of_verdict))
    for kind in sorted(rows):
        await _ROWS[kind].upsert(tx, rows[kind], UNIQUE, created_at="{old}")
    return [annotation for annotation, _ in entries]
