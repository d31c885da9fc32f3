"""The index from a bare span id to its trace.

An index entry for each span would cost more than storing the span. So a batch sorts its spans into
a few buckets by their ids and writes one block for each, and a look-up searches only the buckets
that its id may be in. A small batch uses fewer buckets, since a row costs as much as ten entries.

An entry has a checksum of the span's id and the low half of its trace's row id, four bytes each.
The high half is that of the block's `trace_row`. Blocks that were stored before there were
segments are in the buckets below 16, and their entries have both ids whole.
"""

from collections.abc import Iterator, Sequence
from struct import Struct
from typing import Any
from zlib import crc32

from sqlalchemy import func, select, union_all

from spanjudge.store.compiled import Bulk
from spanjudge.store.engine import traffic
from spanjudge.store.engine.traffic import TraceRow, split_ids
from spanjudge.store.schema.engine import span_blocks
from spanjudge.store.transaction import Transaction

_WHOLE_BUCKETS = 16
_BUCKET_COUNTS = (64, 16, 4, 1)
_LEAST_ENTRIES = 24
"""How many a block should have on average."""
_ENTRY, _WHOLE_ENTRY = Struct(">II"), Struct(">8sQ")
_LOW_HALF = 2**32 - 1
_NEW = Bulk(span_blocks, ("bucket", "trace_row", "revision", "entries"))


def _first_bucket(count: int) -> int:
    """Each count has buckets of its own."""
    return _WHOLE_BUCKETS + count


async def add(tx: Transaction, new: Sequence[tuple[TraceRow, Sequence[bytes]]]) -> None:
    """Takes saved rows, each with the ids of the spans that its latest revision brought."""
    for high_half in {trace.id >> 32 for trace, _ in new}:
        await _NEW.insert(tx, _blocks([each for each in new if each[0].id >> 32 == high_half]))


def _blocks(new: Sequence[tuple[TraceRow, Sequence[bytes]]]) -> list[tuple[int, int, int, bytes]]:
    spans = sum(len(span_ids) for _, span_ids in new)
    count = next((each for each in _BUCKET_COUNTS if spans >= each * _LEAST_ENTRIES), 1)
    buckets: list[list[bytes]] = [[] for _ in range(count)]
    for trace, span_ids in new:
        low_half = trace.id & _LOW_HALF
        for checksum in map(crc32, span_ids):
            buckets[checksum % count].append(_ENTRY.pack(checksum, low_half))
    first = new[0][0]
    return [
        (bucket, first.id, first.revision, b"".join(entries))
        for bucket, entries in enumerate(buckets, _first_bucket(count))
        if entries
    ]


def entries_of(block: Any) -> Iterator[tuple[int, int]]:
    """Yields the checksum and the trace's row id of each span in a row of `span_blocks`."""
    if block.bucket < _WHOLE_BUCKETS:
        return ((crc32(span_id), row) for span_id, row in _WHOLE_ENTRY.iter_unpack(block.entries))
    high_half = block.trace_row & ~_LOW_HALF
    return ((checksum, high_half | low) for checksum, low in _ENTRY.iter_unpack(block.entries))


async def traces_with_span(tx: Transaction, span_id: bytes) -> list[TraceRow]:
    """There may be several, since a span id need only be unique within its trace."""
    column, wanted = span_blocks.c, crc32(span_id)
    search = func.pg_catalog.position if tx.is_postgres else func.instr
    buckets = [_first_bucket(count) + wanted % count for count in _BUCKET_COUNTS]
    whole_bucket = span_id[-1] % _WHOLE_BUCKETS
    query = union_all(
        *(
            select(span_blocks).where(column.bucket.in_(own), search(column.entries, sought) > 0)
            for own, sought in ((buckets, wanted.to_bytes(4)), ([whole_bucket], span_id))
        )
    )
    entries = (entry for block in await tx.rows(query) for entry in entries_of(block))
    trace_rows = sorted({trace_row for checksum, trace_row in entries if checksum == wanted})
    candidates = await traffic.load(tx, TraceRow, trace_rows)
    return [each for each in candidates if span_id in split_ids(each.span_ids)]
