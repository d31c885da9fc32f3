"""Finds and counts what erasing a trace, a session, a user or a project would remove."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from spanjudge.catalog import CatalogSnapshot
from spanjudge.config import Topology
from spanjudge.conventions.dimensions import shortened
from spanjudge.engine.runner.judge_traces import is_judge_project, trace_id_prefix
from spanjudge.features.lookup import UnknownIdError, hex_id_of
from spanjudge.features.retention.redacting import Redaction
from spanjudge.features.retention.rewriting import purge_stale
from spanjudge.features.users.older_traces import index_older_traces
from spanjudge.otlp.split import NO_TRACE_ID
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import dead_letters, traffic, users
from spanjudge.store.engine.projects import judge_project
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.features import erasing, erasure_subjects
from spanjudge.store.features.erasing import ErasureScope
from spanjudge.store.features.erasure_subjects import TrafficIds

Id = TypeVar("Id")
SubjectType = Literal["trace", "session", "user", "project"]

_TRACES_PER_SCOPE = 500


@dataclass(frozen=True)
class ErasureSubject:
    kind: SubjectType
    name: str
    scopes: list[ErasureScope]
    redaction: Redaction
    loose_turns: Sequence[TraceRow] = ()
    """Traces that are stored without the session's or user's id, which only a dead letter has."""
    counts: Counter[str] = field(default_factory=Counter)
    """How much of it is stored just now, by kind."""


async def find_subject(
    context: Context, kind: SubjectType, name: str, project: str | None = None
) -> ErasureSubject:
    """Looks in every project, unless one is given. Raises UnknownIdError."""
    while kind == "user" and await index_older_traces(context):
        pass
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        subject = await locate_subject(tx, context.topology, kind, name, project)
        found = [(scope, await _count(tx, catalog, scope)) for scope in subject.scopes]
        counts = sum((each for _, each in found), Counter[str]())
        async for _, letter in dead_letters.each_letter(tx):
            if (remainder := subject.redaction.remainder(letter)) is not None:
                counts["parts of dead letters" if remainder else "dead letters"] += 1
    if not counts:
        await purge_stale(context.database)  # An erasure may have been cut short just before that.
        raise UnknownIdError(f"nothing of the {kind} {name!r} is stored")
    return replace(subject, scopes=[scope for scope, own in found if own], counts=counts)


async def locate_subject(
    tx: Transaction, topology: Topology, kind: SubjectType, name: str, project: str | None
) -> ErasureSubject:
    """Finds every place that may hold some of the subject, and counts nothing."""
    if kind == "project":
        return ErasureSubject(kind, name, [ErasureScope(name)], Redaction(topology, name))
    if kind == "trace":
        if len(trace_id := hex_id_of(name) or "") != 32:
            raise UnknownIdError(f"{name!r} is no trace id, which has 32 hexadecimal digits")
        redaction = Redaction(topology, project, {bytes.fromhex(trace_id)})
        return ErasureSubject(kind, name, await _of_trace(tx, trace_id, project), redaction)
    if kind == "user":
        redaction = Redaction(topology, project, set(), user_id=shortened(name))
    else:
        redaction = Redaction(topology, project, set(), {(project, name)})
    turns = await _turns_in_dead_letters(tx, redaction)
    rows = await traffic.find(tx, TraceRow, *(trace_id for _, trace_id in turns))
    stored = [row for row in rows if (row.project, row.trace_id) in turns]
    loose_turns = [row for row in stored if getattr(row, f"{kind}_id") is None]
    turns -= {(row.project, row.trace_id) for row in stored if row not in loose_turns}
    if redaction.user_id is not None:
        scopes = await _of_user(tx, redaction.user_id, project, turns)
    else:
        scopes = await _of_session(tx, name, project, turns)
    if project is None:  # These go first, since only the others lead to them.
        scopes = await _in_other_projects(tx, kind, scopes) + scopes
    redaction = replace(
        redaction,
        trace_ids={bytes.fromhex(each) for scope in scopes for each in scope.trace_ids or ()},
        sessions=redaction.sessions
        or {(x.project, id_) for x in scopes for id_ in x.ended_sessions},
    )
    return ErasureSubject(kind, name, scopes, redaction, loose_turns)


async def _turns_in_dead_letters(tx: Transaction, redaction: Redaction) -> set[tuple[str, bytes]]:
    return {
        (project, trace_id)
        async for _, letter in dead_letters.each_letter(tx)
        for project, trace_id in redaction.turns_in(letter)
        if len(trace_id) == len(NO_TRACE_ID) and trace_id != NO_TRACE_ID
    }


async def _count(tx: Transaction, catalog: CatalogSnapshot, scope: ErasureScope) -> Counter[str]:
    counts = await erasing.count(tx, scope)
    for derived in await judge_scopes(tx, catalog, scope):
        counts["judges' traces"] += (await erasing.count(tx, derived))["traces"]
    for kind, ids in (await erasing.find_copies(tx, scope)).items():
        counts[kind] += len(ids)
    counts.update(await erasing.count_charted(tx, scope))
    return +counts


async def judge_scopes(
    tx: Transaction, catalog: CatalogSnapshot, scope: ErasureScope
) -> list[ErasureScope]:
    """Finds the judges' own traces, which quote what they judged."""
    if scope.trace_ids is None:
        names = attachment_names(catalog, scope.project).values()
        return [ErasureScope(judge_project(scope.project, name)) for name in names]
    judged = [Target(scope.project, "trace", trace_id) for trace_id in scope.trace_ids]
    judged += [Target(scope.project, "session", session_id=each) for each in scope.session_ids]
    prefixes = (trace_id_prefix(scope.project, each.key) for each in judged)
    by_project: dict[str, list[str]] = {}
    for project, trace_id in await erasure_subjects.traces_beginning(tx, prefixes):
        by_project.setdefault(project, []).append(trace_id)
    return [
        ErasureScope(project, some)
        for project, ids in by_project.items()
        if is_judge_project(project)
        for some in _chunks(ids)
    ]


