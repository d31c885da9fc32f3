"""Paused attachments, which wait for someone to fix an API key, a model's name or a quota."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, select, update

from spanjudge.store.columns import utc
from spanjudge.store.compiled import Prepared
from spanjudge.store.schema.engine import pauses
from spanjudge.store.transaction import Transaction

RETRY_SECONDS = 15

column = pauses.c
_ALL = Prepared(lambda _: select(pauses))


class Pause(NamedTuple):
    reason: str
    since: datetime
    retry_at: float


async def read(tx: Transaction) -> dict[int, Pause]:
    """Returns the pauses by attachment id."""
    return {row[0]: Pause(*row[1:]) for row in await _ALL.run(tx)}


async def pause(tx: Transaction, attachment_id: int, reason: str) -> None:
    changes = {"reason": reason, "retry_at": tx.now + RETRY_SECONDS}
    first = tx.upsert(pauses).values(attachment_id=attachment_id, since=utc(tx.now), **changes)
    await tx.execute(first.on_conflict_do_update(index_elements=["attachment_id"], set_=changes))


async def take_retry(tx: Transaction, attachment_id: int) -> bool:
    """Whether the caller, alone among all runners, may now try one run."""
    due = update(pauses).where(column.attachment_id == attachment_id, column.retry_at <= tx.now)
    taken = due.values(retry_at=tx.now + RETRY_SECONDS).returning(column.attachment_id)
    return bool(await tx.rows(taken))


async def retry_all_now(tx: Transaction) -> None:
    await tx.execute(update(pauses).values(retry_at=0))


async def resume(tx: Transaction, attachment_id: int) -> None:
    await tx.execute(delete(pauses).where(column.attachment_id == attachment_id))
