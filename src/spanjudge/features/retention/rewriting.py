"""Rewrites segments: to be rid of what has expired or been erased, and to merge small ones.

Spans are read and compressed before the transaction, which then checks that no trace's pointers
have changed. A crash leaves the old segments, and processes that rewrite the same ones at once
only waste work.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from spanjudge.otlp.fragments import SEGMENT_BYTES, decompress_segment, pack_segments
from spanjudge.store import Database, ObjectStoreError, Transaction, secure_delete
from spanjudge.store.engine import fragments, segments, traffic
from spanjudge.store.engine.fragments import FragmentId, StoredFragment
from spanjudge.store.engine.segments import NewSegment, Segment
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features import retention

MOST_BYTES = 16 * SEGMENT_BYTES
MOST_FRAGMENTS = 1000
"""With `MOST_BYTES`, how much one transaction rewrites."""

_STALE_PER_READ = 100


class LiveTrace(NamedTuple):
    row: TraceRow
    stored: list[StoredFragment]
    """All of its fragments that are in segments, not only in those being rewritten."""


async def purge_stale(database: Database) -> None:
    """Returns once no segment holds spans that have expired or been erased.

    Those that hold nothing else go first, since they need not be read. One that the object store
    cannot give holds up no other, and its error is raised at the end.
    """
    unreadable: dict[int, ObjectStoreError] = {}
    while True:
        found = await _remove_unused(database)
        readable = ([x for x in batch if x.id not in unreadable] for batch in found)
        if not (partly_live := list(filter(None, readable))):
            break
        for batch in partly_live:
            try:
                await rewrite(database, batch)
            except ObjectStoreError as error:
                unreadable |= dict.fromkeys(error.segments, error)
    if found:
        raise unreadable[found[0][0].id]


async def _remove_unused(database: Database) -> list[list[Segment]]:
    """Removes the stale segments that no trace points into, and returns the others in batches."""
    after_id, partly_live = 0, list[list[Segment]]()
    while True:
        async with database.read() as tx:
            if not (page := await segments.stale(tx, after_id, _STALE_PER_READ)):
                return partly_live
        after_id = page[-1].id
        for batch in batches(page):
            async with database.read() as tx:
                traces = await _live_traces(tx, batch)
            used = {each.segment for trace in traces for each in trace.stored}
            if unused := [each.id for each in batch if each.id not in used]:
                await database.write(partial(_remove, ids=unused))
            if len(unused) < len(batch):
                partly_live.append([each for each in batch if each.id in used])


def batches(found: Iterable[Segment]) -> Iterator[list[Segment]]:
    """Yields as many segments of one project as one transaction may rewrite."""
    batch: list[Segment] = []
    size = count = 0
    for each in sorted(found, key=lambda segment: (segment.project, segment.id)):
        size, count = size + each.size, count + len(each.traces)
        is_full = size > MOST_BYTES or count > MOST_FRAGMENTS
        if batch and (is_full or each.project != batch[0].project):
            yield batch
            batch, size, count = [], each.size, len(each.traces)
        batch.append(each)
    if batch:
        yield batch


async def rewrite(database: Database, old: Sequence[Segment]) -> bool:
    """Replaces segments of one project by settled ones. False means that a trace had changed."""
    old_ids = {each.id for each in old}
    async with database.read() as tx:
        traces = await _live_traces(tx, old)
        wanted = [each for trace in traces for each in trace.stored if each.segment in old_ids]
        bodies = await fragments.bodies(tx, wanted)
    if len(bodies) < len(wanted):
        await _give_up_damaged(database, {x.segment for x in wanted if x.id not in bodies})
        return False
    packing = pack_segments({x.id: bodies.pop(x.id) for x in wanted}, is_thorough=True)
    packed = await asyncio.to_thread(list, packing)
    times = {each.id: each.stored_at for each in old}
    stored_at = {each.id: times[each.segment] for each in wanted}
    trace_ids = {row.id: row.trace_id for row, _ in traces}
    new = [
        NewSegment(
            project=old[0].project,
            stored_at=min(stored_at[each] for each in sizes),
            size=sum(sizes.values()),
            is_settled=True,
            trace_ids=b"".join(dict.fromkeys(trace_ids[trace_row] for trace_row, _ in sizes)),
            body=body,
        )
        for sizes, body in packed
    ]

    async def replace(tx: Transaction) -> bool:
        if (appended := await _lock_unchanged(tx, [row for row, _ in traces])) is None:
            return False
        await _remove(tx, old_ids)
        places = _places(await segments.add(tx, new), [sizes for sizes, _ in packed])
        pointers = {row.id: _repointed(own, places) + appended[row.id] for row, own in traces}
        await fragments.save_pointers(tx, pointers)
        return True

    return await database.write(replace)


async def _give_up_damaged(database: Database, segment_ids: Iterable[int]) -> None:
    """Such a segment cannot be rewritten, and to keep it would keep its erased text too."""
    for key in segment_ids:
        async with database.read() as tx:
            body = (await segments.bodies(tx, [key])).get(key)
        if body is not None and await asyncio.to_thread(decompress_segment, body) is None:
            await database.write(partial(give_up_spans, key))


async def give_up_spans(segment_id: int, tx: Transaction) -> None:
    """Expires the traces of a segment that can never be read again."""
    found = await _live_traces(tx, await segments.by_ids(tx, [segment_id]))
    traces = await traffic.lock_again(tx, [each.row for each in found])
    keys = [(each.project, each.session_key) for each in traces if each.session_key]
    sessions = await traffic.lock(tx, SessionRow, keys)
    await retention.release_spans(tx, traces)
    await retention.mark_expired(tx, TraceRow, (each.id for each in traces))
    await retention.mark_expired(tx, SessionRow, (each.id for each in sessions.values()))


async def _live_traces(tx: Transaction, of: Sequence[Segment]) -> list[LiveTrace]:
    """Returns the traces that point into these segments, with each session's turns together."""
    ids = {each.id for each in of}
    rows = await traffic.find(tx, TraceRow, *(x for each in of for x in each.traces))
    rows.sort(key=lambda row: (row.session_key or b"", row.start_ns, row.id))
    traces = (LiveTrace(row, fragments.unpack_pointers(row.id, row.fragments)) for row in rows)
    return [trace for trace in traces if any(each.segment in ids for each in trace.stored)]


