"""What was asked and answered in each case? A built-in's verdict has no explanation to show."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from spanjudge.config import Topology
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.extraction import Payload, TracePayload
from spanjudge.store import Transaction
from spanjudge.store.engine import traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import session_key
from spanjudge.store.engine.traffic import SessionRow, TraceRow

_LONGEST = 300
_SPANS_READ = 300


class Excerpt(NamedTuple):
    input: str
    output: str


async def excerpts_of(
    tx: Transaction, topology: Topology, project: str, annotations: Sequence[Annotation]
) -> dict[str, Excerpt]:
    """By annotation id, for those whose spans are still stored and are few enough to read."""
    trace_ids = (bytes.fromhex(each.trace_id) for each in annotations if each.trace_id)
    keys = (session_key(each.session_id) for each in annotations if each.session_id)
    traces = [x for x in await traffic.find(tx, TraceRow, *trace_ids) if x.project == project]
    sessions = [x for x in await traffic.find(tx, SessionRow, *keys) if x.project == project]
    targets = [row.target() for row in traces] + await traffic.session_targets(tx, sessions)
    found: dict[str, Excerpt] = {}

    def read(group: Sequence[LocatedTarget], contents: PayloadReader) -> None:
        for located in group:
            whole = contents.payload(located)
            for each in annotations:
                if (each.trace_id or each.session_id) == located.target.sampling_id:
                    payload: Payload | None = whole
                    if each.span_id and isinstance(whole, TracePayload):
                        payload = whole.span_by_id(each.span_id)
                    if payload is not None:
                        texts = ((payload[field] or "")[:_LONGEST] for field in Excerpt._fields)
                        found[each.id] = Excerpt(*texts)

    for group in await locate_fragments(tx, targets, topology.limits):
        small = [x for x in group if 0 < sum(f.span_count for f in x.fragments) <= _SPANS_READ]
        await asyncio.to_thread(read, small, await PayloadReader.read(tx, small, topology))
    return found
