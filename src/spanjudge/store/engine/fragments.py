"""The stored spans, and the index from a bare span id to its trace.

An index entry for each span would cost more than storing the span. So a batch packs its span ids,
each followed by its trace's row id, into one block for each of a few buckets, and a look-up
searches the blocks of one bucket.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.engine import traffic
from spanjudge.store.engine.traffic import TraceRow, split_ids
from spanjudge.store.schema.engine import fragments, span_blocks
from spanjudge.store.transaction import Transaction

_BUCKETS = 16


class NewFragment(NamedTuple):
    trace: TraceRow
    """The row at the revision that this fragment makes."""
    span_ids: Sequence[bytes]
    body: bytes
    size: int


class StoredFragment(NamedTuple):
    id: int
    trace_row: int
    revision: int
    span_count: int
    size: int
    catalog_revision: int


_NEW = Bulk(fragments, ("trace_row", "revision", "span_count", "size", "catalog_revision", "body"))
_NEW_BLOCKS = Bulk(span_blocks, ("bucket", "trace_row", "revision", "entries"))
_OF_TRACES = Prepared(
    lambda among: (
        select(*(fragments.c[name] for name in StoredFragment._fields))
        .where(among(fragments.c.trace_row))
        .order_by(fragments.c.trace_row, fragments.c.revision)
    )
)
_BODIES = Prepared(
    lambda among: select(fragments.c.id, fragments.c.body).where(among(fragments.c.id))
)


async def add(tx: Transaction, new: Sequence[NewFragment], catalog_revision: int) -> None:
    rows = [
        (trace.id, trace.revision, len(span_ids), size, catalog_revision, body)
        for trace, span_ids, body, size in new
    ]
    await _NEW.insert(tx, rows)
    await _NEW_BLOCKS.insert(tx, _span_blocks(new))


def _span_blocks(new: Sequence[NewFragment]) -> list[tuple[int, int, int, bytes]]:
    buckets: list[list[bytes]] = [[] for _ in range(_BUCKETS)]
    for trace, span_ids, _, _ in new:
        trace_row = trace.id.to_bytes(8)
        for span_id in span_ids:
            buckets[span_id[-1] % _BUCKETS].append(span_id + trace_row)
    revisions = {each.trace.id: each.trace.revision for each in new}
    return [
        (bucket, first := int.from_bytes(entries[0][8:]), revisions[first], b"".join(entries))
        for bucket, entries in enumerate(buckets)
        if entries
    ]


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


async def of_traces(tx: Transaction, trace_rows: Iterable[int]) -> dict[int, list[StoredFragment]]:
    """Lists each trace's fragments in the order of their revisions, and reads no span."""
    by_trace: dict[int, list[StoredFragment]] = {}
    for row in await _OF_TRACES.among(tx, trace_rows):
        by_trace.setdefault(row.trace_row, []).append(StoredFragment(*row))
    return by_trace


async def bodies(tx: Transaction, ids: Iterable[int]) -> dict[int, bytes]:
    return dict(await _BODIES.among(tx, ids))
