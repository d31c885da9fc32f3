"""Reads stored traffic as an attachment's targets, by the live steps but writing nothing."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from spanjudge.catalog import Attachment
from spanjudge.config import Topology
from spanjudge.engine.annotations.verdicts import SampleInfo
from spanjudge.engine.runner.evaluation import PreparedCall, prepare
from spanjudge.engine.targets.decisions import Decision
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.kinds import payload_of
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.engine.targets.selection import Sampler, TargetAnnotations, filter_decision
from spanjudge.extraction import Payload, TracePayload
from spanjudge.runtime.outcomes import NoResult
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target

Result = TypeVar("Result")


@dataclass(frozen=True)
class PreviewTarget:
    attachment: Attachment
    located: LocatedTarget
    contents: PayloadReader
    payload: Payload
    trace: TracePayload | None
    """The trace of a span target."""
    now: float
    annotations: Sequence[Annotation]
    """The target's annotations that the attachment reads."""
    is_cut: bool
    """Whether the target's trace or session was cut to the size limit."""

    @property
    def is_sampled(self) -> bool:
        return Sampler(self.located.target.sampling_id).is_in(self.attachment)

    @cached_property
    def filter_result(self) -> Decision:
        return filter_decision(
            self.attachment, self.payload, self.trace, self.annotations, is_cut=self.is_cut
        )

    def prepare(self, dimension_keys: Sequence[str]) -> PreparedCall | NoResult:
        sample = SampleInfo(None, self.attachment.spec.sampling_rate, utc(self.now))
        return prepare(self.attachment, self.located, self.contents, sample, dimension_keys)


async def scan_targets(
    tx: Transaction,
    attachment: Attachment,
    units: Sequence[Target],
    topology: Topology,
    visit: Callable[[Iterator[PreviewTarget]], Result],
) -> AsyncGenerator[Result]:
    """Calls `visit`, in a thread, on each group of the targets in these traces or sessions."""
    for group in await locate_fragments(
        tx, [each for each in units if each.parts], topology.limits
    ):
        contents = await PayloadReader.read(tx, group, topology)
        annotated = await TargetAnnotations.read_within(
            tx, attachment, [each.target for each in group]
        )
        candidates = _candidates(attachment, group, contents, annotated, tx.now)
        yield await asyncio.to_thread(visit, candidates)


def _candidates(
    attachment: Attachment,
    group: Sequence[LocatedTarget],
    contents: PayloadReader,
    annotated: TargetAnnotations,
    now: float,
) -> Iterator[PreviewTarget]:
    for located in group:
        if not located.fragments:
            continue
        if attachment.spec.target != "span":
            payload, own = payload_of(contents, located), annotated.on(located.target)
            yield PreviewTarget(
                attachment, located, contents, payload, None, now, own, bool(located.cut)
            )
            continue
        trace = contents.trace(located)
        fragment_of = {key: each for each in located.fragments for key in contents.spans(each)}
        for span in trace.spans:
            target = located.target._replace(type="span", span_id=span.span_id)
            part = replace(located, target=target)
            if not attachment.span_searches:
                part.fragments, part.cut = [fragment_of[span.span_id]], None
            own = annotated.on(target)
            yield PreviewTarget(
                attachment, part, contents, span, trace, now, own, bool(located.cut)
            )
