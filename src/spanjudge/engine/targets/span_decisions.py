"""Reconstructs what an attachment decided about each span of a trace.

A span that is decided as it arrives stores no decision. The decision is deterministic and the
attachment's versions are kept, so explain, backfill and erasing work it out again.
"""

from typing import NamedTuple

from spanjudge.catalog import AttachmentHistory, TargetSelector
from spanjudge.config import Topology
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.kinds import SPAN
from spanjudge.engine.targets.loading import LoadedTarget, map_targets
from spanjudge.engine.targets.selection import Sampler, filter_decision
from spanjudge.extraction import SpanPayload
from spanjudge.store import Transaction
from spanjudge.store.engine.targets import Part
from spanjudge.store.engine.traffic import TraceRow, split_ids


class SpanDecision(NamedTuple):
    decision: Decision
    catalog_revision: int
    """The revision that was in force when the span was stored."""


async def reconstruct_decisions(
    tx: Transaction,
    trace: TraceRow,
    attachment_id: int,
    history: AttachmentHistory,
    topology: Topology,
    first_revision: int = 1,
) -> dict[bytes, SpanDecision]:
    """Returns them by span id, in the row's order. Spans before `first_revision` are UNSEEN."""
    stored, span_ids = Decisions(trace, SPAN, attachment_id), split_ids(trace.span_ids)
    indexes = {span_id: index for index, span_id in enumerate(span_ids)}
    keys, sampler = topology.of_project(trace.project).session_keys, Sampler(trace.public_id)
    found = dict.fromkeys(span_ids, SpanDecision(Decision.UNSEEN, 0))

    def decide(loaded: LoadedTarget) -> None:
        for fragment in loaded.fragments:
            selector = history.in_force(fragment.catalog_revision)
            for span in loaded.reader.spans(fragment).values():
                decision = stored[indexes[span.proto.span_id]]
                if decision is Decision.UNSEEN and selector and selector.is_enabled_for("span"):
                    decision = _on_arrival(selector, sampler, SpanPayload(span, keys))
                found[span.proto.span_id] = SpanDecision(decision, fragment.catalog_revision)

    revisions = range(first_revision, trace.revision + 1)
    one_by_one = [trace.target()._replace(parts=(Part(trace.id, x, x),)) for x in revisions]
    await map_targets(tx, one_by_one, topology, decide)
    return found


def _on_arrival(selector: TargetSelector, sampler: Sampler, span: SpanPayload) -> Decision:
    if not sampler.is_in(selector):
        return Decision.SAMPLED_OUT
    return Decision.UNSEEN if selector.waits_for_trace else filter_decision(selector, span)
