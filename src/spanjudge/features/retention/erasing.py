"""How is something erased, with all that was derived from it, while the pipeline runs?

Each step is a transaction that leaves the funnels right, and what was derived goes before the rows
that lead to it. So an erasure that is cut short is finished by asking for it again.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from spanjudge.catalog import AttachmentHistory, CatalogSnapshot
from spanjudge.engine.annotations.writing import erase_annotations, forget_failures
from spanjudge.engine.intake.batch import IntakeBatch
from spanjudge.engine.runner.judge_traces import is_judge_project
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.span_decisions import recall_spans
from spanjudge.features.retention.subjects import ErasureSubject, judge_scopes, locate
from spanjudge.runtime.context import Context
from spanjudge.store import Database, Transaction
from spanjudge.store.catalog import begin_edit
from spanjudge.store.columns import utc
from spanjudge.store.engine import (
    dead_letters,
    erasures,
    failures,
    funnels,
    outbox,
    rollups,
    runs,
    traffic,
)
from spanjudge.store.engine.dead_letters import DeadLetter
from spanjudge.store.engine.erasures import Erasure, name_bytes
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.targets import TargetType
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features import copies, erasing, retention
from spanjudge.store.features.erasing import ErasureScope

POLL_SECONDS = 10

_WAIT_SECONDS = 0.2
_UNFINISHED_PER_STEP = 100


class _Left(Enum):
    NOTHING = auto()
    MORE = auto()
    CALLS_UNDER_WAY = auto()
    """A judge's trace is stored when its call ends, so erasing waits for that."""


@dataclass
class _Prepared:
    """What a step needs that takes long to find, and so is read before its transaction."""

    newest_run: int
    """When the erasure began."""
    candidates: Mapping[str, erasing.Candidates] = field(default_factory=dict)
    span_letters: dict[tuple[int, int], dict[int, str]] = field(default_factory=dict)
    """What was decided of each span, by a trace's row and revision, and then by attachment."""


async def erase(context: Context, subject: ErasureSubject) -> None:
    """Intake is told first, so that nothing of the subject is stored behind the removal."""
    database, project = context.database, subject.redaction.project
    await _remember(database, subject)
    async with database.read() as tx:  # More may have come while the user was being asked.
        subject = await locate(tx, context.topology, subject.kind, subject.name, project)
    await _remember(database, subject)
    await _redact_dead_letters(context, subject)
    for scope in subject.scopes:
        await _erase(context, scope)
    async with database.read() as tx:
        await erasing.empty_the_log(tx)


async def finish_erasures(context: Context) -> bool:
    """Removes turns of an erased session that were stored without its id. True if it found any."""
    async with context.database.read() as tx:
        if not (trace_rows := await erasures.unfinished(tx, _UNFINISHED_PER_STEP)):
            return False
        traces = await traffic.load(tx, TraceRow, trace_rows)
    for project in {each.project for each in traces}:
        own = [each.trace_id.hex() for each in traces if each.project == project]
        await _erase(context, ErasureScope(project, own))
    await context.database.write(partial(erasures.finish, trace_rows=trace_rows))
    return True


async def _remember(database: Database, subject: ErasureSubject) -> None:
    project, trace_ids = subject.redaction.project, list(subject.redaction.trace_ids or ())

    async def add_traces(some: Sequence[bytes], tx: Transaction) -> None:
        await erasures.add(tx, (Erasure.of("trace", each, project, tx.now) for each in some))

    async def announce(tx: Transaction) -> None:
        await begin_edit(tx)  # So that every process learns of it.
        # Only a dead letter ties these to the session, so a second try would not find them.
        added = [
            Erasure.of("trace", row.trace_id, row.project, tx.now)._replace(trace_row=row.id)
            for row in subject.loose_turns
        ]
        if subject.kind != "trace":
            added.append(Erasure.of(subject.kind, name_bytes(subject.name), project, tx.now))
        await erasures.add(tx, added)

    for start in range(0, len(trace_ids), erasing.ROWS_PER_STEP):
        await database.write(partial(add_traces, trace_ids[start : start + erasing.ROWS_PER_STEP]))
    await database.write(announce)


