"""What follows when an annotation changes? Every write goes through here, in its transaction."""

from collections.abc import Collection, Sequence

from spanjudge.catalog import Snapshot
from spanjudge.engine.annotations.publishing import publish, publish_erasure
from spanjudge.engine.annotations.rolling import roll_up
from spanjudge.store import Transaction
from spanjudge.store.engine import annotating, failures, runs
from spanjudge.store.engine.annotating import Changes
from spanjudge.store.engine.annotations import Annotation, Verdict
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.funnels import Moves, State


async def settle_verdicts(
    tx: Transaction,
    catalog: Snapshot,
    *,
    written: Sequence[Verdict] = (),
    withdrawn: Collection[str] = (),
    stale: Collection[str] = (),
    reopened: Collection[str] = (),
    failed: Sequence[Failure] = (),
) -> Changes:
    """The collections hold verdict keys. With nothing to do, it runs no statement."""
    changes = Changes()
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


async def settle_feedback(
    tx: Transaction, catalog: Snapshot, annotations: Sequence[Annotation]
) -> list[str]:
    """Gives the annotations' ids."""
    await roll_up(tx, changes := await annotating.write_feedback(tx, annotations))
    await _follow(tx, catalog, changes)
    return await annotating.ids_of(tx, annotations)


async def withdraw_feedback(tx: Transaction, catalog: Snapshot, locked: Annotation) -> None:
    await annotating.remove(tx, [locked])
    await roll_up(tx, changes := Changes([locked]))
    await _follow(tx, catalog, changes)


async def uncount(tx: Transaction, verdict_keys: Collection[str], moves: Moves) -> None:
    """Targets that will be decided anew leave the funnel, and the charts' failures."""
    standings = await runs.uncount(tx, verdict_keys)
    for attachment_id, standing in standings:
        moves.move(attachment_id, standing, None)
    if any(standing.state is State.FAILED for _, standing in standings):
        await forget_failures(tx, await failures.remove(tx, verdict_keys))


async def forget_failures(tx: Transaction, removed: Sequence[Failure]) -> None:
    """Takes what one of the `failures.remove` functions gave."""
    await roll_up(tx, Changes(), no_longer_failed=removed)


async def erase_annotations(
    tx: Transaction, catalog: Snapshot, locked: Sequence[Annotation]
) -> None:
    """They leave the charts and the sinks too."""
    await annotating.remove(tx, locked)
    await roll_up(tx, Changes(list(locked)))
    await publish_erasure(tx, catalog, locked)


async def _follow(tx: Transaction, catalog: Snapshot, changes: Changes) -> None:
    public = Changes(
        [each for each in changes.removed if not each.shadow],
        [each for each in changes.written if not each.shadow],
    )
    if public.removed or public.written:
        await publish(tx, catalog, public)