async def _lock_unchanged(tx: Transaction, rows: Sequence[TraceRow]) -> dict[int, bytes] | None:
    """Returns the pointers that each row has gained since, or None if any other has changed."""
    locked = {row.id: row.fragments or b"" for row in await traffic.lock_again(tx, rows)}
    read = {row.id: row.fragments or b"" for row in rows}
    if not all(locked.get(key, b"").startswith(packed) for key, packed in read.items()):
        return None
    return {key: locked[key][len(packed) :] for key, packed in read.items()}


def _places(
    ids: Sequence[int], contents: Sequence[Mapping[FragmentId, int]]
) -> dict[FragmentId, tuple[int, int]]:
    places = {}
    for segment_id, sizes in zip(ids, contents, strict=True):
        offset = 0
        for fragment_id, size in sizes.items():
            places[fragment_id] = (segment_id, offset)
            offset += size
    return places


def _repointed(
    stored: Iterable[StoredFragment], places: Mapping[FragmentId, tuple[int, int]]
) -> bytes:
    return b"".join(fragments.pack_pointer(x[1:5] + places.get(x.id, x[5:])) for x in stored)


async def _remove(tx: Transaction, ids: Iterable[int]) -> None:
    """Also for a merge, since a later erasure could not reach the pages that it frees."""
    await secure_delete.enable_secure_delete(tx)
    await segments.remove(tx, ids)
