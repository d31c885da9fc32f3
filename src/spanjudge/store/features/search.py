"""Queries that page through traces and sessions, and read the annotations on them."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from sqlalchemy import Table, Text, and_, case, func, or_, select, true

from spanjudge.store.engine.annotations import Annotation, AnnotationFilter, annotation_of
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.schema.engine import annotations as tables
from spanjudge.store.schema.engine import revisits, traces
from spanjudge.store.transaction import Transaction

TraceOrSession = Literal["trace", "session"]

# A trace is listed with the annotations on its spans.
_TABLES: dict[TraceOrSession, dict[TargetType, Table]] = {
    "trace": {"trace": tables["trace"], "span": tables["span"]},
    "session": {"session": tables["session"]},
}
_KEYS_PER_STATEMENT = 100


class TracePosition(NamedTuple):
    """A trace's sort key in a list. A session is sorted by its first trace."""

    start_ns: int
    row_id: int

    @property
    def cursor(self) -> str:
        return f"{self.start_ns}-{self.row_id}"


class TraceScan(NamedTuple):
    """What a scan looks for, and the time at which it stops going back."""

    project: str
    kind: TraceOrSession
    wanted: AnnotationFilter
    since_ns: int
    user_id: str | None = None


async def older_traces(
    tx: Transaction, scan: TraceScan, before: TracePosition, limit: int
) -> list[tuple[TracePosition, bool]]:
    """The next traces, each with whether it is, or begins, a target with a wanted annotation."""
    trace = _newest_first(scan, before).limit(limit).subquery().c
    found = select(trace.start_ns, trace.id, _is_wanted(tx, scan, trace))
    rows = await tx.rows(found.order_by(trace.start_ns.desc(), trace.id.desc()))
    return [(TracePosition(start_ns, row_id), bool(wanted)) for start_ns, row_id, wanted in rows]


async def count_older_traces(
    tx: Transaction, scan: TraceScan, before: TracePosition, limit: int
) -> tuple[int, TracePosition | None]:
    """Counts what `older_traces` would mark as wanted. Gives the last position if more follow."""
    query = _newest_first(scan, before)
    trace = query.limit(limit).subquery()
    # Not a WHERE, which PostgreSQL may turn into a join that reads whole tables.
    one_if_wanted = case((_is_wanted(tx, scan, trace.c), 1))
    ((count,),) = await tx.rows(select(func.count(one_if_wanted)).select_from(trace))
    positions = query.with_only_columns(traces.c.start_ns, traces.c.id)
    last_and_next = await tx.rows(positions.offset(limit - 1).limit(2))
    return count, TracePosition(*last_and_next[0]) if len(last_and_next) == 2 else None


def _newest_first(scan: TraceScan, before: TracePosition) -> Any:
    column = traces.c
    query = select(column.start_ns, column.id, column.trace_id, column.session_key).where(
        column.project == scan.project,
        column.start_ns.between(scan.since_ns, before.start_ns),
        or_(column.start_ns < before.start_ns, column.id < before.row_id),
        true() if scan.user_id is None else column.user_id == scan.user_id,
    )
    return query.order_by(column.start_ns.desc(), column.id.desc())


def _is_wanted(tx: Transaction, scan: TraceScan, trace: Any) -> Any:
    project, kind, wanted = scan.project, scan.kind, scan.wanted
    conditions: list[Any] = [true()]
    if kind == "session":
        conditions.append(_begins_a_session(scan, trace))
    if any(each is not None for each in wanted):
        key = _hex(tx, trace.trace_id)
        if kind == "session":
            key = "session:" + _hex(tx, trace.session_key)
        annotated = (
            select(table.c.id)
            .where(_on_target(level, key), _in_project(table, project), *_matches(table, wanted))
            .exists()
            for level, table in _TABLES[kind].items()
        )
        conditions.append(or_(*annotated))
    return and_(*conditions)


async def annotations_on(
    tx: Transaction, project: str | None, kind: TraceOrSession, ids: Collection[str]
) -> dict[str, list[Annotation]]:
    """Groups annotations, shadow ones too, by trace or session id. Sorts each group by name."""
    keys = [Target("", kind, each, None, each).key for each in ids]
    found = []
    for level, table in _TABLES[kind].items():
        query = select(table)
        query = query if project is None else query.where(_in_project(table, project))
        for start in range(0, len(keys), _KEYS_PER_STATEMENT):
            on_any = (_on_target(level, key) for key in keys[start : start + _KEYS_PER_STATEMENT])
            found += [annotation_of(level, row) for row in await tx.rows(query.where(or_(*on_any)))]
    by_id: dict[str, list[Annotation]] = {each: [] for each in ids}
    for each in sorted(found, key=lambda x: (x.name, x.span_id or "", x.created_at, x.id)):
        by_id[each.trace_id or each.session_id or ""].append(each)
    return by_id


async def annotation_names(
    tx: Transaction, project: str, kind: TraceOrSession
) -> set[tuple[str, bool]]:
    """Pairs of a name and whether the annotator is human. Scans all the project's annotations."""
    names = set()
    for table in _TABLES[kind].values():
        query = select(table.c.name, table.c.annotator_kind).where(table.c.project == project)
        names |= {(name, by == "HUMAN") for name, by in await tx.rows(query.distinct())}
    return names


def _hex(tx: Transaction, value: Any) -> Any:
    if tx.is_postgres:
        return func.encode(value, "hex", type_=Text)
    return func.lower(func.hex(value), type_=Text)


def _on_target(level: TargetType, key: Any) -> Any:
    """The keys of one trace's spans lie together, so they need no index of their own."""
    column = tables[level].c.target_key
    if level == "span":
        return column.between(key + f":{'0' * 16}", key + f":{'f' * 16}")
    return column == key


def _in_project(table: Any, project: str) -> Any:
    """Written so that SQLite cannot take the index on the project for the better one."""
    return table.c.project.concat("") == project


def _matches(table: Table, wanted: AnnotationFilter) -> list[Any]:
    """A shadow annotation counts only if it is named."""
    return wanted.conditions(table) + ([~table.c.shadow] if wanted.name is None else [])


def _begins_a_session(scan: TraceScan, trace: Any) -> Any:
    """In a search for one user, a session begins with that user's first trace."""
    other = traces.alias()
    is_tied = and_(other.c.start_ns == trace.start_ns, other.c.id < trace.id)
    earlier = select(other.c.id).where(
        other.c.session_key == trace.session_key,
        _in_project(other, scan.project),
        true() if scan.user_id is None else other.c.user_id.concat("") == scan.user_id,
        or_(other.c.start_ns < trace.start_ns, is_tied),
    )
    return and_(trace.session_key.is_not(None), ~earlier.exists())


async def awaits_revisit(
    tx: Transaction, project: str, kind: TraceOrSession, target_id: str
) -> bool:
    ours = (revisits.c.project == project, revisits.c[f"{kind}_id"] == target_id)
    return bool(await tx.rows(select(revisits.c.id).where(*ours).limit(1)))
