"""Who has to hear that an annotation changed? The attachments that read it, and the sinks."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from spanjudge.catalog import CatalogSnapshot
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import outbox, revisits, withdrawals
from spanjudge.store.engine.annotating import AnnotationChanges
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.revisits import Revisit

_SENT = [each.name for each in fields(Annotation) if each.name not in ("id", "shadow")]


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
