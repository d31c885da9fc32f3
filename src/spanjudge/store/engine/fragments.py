"""Finds and reads the fragments of traces.

A trace's row has a pointer to each of its fragments: six varints, in the order of `Pointer`. Only
this module knows that layout. Before there were segments, a fragment had a row of its own in the
table `fragments`. Such a row is read as a segment of one fragment, under the negative of its id.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select

from spanjudge.otlp.fragments import SEGMENT_BYTES, decompress_segment, decompressed_size
from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.engine import segments
from spanjudge.store.schema.engine import fragments, traces
from spanjudge.store.transaction import Transaction

logger = logging.getLogger(__name__)

FragmentId = tuple[int, int]
"""The trace's row and the revision. They stay the same when a segment is rewritten."""
Pointer = tuple[int, int, int, int, int, int]
"""The fields of a `StoredFragment`, after the first."""

_SEGMENTS_AT_ONCE = 16
_THREAD_BYTES = 4 * SEGMENT_BYTES


class StoredFragment(NamedTuple):
    trace_row: int
    revision: int
    span_count: int
    size: int
    """Before compression, as `offset` is."""
    catalog_revision: int
    """Says which attachments saw its spans."""
    segment: int
    offset: int

    @property
    def id(self) -> FragmentId:
        return self[:2]


_POINTERS = Prepared(
    lambda among: select(*traces.c["id", "revision", "fragments"]).where(among(traces.c.id))
)
_NEW_POINTERS = Bulk(traces, ("id", "fragments"))
_OWN_ROWS = Prepared(
    lambda among: (
        select(*fragments.c[(*StoredFragment._fields[:5], "id")])
        .where(among(fragments.c.trace_row))
        .order_by(fragments.c.trace_row, fragments.c.revision)
    )
)
_OWN_BODIES = Prepared(
    lambda among: select(fragments.c.id, fragments.c.body).where(among(fragments.c.id))
)


def pack_pointer(pointer: Pointer) -> bytes:
    packed = bytearray()
    for number in pointer:
        rest = number
        while rest > 0x7F:
            packed.append(rest & 0x7F | 0x80)
            rest >>= 7
        packed.append(rest)
    return bytes(packed)


def unpack_pointers(trace_row: int, packed: bytes | None) -> list[StoredFragment]:
    numbers = []
    number = shift = 0
    for byte in packed or b"":
        if byte > 0x7F:
            number |= (byte & 0x7F) << shift
            shift += 7
        else:
            numbers.append(number | byte << shift)
            number = shift = 0
    return [StoredFragment(trace_row, *numbers[at : at + 6]) for at in range(0, len(numbers), 6)]


async def save_pointers(tx: Transaction, packed: Mapping[int, bytes]) -> None:
    """Takes them by the ids of rows that this transaction has locked."""
    await _NEW_POINTERS.update(tx, list(packed.items()))


async def of_traces(tx: Transaction, trace_rows: Iterable[int]) -> dict[int, list[StoredFragment]]:
    """Lists each trace's fragments in the order of their revisions, and reads no span."""
    rows = await _POINTERS.among(tx, trace_rows)
    pointed = {row.id: unpack_pointers(row.id, row.fragments) for row in rows if row.fragments}
    with_more = (row.id for row in rows if len(pointed.get(row.id, ())) < row.revision)
    by_trace: dict[int, list[StoredFragment]] = {}
    for row in await _OWN_ROWS.among(tx, with_more):
        by_trace.setdefault(row.trace_row, []).append(StoredFragment._make((*row[:5], -row.id, 0)))
    for trace_row, own in pointed.items():
        by_trace.setdefault(trace_row, []).extend(own)
    return by_trace


async def bodies(tx: Transaction, wanted: Iterable[StoredFragment]) -> dict[FragmentId, bytes]:
    """Returns them decompressed, without those that have expired, been erased or are damaged.

    A segment may be rewritten at any time, so a fragment that is not where it was is sought again.
    """
    found: dict[FragmentId, bytes] = {}
    left = set(wanted)
    while left:
        found |= await _read(tx, left)
        missing = {each.id for each in left} - found.keys()
        stored = await of_traces(tx, (trace_row for trace_row, _ in missing))
        left = {each for own in stored.values() for each in own if each.id in missing} - left
    return found


async def _read(tx: Transaction, wanted: Iterable[StoredFragment]) -> dict[FragmentId, bytes]:
    """Opens each segment once, and keeps only what is wanted of it."""
    by_segment: dict[int, list[StoredFragment]] = {}
    for each in wanted:
        by_segment.setdefault(each.segment, []).append(each)
    ids, found = sorted(by_segment), dict[FragmentId, bytes]()
    for start in range(0, len(ids), _SEGMENTS_AT_ONCE):
        if start:
            await asyncio.sleep(0)  # SQLite's look-ups by key do not yield.
        some = ids[start : start + _SEGMENTS_AT_ONCE]
        packed = await segments.bodies(tx, (x for x in some if x > 0))
        packed |= {-x.id: x.body for x in await _OWN_BODIES.among(tx, (-x for x in some if x < 0))}
        if sum(map(decompressed_size, packed.values())) > _THREAD_BYTES:
            found |= await asyncio.to_thread(_cut_out, packed, by_segment)
        else:
            found |= _cut_out(packed, by_segment)
    return found


def _cut_out(
    packed: Mapping[int, bytes], by_segment: Mapping[int, Sequence[StoredFragment]]
) -> dict[FragmentId, bytes]:
    found: dict[FragmentId, bytes] = {}
    for segment, body in packed.items():
        if (plain := decompress_segment(body)) is None:
            logger.error("segment %d is damaged, so its traces read as if expired", segment)
            continue
        found |= {x.id: plain[x.offset : x.offset + x.size] for x in by_segment[segment]}
    return found