def attachment_names(catalog: CatalogSnapshot, project: str) -> dict[int, str]:
    """Returns the names of the project's attachments by id, removed ones too."""
    entries = catalog.state.entries.items()
    return {x.id: key.name for key, x in entries if key[:2] == ("attachment", project)}


async def _of_trace(tx: Transaction, trace_id: str, only: str | None) -> list[ErasureScope]:
    scopes = []
    sessions: dict[str, str | None] = dict.fromkeys(await erasing.projects_with_copies(tx))
    for project, session_id in (
        sessions | await erasure_subjects.projects_with_trace(tx, trace_id)
    ).items():
        if only in (None, project) or not project:
            turns = await erasure_subjects.turns_of_sessions(
                tx, project, [session_id] if session_id else []
            )
            is_only_turn = list(turns.values()) == [{trace_id}]
            scopes.append(ErasureScope(project, [trace_id], list(turns), is_only_turn))
    return scopes


async def _of_session(
    tx: Transaction, session_id: str, only: str | None, more_turns: set[tuple[str, bytes]]
) -> list[ErasureScope]:
    scopes: list[ErasureScope] = []
    having = await erasure_subjects.projects_with_session(tx, session_id)
    for project in sorted({*having, *await erasing.projects_with_copies(tx), *dict(more_turns)}):
        if only in (None, project) or not project:
            stored = (await erasure_subjects.turns_of_sessions(tx, project, [session_id]))[
                session_id
            ]
            turns = sorted(stored | {each.hex() for own, each in more_turns if own == project})
            scopes += _ending_sessions(project, {session_id: turns})
    return scopes


async def _of_user(
    tx: Transaction, user_id: str, only: str | None, more_traces: set[tuple[str, bytes]]
) -> list[ErasureScope]:
    found = await erasure_subjects.traffic_of_user(tx, user_id)
    found |= {TrafficIds(project, trace_id.hex(), None) for project, trace_id in more_traces}
    scopes = []
    for project in sorted({each.project for each in found if only in (None, each.project)}):
        own = [each for each in found if each.project == project]
        scopes += await _of_user_in(tx, project, user_id, own)
    return scopes