async def _redact_dead_letters(context: Context, subject: ErasureSubject) -> None:
    async def rewrite(letter_id: int, old: DeadLetter, kept: list[bytes], tx: Transaction) -> None:
        await erasing.overwrite_what_is_deleted(tx)
        await dead_letters.rewrite(tx, letter_id, old, kept)
        await erasures.add(tx, [Erasure.of("dead_letter", old.body, None, tx.now)])

    async with context.database.read() as tx:
        letter_ids = await dead_letters.ids(tx)
    for letter_id in letter_ids:
        async with context.database.read() as tx:
            letter = await dead_letters.read(tx, letter_id)
        if letter and (kept := subject.redaction.remainder(letter)) is not None:
            await context.database.write(partial(rewrite, letter_id, letter, kept))


async def _erase(context: Context, scope: ErasureScope) -> None:
    async with context.database.read() as tx:
        prepared = _Prepared(await erasing.newest_run(tx))
    await _erase_quotes(context, scope)
    left = _Left.MORE
    while left is not _Left.NOTHING:
        await _prepare(context, scope, prepared)
        left = await context.database.write(partial(_step, context, scope, prepared))
        if left is _Left.CALLS_UNDER_WAY:
            await asyncio.sleep(_WAIT_SECONDS)
    await _erase_quotes(context, scope)  # Those of the calls that were under way.
    if scope.trace_ids is None:
        remove_days = partial(rollups.delete_before, cutoff=math.inf, project=scope.project)
        while await context.database.write(remove_days) > 0:
            pass


async def _erase_quotes(context: Context, scope: ErasureScope) -> None:
    async with context.database.read() as tx:
        derived = await judge_scopes(tx, await context.catalog.current(tx), scope)
        found = await copies.find(tx, scope)

    async def remove(tx: Transaction) -> None:
        await erasing.overwrite_what_is_deleted(tx)
        await copies.remove(tx, found)
        ids = (scope.trace_ids or (), scope.session_id)
        await forget_failures(tx, await failures.remove_of_traces(tx, scope.project, *ids))

    await context.database.write(remove)
    for each in derived:
        await _erase(context, each)


async def _prepare(context: Context, scope: ErasureScope, prepared: _Prepared) -> None:
    async with context.database.read() as tx:
        if scope.trace_ids is not None:  # A project's counts are cleared in the end.
            names = _attachments(await context.catalog.current(tx), scope.project)
            pasts = {
                key: await AttachmentHistory.read(tx, scope.project, name)
                for key, name in names.items()
            }
            on_spans = {k: x for k, x in pasts.items() if any(y.takes("span") for y in x.since(0))}
            for trace in await erasing.read_rows(tx, TraceRow, scope):
                if (trace.id, trace.revision) in prepared.span_letters:
                    continue
                letters = prepared.span_letters[trace.id, trace.revision] = {}
                for key, past in on_spans.items():
                    recalled = await recall_spans(tx, trace, key, past, context.topology)
                    letters[key] = "".join(each.decision for each in recalled.values())
        prepared.candidates = await erasing.find_candidates(tx, scope)


