"""What follows when an annotation changes? Every write goes through here, in its transaction."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from spanjudge.catalog import CatalogSnapshot
from spanjudge.engine.annotations.rollups import roll_up
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import annotation_writes, failures, outbox, revisits, runs, withdrawals
from spanjudge.store.engine.annotation_writes import AnnotationChanges
from spanjudge.store.engine.annotations import Annotation, Verdict
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.funnels import FunnelDeltas, FunnelState
from spanjudge.store.engine.revisits import Revisit

_SENT = [each.name for each in fields(Annotation) if each.name not in ("id", "shadow")]


async def write_verdicts(
    tx: Transaction,
    catalog: CatalogSnapshot,
    *,
    written: Sequence[Verdict] = (),
    withdrawn: Collection[str] = (),
    stale: Collection[str] = (),
    reopened: Collection[str] = (),
    failed: Sequence[Failure] = (),
) -> AnnotationChanges:
    """The collections hold verdict keys. With nothing to do, it runs no statement."""
    changes = AnnotationChanges()
    if written:
        changes += await annotation_writes.write_verdicts(tx, written)
    if withdrawn:
        changes += await annotation_writes.withdraw(tx, withdrawn)
    if stale:
        changes += await annotation_writes.mark_stale(tx, stale)
    no_longer_failed = await failures.remove(tx, reopened) if reopened else []
    no_longer_failed += await failures.replace(tx, failed) if failed else []
    await roll_up(tx, changes, failed, no_longer_failed)
    await _follow(tx, catalog, changes)
    return changes


async def write_feedback(
    tx: Transaction, catalog: CatalogSnapshot, annotations: Sequence[Annotation]
) -> list[str]:
    """Gives the annotations' ids."""
    await roll_up(tx, changes := await annotation_writes.write_feedback(tx, annotations))
    await _follow(tx, catalog, changes)
    return await annotation_writes.ids_of(tx, annotations)


async def withdraw_feedback(tx: Transaction, catalog: CatalogSnapshot, locked: Annotation) -> None:
    await annotation_writes.remove(tx, [locked])
    await roll_up(tx, changes := AnnotationChanges([locked]))
    await _follow(tx, catalog, changes)


async def uncount(tx: Transaction, verdict_keys: Collection[str], moves: FunnelDeltas) -> None:
    """Targets that will be decided anew leave the funnel, and the charts' failures."""
    standings = await runs.uncount(tx, verdict_keys)
    for attachment_id, standing in standings:
        moves.move(attachment_id, standing, None)
    if any(standing.state is FunnelState.FAILED for _, standing in standings):
        await forget_failures(tx, await failures.remove(tx, verdict_keys))


async def forget_failures(tx: Transaction, removed: Sequence[Failure]) -> None:
    """Takes what one of the `failures.remove` functions gave."""
    await roll_up(tx, AnnotationChanges(), no_longer_failed=removed)


async def erase_annotations(
    tx: Transaction, catalog: CatalogSnapshot, locked: Sequence[Annotation]
) -> None:
    """They leave the charts and the sinks too."""
    await annotation_writes.remove(tx, locked)
    await roll_up(tx, AnnotationChanges(list(locked)))
    await publish_erasure(tx, catalog, locked)


async def _follow(tx: Transaction, catalog: CatalogSnapshot, changes: AnnotationChanges) -> None:
    public = AnnotationChanges(
        [each for each in changes.removed if not each.shadow],
        [each for each in changes.written if not each.shadow],
    )
    if public.removed or public.written:
        await publish(tx, catalog, public)


async def publish(tx: Transaction, catalog: CatalogSnapshot, changes: AnnotationChanges) -> None:
    """With no such attachment and no sink, it runs no statement."""
    if not (catalog.readers or catalog.sink_ids):
        return
    events = list(_events(changes))
    await revisits.queue(tx, (each for _, x in events for each in _revisits(catalog, x)))
    if catalog.sink_ids:
        messages = (_message(event, annotation, tx.now) for event, annotation in events)
        await outbox.add(tx, catalog.sink_ids, messages)
        gone = (_message(event, _blank(x), tx.now) for event, x in events if event == "withdrawn")
        await withdrawals.add(tx, {subject: body["annotation"] for subject, body in gone})


async def publish_erasure(
    tx: Transaction, catalog: CatalogSnapshot, erased: Sequence[Annotation]
) -> None:
    """Sinks learn which annotations are gone, and nothing of what those said."""
    if catalog.sink_ids:
        blank = (_blank(each) for each in erased if not each.shadow)
        await outbox.add(tx, catalog.sink_ids, (_message(outbox.ERASED, x, tx.now) for x in blank))


def _blank(annotation: Annotation) -> Annotation:
    return replace(annotation, label=None, score=None, explanation=None, metadata={}, dimensions={})


def _events(changes: AnnotationChanges) -> Iterator[tuple[str, Annotation]]:
    """An annotation that is written again, and says the same, is no event."""
    before = {_identity(each): each for each in changes.removed}
    for each in changes.written:
        earlier = before.get(_identity(each))
        if earlier is None or _said(earlier) != _said(each):
            yield "stale" if each.stale else "updated" if earlier else "created", each
    for each in changes.withdrawn:
        yield "withdrawn", each


def _identity(annotation: Annotation) -> tuple[str, ...]:
    return annotation.project, annotation.target_key, annotation.name, annotation.identifier


def _said(each: Annotation) -> tuple[Any, ...]:
    return each.label, each.score, each.explanation, each.annotator_kind, each.stale, each.metadata


def _revisits(catalog: CatalogSnapshot, annotation: Annotation) -> Iterator[Revisit]:
    place = (annotation.project, annotation.target_type)
    ids = (annotation.trace_id, annotation.span_id, annotation.session_id)
    for attachment_id in catalog.readers.get((*place, annotation.name), ()):
        yield Revisit(attachment_id, *place, *ids, not annotation.is_verdict)


def _message(event: str, annotation: Annotation, now: float) -> tuple[bytes, Any]:
    sent = {name: getattr(annotation, name) for name in _SENT}
    body = {"event": event, "time": utc(now), "annotation": sent}
    return outbox.subject_of(*_identity(annotation)), body
