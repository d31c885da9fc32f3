"""Counts and samples the rows of the traces in a range, and reads the scores of some of them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Double, case, func, literal, select

from spanjudge.store.columns import AnyText
from spanjudge.store.engine.annotations import is_from_queue
from spanjudge.store.engine.cluster_sums import is_feedback
from spanjudge.store.engine.rollups import LARGEST_SCORE, LONGEST_LABEL, OTHER
from spanjudge.store.engine.series import FIELD_OF_DIMENSION, NO_VALUE
from spanjudge.store.features.rollup_totals import Step, step_of
from spanjudge.store.schema.engine import annotations as tables
from spanjudge.store.schema.engine import traces
from spanjudge.store.slices import ALL_TRAFFIC, Slice, in_slice, value_of
from spanjudge.store.transaction import Transaction

ROW_DIMENSIONS = ("service", "environment", "version", "user")
"""The dimensions that a trace's row holds. The others are only in its spans."""

_SECOND = 10**9
_RECENT_TRACES = 200
_POSITIONS = 2**31
_GOLDEN_STEP = 1_327_217_885
"""The positions divided by the golden ratio. Its multiples spread evenly over any run of ids."""

column = traces.c


class TraceScope(NamedTuple):
    """The traces of a project that are in a slice, and began in a range of seconds since 1970."""

    project: str
    since: float
    until: float
    where: Slice

    def by_row(self) -> "TraceScope":
        """The scope without the conditions that only a trace's spans can answer."""
        return self._replace(where=Slice(x for x in self.where if x.dimension in ROW_DIMENSIONS))

    def conditions(self) -> list[Any]:
        since, until = (min(round(x * _SECOND), 2**63 - 1) for x in (self.since, self.until))
        within = (column.start_ns >= max(since, 1), column.start_ns < until)
        return [column.project == self.project, *within, in_slice(column, self.by_row().where)]


class TraceCount(NamedTuple):
    start: int
    group: str
    traces: int
    errors: int
    """The traces in which some span failed."""


class TraceOutline(NamedTuple):
    position: float
    """From 0 to 1, by the row's id. The trace is in the sample if this is below the rate."""
    group: str
    id: int
    trace_id: bytes
    revision: int
    start_ns: int
    end_ns: int
    error_count: int
    session_key: bytes | None
    has_root: bool
    last_arrival: float
    expired_at: float | None


class TraceScores(NamedTuple):
    """The sums of one trace's annotations that have one name, annotator and label."""

    name: str
    posted_by: str
    """The annotator kind of feedback. Empty for a verdict."""
    trace_id: str
    label: str
    total: int
    scored: int
    score_sum: float | None


async def extent(
    tx: Transaction, project: str, until: float, where: Slice = ALL_TRAFFIC
) -> tuple[int, int] | None:
    """When the slice's first trace began and its last before `until`, in whole seconds."""
    conditions = TraceScope(project, 0, until, where).conditions()
    ends = (select(end(column.start_ns)).where(*conditions) for end in (func.min, func.max))
    ((first, last),) = await tx.rows(select(*(each.scalar_subquery() for each in ends)))
    return None if first is None else (first // _SECOND, last // _SECOND + 1)


async def recent_dimensions(tx: Transaction, scope: TraceScope) -> set[str]:
    """The `ROW_DIMENSIONS` for which one of the newest traces has a value."""
    query = select(*(column[FIELD_OF_DIMENSION[each]] for each in ROW_DIMENSIONS))
    query = query.where(*scope.conditions()).order_by(column.start_ns.desc())
    rows = await tx.rows(query.limit(_RECENT_TRACES))
    return {name for row in rows for name, value in zip(ROW_DIMENSIONS, row, strict=True) if value}


async def values_of(
    tx: Transaction, scope: TraceScope, dimension: str, limit: int, *, newest: bool = False
) -> list[str]:
    """The commonest values of one of the `ROW_DIMENSIONS`, or those that began last."""
    value = value_of(tx, column, dimension).label("own_value")
    rank = func.min(column.start_ns) if newest else func.count()
    query = select(value).where(*scope.conditions()).group_by("own_value")
    return [row[0] for row in await tx.rows(query.order_by(rank.desc(), "own_value").limit(limit))]


async def count(
    tx: Transaction, scope: TraceScope, dimension: str, values: Collection[str], step: Step
) -> list[TraceCount]:
    """Counts by step and by value. A value that is not among `values` counts as `(other)`."""
    start = step_of(column.start_ns // literal(_SECOND, BigInteger), step).label("step_start")
    group = _group(tx, dimension, values).label("own_value")
    query = select(start, group, func.count(), func.count().filter(column.error_count > 0))
    rows = await tx.rows(query.where(*scope.conditions()).group_by("step_start", "own_value"))
    return [TraceCount(*row) for row in rows]


async def sample(
    tx: Transaction, scope: TraceScope, dimension: str, rates: Mapping[str, float]
) -> list[TraceOutline]:
    """Draws from each group at its rate. A higher rate keeps all that a lower one drew."""
    if not rates:
        return []
    position = column.id % literal(_POSITIONS, BigInteger) * _GOLDEN_STEP
    position = (position % literal(_POSITIONS, BigInteger)).cast(Double) / float(_POSITIONS)
    group = _group(tx, dimension, rates.keys())
    drawn = [position < max(rates.values())]  # On SQLite the index alone answers this.
    if len(set(rates.values())) > 1:
        limits = ((literal(key, AnyText), literal(rate, Double)) for key, rate in rates.items())
        drawn.append(position < case(*limits, value=group, else_=0.0))
    has_root = column.has_parentless_span | (func.length(column.remote_parent_ids) > 0)
    derived = {"position": position, "group": group, "has_root": has_root}
    query = select(*(derived[x] if x in derived else column[x] for x in TraceOutline._fields))
    rows = await tx.rows(query.where(*drawn, *scope.conditions()))
    return [TraceOutline._make(row) for row in rows if row[1] in rates]


async def scores_on(
    tx: Transaction, scope: TraceScope, trace_ids: Iterable[str]
) -> list[TraceScores]:
    """The charted annotations in the slice that are on these traces, or on their spans."""
    found, trace_ids = [], list(trace_ids)
    for table, key in ((tables["trace"], "target_key"), (tables["span"], "trace_id")):
        own = table.c
        keys = (
            own.name,
            case((is_feedback(own), own.annotator_kind), else_="").label("posted_by"),
            own.trace_id,
            func.substr(func.coalesce(own.label, ""), 1, LONGEST_LABEL, type_=AnyText).label("cut"),
        )
        score = case((func.abs(own.score) <= LARGEST_SCORE, own.score))
        query = select(*keys, func.count(), func.count(score), func.sum(score))
        # As an expression, so that no planner takes the index of the whole project.
        is_ours = own.project.concat("") == literal(scope.project, AnyText)
        query = query.where(is_ours, ~own.stale, ~own.shadow, in_slice(own, scope.where))
        query = query.where(~is_from_queue(own))
        query = query.group_by(own.trace_id, own.name, "posted_by", "cut")
        found += [TraceScores(*row) for row in await tx.rows_among(query, own[key], trace_ids)]
    return found


def _group(tx: Transaction, dimension: str, values: Collection[str]) -> Any:
    if not dimension:
        return literal("", AnyText)
    kept = ((literal(x, AnyText),) * 2 for x in sorted({*values, NO_VALUE}))
    return case(*kept, value=value_of(tx, column, dimension), else_=OTHER)