async def _step(
    context: Context, scope: ErasureScope, prepared: _Prepared, tx: Transaction
) -> _Left:
    await erasing.overwrite_what_is_deleted(tx)
    catalog, moves = await context.catalog.current(tx), FunnelDeltas()
    traces = await erasing.read_rows(tx, TraceRow, scope, lock=True)
    if scope.trace_ids is not None and not _restore_span_letters(traces, prepared):
        return _Left.MORE
    sessions = await erasing.read_rows(tx, SessionRow, scope, lock=True)
    found = await erasing.lock_runs(tx, scope, prepared.candidates)
    leased = (x for x in found if x.status == RunStatus.RUNNING and x.claimable_at > tx.now)
    # Later ones are not waited for, or a project with live traffic would never be done.
    under_way = {run.id for run in leased if run.id <= prepared.newest_run}
    removed = [run for run in found if run.id not in under_way]
    await erasing.remove_runs(tx, (run.id for run in removed))
    for run in (each for each in removed if each.counted):
        moves.move(run.attachment_id, runs.bucket_of(run.status, run.reason), None)
    annotations = await erasing.lock_annotations(tx, scope, prepared.candidates)
    withdrawn = await _erase_withdrawn(tx, catalog, scope)
    await erase_annotations(tx, catalog, annotations)

    left = _Left.CALLS_UNDER_WAY if under_way else _Left.NOTHING
    found_before = (len(each.ids) for each in prepared.candidates.values())
    if max(len(removed), len(annotations), withdrawn, *found_before) >= erasing.ROWS_PER_STEP:
        left = _Left.MORE if removed or not under_way else left
    if left is _Left.NOTHING:
        await _remove_rows(tx, context, catalog, scope, traces, sessions, moves)
        left = _Left.MORE if max(len(traces), len(sessions)) >= erasing.ROWS_PER_STEP else left
    await funnels.apply(tx, moves)
    if left is _Left.NOTHING and scope.trace_ids is None:
        await erasing.end_project(tx, scope.project, _attachments(catalog, scope.project))
    return left


def _restore_span_letters(traces: Sequence[TraceRow], prepared: _Prepared) -> bool:
    """False if a trace has got new spans since they were recalled."""
    for trace in traces:
        if (by_attachment := prepared.span_letters.get((trace.id, trace.revision))) is None:
            return False
        for key, recalled in by_attachment.items():
            entry = Decisions(trace, "span", key, FunnelDeltas())
            pairs = zip(entry.letters.ljust(len(recalled), Decision.UNSEEN), recalled, strict=True)
            entry.restore("".join(old if now == Decision.UNSEEN else now for now, old in pairs))
    return True


async def _erase_withdrawn(tx: Transaction, catalog: CatalogSnapshot, scope: ErasureScope) -> int:
    """Tells the sinks of the annotations that only they still have. Gives the rows handled."""
    taken = await erasing.take_withdrawals(tx, scope)
    messages = [
        (subject, {"event": outbox.ERASED, "time": utc(tx.now), "annotation": annotation})
        for subject, annotation in (await erasing.still_withdrawn(tx, taken)).items()
    ]
    await outbox.add(tx, catalog.sink_ids, messages)
    return len(taken)


async def _remove_rows(
    tx: Transaction,
    context: Context,
    catalog: CatalogSnapshot,
    scope: ErasureScope,
    traces: Sequence[TraceRow],
    sessions: Sequence[SessionRow],
    moves: FunnelDeltas,
) -> None:
    for key in _attachments(catalog, scope.project):
        for trace in traces:
            _uncount(trace, "span", key, moves)
            _uncount(trace, "trace", key, moves)
        for session in sessions:
            _uncount(session, "session", key, moves)
    if scope.trace_ids is None and not is_judge_project(scope.project):
        gone = (Erasure.of("trace_of_project", x.trace_id, x.project, tx.now) for x in traces)
        await erasures.add(tx, gone)
    await retention.remove_spans(tx, [each.id for each in traces])
    await retention.forget(tx, TraceRow, (each.id for each in traces))
    if scope.ends_session or scope.trace_ids is None:
        await retention.forget(tx, SessionRow, (each.id for each in sessions))
        return
    for session in sessions:  # It is judged anew, on the turns that it has left.
        batch = IntakeBatch(catalog, session.source, context.topology)
        batch.add_to_session(session, session.last_arrival)
        moves.changes.update(batch.all_moves().changes)
    await traffic.save(tx, sessions)


def _uncount(row: TraceRow | SessionRow, target: TargetType, key: int, moves: FunnelDeltas) -> None:
    entry = Decisions(row, target, key, moves)
    if entry.letters:
        entry.write(Decision.UNSEEN * len(entry.letters))


def _attachments(catalog: CatalogSnapshot, project: str) -> dict[int, str]:
    """The names by id, of removed ones too."""
    entries = catalog.state.entries.items()
    return {x.id: key.name for key, x in entries if key[:2] == ("attachment", project)}
