"""The query that spares a look at spans for a key that scores already have."""

from sqlalchemy import select

from spanjudge.store.engine.rollups import DAY
from spanjudge.store.schema.engine import series_days
from spanjudge.store.transaction import Transaction


async def dimensions_scored_since(tx: Transaction, project: str, since: float) -> set[str]:
    """The dimensions that any annotation has had, from the start of that day on."""
    days = series_days.c
    query = select(days.admitted).where(days.project == project, days.day > int(since) - DAY)
    return {name for row in await tx.rows(query) for name, values in row.admitted.items() if values}
