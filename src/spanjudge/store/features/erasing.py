"""Counts and removes the rows of a trace, session, user or project, and those derived from it.

Erasing is rare, so it reads through a project's runs and annotations and has no index of its own.
"""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Table, case, delete, false, func, or_, select, union

from spanjudge.store.database import WriteConflictError
from spanjudge.store.engine.annotations import INLINE_KEY, UNIQUE, Annotation, annotation_of
from spanjudge.store.engine.outbox import ERASED
from spanjudge.store.engine.targets import Target, session_key
from spanjudge.store.engine.traffic import Row, split_ids
from spanjudge.store.engine.withdrawals import AnnotationIdentity
from spanjudge.store.features import datasets, queues
from spanjudge.store.schema.engine import (
    annotations,
    failures,
    funnel_counts,
    outbox,
    projects,
    revisits,
    runs,
    series_days,
    sessions,
    traces,
    unkept_periods,
    withdrawals,
)
from spanjudge.store.schema.features import early_feedback, examples
from spanjudge.store.schema.review import drawn_runs, queue_items
from spanjudge.store.secure_delete import enable_secure_delete
from spanjudge.store.transaction import AnyRow, Transaction

ROWS_PER_STEP = 1000

_MESSAGES_PER_READ = 1000
_COPIES: Mapping[str, Table] = {
    "dataset examples": examples,
    "early feedback": early_feedback,
    "unsent messages": outbox,
    "pending triggers": revisits,
    "queue items": queue_items,
}
"""The tables that may hold copies of erased text, by the names under which they are counted."""


@dataclass(frozen=True)
class ErasureScope:
    project: str
    trace_ids: Collection[str] | None = None
    """The ids in hex. None stands for the whole project."""
    session_ids: Collection[str] = ()
    """The sessions whose verdicts rested on those traces."""
    ends_sessions: bool = False
    """Whether the sessions have no other traces, and so go too."""
    user_id: str | None = None
    """Whose feedback on those sessions goes, even if the sessions stay."""

    @property
    def ended_sessions(self) -> Collection[str]:
        return self.session_ids if self.ends_sessions else ()

    def of(self, table: Table) -> Any:
        """Returns the condition that selects the scope's rows in `table`."""
        own = table.c.project == self.project
        return own if self.trace_ids is None else own & self._within(table, self.trace_ids)

    def covers(self, about: Mapping[Any, Any]) -> bool:
        """`about` has a `project`, and a `trace_id` or a `session_id`."""
        if about["project"] != self.project or self.trace_ids is None:
            return bool(about["project"] == self.project)
        if about["trace_id"]:
            return about["trace_id"] in self.trace_ids
        return about["session_id"] in self.session_ids

    def _within(self, table: Table, trace_ids: Collection[str]) -> Any:
        column = table.c
        if table is traces:
            return column.trace_id.in_([bytes.fromhex(each) for each in trace_ids])
        if table is sessions:
            return column.session_key.in_([session_key(each) for each in self.session_ids])
        if "session_id" not in column:
            return column.trace_id.in_(trace_ids)
        if not self.session_ids:  # With an OR, SQLite would not use the index of trace ids.
            return column.trace_id.in_(trace_ids) if "trace_id" in column else false()
        of_session = column.session_id.in_(self.session_ids)
        if "trace_id" in column:
            return column.trace_id.in_(trace_ids) | (of_session & column.trace_id.is_(None))
        if self.ends_sessions:
            return of_session
        # A verdict that was lifted to the session has its trace in its key.
        sources = (*trace_ids, "session:")
        of_user = [column.user_id == self.user_id] if self.user_id else []
        keys = [column.verdict_key.contains(f"/{x}") for x in sources]
        # So has a correction of it, in its identifier.
        starts = [f"correction:{each}" for each in trace_ids]
        corrects = func.substr(column.identifier, 1, len("correction:") + 32).in_(starts)
        return of_session & or_(*of_user, *keys, corrects, column.verdict_key == INLINE_KEY)


async def count(tx: Transaction, scope: ErasureScope) -> Counter[str]:
    counted = [("traces", traces), ("runs", runs)]
    counted += [("annotations", table) for table in annotations.values()]
    counted += [("withdrawn annotations in sinks", withdrawals)]
    counted += [("sessions", sessions)] if scope.ends_sessions or scope.trace_ids is None else []
    counts: Counter[str] = Counter()
    for name, table in counted:
        counts[name] += await tx.value(select(func.count()).where(scope.of(table)))
    return counts


