"""Finds the stored span, trace or session that has an id, and the rows around it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from spanjudge.access import Permission, current_caller
from spanjudge.catalog import CatalogSnapshot
from spanjudge.config import did_you_mean
from spanjudge.engine.targets.kinds import TargetKind
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.engine import dead_letters, projects, span_index, traffic
from spanjudge.store.engine.projects import Project
from spanjudge.store.engine.sender_scopes import ProjectScope
from spanjudge.store.engine.targets import TargetType, session_key
from spanjudge.store.engine.traffic import ContainerRow, SessionRow, TraceRow
from spanjudge.store.features import rollup_totals

_PROJECTS_NAMED = 3
_HEX_ID = re.compile(r"(?:0x)?([0-9a-f]{16}|[0-9a-f]{32})")


class UnknownIdError(LookupError):
    pass


@dataclass(frozen=True)
class FoundTarget:
    type: TargetType
    row: ContainerRow
    span_id: bytes | None = None

    @property
    def id(self) -> str:
        return self.span_id.hex() if self.span_id else self.row.public_id


async def visible_projects(tx: Transaction) -> list[Project]:
    """The projects that have sent spans, and that the caller sees."""
    return [each for each in await projects.read(tx) if current_caller().sees(each.name)]


def granted_projects() -> frozenset[str]:
    """The projects that the caller was given by name. They exist for it before their first span."""
    return current_caller().projects(Permission.READ) or frozenset()


async def require_project(tx: Transaction, catalog: CatalogSnapshot, project: str) -> None:
    """Raises NotFoundError if the project has no spans, attachments or scores."""
    names = granted_projects().union(each.name for each in await visible_projects(tx))
    attached = {each.spec.project for each in catalog.by_id.values()}
    if project in names | attached or await rollup_totals.extent(tx, project):
        return
    names = names.union(filter(current_caller().sees, attached))
    hint = did_you_mean(project, names) if names else "none has sent spans yet"
    raise NotFoundError(f"no project is named '{project}'; {hint}")


def sees_scope(scope: ProjectScope | None) -> bool:
    """Whether the caller sees a thing that may be of any of these projects, or with None of any."""
    caller = current_caller()
    return caller.sees_all if scope is None else all(map(caller.sees, scope))


async def visible_letter_scopes(tx: Transaction) -> list[ProjectScope] | None:
    """The scopes of the dead letters that are wholly the caller's. None stands for all."""
    if current_caller().sees_all:
        return None
    return list(filter(sees_scope, await dead_letters.scopes(tx)))


def hex_id_of(text: str) -> str | None:
    """Returns a span's or a trace's id, however it was pasted, or None if the text is neither."""
    found = _HEX_ID.fullmatch(text.strip().lower().replace("-", ""))
    return found[1] if found else None


async def find_target(
    context: Context, project: str, text: str, trace_id: str | None = None
) -> FoundTarget:
    async with context.database.read() as tx:
        return (await find_id(tx, text, project, trace_id))[0]


async def find_id(
    tx: Transaction, text: str, project: str | None = None, trace_id: str | None = None
) -> list[FoundTarget]:
    """Returns all that the caller sees with that id, usually one thing. Raises UnknownIdError.

    A span's id is unique only within its trace, so `trace_id` may choose among several.
    """
    sees = current_caller().sees
    sessions = await traffic.find(tx, SessionRow, session_key(text))
    found = [FoundTarget("session", row) for row in sessions]
    key = bytes.fromhex(hex_id_of(text) or "")
    traces = await traffic.find(tx, TraceRow, key) if len(key) == 16 else []
    if traces := [row for row in traces if sees(row.project)]:
        found += [FoundTarget("trace", row) for row in traces if row.span_ids]
    elif len(key) == 8:
        found += [FoundTarget("span", x, key) for x in await span_index.traces_with_span(tx, key)]
    found = [each for each in found if sees(each.row.project)]
    if own := [each for each in found if project in (None, each.row.project)]:
        if meant := [each for each in own if trace_id in (None, each.row.target().trace_id)]:
            return meant
        raise UnknownIdError(f"{text!r} is not in the trace {trace_id}")
    if found:
        raise UnknownIdError(f"{text!r} is in project {found[0].row.project!r}, not {project!r}")
    if traces:
        raise UnknownIdError(
            f"only log records of the trace {text!r} have arrived, in project "
            f"{traces[0].project!r}, and none of its spans"
        )
    notes = (await notes_on_dropped_spans(tx, project))[:_PROJECTS_NAMED]
    raise UnknownIdError(
        f"no span, trace or session with the id {text!r} is stored: it has not arrived, "
        "was a dead letter, was erased, or retention has removed it"
        + "".join(f"; {x}" for x in notes)
    )


async def notes_on_dropped_spans(tx: Transaction, project: str | None) -> list[str]:
    return [
        f"project {each.name!r} has dropped {each.spans_let_go:,} spans under `keep: sampled`, "
        "since they were in no attachment's sample"
        for each in await visible_projects(tx)
        if each.spans_let_go and project in (None, each.name)
    ]


async def rows_for(tx: Transaction, found: FoundTarget, kind: TargetKind) -> list[ContainerRow]:
    """Returns the rows in which targets of `kind` in or around the found one are decided.

    That is its own row, a session's traces with the oldest first, or a trace's session, if any.
    """
    row = found.row
    if type(row) is kind.row_type:
        return [row]
    if isinstance(row, SessionRow):
        parts = (await traffic.target_of(tx, row)).parts
        return [*await traffic.load(tx, TraceRow, (part.trace_row for part in parts))]
    sessions = await traffic.find(tx, SessionRow, row.session_key) if row.session_key else []
    return [each for each in sessions if each.project == row.project]


async def rows_begun_by(
    tx: Transaction, traces: Sequence[TraceRow], kind: TargetKind
) -> Sequence[ContainerRow]:
    """Returns the traces, or the sessions that begin with one, so that a scan meets each once."""
    if kind.row_type is TraceRow:
        return traces
    keys = {trace.session_key for trace in traces if trace.session_key}
    rows = [x for x in await traffic.find(tx, SessionRow, *keys) if x.project == traces[0].project]
    places = {trace.id: place for place, trace in enumerate(traces)}
    firsts = [
        (places[target.parts[0].trace_row], row)
        for row, target in zip(rows, await traffic.session_targets(tx, rows), strict=True)
        if target.parts and target.parts[0].trace_row in places
    ]
    return [row for _, row in sorted(firsts, key=lambda pair: pair[0])]
