"""The index from a bare span id to its trace.

An index entry for each span would cost more than storing the span. So a batch packs its span ids,
each followed by its trace's row id, into one block for each of a few buckets, and a look-up
searches the blocks of one bucket.
"""

from collections.abc import Sequence

from sqlalchemy import func, select

from spanjudge.store.compiled import Bulk
from spanjudge.store.engine import traffic
from spanjudge.store.engine.traffic import TraceRow, split_ids
from spanjudge.store.schema.engine import span_blocks
from spanjudge.store.transaction import Transaction

_BUCKETS = 16
_NEW = Bulk(span_blocks, ("bucket", "trace_row", "revision", "entries"))


async def add(tx: Transaction, new: Sequence[tuple[TraceRow, Sequence[bytes]]]) -> None:
    """Takes saved rows, each with the ids of the spans that its latest revision brought."""
    buckets: list[list[bytes]] = [[] for _ in range(_BUCKETS)]
    for trace, span_ids in new:
        trace_row = trace.id.to_bytes(8)
        for span_id in span_ids:
            buckets[span_id[-1] % _BUCKETS].append(span_id + trace_row)
    revisions = {trace.id: trace.revision for trace, _ in new}
    blocks = [
        (bucket, first := int.from_bytes(entries[0][8:]), revisions[first], b"".join(entries))
        for bucket, entries in enumerate(buckets)
        if entries
    ]
    await _NEW.insert(tx, blocks)


async def traces_with_span(tx: Transaction, span_id: bytes) -> list[TraceRow]:
    """There may be several, since a span id need only be unique within its trace."""
    column = span_blocks.c
    search = func.pg_catalog.position if tx.is_postgres else func.instr
    query = select(column.entries).where(
        column.bucket == span_id[-1] % _BUCKETS, search(column.entries, span_id) > 0
    )
    trace_rows = set()
    for (entries,) in await tx.rows(query):
        words = split_ids(entries)
        pairs = zip(words[::2], words[1::2], strict=True)
        trace_rows |= {int.from_bytes(row) for known_id, row in pairs if known_id == span_id}
    return await traffic.load(tx, TraceRow, sorted(trace_rows))
