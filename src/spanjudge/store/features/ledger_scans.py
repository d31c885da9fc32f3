"""Finding traces and sessions by a letter in their ledger, which no index covers."""

from sqlalchemy import func, select

from spanjudge.store.database import Transaction
from spanjudge.store.engine.traffic import ScheduledRow


async def id_range(tx: Transaction, kind: type[ScheduledRow]) -> range:
    lowest = await tx.value(select(func.min(kind.TABLE.c.id))) or 1
    return range(lowest, (await tx.value(select(func.max(kind.TABLE.c.id))) or 0) + 1)


async def keys_with_letter(
    tx: Transaction,
    kind: type[ScheduledRow],
    ids: range,
    entry: tuple[str, int],
    letter: str,
) -> list[bytes]:
    """Among the rows with `ids`. `entry` is a type of target and an attachment's id."""
    column, (target, attachment_id) = kind.TABLE.c, entry
    letters = column.decisions[target, str(attachment_id)].as_string()
    within = (column.id >= ids.start, column.id < ids.stop)
    query = select(column[kind.KEY]).where(*within, letters.contains(letter))
    return [row[0] for row in await tx.rows(query)]