async def count_charted(tx: Transaction, scope: ErasureScope) -> dict[str, int]:
    """Counts what the charts have beyond the annotations' share."""
    name, table = "failures", failures
    if scope.trace_ids is None:
        name, table = "days of charts", series_days
    return {name: await tx.value(select(func.count()).where(scope.of(table)))}


async def read_rows(
    tx: Transaction, kind: type[Row], scope: ErasureScope, *, lock: bool = False
) -> list[Row]:
    query = select(kind.TABLE).where(scope.of(kind.TABLE)).limit(ROWS_PER_STEP)
    if tx.is_postgres:  # The order of row locks. SQLite would sort a whole project for it.
        query = query.order_by(kind.TABLE.c[kind.KEY])
    return [kind(**x._mapping) for x in await tx.rows(query.with_for_update() if lock else query)]


async def newest_run(tx: Transaction) -> int:
    return int(await tx.value(select(func.max(runs.c.id))) or 0)


class Candidates(NamedTuple):
    """One step's worth of a scope's rows in one table, found before the write lock is taken."""

    ids: list[int]
    newest_id: int
    """The table's newest id at that time."""


async def find_candidates(tx: Transaction, scope: ErasureScope) -> dict[str, Candidates]:
    """Returns them by the name of the table: the runs, and each kind of annotation."""
    found = {}
    for table in (runs, *annotations.values()):
        newest_id = await tx.value(select(func.max(table.c.id))) or 0
        query = select(table.c.id).where(scope.of(table)).order_by(table.c.id).limit(ROWS_PER_STEP)
        found[table.name] = Candidates([row.id for row in await tx.rows(query)], newest_id)
    for table in annotations.values():  # An inline run may get its row, under its old id, by then.
        inline = select(table.c.run_id).where(table.c.inline_attachment_id.is_not(None))
        rows = await tx.rows_among(inline, table.c.id, found[table.name].ids)
        found[runs.name].ids.extend(row.run_id for row in rows)
    return found


def _one_step(
    tx: Transaction, query: Any, table: Table, scope: ErasureScope, found: Mapping[str, Candidates]
) -> Any:
    """On SQLite a search would hold up every writer, so only these rows and newer ones are read.

    On PostgreSQL it holds up none, and a row with an older id may have been committed since.
    """
    condition = scope.of(table)
    if not tx.is_postgres:
        ids, newest_id = found[table.name]
        newer = select(table.c.id).where(table.c.id > newest_id)
        by_id = union(select(table.c.id).where(table.c.id.in_(ids)), newer)
        # Inside CASE, the project's index is not chosen over the ids.
        condition = table.c.id.in_(by_id) & case((condition, True), else_=False)
    return query.where(condition).order_by(table.c.id).limit(ROWS_PER_STEP).with_for_update()


async def lock_runs(
    tx: Transaction, scope: ErasureScope, candidates: Mapping[str, Candidates]
) -> Sequence[AnyRow]:
    names = ("id", "attachment_id", "counted", "status", "reason", "claimable_at")
    query = select(*(runs.c[name] for name in names))
    return await tx.rows(_one_step(tx, query, runs, scope, candidates))


async def remove_runs(tx: Transaction, ids: Collection[int]) -> None:
    await tx.execute_among(delete(runs), runs.c.id, ids)
    await tx.execute_among(delete(drawn_runs), drawn_runs.c.run_id, ids)


async def lock_annotations(
    tx: Transaction, scope: ErasureScope, candidates: Mapping[str, Candidates]
) -> list[Annotation]:
    found = []
    for kind, table in annotations.items():
        query = _one_step(tx, select(table), table, scope, candidates)
        found += [annotation_of(kind, row) for row in await tx.rows(query)]
    return found


async def clear_project(tx: Transaction, project: str, attachment_ids: Iterable[int]) -> None:
    """Clears the project's counts, unless more of its spans have come meanwhile."""
    has_traces = select(select(traces).where(traces.c.project == project).exists())
    if await tx.value(has_traces):
        return
    await tx.execute(delete(unkept_periods).where(unkept_periods.c.project == project))
    await tx.execute(delete(projects).where(projects.c.name == project))
    await tx.execute_among(delete(funnel_counts), funnel_counts.c.attachment_id, attachment_ids)
    if await tx.value(has_traces):  # An intake has committed, and its counts may be among those.
        raise WriteConflictError


async def take_withdrawals(tx: Transaction, scope: ErasureScope) -> dict[bytes, AnnotationIdentity]:
    """Removes and returns one step's worth, by outbox subject."""
    column = withdrawals.c
    query = select(column.id, column.subject, column.body).where(scope.of(withdrawals))
    rows = await tx.rows(query.order_by(column.id).limit(ROWS_PER_STEP).with_for_update())
    await tx.execute_among(delete(withdrawals), column.id, (row.id for row in rows))
    return {row.subject: orjson.loads(row.body) for row in rows}


