"""Makes this database the owner of the objects at `spans_url`, after a restore or a move."""

import asyncio
from collections.abc import Sequence
from functools import partial

from spanjudge.features.retention.ownership import read_marker
from spanjudge.features.retention.rewriting import give_up_spans
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import object_folder, segment_objects
from spanjudge.store.engine.object_folder import ObjectFolder
from spanjudge.store.object_store import ObjectStore

_ROWS_PER_READ = 1000
_CHECKS_AT_ONCE = 16
_GENERATIONS_AHEAD = 1000
"""So that the former owner, if it still runs, cannot catch up by chance."""


async def adopt_objects(context: Context, *, forget_missing: bool) -> int:
    """Returns how many objects were missing. Their traces are then as if they had expired."""
    database, store = context.database, context.objects
    async with database.read() as tx:
        folder, has_objects = await object_folder.read(tx), await segment_objects.any_recorded(tx)
    if store is None:
        raise InvalidRequestError("the topology has no spans_url")
    if folder is None or not has_objects:
        raise InvalidRequestError(f"{database.name} has moved no spans, so it has none to adopt")
    missing = await _missing_segments(database, store, folder)
    if missing and not forget_missing:
        raise InvalidRequestError(
            f"{store.url}/{folder.name} lacks {len(missing):,} of this database's objects, so "
            "nothing was changed; put them there, or give up their spans with --forget-missing"
        )
    generation = max(await read_marker(store, folder) or 0, folder.generation) + _GENERATIONS_AHEAD

    async def adopt(tx: Transaction) -> None:
        identity = await object_folder.database_identity(tx)
        own = {"url": store.url, "database_identity": identity, "generation": generation}
        await object_folder.change(tx, **own, advanced_at=tx.now, problem=None, failing_since=None)

    await database.write(adopt)
    await store.put(folder.marker, b"%d" % generation)
    for segment_id in missing:
        await database.write(partial(give_up_spans, segment_id))
    return len(missing)


async def _missing_segments(
    database: Database, store: ObjectStore, folder: ObjectFolder
) -> Sequence[int]:
    listed = {path async for page in store.names(folder.name) for path in page}
    missing: list[int] = []
    after = 0
    while True:
        async with database.read() as tx:
            if not (page := await segment_objects.live(tx, after, _ROWS_PER_READ)):
                return missing
        after = page[-1].segment
        unlisted = [each for each in page if folder.path_of(each.name) not in listed]
        # A running server may have moved them since the listing.
        for start in range(0, len(unlisted), _CHECKS_AT_ONCE):
            some = unlisted[start : start + _CHECKS_AT_ONCE]
            bodies = await asyncio.gather(*(store.get(folder.path_of(x.name)) for x in some))
            missing += (x.segment for x, body in zip(some, bodies, strict=True) if body is None)
