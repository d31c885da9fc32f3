"""The status of the object store, as the processes that move spans last found it."""

from dataclasses import dataclass

from spanjudge.store import ObjectStoreError, Transaction
from spanjudge.store.engine import object_folder, segment_objects
from spanjudge.store.object_store import ObjectStore


@dataclass(frozen=True)
class ObjectStoreStatus:
    url: str
    problem: str | None
    failing_seconds: float | None
    to_delete: int
    """Objects whose spans have expired, been erased or been rewritten."""


async def read_object_store(tx: Transaction, store: ObjectStore | None) -> ObjectStoreStatus | None:
    """It makes no call to the store. What this process knows to be wrong comes first."""
    folder = await object_folder.read(tx)
    if folder is None or not (store or await segment_objects.any_recorded(tx)):
        return None
    problem = (store and store.outage) or folder.problem
    try:
        folder.require(store)
    except ObjectStoreError as error:
        problem = str(error) if await segment_objects.any_recorded(tx) else problem
    failing = tx.now - (folder.failing_since or tx.now) if problem else None
    return ObjectStoreStatus(folder.url, problem, failing, await segment_objects.count_unused(tx))