async def still_withdrawn(
    tx: Transaction, withdrawn: Mapping[bytes, AnnotationIdentity]
) -> dict[bytes, AnnotationIdentity]:
    """Leaves out the annotations that have been written again since."""
    keys = {subject: _unique_key(each) for subject, each in withdrawn.items()}
    stored: set[tuple[Any, ...]] = set()
    for table in annotations.values():
        query = select(*(table.c[name] for name in UNIQUE))
        target_keys = (key[0] for key in keys.values())
        stored.update(map(tuple, await tx.rows_among(query, table.c.target_key, target_keys)))
    return {subject: each for subject, each in withdrawn.items() if keys[subject] not in stored}


def _unique_key(each: AnnotationIdentity) -> tuple[str, ...]:
    place = ("project", "target_type", "trace_id", "span_id", "session_id")
    target = Target(*(each[name] for name in place))
    return target.key, each["project"], each["name"], each["identifier"]


async def projects_with_copies(tx: Transaction) -> list[str]:
    """Returns the projects that may have copies, even when retention has removed all else.

    The empty name stands for early feedback that named no project.
    """
    tables = (examples, early_feedback, series_days, withdrawals, queue_items)
    rows = await tx.rows(union(*(select(table.c.project) for table in tables)))
    return sorted(project for (project,) in rows if project is not None)


async def find_copies(tx: Transaction, scope: ErasureScope) -> dict[str, list[int]]:
    """Returns the ids of the rows that hold copies, by kind."""
    sessions = None if scope.trace_ids is None else scope.ended_sessions
    found = [
        await datasets.example_ids_from_traffic(
            tx, scope.project, trace_ids=scope.trace_ids, session_ids=sessions
        ),
        await _early_feedback(tx, scope),
        [row_id async for row_id, about in _unsent(tx) if scope.covers(about)],
        [x.id for x in await tx.rows(select(revisits)) if scope.covers(x._mapping)],
        [x.id for x in await tx.rows(select(queue_items.c.id).where(scope.of(queue_items)))],
    ]
    return dict(zip(_COPIES, found, strict=True))


async def remove_copies(tx: Transaction, found: Mapping[str, Collection[int]]) -> None:
    for kind, ids in found.items():
        if _COPIES[kind] is queue_items:
            await queues.remove_items(tx, ids, erase=True)
            continue
        if ids and _COPIES[kind] is examples:
            await datasets.lock_all(tx)  # An edit that is under way would add a version unseen.
        await tx.execute_among(delete(_COPIES[kind]), _COPIES[kind].c.id, ids)
        if _COPIES[kind] is examples:  # Their later versions, also any made since they were found.
            await tx.execute_among(delete(examples), examples.c.first_id, ids)


async def clear_queue_details(tx: Transaction, name: str, project: str | None) -> None:
    """A search may name a user, a session or a trace of which its queue has no item."""
    await enable_secure_delete(tx)
    await queues.clear_details_naming(tx, name, project)


async def _early_feedback(tx: Transaction, scope: ErasureScope) -> list[int]:
    column = early_feedback.c
    if scope.trace_ids is None:
        return [row.id for row in await tx.rows(select(column.id).where(scope.of(early_feedback)))]
    stored = await tx.rows(select(traces.c.span_ids).where(scope.of(traces)))
    spans = {each.hex() for (packed,) in stored for each in split_ids(packed)}
    ids = {*scope.trace_ids, *scope.ended_sessions}
    query = select(column.id, column.project, column.trace_id, column.target_id)
    return [
        row.id
        for row in await tx.rows(query.where(column.project.in_(("", scope.project))))
        if (row.target_id in spans and not row.trace_id)
        or (row.project == scope.project and not ids.isdisjoint((row.trace_id, row.target_id)))
    ]


async def _unsent(tx: Transaction) -> AsyncIterator[tuple[int, dict[str, Any]]]:
    """Yields the messages that carry an annotation."""
    query, after = select(outbox.c.id, outbox.c.body).order_by(outbox.c.id), 0
    while rows := await tx.rows(query.where(outbox.c.id > after).limit(_MESSAGES_PER_READ)):
        after = rows[-1].id
        for row in rows:
            body = orjson.loads(row.body)
            if "annotation" in body and body["event"] != ERASED:
                yield row.id, body["annotation"]
