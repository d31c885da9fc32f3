"""Erases a trace, session, user or project, and all that came of it, while the engine runs.

Each step is a transaction that leaves the funnels right, and what was derived goes before the rows
that lead to it. So an erasure that is cut short is finished by asking for it again.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from itertools import product

from spanjudge.access import audit
from spanjudge.catalog import AttachmentHistory, CatalogSnapshot
from spanjudge.engine.annotations.rollups import merge_shards
from spanjudge.engine.annotations.writing import erase_annotations, subtract_failures
from spanjudge.engine.intake.batch import IntakeBatch
from spanjudge.engine.runner.judge_traces import is_judge_project
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.kinds import KINDS, SPAN
from spanjudge.engine.targets.span_decisions import reconstruct_decisions
from spanjudge.features.retention.moving import delete_all_unused
from spanjudge.features.retention.rewriting import purge_stale
from spanjudge.features.retention.subjects import (
    ErasureSubject,
    attachment_names,
    judge_scopes,
    locate_subject,
)
from spanjudge.runtime.context import Context
from spanjudge.store import Database, Transaction, secure_delete
from spanjudge.store.catalog import begin_edit
from spanjudge.store.columns import utc
from spanjudge.store.engine import (
    dead_letters,
    erasures,
    failures,
    funnels,
    inline_runs,
    outbox,
    rollups,
    runs,
    traffic,
)
from spanjudge.store.engine.dead_letters import DeadLetter
from spanjudge.store.engine.erasures import Erasure, Kind, name_bytes
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.traffic import ContainerRow, SessionRow, TraceRow
from spanjudge.store.features import erasing, retention
from spanjudge.store.features.erasing import ErasureScope

POLL_SECONDS = 10

_WAIT_SECONDS = 0.2
_UNFINISHED_PER_STEP = 100


class _Remaining(Enum):
    NOTHING = auto()
    MORE = auto()
    CALLS_UNDER_WAY = auto()
    """A judge's trace is stored when its call ends, so erasing waits for that."""


@dataclass
class _Prepared:
    """What a step needs that takes long to find, and so is read before its transaction."""

    newest_run: int
    """The id of the newest run when the erasure began."""
    candidates: Mapping[str, erasing.Candidates] = field(default_factory=dict)
    span_decisions: dict[tuple[int, int], dict[int, list[Decision]]] = field(default_factory=dict)
    """What was decided of each span, by a trace's row and revision, and then by attachment."""


async def erase(context: Context, subject: ErasureSubject) -> None:
    """Intake is told first, so that nothing of the subject is stored behind the removal."""
    database, project = context.database, subject.redaction.project
    await database.write(partial(_audit, subject))  # First, so that one cut short is there too.
    await _record_erasure(database, subject)
    async with database.read() as tx:  # More may have come while the user was being asked.
        subject = await locate_subject(tx, context.topology, subject.kind, subject.name, project)
    await _record_erasure(database, subject)
    await _redact_dead_letters(context, subject)
    for scope in subject.scopes:
        await _erase(context, scope)
    name = subject.redaction.user_id or subject.name
    await database.write(partial(erasing.clear_queue_details, name=name, project=project))
    await remove_leftovers(context)


async def remove_leftovers(context: Context) -> None:
    """Returns once no segment or object holds erased spans, or raises ObjectStoreError."""
    await purge_stale(context.database)
    await delete_all_unused(context)
    async with context.database.read() as tx:
        await secure_delete.truncate_wal(tx)


async def finish_erasures(context: Context) -> bool:
    """Removes any traces of an erased session or user that were stored without its id."""
    async with context.database.read() as tx:
        if not (trace_rows := await erasures.unfinished(tx, _UNFINISHED_PER_STEP)):
            return False
        traces = await traffic.load(tx, TraceRow, trace_rows)
    for project in {each.project for each in traces}:
        own = [each.trace_id.hex() for each in traces if each.project == project]
        await _erase(context, ErasureScope(project, own))
    await context.database.write(partial(erasures.finish, trace_rows=trace_rows))
    await purge_stale(context.database)  # If this fails, the retention sweeper goes on with it.
    return True


