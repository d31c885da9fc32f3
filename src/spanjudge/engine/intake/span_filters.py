"""Runs the filters of spans that are decided on arrival, before intake's transaction."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cache

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.config import Topology
from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.targets.choosing import Sampler, filter_decision
from spanjudge.extraction import SpanPayload
from spanjudge.otlp.spans import RawSpan
from spanjudge.runtime.slices import in_slices

LARGE_TRACE_SPANS = 200

_Trace = tuple[Delivery, str, bytes, Sequence[RawSpan]]


async def filter_spans(
    deliveries: Sequence[Delivery], catalog: CatalogSnapshot, topology: Topology, threads: Executor
) -> None:
    """Fills in `decisions`, unless this revision of the catalog has done so already."""

    @cache
    def with_filters(project: str) -> list[Attachment]:
        attached = catalog.attached_to(project, "span").attachments
        return [x for x in attached if x.spec.enabled and x.filter and not x.waits_for_trace]

    def decide(trace: _Trace) -> None:
        delivery, project, trace_id, spans = trace
        sampler, keys = Sampler(trace_id.hex()), topology.of_project(project).session_keys
        if attachments := [each for each in with_filters(project) if sampler.is_in(each)]:
            for span in spans:
                payload = SpanPayload(span, keys)  # Decoded once, for all attachments.
                for each in attachments:
                    delivery.decisions[each.id, span] = filter_decision(each, payload)

    to_filter = [each for each in deliveries if each.filtered_at != catalog.revision]
    traces = [
        (delivery, project, trace_id, spans)
        for delivery in to_filter
        for (project, trace_id), spans in delivery.split.traces.items()
        if with_filters(project)
    ]
    await in_slices(decide, traces, lambda trace: len(trace[3]) > LARGE_TRACE_SPANS, threads)
    for delivery in to_filter:
        delivery.filtered_at = catalog.revision
