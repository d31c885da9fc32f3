"""Finds the signs of faulty instrumentation in recent traces, of which `status` warns."""

from dataclasses import dataclass

from sqlalchemy import func, select

from spanjudge.store.engine.projects import without_spans
from spanjudge.store.schema.engine import sessions, traces
from spanjudge.store.transaction import Transaction

_RECENT_TRACES = 1000
_BUSIEST_SESSIONS = 5


@dataclass(frozen=True)
class BusySession:
    project: str
    session_id: str
    turns: int
    has_lost_turns: bool


async def sharing_traces(tx: Transaction) -> list[tuple[str, str]]:
    """Returns the pairs of projects that each hold a part of some recent trace's spans."""
    newest = select(traces.c.project, traces.c.trace_id).order_by(traces.c.id.desc())
    recent = newest.limit(_RECENT_TRACES).subquery()
    query = select(recent.c.project, traces.c.project).where(
        traces.c.trace_id == recent.c.trace_id, traces.c.project != recent.c.project
    )
    pairs = {(min(pair), max(pair)) for pair in await tx.rows(query.distinct())}
    return sorted(filter((await without_spans(tx)).isdisjoint, pairs))


async def busiest_sessions(tx: Transaction, count_up_to: int) -> list[BusySession]:
    """Returns the sessions with the most turns among the recent traces."""
    newest = select(traces.c.project, traces.c.session_key).order_by(traces.c.id.desc())
    recent = newest.limit(_RECENT_TRACES).subquery()
    by_size = select(recent).where(recent.c.session_key.is_not(None)).group_by(*recent.c)
    busiest = by_size.order_by(func.count().desc(), *recent.c).limit(_BUSIEST_SESSIONS).subquery()
    names = ("project", "session_id", "session_key", "expired_at")
    query = select(*(sessions.c[name] for name in names)).where(
        sessions.c.project == busiest.c.project, sessions.c.session_key == busiest.c.session_key
    )
    found = []
    for project, session_id, key, expired_at in await tx.rows(query.order_by(sessions.c.id)):
        own = select(traces.c.id).where(traces.c.project == project, traces.c.session_key == key)
        turns = await tx.value(select(func.count()).select_from(own.limit(count_up_to).subquery()))
        found.append(BusySession(project, session_id, turns, expired_at is not None))
    return found
