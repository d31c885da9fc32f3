"""Finds and counts what erasing a trace, a session or a project would remove."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from spanjudge.catalog import CatalogSnapshot
from spanjudge.config import Topology
from spanjudge.engine.runner.judge_traces import is_judge_project, judge_project, trace_id_prefix
from spanjudge.features.lookup import UnknownIdError, hex_id_of
from spanjudge.features.retention.redacting import Redaction
from spanjudge.otlp.split import NO_TRACE_ID
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import dead_letters, traffic
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.features import erasing
from spanjudge.store.features.erasing import ErasureScope

SubjectType = Literal["trace", "session", "project"]

_TRACES_PER_SCOPE = 500


@dataclass(frozen=True)
class ErasureSubject:
    kind: SubjectType
    name: str
    scopes: list[ErasureScope]
    redaction: Redaction
    loose_turns: Sequence[TraceRow] = ()
    """A session's traces that are stored without its id, since their root is a dead letter."""
    counts: Counter[str] = field(default_factory=Counter)
    """How much of it is stored just now, by kind."""


async def find_subject(
    context: Context, kind: SubjectType, name: str, project: str | None = None
) -> ErasureSubject:
    """Looks in every project, unless one is given. Raises UnknownIdError."""
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        subject = await locate_subject(tx, context.topology, kind, name, project)
        found = [(scope, await _count(tx, catalog, scope)) for scope in subject.scopes]
        counts = sum((each for _, each in found), Counter[str]())
        async for _, letter in dead_letters.each_letter(tx):
            if (remainder := subject.redaction.remainder(letter)) is not None:
                counts["parts of dead letters" if remainder else "dead letters"] += 1
    if not counts:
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
    redaction = Redaction(topology, project, set(), name)
    turns = await _turns_in_dead_letters(tx, redaction)
    rows = await traffic.find(tx, TraceRow, *(trace_id for _, trace_id in turns))
    stored = [row for row in rows if (row.project, row.trace_id) in turns]
    turns -= {(row.project, row.trace_id) for row in stored if row.session_id is not None}
    scopes = await _of_session(tx, name, project, turns)
    trace_ids = {bytes.fromhex(each) for scope in scopes for each in scope.trace_ids or ()}
    loose_turns = [row for row in stored if row.session_id is None]
    return ErasureSubject(kind, name, scopes, replace(redaction, trace_ids=trace_ids), loose_turns)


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
    if scope.session_id is not None:
        judged.append(Target(scope.project, "session", session_id=scope.session_id))
    prefixes = (trace_id_prefix(scope.project, each.key) for each in judged)
    by_project: dict[str, list[str]] = {}
    for project, trace_id in await erasing.traces_beginning(tx, prefixes):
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
    for project, session_id in (sessions | await erasing.projects_with_trace(tx, trace_id)).items():
        if only in (None, project) or not project:
            turns = await erasing.traces_of_session(tx, project, session_id) if session_id else None
            scopes.append(ErasureScope(project, [trace_id], session_id, turns == {trace_id}))
    return scopes


async def _of_session(
    tx: Transaction, session_id: str, only: str | None, more_turns: set[tuple[str, bytes]]
) -> list[ErasureScope]:
    scopes = []
    having = await erasing.projects_with_session(tx, session_id)
    for project in sorted({*having, *await erasing.projects_with_copies(tx), *dict(more_turns)}):
        if only in (None, project) or not project:
            stored = await erasing.traces_of_session(tx, project, session_id)
            turns = sorted(stored | {each.hex() for own, each in more_turns if own == project})
            *earlier, last = list(_chunks(turns)) or [[]]
            scopes += [ErasureScope(project, some) for some in earlier]
            scopes.append(ErasureScope(project, last, session_id, ends_session=True))
    return scopes


def _chunks(ids: list[str]) -> Iterator[list[str]]:
    return (ids[at : at + _TRACES_PER_SCOPE] for at in range(0, len(ids), _TRACES_PER_SCOPE))
