"""Datasets, their examples, and the evaluators that are bound to them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import delete, func, select

from spanjudge.store.columns import to_json, utc
from spanjudge.store.database import Transaction
from spanjudge.store.schema.datasets import dataset_evaluators, datasets, examples
from spanjudge.store.targets import Target, TargetType

column = examples.c


@dataclass(frozen=True, slots=True)
class Source:
    """The traffic that an example was taken from."""

    project: str
    type: TargetType
    trace_id: str | None = None
    span_id: str | None = None
    session_id: str | None = None
    trace_ids: Sequence[str] = ()
    """Of a session."""

    @property
    def target(self) -> Target:
        return Target(self.project, self.type, self.trace_id, self.span_id, self.session_id)


@dataclass(frozen=True, slots=True)
class Example:
    input: Any
    output: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    label: str | None = None
    """What a person says that a judge should answer. It is kept apart, so that none sees it."""
    source: Source | None = None
    id: int = 0

    @property
    def content(self) -> dict[str, Any]:
        return {"input": self.input, "output": self.output, "metadata": self.metadata}

    @property
    def size(self) -> int:
        return len(to_json(self.content).encode())


@dataclass(frozen=True, slots=True)
class Dataset:
    id: int
    name: str
    created_at: datetime
    examples: int
    labelled: int
    size: int


async def find(tx: Transaction, name: str | None = None) -> list[Dataset]:
    """All of them, or the one of that name."""
    totals = (func.count(column.id), func.count(column.label), func.sum(column.size))
    query = select(datasets, *totals).outerjoin(examples).group_by(*datasets.c)
    rows = await tx.rows(query if name is None else query.where(datasets.c.name == name))
    found = [Dataset(x.id, x.name, x.created_at, x[3], x[4], x[5] or 0) for x in rows]
    return sorted(found, key=lambda each: each.name)


async def lock_or_create(tx: Transaction, name: str) -> int:
    first = tx.upsert(datasets).values(name=name, created_at=utc(tx.now))
    locking = first.on_conflict_do_update(index_elements=["name"], set_={"name": name})
    return int(await tx.value(locking.returning(datasets.c.id)))


async def remove(tx: Transaction, dataset_id: int) -> None:
    """With its examples and experiments."""
    await tx.execute(delete(datasets).where(datasets.c.id == dataset_id))


async def add_examples(tx: Transaction, dataset_id: int, new: Iterable[Example]) -> None:
    """One whose source is there already replaces that example, whose label stays if it has none."""
    rows = [
        {
            "dataset_id": dataset_id,
            "content": each.content,
            "size": each.size,
            "label": each.label,
            "source": each.source and asdict(each.source),
            "project": each.source and each.source.project,
            "target_key": each.source and each.source.target.key,
        }
        for each in new
    ]
    insert = tx.upsert(examples)
    changes: dict[str, Any] = {key: insert.excluded[key] for key in ("content", "size", "source")}
    changes["label"] = func.coalesce(insert.excluded.label, column.label)
    same = ("dataset_id", "project", "target_key")
    await tx.execute_each(insert.on_conflict_do_update(index_elements=same, set_=changes), rows)


async def examples_of(
    tx: Transaction, dataset_id: int, after_id: int = 0, limit: int | None = None
) -> list[Example]:
    """In the order in which they were added."""
    query = select(examples).where(column.dataset_id == dataset_id, column.id > after_id)
    return [_example_of(row) for row in await tx.rows(query.order_by(column.id).limit(limit))]


async def example_ids(tx: Transaction, dataset_id: int) -> list[int]:
    query = select(column.id).where(column.dataset_id == dataset_id).order_by(column.id)
    return [row.id for row in await tx.rows(query)]


async def source_projects(tx: Transaction, dataset_id: int) -> set[str]:
    query = select(column.project).where(column.dataset_id == dataset_id).distinct()
    return {row.project for row in await tx.rows(query) if row.project}


async def examples_by_id(tx: Transaction, ids: Iterable[int]) -> dict[int, Example]:
    return {x.id: _example_of(x) for x in await tx.rows_among(select(examples), column.id, ids)}


async def labelled(tx: Transaction, name: str) -> list[Example]:
    """The examples of that dataset which have a label, without their content."""
    query = select(column.id, column.label, column.source).join(datasets)
    rows = await tx.rows(query.where(datasets.c.name == name, column.label.is_not(None)))
    return [
        Example(None, label=x.label, source=x.source and Source(**x.source), id=x.id) for x in rows
    ]


def _example_of(row: Any) -> Example:
    source = row.source and Source(**row.source)
    return Example(**row.content, label=row.label, source=source, id=row.id)


async def remove_example(tx: Transaction, dataset_id: int, example_id: int) -> bool:
    statement = delete(examples).where(column.dataset_id == dataset_id, column.id == example_id)
    return bool(await tx.rows(statement.returning(column.id)))


async def examples_from(
    tx: Transaction,
    project: str,
    *,
    trace_ids: Collection[str] | None = None,
    session_ids: Collection[str] | None = None,
) -> list[int]:
    """The ids of what came from these traces (in hex) and sessions, or else from the project.

    A session's example came from each of its traces.
    """
    everything = trace_ids is None and session_ids is None
    traces, sessions = set(trace_ids or ()), set(session_ids or ())
    rows = await tx.rows(select(column.id, column.source).where(column.project == project))
    return [
        row_id
        for row_id, source in rows
        if everything
        or source["session_id"] in sessions
        or not traces.isdisjoint([source["trace_id"], *source["trace_ids"]])
    ]


async def bindings(tx: Transaction, dataset_id: int) -> list[dict[str, Any]]:
    own = dataset_evaluators.c
    query = select(own.definition).where(own.dataset_id == dataset_id).order_by(own.name)
    return [row.definition for row in await tx.rows(query)]


async def using_evaluator(tx: Transaction, evaluator: str) -> list[str]:
    """The names of the datasets that it is bound to."""
    query = select(datasets.c.name, dataset_evaluators.c.definition).join(dataset_evaluators)
    return sorted({x.name for x in await tx.rows(query) if x.definition["evaluator"] == evaluator})


async def bind(tx: Transaction, dataset_id: int, name: str, definition: dict[str, Any]) -> None:
    await unbind(tx, dataset_id, name)
    row = {"dataset_id": dataset_id, "name": name, "definition": definition}
    await tx.execute(tx.upsert(dataset_evaluators).values(row).on_conflict_do_nothing())


async def unbind(tx: Transaction, dataset_id: int, name: str) -> bool:
    own = dataset_evaluators.c
    statement = delete(dataset_evaluators).where(own.dataset_id == dataset_id, own.name == name)
    return bool(await tx.rows(statement.returning(own.name)))
