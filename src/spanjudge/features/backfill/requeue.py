"""Judging the targets that were skipped because their attachment was disabled while they waited."""

from collections.abc import Sequence
from functools import partial

from spanjudge.catalog import Attachment
from spanjudge.engine.targets.decisions import INACTIVE_REASON, Decision, Decisions
from spanjudge.features.backfill.backfill import Backfiller, NotRunnableError
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction, catalog
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine import funnels, traffic
from spanjudge.store.engine.funnels import Funnel, FunnelDeltas, FunnelState
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.traffic import ScheduledRow, SessionRow, TraceRow
from spanjudge.store.features import ledger_scans

_OFFERED_SECONDS = 7 * 86_400
_ROWS_PER_READ = 20_000
_ROWS_PER_WRITE = 250


async def count_to_offer(tx: Transaction, attachment: Attachment, funnel: Funnel) -> int:
    """For a week after it is enabled again. A change of target skips too, but for good."""
    spec, count = attachment.spec, funnel.reasons[FunnelState.SKIPPED].get(INACTIVE_REASON, 0)
    if not (count and spec.enabled):
        return 0
    for version in await catalog.history(tx, EntryKey("attachment", spec.project, spec.name)):
        if not version.definition or version.definition["target"] != spec.target:
            break
        if not version.definition.get("enabled", True):
            return count
        if tx.now - version.saved_at.timestamp() > _OFFERED_SECONDS:
            break
    return 0


async def resume_skipped(context: Context, project: str, name: str) -> int:
    """Gives how many wait again, as live work. Raises UnknownEntryError and NotRunnableError.

    Each transaction takes some of them, so after a crash a second call takes the rest.
    """
    database = context.database
    async with database.read() as tx:
        attachment = (await context.catalog.current(tx)).named(project, name)
        funnel = (await funnels.read(tx)).get(attachment.id, Funnel())
        kind: type[ScheduledRow] = SessionRow if attachment.spec.target == "session" else TraceRow
        ids = await ledger_scans.id_range(tx, kind)
    if not attachment.spec.enabled:
        raise NotRunnableError(f"{project}/{name} is disabled; enable it first")
    skipped = funnel.reasons[FunnelState.SKIPPED].get(INACTIVE_REASON, 0)
    if not skipped:
        return 0
    resumed = await Backfiller(context).requeue(
        attachment.id, RunStatus.SKIPPED, target_type=attachment.spec.target, reason=INACTIVE_REASON
    )

    entry = (attachment.spec.target, attachment.id)
    while resumed < skipped and ids:  # Newest first, so it mostly ends at once.
        ids, some = ids[:-_ROWS_PER_READ], ids[-_ROWS_PER_READ:]
        async with database.read() as tx:
            keys = await ledger_scans.keys_with_letter(tx, kind, some, entry, Decision.INACTIVE)
        for start in range(0, len(keys), _ROWS_PER_WRITE):
            batch = keys[start : start + _ROWS_PER_WRITE]
            resumed += await database.write(partial(_make_wait, attachment, kind, batch))
    context.scheduler.targets_due.set()
    return resumed


async def _make_wait(
    attachment: Attachment, kind: type[ScheduledRow], keys: Sequence[bytes], tx: Transaction
) -> int:
    """These had no run yet, so readiness has still to sample and filter them."""
    locked = await traffic.lock(tx, kind, ((attachment.spec.project, key) for key in keys))
    count, moves = 0, FunnelDeltas()
    for row in locked.values():
        entry = Decisions(row, attachment.spec.target, attachment.id, moves)
        if Decision.INACTIVE in entry.letters:
            count += entry.letters.count(Decision.INACTIVE)
            entry.write(
                entry.letters.replace(Decision.INACTIVE, Decision.WAITING), row.last_arrival
            )
            row.due_at = 0
    await traffic.save_decisions(tx, list(locked.values()))
    await funnels.apply(tx, moves)
    return count
