"""Finds when each version of an application began, from the `version` dimension of its scores."""

from datetime import datetime
from typing import NamedTuple

from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine.rollups import DAY, MINUTE, OTHER, WIDTHS, round_down
from spanjudge.store.features import rollup_totals
from spanjudge.store.features.rollup_totals import RollupRange

_MEMORY_SECONDS = 30 * DAY
"""How long before a range a version must have been absent in order to be new in it."""


class Release(NamedTuple):
    at: datetime
    """The first minute in which traffic of this version has a score or a failed run."""
    version: str


async def read_releases(tx: Transaction, project: str, since: float, until: float) -> list[Release]:
    """Returns the versions that began in the range, oldest first, over all the project's series.

    A version begins once, however long it runs beside others. The project's first is no change.
    """
    wide = WIDTHS[-1]
    remembered = RollupRange(wide, round_down(since - _MEMORY_SECONDS, wide), int(until))
    earlier = await rollup_totals.first_starts(tx, project, "version", remembered)
    old = {version for version, start in earlier.items() if start + wide <= since}
    if not (starts := [start for x, start in earlier.items() if x not in old]):
        return []
    minutes = RollupRange(MINUTE, min(starts), min(max(starts) + wide, int(until)))
    found = await rollup_totals.first_starts(tx, project, "version", minutes)
    first = -1 if old else min(found.values(), default=0)
    return sorted(
        Release(utc(start), version)
        for version, start in found.items()
        if version not in (*old, OTHER) and start > first and start + MINUTE > since
    )
