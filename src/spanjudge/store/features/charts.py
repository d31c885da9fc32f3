"""Which annotations stand behind a figure? Those that are neither stale nor in the shadow."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal

from sqlalchemy import Boolean, Text, bindparam, case, func, select

from spanjudge.store.columns import to_json, utc
from spanjudge.store.compiled import Among, Prepared
from spanjudge.store.database import Transaction
from spanjudge.store.engine.annotations import Annotation, annotation_of
from spanjudge.store.engine.rollups import DAY
from spanjudge.store.engine.series import BUILT_IN_FACETS, METADATA, NO_VALUE, Series
from spanjudge.store.engine.targets import TargetType
from spanjudge.store.schema.results import annotations as tables

Order = Literal["lowest", "highest", "newest"]


def _is_posted(column: Any) -> Any:
    return func.coalesce(column.verdict_key, "") == ""


def _members(kind: str, among: Among) -> Any:
    column = tables[kind].c
    return select(column.id, column.project, column.target_key, column.identifier).where(
        among(column.trace_id if kind == "span" else column.target_key),
        column.name == bindparam("named"),
        _is_posted(column) == bindparam("is_posted", type_=Boolean),
        column.traffic_time >= bindparam("since"),
        column.traffic_time < bindparam("until"),
        ~column.stale,
        ~column.shadow,
    )


_MEMBERS = {kind: Prepared(partial(_members, kind)) for kind in tables}


async def of_clusters(
    tx: Transaction,
    kind: TargetType,
    series: Series,
    day: int,
    keys: Collection[str],
    known: Collection[tuple[str, str, str]],
) -> list[Annotation]:
    """`keys` are trace ids, or the target keys of sessions. Most clusters have no others.

    `known` has the project, target key and identifier of those that need not be read.
    """
    alike = {"named": series.name, "is_posted": not series.attachment}
    between = {"since": utc(day), "until": utc(day + DAY)}
    table, found = tables[kind], await _MEMBERS[kind].among(tx, keys, **alike, **between)
    others = [row.id for row in found if row[1:] not in known]
    rows = await tx.rows_among(select(table), table.c.id, others) if others else []
    return [annotation_of(kind, row) for row in rows]


async def first_in_order(
    tx: Transaction,
    series: Series,
    between: tuple[datetime, datetime],
    order: Order,
    wanted: Mapping[str, str],
    *,
    searched: int,
    limit: int,
    score: float | None = None,
    labels: Sequence[str] = (),
) -> tuple[list[Annotation], bool]:
    """Up to `limit` from each table, and whether the search of one ended too soon to find them.

    `wanted` has a label, or facets' values. The index alone gives the first `searched` in order,
    and only those rows are read. With `labels`, those rows are put in the order of their labels.
    """
    found, is_cut = [], False
    for kind, table in tables.items():
        column = table.c
        first = select(column.id, column.score, column.traffic_time).where(
            column.project == series.project,
            column.name == series.name,
            column.traffic_time >= between[0],
            column.traffic_time < between[1],
        )
        first = first if score is None else first.where(column.score == score)
        candidates = first.order_by(*_sorting(column, order)).limit(searched).subquery()
        query = select(table).join_from(candidates, table, column.id == candidates.c.id)
        query = query.where(~column.stale, ~column.shadow, _is_from(column, series))
        query = query.where(*(_has(column, key, value) for key, value in wanted.items()))
        if labels:
            places = ((column.label == label, place) for place, label in enumerate(labels))
            query = query.order_by(case(*places, else_=len(labels)))
        rows = await tx.rows(query.order_by(*_sorting(candidates.c, order)).limit(limit))
        found += [annotation_of(kind, row) for row in rows]
        if (labels or len(rows) < limit) and not is_cut:
            is_cut = await tx.value(first.offset(searched).limit(1)) is not None
    return found, is_cut


def _sorting(column: Any, order: Order) -> list[Any]:
    by_score = column.score.asc() if order == "lowest" else column.score.desc()
    return [*([] if order == "newest" else [by_score.nulls_last()]), column.traffic_time.desc()]


def _is_from(column: Any, series: Series) -> Any:
    is_posted = _is_posted(column)
    return ~is_posted if series.attachment else is_posted & (column.annotator_kind == series.source)


def _has(column: Any, key: str, value: str) -> Any:
    if key == "label":
        return column.label == value
    if key in BUILT_IN_FACETS:
        is_missing = func.coalesce(column[key], "") == ""
        return (column[key] == value) | is_missing if value == NO_VALUE else column[key] == value

    def holds(pair: str) -> Any:
        # As text, since PostgreSQL's JSON operators refuse a document that holds NUL.
        text = column.dimensions.cast(Text)
        return func.replace(text, pair, "") != text

    name = to_json(key.removeprefix(METADATA))
    has_value = holds(f"{name}:{to_json(value)}")
    if value != NO_VALUE:
        return has_value
    return has_value | holds(f'{name}:""') | ~(holds(f"{{{name}:") | holds(f",{name}:"))
