"""Finds the annotations behind a chart, leaving out stale and shadow annotations."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Text, case, func, select

from spanjudge.store.columns import to_json
from spanjudge.store.engine.annotations import Annotation, annotation_of
from spanjudge.store.engine.cluster_sums import is_feedback
from spanjudge.store.engine.series import BUILT_IN_DIMENSIONS, METADATA_PREFIX, NO_VALUE, Series
from spanjudge.store.schema.engine import annotations as tables
from spanjudge.store.transaction import Transaction

CaseOrder = Literal["lowest", "highest", "newest"]


async def first_in_order(
    tx: Transaction,
    series: Series,
    between: tuple[datetime, datetime],
    order: CaseOrder,
    wanted: Mapping[str, str],
    *,
    searched: int,
    limit: int,
    score: float | None = None,
    labels: Sequence[str] = (),
) -> tuple[list[Annotation], bool]:
    """Returns up to `limit` from each table, and whether a search stopped before finding them all.

    `wanted` has a label or values of dimensions. The index alone gives the first `searched` in
    order, and only those rows are read. With `labels`, they are sorted in the order of the labels.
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
        query = query.where(*(_matches(column, key, value) for key, value in wanted.items()))
        if labels:
            places = ((column.label == label, place) for place, label in enumerate(labels))
            query = query.order_by(case(*places, else_=len(labels)))
        rows = await tx.rows(query.order_by(*_sorting(candidates.c, order)).limit(limit))
        found += [annotation_of(kind, row) for row in rows]
        if (labels or len(rows) < limit) and not is_cut:
            is_cut = await tx.value(first.offset(searched).limit(1)) is not None
    return found, is_cut


def _sorting(column: Any, order: CaseOrder) -> list[Any]:
    by_score = column.score.asc() if order == "lowest" else column.score.desc()
    return [*([] if order == "newest" else [by_score.nulls_last()]), column.traffic_time.desc()]


def _is_from(column: Any, series: Series) -> Any:
    is_posted = is_feedback(column)
    return ~is_posted if series.attachment else is_posted & (column.annotator_kind == series.source)


def _matches(column: Any, key: str, value: str) -> Any:
    if key == "label":
        return column.label == value
    if key in BUILT_IN_DIMENSIONS:
        is_missing = func.coalesce(column[key], "") == ""
        return (column[key] == value) | is_missing if value == NO_VALUE else column[key] == value

    def contains(pair: str) -> Any:
        # As text, since PostgreSQL's JSON operators refuse a document that contains NUL.
        text = column.dimensions.cast(Text)
        return func.replace(text, pair, "") != text

    name = to_json(key.removeprefix(METADATA_PREFIX))
    has_value = contains(f"{name}:{to_json(value)}")
    if value != NO_VALUE:
        return has_value
    return has_value | contains(f'{name}:""') | ~(contains(f"{{{name}:") | contains(f",{name}:"))
