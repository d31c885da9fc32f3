"""How far has a backfill got?"""

from dataclasses import dataclass
from datetime import datetime

from spanjudge.features.lookup import UnknownIdError
from spanjudge.store import Database, Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import pauses
from spanjudge.store.features import backfills
from spanjudge.store.features.backfills import Backfill, BackfillStage


@dataclass(frozen=True)
class BackfillProgress:
    id: int
    status: BackfillStage
    since: datetime
    until: datetime
    traces: int
    """How many began in the range."""
    scanned: int
    runs: dict[str, int]
    """By status."""
    cost: float | None
    waiting_for: str | None
    created_at: datetime
    finished_at: datetime | None


async def progress_of(tx: Transaction, backfill: Backfill) -> BackfillProgress:
    counts, cost = await backfills.outcomes(tx, backfill.id)
    reasons = [run.reason for run in await backfills.open_runs(tx, backfill) if run.reason]
    if backfill.status is BackfillStage.RUNNING and (
        pause := (await pauses.read(tx)).get(backfill.attachment_id)
    ):
        reasons.insert(0, f"the attachment is paused: {pause.reason}")
    return BackfillProgress(
        backfill.id,
        backfill.status,
        utc(backfill.since_ns / 1e9),
        utc(backfill.until_ns / 1e9),
        max(backfill.traces, backfill.scanned),
        backfill.scanned,
        {status.value: count for status, count in counts.items()},
        cost,
        reasons[0] if reasons else None,
        backfill.created_at,
        backfill.finished_at,
    )


async def read_progress(database: Database, backfill_id: int) -> BackfillProgress:
    async with database.read() as tx:
        for backfill in await backfills.newest(tx, id=backfill_id):
            return await progress_of(tx, backfill)
    raise UnknownIdError(f"there is no backfill {backfill_id}")
