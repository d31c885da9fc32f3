"""Writes and removes annotations, with all that depends on them, in the caller's transaction.

A change goes to the rollups that charts and alerts read, to the attachments that read the
annotation, and to the sinks' outbox. They commit together, so a crash leaves all of them or none.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any

from spanjudge.catalog import CatalogSnapshot
from spanjudge.engine.annotations.rollups import roll_up
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import (
    annotation_writes,
    failures,
    inline_runs,
    outbox,
    revisits,
    runs,
    withdrawals,
)
from spanjudge.store.engine.annotation_writes import AnnotationChanges
from spanjudge.store.engine.annotations import Annotation, Verdict
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.funnels import FunnelDeltas, FunnelState
from spanjudge.store.engine.revisits import Revisit

_MESSAGE_FIELDS = [each.name for each in fields(Annotation) if each.name not in ("id", "shadow")]

_identity = attrgetter("project", "target_key", "name", "identifier")
_content = attrgetter("label", "score", "explanation", "annotator_kind", "stale", "metadata")


async def write_verdicts(
    tx: Transaction,
    catalog: CatalogSnapshot,
    *,
    written: Sequence[Verdict] = (),
    withdrawn: Collection[str] = (),
    stale: Collection[str] = (),
    reopened: Collection[str] = (),
    failed: Sequence[Failure] = (),
    holds_traces: bool = False,
) -> None:
    """Stores new verdicts and failures. With nothing to do, it runs no statement.

    `withdrawn`, `stale` and `reopened` hold verdict keys. A reopened target will be judged again,
    so it no longer counts as failed. `holds_traces` says that the caller has locked the trace of
    each span that is annotated, so that it need not wait for others who write the same series.
    """
    changes = AnnotationChanges()
    if written:
        changes += await annotation_writes.write_verdicts(tx, written)
    if withdrawn:
        changes += await annotation_writes.withdraw(tx, withdrawn)
    if stale:
        changes += await annotation_writes.mark_stale(tx, stale)
    reopened = [*reopened, *failures.of_criteria(changes.removed)]
    failed = [*failed, *failures.of_criteria(changes.written).values()]
    no_longer_failed = await failures.remove(tx, reopened) if reopened else []
    no_longer_failed += await failures.replace(tx, failed) if failed else []
    await roll_up(tx, changes, failed, no_longer_failed, holds_traces=holds_traces)
    await _publish(tx, catalog, changes)


async def write_feedback(
    tx: Transaction, catalog: CatalogSnapshot, annotations: Sequence[Annotation]
) -> list[str]:
    """Stores posted annotations, and returns their ids."""
    changes = await annotation_writes.write_feedback(tx, annotations)
    await roll_up(tx, changes)
    await _publish(tx, catalog, changes)
    ids = {_identity(each): each.id for each in changes.written}
    return [ids[_identity(each)] for each in annotations]


async def withdraw_feedback(tx: Transaction, catalog: CatalogSnapshot, locked: Annotation) -> None:
    """Removes a posted annotation whose row the caller has locked."""
    changes = await annotation_writes.remove(tx, [locked])
    await roll_up(tx, changes)
    await _publish(tx, catalog, changes)


async def toggle_superseded(
    tx: Transaction, catalog: CatalogSnapshot, locked: Sequence[Annotation]
) -> None:
    """Takes each posted annotation out of the charts, or puts it back if it was superseded."""
    changes = await annotation_writes.toggle_superseded(tx, locked)
    await roll_up(tx, changes)
    await _publish(tx, catalog, changes)


async def erase_annotations(
    tx: Transaction, catalog: CatalogSnapshot, locked: Sequence[Annotation]
) -> None:
    """Removes locked annotations. Sinks learn which are gone, and nothing of what they said."""
    await roll_up(tx, await annotation_writes.remove(tx, locked))
    if catalog.sink_ids:
        erased = (_redacted(each) for each in locked if not each.shadow)
        await outbox.add(tx, catalog.sink_ids, (_message(outbox.ERASED, x, tx.now) for x in erased))


async def remove_from_funnels(
    tx: Transaction, verdict_keys: Collection[str], deltas: FunnelDeltas
) -> None:
    """Takes targets that will be decided again out of their funnels and the charts' failures."""
    if await uncount_runs(tx, verdict_keys, deltas):
        await subtract_failures(tx, await failures.remove(tx, verdict_keys))


async def uncount_runs(
    tx: Transaction, verdict_keys: Collection[str], deltas: FunnelDeltas
) -> bool:
    """Takes targets out of their funnels only. Returns whether any of them counted as failed."""
    await inline_runs.store_for_verdicts(tx, verdict_keys)
    counted = await runs.uncount(tx, verdict_keys)
    for attachment_id, bucket in counted:
        deltas.move(attachment_id, bucket, None)
    return any(bucket.state is FunnelState.FAILED for _, bucket in counted)


async def subtract_failures(tx: Transaction, removed: Sequence[Failure]) -> None:
    """Subtracts from the rollups the failures that a `failures.remove` function has returned."""
    await roll_up(tx, AnnotationChanges(), no_longer_failed=removed)


async def _publish(tx: Transaction, catalog: CatalogSnapshot, changes: AnnotationChanges) -> None:
    """Queues each change for the attachments that read the annotation, and for the sinks."""
    if not (catalog.annotation_readers or catalog.sink_ids) or not (
        events := list(_events(changes))
    ):
        return
    await revisits.queue(tx, (each for _, x in events for each in _revisits(catalog, x)))
    if catalog.sink_ids:
        await outbox.add(tx, catalog.sink_ids, (_message(*each, tx.now) for each in events))
        # Kept so that the sinks can still be told if the target is erased later.
        gone = (_message(kind, _redacted(x), tx.now) for kind, x in events if kind == "withdrawn")
        await withdrawals.add(tx, {subject: body["annotation"] for subject, body in gone})


def _events(changes: AnnotationChanges) -> Iterator[tuple[str, Annotation]]:
    """Names each change. Shadow annotations, and rewrites with the same content, are left out."""
    public = AnnotationChanges(
        removed=[each for each in changes.removed if not each.shadow],
        written=[each for each in changes.written if not each.shadow],
    )
    replaced = {_identity(each): each for each in public.removed}
    for each in public.written:
        earlier = replaced.get(_identity(each))
        if earlier is None or _content(earlier) != _content(each):
            yield "stale" if each.stale else "updated" if earlier else "created", each
    for each in public.withdrawn:
        yield "withdrawn", each


def _revisits(catalog: CatalogSnapshot, annotation: Annotation) -> Iterator[Revisit]:
    """Asks each attachment that reads the annotation to decide on its target again."""
    scope = (annotation.project, annotation.target_type)
    ids = (annotation.trace_id, annotation.span_id, annotation.session_id)
    for attachment_id in catalog.annotation_readers.get((*scope, annotation.name), ()):
        yield Revisit(attachment_id, *scope, *ids, not annotation.is_verdict)


def _message(event: str, annotation: Annotation, now: float) -> tuple[bytes, Any]:
    """Returns the subject and body of a message for the sinks."""
    sent = {name: getattr(annotation, name) for name in _MESSAGE_FIELDS}
    body = {"event": event, "time": utc(now), "annotation": sent}
    return outbox.subject_of(*_identity(annotation)), body


def _redacted(annotation: Annotation) -> Annotation:
    said: dict[str, Any] = {"label": None, "score": None, "explanation": None, "metadata": {}}
    return replace(annotation, **said, user_id=None, dimensions={}, author=None)