async def _of_user_in(
    tx: Transaction, project: str, user_id: str, found: Sequence[TrafficIds]
) -> list[ErasureScope]:
    """A session goes whole, with its turns that name no user, unless another user is in it."""
    named = {each.trace_id for each in found if each.trace_id}
    turns = await erasure_subjects.turns_of_sessions(
        tx, project, {x.session_id for x in found if x.session_id}
    )
    of_turns = await users.of_traces(tx, (each for own in turns.values() for each in own))
    others = {key[1] for key, user in of_turns.items() if key[0] == project and user != user_id}
    ending = {session_id for session_id, own in turns.items() if others.isdisjoint(own)}
    return _scopes_in(project, named, turns, ending, user_id)


async def _in_other_projects(
    tx: Transaction, kind: SubjectType, found: Sequence[ErasureScope]
) -> list[ErasureScope]:
    """Finds what other services sent of the same traces, without naming a user or a session."""
    known = {(x.project, bytes.fromhex(each)) for x in found for each in x.trace_ids or ()}
    rows = await traffic.find(tx, TraceRow, *(trace_id for _, trace_id in known))
    unnamed = (row for row in rows if getattr(row, f"{kind}_id") is None)
    parts = [row for row in unnamed if (row.project, row.trace_id) not in known]
    scopes = []
    for project in sorted({row.project for row in parts}):
        own = {row.public_id: row.session_id for row in parts if row.project == project}
        turns = await erasure_subjects.turns_of_sessions(
            tx, project, set(filter(None, own.values()))
        )
        ending = {session_id for session_id, ids in turns.items() if ids <= own.keys()}
        scopes += _scopes_in(project, set(own), turns, ending)
    return scopes


def _scopes_in(
    project: str,
    named: set[str],
    turns: Mapping[str, set[str]],
    ending: set[str],
    user_id: str | None = None,
) -> list[ErasureScope]:
    """Covers the `named` traces, and all turns of the `ending` sessions."""
    # The turns that lead to a session go last, so that a second try still finds it.
    whole = {each: sorted(turns[each], key=named.__contains__) for each in sorted(ending)}
    scopes = list(_ending_sessions(project, whole))
    # A session may have no such turn left, and yet have the user's feedback.
    staying = sorted(turns.keys() - ending)
    lost_turns = [(x, turn) for x in staying for turn in sorted(turns[x] & named) or [""]]
    for some in _chunks(lost_turns):
        trace_ids = [turn for _, turn in some if turn]
        scopes.append(ErasureScope(project, trace_ids, list(dict(some)), user_id=user_id))
    alone = sorted(named.difference(*turns.values()))
    return scopes + [ErasureScope(project, some) for some in _chunks(alone)]


def _ending_sessions(project: str, turns: Mapping[str, list[str]]) -> Iterator[ErasureScope]:
    """Small sessions share a scope, since each scope reads through the project's annotations."""
    trace_ids: list[str] = []
    session_ids: list[str] = []
    for session_id, own in turns.items():
        *earlier, last = list(_chunks(own)) or [[]]
        yield from (ErasureScope(project, some) for some in earlier)
        if max(len(trace_ids) + len(last), len(session_ids) + 1) > _TRACES_PER_SCOPE:
            yield ErasureScope(project, trace_ids, session_ids, ends_sessions=True)
            trace_ids, session_ids = [], []
        trace_ids += last
        session_ids.append(session_id)
    if session_ids:
        yield ErasureScope(project, trace_ids, session_ids, ends_sessions=True)


def _chunks(ids: list[Id]) -> Iterator[list[Id]]:
    return (ids[at : at + _TRACES_PER_SCOPE] for at in range(0, len(ids), _TRACES_PER_SCOPE))
