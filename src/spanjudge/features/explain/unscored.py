"""The attachments that have no verdict on a trace or session, with their reasons, for its page."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

from spanjudge.catalog import Attachment
from spanjudge.engine.targets.decisions import Decision
from spanjudge.engine.targets.kinds import KINDS
from spanjudge.engine.targets.selection import filter_decision
from spanjudge.extraction import SpanPayload, TracePayload
from spanjudge.features.explain.explain import explain_attachment
from spanjudge.features.explain.reasons import Finding
from spanjudge.features.lookup import UnknownIdError, find_id
from spanjudge.features.search.targets import StoredTarget
from spanjudge.runtime.context import Context
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.funnels import FunnelState
from spanjudge.store.features.search import TraceOrSession

SPANS_LISTED = 5


class UnscoredAttachment(NamedTuple):
    attachment: Attachment
    findings: list[Finding]
    """There is one for a trace or session, or one for each listed span."""
    runnable: set[str]
    """The ids of the targets that can be judged now."""
    passing: set[str] | None
    """For an attachment on spans, the ids of all that pass its trigger and filter."""
    unlisted: int
    """How many more of the passing spans have no verdict."""

    @property
    def is_lifted(self) -> bool:
        """Whether its verdicts are on the session's page, and not on this one."""
        return self.attachment.annotation_level == "session" != self.attachment.spec.target

    @property
    def is_changing(self) -> bool:
        """Whether a verdict is to come, or has come since the page's annotations were read."""
        return any(
            each.state == FunnelState.PENDING
            or (each.state == FunnelState.SUCCEEDED and each.annotations and not self.is_lifted)
            for each in self.findings
        )


async def unscored(
    context: Context,
    project: str,
    kind: TraceOrSession,
    stored: StoredTarget,
    chosen_span: str = "",
) -> list[UnscoredAttachment]:
    summary = stored.summary
    on_the_page = {each.id for each in summary.annotations if not each.stale}
    entries = []
    async with context.database.read() as tx:
        try:
            matches = await find_id(tx, summary.id, project)
        except UnknownIdError:
            matches = []
        if not (found := next((each for each in matches if each.type == kind), None)):
            return []  # Its spans have gone, and only its scores are left.
        attachments = (await context.catalog.current(tx)).of_project(project)
        for attachment in sorted(attachments, key=lambda each: each.spec.name):
            spec, spans = attachment.spec, None
            if KINDS[spec.target].row_type is not type(found.row):
                continue
            if not KINDS[spec.target].is_container:
                spans = await asyncio.to_thread(_spans_to_list, attachment, stored, chosen_span)
                if not spans.listed:
                    continue
            ids = [bytes.fromhex(each) for each in spans.listed] if spans else []
            explained = await explain_attachment(tx, context, attachment, found, ids)
            findings = [
                each
                for each in explained.findings
                if on_the_page.isdisjoint(annotation.id for annotation in each.annotations)
            ]
            runnable = {
                each.id
                for each in findings
                if spec.enabled
                and not (summary.expired or summary.too_long)
                and each.state not in (FunnelState.PENDING, FunnelState.SUCCEEDED)
                and (spans is None or each.id in spans.passing)
            }
            if findings:
                more = (spans.passing, spans.unlisted) if spans else (None, 0)
                entries.append(UnscoredAttachment(attachment, findings, runnable, *more))
    return entries


class _Spans(NamedTuple):
    listed: list[str]
    passing: set[str]
    unlisted: int


def _spans_to_list(attachment: Attachment, stored: StoredTarget, chosen: str) -> _Spans:
    """Lists the chosen span, and the first few with no verdict that pass the trigger and filter.

    Stored decisions cannot tell which pass, since an unsampled span never meets the filter.
    """
    trace = stored.payload
    if not isinstance(trace, TracePayload):
        return _Spans([], set(), 0)
    on_span: dict[str | None, list[Annotation]] = defaultdict(list)
    judged = set()
    for each in stored.summary.annotations:
        if not each.shadow:
            on_span[each.span_id].append(each)
        if each.is_verdict and each.name in attachment.outputs and not each.stale:
            judged.add(each.about_span_id)

    def passes(span: SpanPayload) -> bool:
        own, is_cut = on_span[span.span_id], bool(stored.located and stored.located.cut)
        return filter_decision(attachment, span, trace, own, is_cut=is_cut) is Decision.RUN

    passing = [span.span_id for span in trace.spans if passes(span)]
    waiting = [each for each in passing if each not in judged]
    listed = waiting[:SPANS_LISTED]
    if chosen not in judged and chosen not in listed and (span := trace.span_by_id(chosen)):
        listed.insert(0, span.span_id)
    if not (passing or listed):
        listed = [trace.root.span_id]
    return _Spans(listed, set(passing), len(set(waiting) - set(listed)))
