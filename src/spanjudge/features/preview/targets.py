"""Reads stored traffic as an attachment's targets, by the live steps but writing nothing."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from spanjudge.catalog import Attachment
from spanjudge.config import Topology
from spanjudge.engine.evaluation.binding import fields_of_target
from spanjudge.engine.targets.decisions import Decision
from spanjudge.engine.targets.kinds import KINDS
from spanjudge.engine.targets.loading import LoadedTarget, load_targets
from spanjudge.engine.targets.selection import Sampler, TargetAnnotations, filter_decision
from spanjudge.extraction import Payload, SpanPayload
from spanjudge.features.lookup import rows_begun_by
from spanjudge.store import Transaction
from spanjudge.store.engine import traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import TraceRow

Result = TypeVar("Result")


@dataclass(frozen=True)
class PreviewTarget:
    attachment: Attachment
    loaded: LoadedTarget
    payload: Payload
    container: Payload
    annotations: Sequence[Annotation]
    is_cut: bool
    """Whether the target's trace or session was cut to the size limit."""

    @property
    def is_sampled(self) -> bool:
        return Sampler(self.loaded.target.sampling_id).is_in(self.attachment)

    def fields(self) -> Mapping[str, Any]:
        return fields_of_target(self.attachment, self.loaded, self.payload, self.annotations)

    @cached_property
    def filter_result(self) -> Decision:
        return filter_decision(
            self.attachment, self.payload, self.container, self.annotations, is_cut=self.is_cut
        )


async def containers_of(
    tx: Transaction, attachment: Attachment, rows: Sequence[int]
) -> list[Target]:
    """These traces or, for an attachment on sessions, the sessions that they begin."""
    traces = await traffic.load(tx, TraceRow, rows)
    begun = await rows_begun_by(tx, traces, KINDS[attachment.spec.target])
    return await traffic.targets_of(tx, begun)


async def scan_targets(
    tx: Transaction,
    attachment: Attachment,
    containers: Sequence[Target],
    topology: Topology,
    visit: Callable[[Iterator[PreviewTarget]], Result],
) -> AsyncGenerator[Result]:
    """Calls `visit`, in a thread, on each group of the targets in these traces or sessions."""
    kind = KINDS[attachment.spec.target]
    async for group in load_targets(tx, [each for each in containers if each.parts], topology):
        annotations = await TargetAnnotations.read_within(tx, kind, [x.target for x in group])
        yield await asyncio.to_thread(visit, _targets_in(group, attachment, annotations))


def _targets_in(
    group: Sequence[LoadedTarget], attachment: Attachment, annotations: TargetAnnotations
) -> Iterator[PreviewTarget]:
    kind = KINDS[attachment.spec.target]
    for outer in (each for each in group if each.fragments):
        container = outer.payload()
        fragments = {} if kind.reads_container(attachment) else outer.fragments_by_span()
        for payload in kind.payloads_within(container):
            loaded = outer
            if isinstance(payload, SpanPayload):
                target = outer.target._replace(type="span", span_id=payload.span_id)
                loaded = replace(outer, target=target)
                if (
                    payload.span_id in fragments
                ):  # A run reads only the fragment that holds its span.
                    loaded.fragments, loaded.cut = [fragments[payload.span_id]], None
            own = annotations.on(loaded.target)
            yield PreviewTarget(attachment, loaded, payload, container, own, bool(outer.cut))
