"""Packs a batch's spans into segments before its transaction, and stores them within it.

Only the transaction knows which spans are repeats, erased or past a limit. Mostly none is, so all
are packed ahead, and a segment that has one too many is packed again.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from spanjudge.catalog import CatalogSnapshot
from spanjudge.config import Topology
from spanjudge.engine.intake.delivery import LARGE_TRACE_SPANS, Delivery
from spanjudge.engine.intake.keep_sampled import is_kept
from spanjudge.otlp.fragments import SEGMENT_BYTES, FragmentPacker, pack_segments
from spanjudge.otlp.spans import RawSpan
from spanjudge.runtime.batching import in_slices
from spanjudge.store import Transaction
from spanjudge.store.engine import fragments, segments, span_index, traffic
from spanjudge.store.engine.segments import NewSegment
from spanjudge.store.engine.traffic import TraceRow

TraceKey = tuple[str, bytes]

FULL_BYTES = 64 * 2**10
"""A segment that is this large when compressed would gain little from being merged."""


class NewFragment(NamedTuple):
    trace: TraceRow
    """The row at the revision that this fragment makes."""
    span_ids: Sequence[bytes]
    """Those that are new to the trace."""
    spans: Sequence[RawSpan]


class _Segment(NamedTuple):
    project: str
    sizes: dict[bytes, int]
    """Of each fragment, by its trace id."""
    body: bytes


class PackedSpans(NamedTuple):
    spans: Mapping[TraceKey, Sequence[RawSpan]]
    segments: list[_Segment]


async def pack_ahead(
    deliveries: Iterable[Delivery], catalog: CatalogSnapshot, topology: Topology, threads: Executor
) -> PackedSpans:
    """Leaves out the traces that `keep: sampled` is likely to drop."""
    spans: dict[TraceKey, list[RawSpan]] = {}
    for delivery in deliveries:
        for key, own in delivery.split.traces.items():
            spans.setdefault(key, []).extend(own)
    if any(topology.of_project(x).keep == "sampled" for x in {key[0] for key in spans}):
        spans = {key: own for key, own in spans.items() if is_kept(catalog, topology, *key, own)}
    return PackedSpans(spans, await _pack(spans, threads))


async def save_fragments(
    tx: Transaction,
    new: Sequence[NewFragment],
    packed: PackedSpans,
    catalog_revision: int,
    threads: Executor,
) -> None:
    """Saves the segments, and the rows of the traces, which then point into them."""
    by_key = {(each.trace.project, each.trace.trace_id): each for each in new}
    as_packed = {key for key, each in by_key.items() if _is_as_packed(each, packed.spans.get(key))}
    ready = [x for x in packed.segments if all((x.project, y) in as_packed for y in x.sizes)]
    done = {(each.project, trace_id) for each in ready for trace_id in each.sizes}
    ready += await _pack({key: x.spans for key, x in by_key.items() if key not in done}, threads)

    rows = [
        NewSegment(project, tx.now, sum(own.values()), len(body) >= FULL_BYTES, b"".join(own), body)
        for project, own, body in ready
    ]
    for segment_id, (project, sizes, _) in zip(await segments.add(tx, rows), ready, strict=True):
        offset = 0
        for trace_id, size in sizes.items():
            trace, span_ids, _ = by_key[project, trace_id]
            pointer = (trace.revision, len(span_ids), size, catalog_revision, segment_id, offset)
            trace.fragments = (trace.fragments or b"") + fragments.pack_pointer(pointer)
            offset += size
    await traffic.save(tx, [each.trace for each in new])
    await span_index.add(tx, [(each.trace, each.span_ids) for each in new])


def _is_as_packed(new: NewFragment, packed: Sequence[RawSpan] | None) -> bool:
    has_changed = new.trace.span_pieces and any(span.is_restored for span in new.spans)
    return new.spans == packed and not has_changed


async def _pack(spans: Mapping[TraceKey, Sequence[RawSpan]], threads: Executor) -> list[_Segment]:
    packed = await in_slices(
        FragmentPacker().pack, [*spans.values()], lambda x: len(x) > LARGE_TRACE_SPANS, threads
    )
    by_project: dict[str, dict[bytes, bytes]] = {}
    for (project, trace_id), fragment in zip(spans, packed, strict=True):
        by_project.setdefault(project, {})[trace_id] = fragment
    made = (_Segment(name, *x) for name, own in by_project.items() for x in pack_segments(own))
    if sum(map(len, packed)) <= SEGMENT_BYTES:
        return list(made)
    return await asyncio.get_running_loop().run_in_executor(threads, list, made)
