"""Merges the segments that intake left small, so that they compress better and take fewer rows.

What a merge makes is settled, so it copies each span at most once.
"""

from functools import partial

from spanjudge.features.retention import rewriting
from spanjudge.store import Database
from spanjudge.store.engine import segments

POLL_SECONDS = 10
YOUNGEST_SECONDS = 30
"""Until then a segment's traces are mostly still being written and judged."""
LONGEST_WAIT_SECONDS = 300
"""How long a segment waits for enough others to fill a merge."""

_LEASE_SECONDS = 60


async def merge_segments(database: Database, *, at_once: bool = False) -> bool:
    """Makes one merge in each project that is due. Returns whether it made any.

    With `at_once`, no segment waits.
    """
    async with database.read() as tx:
        before = tx.now - (0 if at_once else YOUNGEST_SECONDS)
        overdue = tx.now - (0 if at_once else LONGEST_WAIT_SECONDS)
        backlogs = await segments.backlogs(tx, before)
    has_merged = False
    for backlog in backlogs:
        if backlog.oldest > overdue and backlog.size < rewriting.MOST_BYTES:
            continue
        # The lease on a project's first segment stands for the project.
        lease = partial(segments.lease, segment_id=backlog.first_id, seconds=_LEASE_SECONDS)
        if not await database.write(lease):
            continue
        async with database.read() as tx:
            waiting = await segments.unsettled(
                tx, backlog.project, before, rewriting.MOST_FRAGMENTS
            )
        if batch := next(rewriting.batches(waiting), None):
            has_merged |= await rewriting.rewrite(database, batch)
    return has_merged
