"""Which stored span, trace or session has this id?"""

import re
from dataclasses import dataclass

from spanjudge.store import Transaction
from spanjudge.store.engine import fragments, projects, traffic
from spanjudge.store.engine.targets import Target, TargetType, session_key
from spanjudge.store.engine.traffic import SessionRow, TraceRow

_PROJECTS_NAMED = 3
_HEX_ID = re.compile(r"(?:0x)?([0-9a-f]{16}|[0-9a-f]{32})")


class UnknownIdError(LookupError):
    pass


@dataclass(frozen=True)
class FoundTarget:
    type: TargetType
    row: TraceRow | SessionRow
    span_id: bytes | None = None

    @property
    def id(self) -> str:
        if isinstance(self.row, SessionRow):
            return self.row.session_id
        return (self.span_id or self.row.trace_id).hex()


def hex_id_of(text: str) -> str | None:
    """A span's or a trace's id, however it was pasted."""
    found = _HEX_ID.fullmatch(text.strip().lower().replace("-", ""))
    return found[1] if found else None


async def find_id(tx: Transaction, text: str, project: str | None = None) -> list[FoundTarget]:
    """Usually one. Raises UnknownIdError if there is none."""
    found = [
        FoundTarget("session", row) for row in await traffic.find(tx, SessionRow, session_key(text))
    ]
    if hex_id := hex_id_of(text):
        key = bytes.fromhex(hex_id)
        if len(key) == 16:
            found += [FoundTarget("trace", row) for row in await traffic.find(tx, TraceRow, key)]
        else:
            found += [
                FoundTarget("span", row, key) for row in await fragments.traces_with_span(tx, key)
            ]
    if own := [each for each in found if project in (None, each.row.project)]:
        return own
    if found:
        raise UnknownIdError(f"{text!r} is in project {found[0].row.project!r}, not {project!r}")
    raise UnknownIdError(
        f"no span, trace or session with the id {text!r} is stored: it has not arrived, "
        "or was a dead letter, or retention has removed it"
        + "".join([f"; {note}" for note in await what_was_not_kept(tx, project)][:_PROJECTS_NAMED])
    )


async def what_was_not_kept(tx: Transaction, project: str | None) -> list[str]:
    return [
        f"project {each.name!r} has let {each.spans_let_go:,} spans go under `keep: sampled`, "
        "since they were in no attachment's sample"
        for each in await projects.read(tx)
        if each.spans_let_go and project in (None, each.name)
    ]


async def traces_of(tx: Transaction, found: FoundTarget) -> list[TraceRow]:
    """Oldest first."""
    if isinstance(found.row, TraceRow):
        return [found.row]
    target = await whole_of(tx, found.row)
    return await traffic.load(tx, TraceRow, (part.trace_row for part in target.parts))


async def whole_of(tx: Transaction, row: TraceRow | SessionRow) -> Target:
    """The trace or session, with all its parts."""
    if isinstance(row, TraceRow):
        return row.target()
    return (await traffic.session_targets(tx, [row]))[0]


async def session_of(tx: Transaction, found: FoundTarget) -> SessionRow | None:
    row = found.row
    if isinstance(row, SessionRow):
        return row
    sessions = await traffic.find(tx, SessionRow, row.session_key) if row.session_key else []
    return next((each for each in sessions if each.project == row.project), None)


async def sessions_begun_by(tx: Transaction, traces: list[TraceRow]) -> list[SessionRow]:
    """Those whose first trace is among these, so that a scan meets each session once."""
    keys = {trace.session_key for trace in traces if trace.session_key}
    rows = [x for x in await traffic.find(tx, SessionRow, *keys) if x.project == traces[0].project]
    places = {trace.id: place for place, trace in enumerate(traces)}
    firsts = [
        (places[target.parts[0].trace_row], row)
        for row, target in zip(rows, await traffic.session_targets(tx, rows), strict=True)
        if target.parts and target.parts[0].trace_row in places
    ]
    return [row for _, row in sorted(firsts, key=lambda pair: pair[0])]
