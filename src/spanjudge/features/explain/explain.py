"""Gathers what each attachment decided about a span, trace or session, with runs and verdicts."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import starmap

from spanjudge.catalog import Attachment, AttachmentHistory
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.fragments import locate_fragments
from spanjudge.engine.targets.kinds import KINDS, SESSION, SPAN
from spanjudge.engine.targets.loading import load_group
from spanjudge.engine.targets.selection import TargetAnnotations
from spanjudge.engine.targets.span_decisions import reconstruct_decisions
from spanjudge.features.explain.reasons import Finding, FindingFacts, finding_for
from spanjudge.features.lookup import FoundTarget, UnknownIdError, find_id, rows_for
from spanjudge.features.traffic_hints.inspection import content_hint
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import (
    annotations,
    inline_runs,
    pauses,
    run_backlogs,
    run_history,
    traffic,
    watermarks,
)
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.engine.traffic import ContainerRow, TraceRow

_TRACES_EXPLAINED = 20
_SPANS_EXPLAINED = 200


@dataclass
class AttachmentExplanation:
    name: str
    target: TargetType
    counts: dict[str, int] = field(default_factory=dict)
    """The number of findings in each state."""
    findings: list[Finding] = field(default_factory=list)
    note: str | None = None


@dataclass(frozen=True)
class Explanation:
    project: str
    type: TargetType
    id: str
    attachments: list[AttachmentExplanation]
    expired_at: datetime | None = None
    """When retention last removed some of its spans."""
    hint: str | None = None
    """How to record prompts and replies, if its model calls have none."""


async def explain(
    context: Context, text: str, project: str | None = None, trace_id: str | None = None
) -> list[Explanation]:
    """Explains each stored thing with that id, which is usually one. Raises UnknownIdError."""
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        explanations = []
        for found in await find_id(tx, text, project, trace_id):
            row, attached = found.row, catalog.of_project(found.row.project)
            explained = [await explain_attachment(tx, context, each, found) for each in attached]
            expired_at = utc(row.expired_at) if row.expired_at else None
            hint = await _hint(tx, context, found)
            explanations.append(
                Explanation(row.project, found.type, found.id, explained, expired_at, hint)
            )
        return explanations


async def hint_for_id(context: Context, project: str, text: str) -> str | None:
    """The hint that `explain` gives. It is None if the spans have gone."""
    async with context.database.read() as tx:
        try:
            return await _hint(tx, context, (await find_id(tx, text, project))[0])
        except UnknownIdError:
            return None


async def _hint(tx: Transaction, context: Context, found: FoundTarget) -> str | None:
    rows = [x for x in await rows_for(tx, found, KINDS["trace"]) if isinstance(x, TraceRow)]
    return await content_hint(tx, context.topology, rows, [found.id] if found.span_id else [])


async def explain_attachment(
    tx: Transaction,
    context: Context,
    attachment: Attachment,
    found: FoundTarget,
    span_ids: Sequence[bytes] = (),
) -> AttachmentExplanation:
    """`span_ids` chooses among the spans of a trace."""
    spec = attachment.spec
    span_ids = span_ids or ([found.span_id] if found.span_id else [])
    explained = AttachmentExplanation(spec.name, spec.target)
    rows = await rows_for(tx, found, kind := KINDS[spec.target])
    if not rows and kind is SESSION:
        explained.note = "it judges sessions, and no span of this trace has a session id"
    history = await AttachmentHistory.read(tx, spec.project, spec.name)
    for row in rows[-_TRACES_EXPLAINED:]:
        explained.findings += await _findings(tx, context, attachment, history, row, span_ids)
    too_many_spans = not span_ids and any(kind.count_in(row) > _SPANS_EXPLAINED for row in rows)
    if len(rows) > _TRACES_EXPLAINED or too_many_spans:
        explained.note = "only some of its targets are listed; ask for any other by its own id"
    explained.counts = dict(Counter(each.state for each in explained.findings))
    return explained


async def _findings(
    tx: Transaction,
    context: Context,
    attachment: Attachment,
    history: AttachmentHistory,
    row: ContainerRow,
    span_ids: Sequence[bytes],
) -> list[Finding]:
    topology, kind = context.topology, KINDS[attachment.spec.target]
    container = await traffic.target_of(tx, row)
    ((located,),) = await locate_fragments(tx, [container], topology.limits)
    decisions = Decisions(row, kind, attachment.id)
    payload = None
    if located.fragments and (kind is SPAN or decisions[0] is Decision.FILTERED_OUT):
        (loaded,) = await load_group(tx, [located], topology)
        payload = await asyncio.to_thread(loaded.payload)
    if kind is SPAN and isinstance(row, TraceRow):
        by_span = await reconstruct_decisions(tx, row, attachment.id, history, topology)
        wanted = span_ids or list(by_span)[:_SPANS_EXPLAINED]
        decided = [(row.span_target(key), *by_span[key]) for key in wanted]
    else:
        revision = max((each.catalog_revision for each in located.fragments), default=0)
        decided = [(container, decisions[0], revision)]

    keys = [target.verdict_key(attachment.id) for target, _, _ in decided]
    target_runs = await run_history.of_targets(tx, keys)
    said = {key: [each] for key, each in (await inline_runs.annotations_of(tx, keys)).items()}
    for level in KINDS:  # A verdict stays where it is when `annotate` changes.
        verdicts = await annotations.current_verdicts(tx, level, keys)
        said |= {key: verdict.annotations for key, verdict in verdicts.items()}
    mark = next((x for x in await watermarks.of_sources(tx) if x.source == row.source), None)
    pause = (await pauses.read(tx)).get(attachment.id)
    held_up_by = None
    is_open = any(run["finished_at"] is None for run in target_runs)
    if is_open and (backlog := (await run_backlogs.read(tx, [attachment.id])).get(attachment.id)):
        held_up_by = await run_backlogs.holdup(tx, attachment.id, backlog.runs)
    targets = [target for target, _, _ in decided]
    versions = (each for each in history.since(0) if each.is_enabled_for(kind.name))
    read = await TargetAnnotations.read(tx, ((each, targets) for each in versions))

    def finding(target: Target, decision: Decision, catalog_revision: int) -> Finding:
        key = target.verdict_key(attachment.id)
        own_runs = [run for run in target_runs if run["verdict_key"] == key]
        # A span that was decided as it arrived, and has expired since, is known by its run alone.
        has_run = any(run["counted"] for run in own_runs)
        facts = FindingFacts(
            attachment,
            history,
            target,
            Decision.RUN if has_run else decision,
            catalog_revision,
            payload,
            decisions,
            mark,
            pause,
            held_up_by,
            own_runs,
            said.get(key, []),
            tx.now,
            read.on(target),
        )
        return finding_for(facts)

    return await asyncio.to_thread(list, starmap(finding, decided))
