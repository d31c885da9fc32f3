"""What did an attachment decide about each span of a trace?

A span that is decided as it arrives leaves nothing in the ledger. The decision is deterministic
and the attachment's versions are kept, so it is worked out again.
"""

import asyncio
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from spanjudge.catalog import AttachmentHistory, Selector
from spanjudge.config import Topology
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.engine.targets.selection import Sampler, filter_decision
from spanjudge.extraction import SpanPayload
from spanjudge.store import Transaction
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.targets import Part
from spanjudge.store.engine.traffic import TraceRow, split_ids


class SpanRecall(NamedTuple):
    decision: Decision
    fragment: int
    """The revision of the trace that brought the span."""
    catalog_revision: int


async def recall_spans(
    tx: Transaction,
    trace: TraceRow,
    attachment_id: int,
    past: AttachmentHistory,
    topology: Topology,
    first_revision: int = 1,
) -> dict[bytes, SpanRecall]:
    """By span id, in the order of the trace's row. Spans before `first_revision` are UNSEEN."""
    letters = Decisions(trace, "span", attachment_id, FunnelDeltas()).letters
    written = dict(zip(split_ids(trace.span_ids), letters, strict=False))
    whole = trace.target()
    revisions = range(first_revision, trace.revision + 1)
    one_by_one = [whole._replace(parts=(Part(trace.id, each, each),)) for each in revisions]
    recalled = dict.fromkeys(split_ids(trace.span_ids), SpanRecall(Decision.UNSEEN, 0, 0))
    for group in await locate_fragments(tx, one_by_one, topology.limits):
        contents = await PayloadReader.read(tx, group, topology)
        recalls = [_recall(located, contents, written, past, topology) for located in group]
        await asyncio.to_thread(recalled.update, chain(*recalls))
    return recalled


def _recall(
    located: LocatedTarget,
    contents: PayloadReader,
    written: dict[bytes, str],
    past: AttachmentHistory,
    topology: Topology,
) -> Iterator[tuple[bytes, SpanRecall]]:
    target = located.target
    keys = topology.of_project(target.project).session_keys
    sampler = Sampler(target.sampling_id)
    for fragment in located.fragments:
        selector = past.in_force(fragment.catalog_revision)
        for span in contents.spans(fragment).values():
            decision = Decision(written.get(span.proto.span_id, Decision.UNSEEN))
            if decision is Decision.UNSEEN and selector and selector.takes("span"):
                decision = _decide_again(selector, sampler, SpanPayload(span, keys))
            when = (fragment.revision, fragment.catalog_revision)
            yield span.proto.span_id, SpanRecall(decision, *when)


def _decide_again(selector: Selector, sampler: Sampler, span: SpanPayload) -> Decision:
    if not sampler.is_in(selector):
        return Decision.SAMPLED_OUT
    return Decision.UNSEEN if selector.waits_for_trace else filter_decision(selector, span)
