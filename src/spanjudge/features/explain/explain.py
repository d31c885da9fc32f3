"""Why has this no score? Or which has it, and which had it before?"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from spanjudge.catalog import Attachment, AttachmentHistory
from spanjudge.engine.targets.annotations import TargetAnnotations
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.fragments import locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.engine.targets.span_decisions import recall_spans
from spanjudge.features.explain.findings import Finding, Grounds, finding_for
from spanjudge.features.lookup import FoundTarget, find_id, session_of, traces_of, whole_of
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import annotations, pauses, run_backlogs, run_history, watermarks
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.targets import TargetType
from spanjudge.store.engine.traffic import SessionRow, TraceRow

_TRACES_EXPLAINED = 20
_SPANS_EXPLAINED = 200


@dataclass
class AttachmentExplanation:
    name: str
    target: TargetType
    counts: dict[str, int] = field(default_factory=dict)
    """The findings by state."""
    findings: list[Finding] = field(default_factory=list)
    note: str | None = None


@dataclass(frozen=True)
class Explanation:
    project: str
    type: TargetType
    id: str
    attachments: list[AttachmentExplanation]
    expired_at: datetime | None = None
    """When retention last removed spans of it."""


async def explain(context: Context, text: str, project: str | None = None) -> list[Explanation]:
    """One for each stored thing with that id, which is usually one. Raises UnknownIdError."""
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        return [
            Explanation(
                found.row.project,
                found.type,
                found.id,
                [
                    await explain_attachment(tx, context, x, found)
                    for x in catalog.of_project(found.row.project)
                ],
                utc(found.row.expired_at) if found.row.expired_at else None,
            )
            for found in await find_id(tx, text, project)
        ]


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
    rows: Sequence[TraceRow | SessionRow]
    if spec.target != "session":
        rows = await traces_of(tx, found)
    elif session := await session_of(tx, found):
        rows = [session]
    else:
        rows = []
        explained.note = "it judges sessions, and no span of this trace has a session id"
    past = await AttachmentHistory.read(tx, spec.project, spec.name)
    for row in rows[-_TRACES_EXPLAINED:]:
        explained.findings += await _findings(tx, context, attachment, past, row, span_ids)
    too_many_spans = (
        spec.target == "span"
        and not span_ids
        and any(isinstance(row, TraceRow) and row.span_count > _SPANS_EXPLAINED for row in rows)
    )
    if len(rows) > _TRACES_EXPLAINED or too_many_spans:
        explained.note = "only some of its targets are listed; ask for any other by its own id"
    explained.counts = dict(Counter(each.state for each in explained.findings))
    return explained


async def _findings(
    tx: Transaction,
    context: Context,
    attachment: Attachment,
    past: AttachmentHistory,
    row: TraceRow | SessionRow,
    span_ids: Sequence[bytes],
) -> list[Finding]:
    topology = context.topology
    whole = await whole_of(tx, row)
    ((located,),) = await locate_fragments(tx, [whole], topology.limits)
    entry = Decisions(row, attachment.spec.target, attachment.id, FunnelDeltas())
    payload = None
    if located.fragments and (entry.target == "span" or entry.letters == Decision.FILTERED_OUT):
        contents = await PayloadReader.read(tx, [located], topology)
        payload = await asyncio.to_thread(contents.payload, located)
    if isinstance(row, TraceRow) and entry.target == "span":
        recalled = await recall_spans(tx, row, attachment.id, past, topology)
        wanted = span_ids or list(recalled)[:_SPANS_EXPLAINED]
        decided = [
            (row.span_target(key), recalled[key].decision, recalled[key].catalog_revision)
            for key in wanted
        ]
    else:
        revision = max((each.catalog_revision for each in located.fragments), default=0)
        decided = [(whole, Decision(entry.letters or Decision.UNSEEN), revision)]

    keys = [target.verdict_key(attachment.id) for target, _, _ in decided]
    history = await run_history.of_targets(tx, keys)
    verdicts = await annotations.current_verdicts(tx, attachment.annotates, keys)
    # A span that was decided as it arrived, and has expired since, is known by its run alone.
    with_runs = {run["verdict_key"] for run in history if run["counted"]}
    decided = [
        (target, Decision.RUN if key in with_runs else decision, revision)
        for key, (target, decision, revision) in zip(keys, decided, strict=True)
    ]
    mark = next((x for x in await watermarks.of_sources(tx) if x.source == row.source), None)
    pause = (await pauses.read(tx)).get(attachment.id)
    is_open = any(run["finished_at"] is None for run in history)
    setback = await _setback(tx, attachment) if is_open else None
    annotated = await TargetAnnotations.read(
        tx, ((each, row) for each in past.since(0) if each.takes(entry.target))
    )
    findings = (
        finding_for(
            Grounds(
                attachment,
                target,
                decision,
                past.in_force(revision),
                past.since(revision),
                payload,
                row,
                entry,
                mark,
                pause,
                setback,
                [run for run in history if run["verdict_key"] == key],
                verdicts[key].annotations if key in verdicts else [],
                tx.now,
                annotated.on(target),
            )
        )
        for key, (target, decision, revision) in zip(keys, decided, strict=True)
    )
    return await asyncio.to_thread(list, findings)


async def _setback(tx: Transaction, attachment: Attachment) -> str | None:
    backlog = (await run_backlogs.read(tx, [attachment.id])).get(attachment.id)
    return await run_backlogs.setback(tx, attachment.id, backlog.runs, ()) if backlog else None
