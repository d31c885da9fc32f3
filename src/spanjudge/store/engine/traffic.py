"""The row of each trace and each session: what is known of it, and when it is next due."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from sqlalchemy import Table, bindparam, func, literal, or_, select, update

from spanjudge.store.columns import AnyText, escaped
from spanjudge.store.compiled import Among, Bulk, Prepared
from spanjudge.store.database import WriteConflictError
from spanjudge.store.engine.targets import MAX_TURNS, Part, Target, TargetType
from spanjudge.store.schema import engine as schema
from spanjudge.store.transaction import Transaction

NO_SPAN_YET = -(2**63)
"""The start of a trace that has only log records so far. No range of time holds it."""


@dataclass(slots=True, kw_only=True)
class ScheduledRow:
    TABLE: ClassVar[Table]
    KEY: ClassVar[str]
    TYPE: ClassVar[TargetType]

    id: int = 0
    """Zero until it is saved."""
    project: str
    revision: int = 0
    source: str = ""
    last_arrival: float = 0
    stored_at: float = 0
    expired_at: float | None = None
    """Once it is set, some or all of its spans are gone, and it is never judged again."""
    due_at: float | None = None
    decisions: dict[str, Any] = field(default_factory=dict)
    """Only `engine/targets/decisions.py` knows its layout."""


@dataclass(slots=True, kw_only=True)
class TraceRow(ScheduledRow):
    TABLE = schema.traces
    KEY = "trace_id"
    TYPE = "trace"

    trace_id: bytes
    span_ids: bytes = b""
    has_parentless_span: bool = False
    remote_parent_ids: bytes = b""
    root_name: str | None = None
    start_ns: int = 0
    end_ns: int = 0
    error_count: int = 0
    session_id: str | None = None
    session_key: bytes | None = None
    session_rank: int | None = None
    service: str | None = None
    environment: str | None = None
    version: str | None = None
    user_id: str | None = None
    dimension_ranks: bytes | None = None
    """Only `engine/intake/assembly.py` knows its layout."""
    span_pieces: bytes | None = None
    """Only `engine/targets/pieces.py` knows its layout."""
    lacks_dimensions: bool = False
    fragments: bytes | None = None
    """Only `store/engine/fragments.py` knows its layout. Merging changes it, but no revision."""

    @property
    def public_id(self) -> str:
        return self.trace_id.hex()

    @property
    def has_root(self) -> bool:
        return self.has_parentless_span or bool(self.remote_parent_ids)

    @property
    def span_count(self) -> int:
        return len(self.span_ids) // 8

    @property
    def part_count(self) -> int:
        return self.span_count

    def span_id_at(self, index: int) -> bytes:
        return self.span_ids[index * 8 : index * 8 + 8]

    def target(self) -> Target:
        parts = (Part(self.id, 1, self.revision),)
        ids = (self.trace_id.hex(), None, self.session_id)
        return Target(self.project, "trace", *ids, self.revision, parts, self.start_ns)

    def span_target(self, span_id: bytes, fragment: int | None = None) -> Target:
        """`fragment` is the revision that brought the span, if its content is to be read."""
        parts = () if fragment is None else (Part(self.id, fragment, fragment),)
        ids = (self.trace_id.hex(), span_id.hex(), self.session_id)
        return Target(self.project, "span", *ids, self.revision, parts, self.start_ns)


@dataclass(slots=True, kw_only=True)
class SessionRow(ScheduledRow):
    TABLE = schema.sessions
    KEY = "session_key"
    TYPE = "session"
    has_root = True  # A session has no root span to wait for.

    session_id: str
    session_key: bytes

    @property
    def public_id(self) -> str:
        return self.session_id

    @property
    def part_count(self) -> int:
        """At least as many as the turns that `session_targets` lists."""
        return min(self.revision, MAX_TURNS)

    def target(self, parts: Iterable[Part] = (), start_ns: int = 0) -> Target:
        ids = (None, None, self.session_id)
        lost = self.expired_at is not None
        return Target(self.project, "session", *ids, self.revision, tuple(parts), start_ns, lost)


ContainerRow = TraceRow | SessionRow
Row = TypeVar("Row", bound=ScheduledRow)


def split_ids(packed: bytes) -> list[bytes]:
    return [packed[start : start + 8] for start in range(0, len(packed), 8)]


class _Statements:
    def __init__(self, kind: type[ScheduledRow]) -> None:
        table, key = kind.TABLE, kind.TABLE.c[kind.KEY]
        names = [each.name for each in fields(kind) if each.name != "id"]
        of_project = select(table).where(table.c.project == bindparam("project"))
        is_due = (table.c.source == bindparam("source"), table.c.due_at <= bindparam("watermark"))
        oldest_due = select(table).where(*is_due).order_by(table.c.due_at).limit(bindparam("most"))
        self.lock = Prepared(
            lambda among: of_project.where(among(key)).order_by(key).with_for_update()
        )
        self.lock_due = Prepared(lambda _: oldest_due.with_for_update(skip_locked=True))
        self.any_due = Prepared(
            lambda _: select(table.c.id).where(*is_due).order_by(table.c.due_at).limit(1)
        )
        self.new = Bulk(table, names)
        self.changed = Bulk(table, ["id", *(x for x in names if x not in ("project", kind.KEY))])
        self.decided = Bulk(table, ["id", "decisions", "due_at"])


_OF = {TraceRow.TYPE: _Statements(TraceRow), SessionRow.TYPE: _Statements(SessionRow)}


async def lock(
    tx: Transaction, kind: type[Row], keys: Iterable[tuple[str, bytes]]
) -> dict[tuple[str, bytes], Row]:
    """Locks the rows that exist, and returns them by project and trace id or session key."""
    by_project: dict[str, list[bytes]] = {}
    for project, key in keys:
        by_project.setdefault(project, []).append(key)
    return {
        (project, getattr(row, kind.KEY)): kind(**row._asdict())
        for project in sorted(by_project)
        for row in await _OF[kind.TYPE].lock.among(tx, by_project[project], project=project)
    }


async def lock_again(tx: Transaction, rows: Sequence[Row]) -> list[Row]:
    """Locks these rows, all of one kind, and returns those that still exist as they are now."""
    if not rows:
        return []
    keys = [(row.project, getattr(row, row.KEY)) for row in rows]
    ids = {row.id for row in rows}
    return [row for row in (await lock(tx, type(rows[0]), keys)).values() if row.id in ids]


async def lock_due(
    tx: Transaction, kind: type[Row], source: str, watermark: float, limit: int
) -> list[Row]:
    """Locks the rows that are longest due, and skips those that another transaction holds."""
    rows = await _OF[kind.TYPE].lock_due.run(tx, source=source, watermark=watermark, most=limit)
    return [kind(**row._asdict()) for row in rows]


async def any_due(tx: Transaction, kind: type[Row], source: str, watermark: float) -> bool:
    return bool(await _OF[kind.TYPE].any_due.run(tx, source=source, watermark=watermark))


async def save(tx: Transaction, rows: Sequence[Row]) -> None:
    """Writes locked rows back, and inserts new ones and gives them their ids."""
    if not rows:
        return
    statements, key_name = _OF[rows[0].TYPE], rows[0].KEY
    await statements.changed.update(tx, statements.changed.rows_of(row for row in rows if row.id))
    new = {(escaped(row.project), getattr(row, key_name)): row for row in rows if not row.id}
    for row in new.values():
        row.stored_at = tx.now
    in_lock_order = statements.new.rows_of(new[key] for key in sorted(new))
    then = f"ON CONFLICT DO NOTHING RETURNING id, project, {key_name}"
    for row_id, project, key in await statements.new.insert(tx, in_lock_order, then):
        new.pop((project, key)).id = row_id
    if new:
        raise WriteConflictError


async def save_decisions(tx: Transaction, rows: Sequence[Row]) -> None:
    if rows:
        decided = _OF[rows[0].TYPE].decided
        await decided.update(tx, decided.rows_of(rows))


async def reconsider_waiting(tx: Transaction, projects: Iterable[str]) -> None:
    """Makes readiness look again at what waits, since an edit may have shortened the wait."""
    for kind in (TraceRow, SessionRow):
        table = kind.TABLE
        for project in sorted(projects):
            # A query of its own, so that the index of what is due is read, and not the project's.
            waiting = select(table.c.id).where(table.c.due_at.is_not(None))
            own = select(table.c.id).where(
                table.c.id.in_(waiting), table.c.project.concat("") == literal(project, AnyText)
            )
            in_lock_order = own.order_by(table.c[kind.KEY]).with_for_update()
            await tx.execute(update(table).where(table.c.id.in_(in_lock_order)).values(due_at=0))


# As an expression, so that no planner takes the index of a whole project for that of a session.
_PROJECT = schema.traces.c.project.concat("")
_TURN_NAMES = ("project", "session_key", "id", "revision", "start_ns", "trace_id")
_ALL_TURNS = select(*(schema.traces.c[name] for name in _TURN_NAMES))


def _too_long(among: Among) -> Any:
    session, trace = schema.sessions.c, schema.traces.c
    own = (trace.session_key == session.session_key, session.project == _PROJECT)
    one_too_many = select(trace.id).where(*own).limit(1).offset(MAX_TURNS).scalar_subquery()
    return select(session.id).where(among(session.id), one_too_many.is_not(None))


def _some_turns(session: SessionRow) -> Any:
    """It sets no order and looks the key up, or PostgreSQL would read every trace."""
    column = schema.sessions.c
    key = select(column.session_key).where(column.id == session.id).scalar_subquery()
    own = (schema.traces.c.session_key == key, literal(session.project, AnyText) == _PROJECT)
    return _ALL_TURNS.where(*own).limit(MAX_TURNS + 1)


_TOO_LONG = Prepared(_too_long)
_TURNS = Prepared(
    lambda among: _ALL_TURNS.where(
        among(schema.traces.c.session_key), bindparam("project", type_=AnyText) == _PROJECT
    )
)


async def session_targets(tx: Transaction, sessions: Sequence[SessionRow]) -> list[Target]:
    """Returns each session with its traces, oldest first.

    A session that is too long gets only MAX_TURNS + 1 of them, since it may have millions.
    """
    too_long = {row.id for row in await _TOO_LONG.among(tx, (each.id for each in sessions))}
    rows: list[Any] = []
    keys_by_project: dict[str, list[bytes]] = {}
    for each in {each.id: each for each in sessions}.values():
        if each.id in too_long:
            rows += await tx.rows(_some_turns(each))
        else:
            keys_by_project.setdefault(each.project, []).append(each.session_key)
    for project, keys in keys_by_project.items():
        rows += await _TURNS.among(tx, keys, project=project)
    turns: dict[tuple[str, bytes], list[Any]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.start_ns, row.trace_id)):
        turns[row.project, row.session_key].append(row)
    targets = []
    for session in sessions:
        own = turns[session.project, session.session_key]
        start_ns = next((turn.start_ns for turn in own if turn.start_ns), 0)
        targets.append(session.target((Part(turn.id, 1, turn.revision) for turn in own), start_ns))
    return targets


async def targets_of(tx: Transaction, rows: Sequence[ContainerRow]) -> list[Target]:
    """Returns the traces or sessions with all their parts. The rows are all of one kind."""
    sessions = [row for row in rows if isinstance(row, SessionRow)]
    return await session_targets(tx, sessions) or [row.target() for row in rows]


async def target_of(tx: Transaction, row: ContainerRow) -> Target:
    return (await targets_of(tx, [row]))[0]


async def find(tx: Transaction, kind: type[Row], *keys: bytes) -> list[Row]:
    """Returns the rows with these trace ids or session keys, of every project."""
    rows = await tx.rows_among(select(kind.TABLE), kind.TABLE.c[kind.KEY], keys)
    return [kind(**row._mapping) for row in rows]


async def load(tx: Transaction, kind: type[Row], ids: Iterable[int]) -> list[Row]:
    """Returns the rows that exist, in the order of `ids`."""
    ids = list(ids)
    found = await tx.rows_among(select(kind.TABLE), kind.TABLE.c.id, ids)
    by_id = {row.id: kind(**row._mapping) for row in found}
    return [by_id[row_id] for row_id in ids if row_id in by_id]


def _began(project: str, since_ns: int, until_ns: int) -> tuple[Any, ...]:
    column = schema.traces.c
    within = (column.start_ns >= since_ns, column.start_ns < until_ns)
    return column.project == project, *within, column.expired_at.is_(None)


async def count_traces(tx: Transaction, project: str, since_ns: int, until_ns: int) -> int:
    return int(await tx.value(select(func.count()).where(*_began(project, since_ns, until_ns))))


async def traces_after(
    tx: Transaction, project: str, after: tuple[int, int], until_ns: int, limit: int
) -> list[TraceRow]:
    """Returns traces by start and row id, from just past `after`."""
    column = schema.traces.c
    later = or_(column.start_ns > after[0], column.id > after[1])
    query = select(schema.traces).where(*_began(project, after[0], until_ns), later)
    rows = await tx.rows(query.order_by(column.start_ns, column.id).limit(limit))
    return [TraceRow(**row._mapping) for row in rows]


async def newest_traces(
    tx: Transaction, project: str, since_ns: int, until_ns: int, limit: int
) -> list[tuple[int, int]]:
    """Returns the row id and the start of each trace, newest first."""
    column = schema.traces.c
    query = select(column.id, column.start_ns).where(*_began(project, since_ns, until_ns))
    rows = await tx.rows(query.order_by(column.start_ns.desc(), column.id.desc()).limit(limit))
    return [(row.id, row.start_ns) for row in rows]


async def ids_in_traffic_order(tx: Transaction, kind: type[Row]) -> list[int]:
    """Returns every row's id, in an order that does not depend on when it arrived."""
    column = kind.TABLE.c
    order = (column.start_ns, column.trace_id) if kind is TraceRow else (column.session_id,)
    query = select(column.id).where(*([column.start_ns > NO_SPAN_YET] if kind is TraceRow else []))
    return [row.id for row in await tx.rows(query.order_by(column.project, *order))]


async def id_range(tx: Transaction, kind: type[ScheduledRow]) -> range:
    lowest = await tx.value(select(func.min(kind.TABLE.c.id))) or 1
    return range(lowest, (await tx.value(select(func.max(kind.TABLE.c.id))) or 0) + 1)


async def keys_with_decision(
    tx: Transaction, kind: type[ScheduledRow], ids: range, owner: tuple[str, int], letter: str
) -> list[bytes]:
    """Scans the rows with `ids`. `owner` is a type of target and an attachment's id."""
    column, (target, attachment_id) = kind.TABLE.c, owner
    letters = column.decisions[target, str(attachment_id)].as_string()
    within = (column.id >= ids.start, column.id < ids.stop)
    query = select(column[kind.KEY]).where(*within, letters.contains(letter))
    return [row[0] for row in await tx.rows(query)]
