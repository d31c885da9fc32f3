"""Reads the user, version, service and environment of traces that an earlier release stored."""

import asyncio
import logging
import time
from dataclasses import replace
from functools import partial

from spanjudge.conventions import dimensions_of_trace
from spanjudge.engine.intake.assembly import add_dimensions
from spanjudge.engine.targets.loading import LoadedTarget, map_targets
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import traffic, users
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.features.users import lacking_dimensions, save_dimensions

logger = logging.getLogger(__name__)

POLL_SECONDS = 60

_TRACES_PER_STEP = 200


async def index_older_traces(context: Context) -> bool:
    """Reads some of them, the newest first. Returns whether there were any."""
    async with context.database.read() as tx:
        rows = await traffic.load(tx, TraceRow, await lacking_dimensions(tx, _TRACES_PER_STEP))

        def read(loaded: LoadedTarget) -> TraceRow:
            row = replace(rows[loaded.index], lacks_dimensions=False)
            try:
                if loaded.fragments:
                    spans = [span.raw for span in loaded.payload()["spans"]]
                    add_dimensions(row, dimensions_of_trace(spans))
            except Exception as error:  # One odd trace must not hold up all the older ones.
                logger.warning("reading an older trace raised %s", type(error).__name__)
            return row

        indexed = await map_targets(tx, [row.target() for row in rows], context.topology, read)
    if indexed:
        await context.database.write(partial(_save, indexed))
    return bool(indexed)


async def index_in_background(context: Context) -> bool:
    """Leaves intake at least half of the time."""
    begun = time.monotonic()
    has_more = await index_older_traces(context)
    await asyncio.sleep(time.monotonic() - begun)
    return has_more


async def _save(indexed: list[TraceRow], tx: Transaction) -> None:
    """A trace that has had new spans meanwhile is left for the next step."""
    revisions = {row.id: row.revision for row in await traffic.lock_again(tx, indexed)}
    unchanged = [row for row in indexed if revisions.get(row.id) == row.revision]
    await save_dimensions(tx, unchanged)
    await users.add_to_annotations(tx, unchanged)
