"""Sums a slice of a series from its annotations and failures, into rows like those of the rollups.

The rollups hold one dimension at a time, a few of its values, and no users. These sums have no such
limits, but they read every annotation of the series in the range.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Double, case, func, literal, select

from spanjudge.evals.errors import BLOCKED
from spanjudge.store.columns import AnyText, utc
from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX
from spanjudge.store.engine.failures import of_series
from spanjudge.store.engine.rollups import (
    DAY,
    LARGEST_SCORE,
    LONGEST_LABEL,
    LOWEST_RATE,
    OTHER,
    Sums,
)
from spanjudge.store.engine.series import NO_VALUE, Series
from spanjudge.store.features.charts import is_from
from spanjudge.store.features.rollup_totals import AggregatedRow, Step, step_of
from spanjudge.store.schema.engine import annotations as tables
from spanjudge.store.schema.engine import failures
from spanjudge.store.slices import Slice, in_slice, json_member, value_of
from spanjudge.store.transaction import Transaction

_KEYS = ("step_start", "own_value", "own_label")


class Scope(NamedTuple):
    """The annotations of a series that are in a slice and in a range of seconds since 1970."""

    series: Series
    since: int
    until: int
    where: Slice

    def of_annotations(self, column: Any) -> list[Any]:
        series = self.series
        own = [column.name == series.name, ~column.stale, ~column.shadow, is_from(column, series)]
        return own + self._conditions(column)

    def of_failures(self) -> list[Any]:
        return [*of_series(self.series), *self._conditions(failures.c)]

    def _conditions(self, column: Any) -> list[Any]:
        return [
            column.project == self.series.project,
            column.traffic_time >= utc(self.since),
            column.traffic_time < utc(self.until),
            in_slice(column, self.where),
        ]


async def commonest_values(tx: Transaction, scope: Scope, dimension: str, limit: int) -> list[str]:
    counts: Counter[str] = Counter()
    sources = [(table.c, scope.of_annotations(table.c)) for table in tables.values()]
    for column, conditions in [*sources, (failures.c, scope.of_failures())]:
        value = value_of(tx, column, dimension).label("own_value")
        query = select(value, func.count()).where(*conditions).group_by("own_value")
        rows = await tx.rows(query.order_by(func.count().desc(), "own_value").limit(limit + 1))
        counts.update({value: count for value, count in rows if value != NO_VALUE})
    return [value for value, _ in counts.most_common(limit)]


async def read(
    tx: Transaction,
    scope: Scope,
    dimension: str,
    values: Collection[str],
    labels: Collection[str],
    step: Step,
) -> list[AggregatedRow]:
    """As `rollup_totals.read`. A value or label that was not given counts as `(other)`."""

    def keys(column: Any) -> list[Any]:
        value = literal("", AnyText)
        if dimension:
            value = _or_other(value_of(tx, column, dimension), {*values, NO_VALUE})
        return [step_of(_seconds(tx, column), step).label("step_start"), value.label("own_value")]

    totals: dict[tuple[int, str, str], Sums] = defaultdict(Sums)

    def count(start: int, value: str, label: str, sums: Sums) -> None:
        totals[start, value, label] = Sums(*map(add, totals[start, value, label], sums))

    for kind, table in tables.items():
        rows = await _sum_table(tx, kind, scope, [*keys(table.c), _label(table.c, labels)])
        for start, value, label, label_ww, total, *rest in rows:
            count(start, value, "", sums := Sums(total, 0, *rest))
            if label:
                count(start, value, label, Sums(total, y=sums.all_w, wy=sums.all_ww, yy=label_ww))
    outcomes = (func.count(), func.count().filter(failures.c.reason == BLOCKED))
    query = select(*keys(failures.c), *outcomes).where(*scope.of_failures())
    for start, value, failed, blocked in await tx.rows(query.group_by(*_KEYS[:2])):
        count(start, value, "", Sums(failed=failed, blocked=blocked))
    return [AggregatedRow(*key, int(x.total > 0), x) for key, x in totals.items()]


async def _sum_table(
    tx: Transaction, kind: str, scope: Scope, keys: Sequence[Any]
) -> Sequence[Sequence[Any]]:
    """Returns rows of `_totals`."""
    column, attachment = tables[kind].c, scope.series.attachment
    weight: Any = literal(1.0, Double)
    if attachment:
        rate = json_member(tx, column["metadata"], "sampling_rate").cast(Double)
        weight /= (func.greatest if tx.is_postgres else func.max)(rate, LOWEST_RATE, type_=Double)
    members = select(*keys, _clamped(column.score).label("score"), weight.label("weight"))
    # The offset keeps the database from working out a member's weight anew for each sum.
    members = members.where(*scope.of_annotations(column)).offset(0)
    if attachment and kind != "span":
        # Unless it was lifted, such a verdict is a cluster of its own, which spares three sorts.
        is_lifted = column.identifier != IDENTIFIER_PREFIX + attachment
        member = members.add_columns(is_lifted.label("is_lifted")).subquery().c
        terms = (term.label(name) for name, term in _terms(member).items())
        own = select(*member, *terms).subquery().c
        query = _totals(own, own.all_w, own.w, own.y, own.all_w)
        rows = await tx.rows(query.add_columns(func.count().filter(own.is_lifted)))
        if not any(row[-1] for row in rows):
            return [row[:-1] for row in rows]
    cluster = (column.target_key if kind == "session" else column.trace_id).label("cluster")
    day = step_of(_seconds(tx, column), DAY).label("day")
    return await tx.rows(_sum_clusters(members.add_columns(cluster, day).subquery().c))


def _sum_clusters(member: Any) -> Any:
    by = [member[name] for name in ("cluster", "day", "own_value", "step_start", "own_label")]
    sums = {name: func.sum(term) for name, term in _terms(member).items()}
    of_step = (func.sum(sums[x]).over(partition_by=by[:4]) for x in ("all_w", "w", "y"))
    of_day = func.sum(sums["all_w"]).over(partition_by=by[:3])
    pieces = select(*by, *(x.label(name) for name, x in sums.items()), *of_step, of_day)
    piece = pieces.group_by(*by).subquery().c
    return _totals(piece, *piece[-4:])


def _terms(member: Any) -> dict[str, Any]:
    """What one annotation adds to the sums of its cluster."""
    score, weight = member.score, member.weight
    return {
        "total": literal(1),
        "scored": case((score.is_not(None), 1), else_=0),
        "graded": case((score.not_in((0, 1)), 1), else_=0),
        "all_w": weight,
        "w": case((score.is_not(None), weight), else_=0),
        "y": weight * func.coalesce(score, 0),
    }


def _totals(piece: Any, all_w: Any, w: Any, y: Any, day_w: Any) -> Any:
    """Selects the keys, a label's `yy`, and the fields of `Sums` that are not about failures.

    A piece is a cluster's members with one label in one step. `all_w`, `w` and `y` are the sums of
    the cluster's pieces in that step, so the products add up to squares of those sums.
    """
    counts = (func.sum(piece[name]).cast(BigInteger) for name in ("total", "scored", "graded"))
    weights = (piece.all_w, piece.all_w * all_w, piece.all_w * day_w, piece.w, piece.w * w)
    sums = map(func.sum, (*weights, piece.y, piece.w * y, piece.y * y))
    keys = [piece[name] for name in _KEYS]
    return select(*keys, func.sum(piece.all_w * piece.all_w), *counts, *sums).group_by(*keys)


def _label(column: Any, labels: Collection[str]) -> Any:
    label = func.substr(func.coalesce(column.label, ""), 1, LONGEST_LABEL, type_=AnyText)
    return _or_other(label, {*labels, ""}).label("own_label")


def _or_other(text: Any, kept: Collection[str]) -> Any:
    return case(*((literal(x, AnyText),) * 2 for x in sorted(kept)), value=text, else_=OTHER)


def _clamped(score: Any) -> Any:
    return case(
        (score > LARGEST_SCORE, LARGEST_SCORE),
        (score < -LARGEST_SCORE, -LARGEST_SCORE),
        # PostgreSQL refuses a product that is too small for a float.
        (func.abs(score) < 1 / LARGEST_SCORE, 0.0),
        else_=score,
    )


def _seconds(tx: Transaction, column: Any) -> Any:
    """The traffic time, rounded down to whole seconds since 1970."""
    if tx.is_postgres:
        return func.floor(func.date_part("epoch", column.traffic_time)).cast(BigInteger)
    return func.strftime("%s", func.substr(column.traffic_time, 1, 19)).cast(BigInteger)