async def _audit(subject: ErasureSubject, tx: Transaction) -> None:
    """Names nothing but projects. Even a hash of a user's id could be guessed."""
    projects = sorted({each.project for each in subject.scopes if each.project})
    what = subject.name if subject.kind == "project" else f"a {subject.kind}"
    counts = ", ".join(f"{kind}: {count:,}" for kind, count in subject.counts.items())
    for project in projects or (subject.redaction.project,):
        # The counts are of all projects together, which the admin of one must not learn.
        detail = counts if len(projects) < 2 else ""
        await audit.record(tx, f"{subject.kind}.erase", what, project, detail)


async def _record_erasure(database: Database, subject: ErasureSubject) -> None:
    redaction, project = subject.redaction, subject.redaction.project
    ids: dict[Kind, list[tuple[bytes, str | None]]] = {
        "trace": [(each, project) for each in redaction.trace_ids or ()],
        "session": [(name_bytes(each), its_project) for its_project, each in redaction.sessions],
    }

    async def add_ids(
        kind: Kind, some: Sequence[tuple[bytes, str | None]], tx: Transaction
    ) -> None:
        await erasures.add(tx, (Erasure.of(kind, *each, tx.now) for each in some))

    async def add_subject(tx: Transaction) -> None:
        await begin_edit(tx)  # So that every process learns of it.
        # Only a dead letter ties these turns to the subject, so a second try would not find them.
        turns = subject.loose_turns
        added = [Erasure.of("trace", x.trace_id, x.project, tx.now, x.id) for x in turns]
        if subject.kind in ("user", "project"):
            name = name_bytes(redaction.user_id or subject.name)
            added.append(Erasure.of(subject.kind, name, project, tx.now))
        await erasures.add(tx, added)

    for kind, own in ids.items():
        for start in range(0, len(own), erasing.ROWS_PER_STEP):
            await database.write(partial(add_ids, kind, own[start : start + erasing.ROWS_PER_STEP]))
    await database.write(add_subject)


async def _redact_dead_letters(context: Context, subject: ErasureSubject) -> None:
    async def rewrite(letter_id: int, old: DeadLetter, kept: list[bytes], tx: Transaction) -> None:
        await secure_delete.enable_secure_delete(tx)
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
    await _erase_copies(context, scope)
    remaining = _Remaining.MORE
    while remaining is not _Remaining.NOTHING:
        await _prepare(context, scope, prepared)
        remaining = await context.database.write(partial(_step, context, scope, prepared))
        if remaining is _Remaining.CALLS_UNDER_WAY:
            await asyncio.sleep(_WAIT_SECONDS)
    await _erase_copies(context, scope)  # The calls that were under way have made more.
    if scope.trace_ids is None:
        remove_days = partial(rollups.delete_before, cutoff=math.inf, project=scope.project)
        while await context.database.write(remove_days) > 0:
            pass
    await merge_shards(context.database)  # Rows that cancel out still hold dimensions and labels.


async def _erase_copies(context: Context, scope: ErasureScope) -> None:
    async with context.database.read() as tx:
        derived = await judge_scopes(tx, await context.catalog.current(tx), scope)
        found = await erasing.find_copies(tx, scope)

    async def remove(tx: Transaction) -> None:
        if found["dataset examples"]:
            await begin_edit(tx)  # So that every process stops showing them to aligned judges.
        await secure_delete.enable_secure_delete(tx)
        await erasing.remove_copies(tx, found)
        ids = (scope.trace_ids or (), scope.session_ids)
        await subtract_failures(tx, await failures.remove_of_traces(tx, scope.project, *ids))

    await context.database.write(remove)
    for each in derived:
        await _erase(context, each)


async def _prepare(context: Context, scope: ErasureScope, prepared: _Prepared) -> None:
    async with context.database.read() as tx:
        if scope.trace_ids is not None:  # A project's counts are cleared in the end.
            on_spans = {}
            catalog = await context.catalog.current(tx)
            for key, name in attachment_names(catalog, scope.project).items():
                history = await AttachmentHistory.read(tx, scope.project, name)
                if any(version.is_enabled_for("span") for version in history.since(0)):
                    on_spans[key] = history
            for trace in await erasing.read_rows(tx, TraceRow, scope):
                if (trace.id, trace.revision) in prepared.span_decisions:
                    continue
                by_attachment = prepared.span_decisions[trace.id, trace.revision] = {}
                for key, history in on_spans.items():
                    found = await reconstruct_decisions(tx, trace, key, history, context.topology)
                    by_attachment[key] = [each.decision for each in found.values()]
        prepared.candidates = await erasing.find_candidates(tx, scope)


