"""Finds the projects, traces and sessions that belong to an id which is to be erased."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import null, select, union

from spanjudge.store.engine.series import USER
from spanjudge.store.engine.targets import session_key
from spanjudge.store.schema.engine import (
    annotations,
    failures,
    runs,
    sessions,
    traces,
)
from spanjudge.store.schema.features import examples
from spanjudge.store.slices import Slice, in_slice
from spanjudge.store.transaction import Transaction


async def projects_with_trace(tx: Transaction, trace_id: str) -> dict[str, str | None]:
    """Returns each project with the trace's session there. A run may outlast the trace's row."""
    found: dict[str, str | None] = {}
    for table, key in ((runs, trace_id), (traces, bytes.fromhex(trace_id))):
        query = select(table.c.project, table.c.session_id).where(table.c.trace_id == key)
        found |= {row.project: row.session_id for row in await tx.rows(query.order_by(table.c.id))}
    return found


async def projects_with_session(tx: Transaction, session_id: str) -> list[str]:
    each_table = (
        select(table.c.project).where(table.c.session_id == session_id)
        for table in (runs, annotations["session"])
    )
    by_key = select(sessions.c.project).where(sessions.c.session_key == session_key(session_id))
    return sorted(row[0] for row in await tx.rows(union(by_key, *each_table)))


async def turns_of_sessions(
    tx: Transaction, project: str, session_ids: Collection[str]
) -> dict[str, set[str]]:
    """Returns the ids of each session's traces, even of those of which only a run is left."""
    turns: dict[str, set[str]] = {each: set() for each in session_ids}
    rows = select(traces.c.trace_id, traces.c.session_id).where(traces.c.project == project)
    for row in await tx.rows_among(rows, traces.c.session_key, map(session_key, session_ids)):
        turns[row.session_id].add(row.trace_id.hex())
    query = select(runs.c.trace_id, runs.c.session_id).distinct().where(runs.c.project == project)
    judged = await tx.rows_among(query, runs.c.session_id, session_ids)
    by_id = {bytes.fromhex(row.trace_id): row.session_id for row in judged if row.trace_id}
    moved_or_stored = {row.trace_id for row in await tx.rows_among(rows, traces.c.trace_id, by_id)}
    for trace_id in by_id.keys() - moved_or_stored:
        turns[by_id[trace_id]].add(trace_id.hex())
    return turns


class TrafficIds(NamedTuple):
    """A trace with its session, if it has one, or a session alone."""

    project: str
    trace_id: str | None
    session_id: str | None


async def traffic_of_user(tx: Transaction, user_id: str) -> set[TrafficIds]:
    """Failures and dataset examples may outlast the trace's row, so they are searched too."""
    query = select(traces.c.project, traces.c.trace_id, traces.c.session_id)
    rows = await tx.rows(query.where(traces.c.user_id == user_id))
    found = {TrafficIds(row.project, row.trace_id.hex(), row.session_id) for row in rows}
    for table in (*annotations.values(), failures):
        ids = (table.c.get(name, null()) for name in TrafficIds._fields)
        query = select(*ids).distinct().where(in_slice(table.c, Slice([(USER, user_id)])))
        found |= {TrafficIds(*row) for row in await tx.rows(query)}
    for (source,) in await tx.rows(select(examples.c.source).where(examples.c.project != "")):
        if source.get("user_id") == user_id:
            found.add(TrafficIds(*(source[name] for name in TrafficIds._fields)))
    return found


async def traces_beginning(tx: Transaction, prefixes: Iterable[bytes]) -> list[tuple[str, str]]:
    """Returns the project and id of each trace whose id begins with one of these."""
    found = []
    for prefix in prefixes:
        within = traces.c.trace_id.between(prefix.ljust(16, b"\0"), prefix.ljust(16, b"\xff"))
        rows = await tx.rows(select(traces.c.project, traces.c.trace_id).where(within))
        found += [(row.project, row.trace_id.hex()) for row in rows]
    return found
