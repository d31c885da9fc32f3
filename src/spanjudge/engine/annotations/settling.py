"""What follows when an annotation changes? Every write goes through here, in its transaction."""

from collections.abc import Collection, Sequence

from spanjudge.catalog import CatalogSnapshot
from spanjudge.engine.annotations.publishing import publish, publish_erasure
from spanjudge.engine.annotations.rolling import roll_up
from spanjudge.store import Transaction
from spanjudge.store.engine import annotating, failures, runs
from spanjudge.store.engine.annotating import AnnotationChanges
from spanjudge.store.engine.annotations import Annotation, Verdict
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.funnels import FunnelDeltas, FunnelState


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
        changes += await annotating.write_verdicts(tx, written)
    if withdrawn:
        changes += await annotating.withdraw(tx, withdrawn)
    if stale:
        changes += await annotating.mark_stale(tx, stale)
    no_longer_failed = await failures.remove(tx, reopened) if reopened else []
    no_longer_failed += await failures.replace(tx, failed) if failed else []
    await roll_up(tx, changes, failed, no_longer_failed)
    await _follow(tx, catalog, changes)
    return changes


async def write_feedback(
    tx: Transaction, catalog: CatalogSnapshot, annotations: Sequence[Annotation]
) -> list[str]:
    """Gives the annotations' ids."""
    await roll_up(tx, changes := await annotating.write_feedback(tx, annotations))
    await _follow(tx, catalog, changes)
    return await annotating.ids_of(tx, annotations)


async def withdraw_feedback(tx: Transaction, catalog: CatalogSnapshot, locked: Annotation) -> None:
    await annotating.remove(tx, [locked])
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
    await annotating.remove(tx, locked)
    await roll_up(tx, AnnotationChanges(list(locked)))
    await publish_erasure(tx, catalog, locked)


async def _follow(tx: Transaction, catalog: CatalogSnapshot, changes: AnnotationChanges) -> None:
    public = AnnotationChanges(
        [each for each in changes.removed if not each.shadow],
        [each for each in changes.written if not each.shadow],
    )
    if public.removed or public.written:
        await publish(tx, catalog, public)