async def _step(
    context: Context, scope: ErasureScope, prepared: _Prepared, tx: Transaction
) -> _Remaining:
    await secure_delete.enable_secure_delete(tx)
    catalog, deltas = await context.catalog.current(tx), FunnelDeltas()
    traces = await erasing.read_rows(tx, TraceRow, scope, lock=True)
    if scope.trace_ids is not None:
        for trace in traces:
            if (by_attachment := prepared.span_decisions.get((trace.id, trace.revision))) is None:
                return _Remaining.MORE  # It has new spans, whose decisions are not known yet.
            for key, reconstructed in by_attachment.items():
                Decisions(trace, SPAN, key).restore(reconstructed)
    sessions = await erasing.read_rows(tx, SessionRow, scope, lock=True)
    found = await erasing.lock_runs(tx, scope, prepared.candidates)
    leased = (x for x in found if x.status == RunStatus.RUNNING and x.claimable_at > tx.now)
    # Later ones are not waited for, or a project with live traffic would never be done.
    under_way = {run.id for run in leased if run.id <= prepared.newest_run}
    removed = [run for run in found if run.id not in under_way]
    await erasing.remove_runs(tx, [run.id for run in removed])
    for run in (each for each in removed if each.counted):
        deltas.move(run.attachment_id, runs.bucket_of(run.status, run.reason), None)
    annotations = await erasing.lock_annotations(tx, scope, prepared.candidates)
    for attachment_id in await inline_runs.attachments_of(tx, annotations):
        deltas.move(attachment_id, funnels.SUCCEEDED, None)
    withdrawn = await _erase_withdrawn(tx, catalog, scope)
    await erase_annotations(tx, catalog, annotations)

    remaining = _Remaining.CALLS_UNDER_WAY if under_way else _Remaining.NOTHING
    found_before = (len(each.ids) for each in prepared.candidates.values())
    if max(len(removed), len(annotations), withdrawn, *found_before) >= erasing.ROWS_PER_STEP:
        remaining = _Remaining.MORE if removed or not under_way else remaining
    if remaining is _Remaining.NOTHING:
        await _remove_rows(tx, context, catalog, scope, traces, sessions, deltas)
        if max(len(traces), len(sessions)) >= erasing.ROWS_PER_STEP:
            remaining = _Remaining.MORE
    await funnels.apply(tx, deltas)
    if remaining is _Remaining.NOTHING and scope.trace_ids is None:
        await erasing.clear_project(tx, scope.project, attachment_names(catalog, scope.project))
    return remaining


async def _erase_withdrawn(tx: Transaction, catalog: CatalogSnapshot, scope: ErasureScope) -> int:
    """Tells the sinks of the annotations that only they still have. Returns the count."""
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
    deltas: FunnelDeltas,
) -> None:
    rows: list[ContainerRow] = [*traces, *sessions]
    for key, row, kind in product(attachment_names(catalog, scope.project), rows, KINDS.values()):
        Decisions(row, kind, key, deltas).forget()
    if scope.trace_ids is None and not is_judge_project(scope.project):
        gone = (Erasure.of("trace_of_project", x.trace_id, x.project, tx.now) for x in traces)
        await erasures.add(tx, gone)
    await retention.release_spans(tx, traces)
    await retention.remove_containers(tx, TraceRow, (each.id for each in traces))
    if scope.ends_sessions or scope.trace_ids is None:
        await retention.remove_containers(tx, SessionRow, (each.id for each in sessions))
        return
    for session in sessions:  # It is judged anew, on the turns that it has left.
        batch = IntakeBatch(catalog, session.source, context.topology)
        batch.add_to_session(session, session.last_arrival)
        deltas.changes.update(batch.all_deltas().changes)
    await traffic.save(tx, sessions)
