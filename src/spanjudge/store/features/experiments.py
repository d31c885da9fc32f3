"""Experiments, and what their trials add up to."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, delete, func, insert, select, update

from spanjudge.store.columns import utc
from spanjudge.store.compiled import Prepared
from spanjudge.store.schema.datasets import datasets, examples, experiments, trials
from spanjudge.store.transaction import Transaction

column = experiments.c


class ExperimentStage(StrEnum):
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Experiment:
    id: int
    dataset_id: int
    dataset: str
    attachment_id: int | None
    steps: list[dict[str, Any]]
    budget: dict[str, Any] | None
    status: str
    waiting_for: str | None
    created_at: datetime


class TrialGroup(NamedTuple):
    """The trials of one step that ended alike, on examples that have the same label."""

    step: int
    status: str
    reason: str | None
    label: str | None
    human_label: str | None
    trials: int
    scores: int
    total: float | None
    squares: float | None
    tokens: int
    cost: float | None


async def create(tx: Transaction, **values: Any) -> int:
    start = {"status": ExperimentStage.RUNNING, "due_at": tx.now, "created_at": utc(tx.now)}
    return int(await tx.value(insert(experiments).values(values | start).returning(column.id)))


async def newest(tx: Transaction, limit: int = 100, **wanted: int) -> list[Experiment]:
    query = _query().where(*(column[name] == value for name, value in wanted.items()))
    return [Experiment(*row) for row in await tx.rows(query.order_by(-column.id).limit(limit))]


async def due(tx: Transaction) -> list[Experiment]:
    """Oldest first."""
    rows = await _DUE.run(tx, now=tx.now)
    return [Experiment(*row) for row in sorted(rows, key=lambda row: row.id)]


def _query() -> Any:
    own = (column.get(each.name, datasets.c.name) for each in fields(Experiment))
    return select(*own).join_from(experiments, datasets)


_DUE = Prepared(lambda _: _query().where(column.due_at <= bindparam("now")))


async def hold(tx: Transaction, experiment_id: int, reason: str, seconds: float) -> None:
    await _change_if_running(tx, experiment_id, waiting_for=reason, due_at=tx.now + seconds)


async def note_wait(tx: Transaction, experiment_id: int, reason: str | None) -> None:
    """Sets what the experiment is waiting for, unless it is on hold for another reason."""
    going = update(experiments).where(column.id == experiment_id, column.due_at <= tx.now)
    await tx.execute(going.values(waiting_for=reason))


async def cancel(tx: Transaction, experiment_id: int) -> None:
    await _stop(tx, experiment_id, ExperimentStage.CANCELLED)


async def remove(tx: Transaction, experiment_id: int) -> bool:
    """Deletes the experiment and its trials. Returns False if it is running."""
    statement = delete(experiments).where(column.id == experiment_id, column.due_at.is_(None))
    return bool(await tx.rows(statement.returning(column.id)))


async def finish_if_done(tx: Transaction, experiment_id: int) -> None:
    await tx.rows(select(column.id).where(column.id == experiment_id).with_for_update())
    left = (trials.c.experiment_id == experiment_id, trials.c.claimable_at.is_not(None))
    if not await tx.value(select(select(trials.c.id).where(*left).exists())):
        await _stop(tx, experiment_id, ExperimentStage.DONE)


async def is_leased(tx: Transaction, experiment_id: int) -> bool:
    """Whether a runner holds any of the experiment's trials."""
    own = trials.c
    held = (own.experiment_id == experiment_id, own.lease.is_not(None), own.claimable_at > tx.now)
    return bool(await tx.value(select(select(own.id).where(*held).exists())))


async def resume(tx: Transaction, experiment_id: int, budget: dict[str, Any] | None) -> None:
    going = {
        "status": ExperimentStage.RUNNING,
        "due_at": tx.now,
        "waiting_for": None,
        "budget": budget,
    }
    await tx.execute(update(experiments).where(column.id == experiment_id).values(going))


async def _stop(tx: Transaction, experiment_id: int, stage: ExperimentStage) -> None:
    await _change_if_running(tx, experiment_id, status=stage, due_at=None, waiting_for=None)


async def _change_if_running(tx: Transaction, experiment_id: int, **values: Any) -> None:
    statement = update(experiments).where(column.id == experiment_id, column.due_at.is_not(None))
    await tx.execute(statement.values(values))


async def groups(tx: Transaction, experiment_id: int) -> list[TrialGroup]:
    own = trials.c
    alike = (own.step, own.status, own.reason, own.label, examples.c.label)
    # PostgreSQL fails on a square that is too small or too large for a float.
    size = func.abs(own.score)
    square = case((size < 1e-100, 0.0), (size > 1e100, 1e200), else_=own.score * own.score)
    sums = map(func.sum, (own.score, square, own.tokens, own.cost))
    query = select(*alike, func.count(), func.count(own.score), *sums).join_from(trials, examples)
    rows = await tx.rows(query.where(own.experiment_id == experiment_id).group_by(*alike))
    return [TrialGroup(*row) for row in rows]


async def trials_of(
    tx: Transaction, experiment_ids: Iterable[int], example_ids: Iterable[int]
) -> list[Any]:
    """Oldest first."""
    query = select(trials).where(trials.c.experiment_id.in_(list(experiment_ids)))
    rows = await tx.rows_among(query, trials.c.example_id, example_ids)
    return sorted(rows, key=lambda row: row.id)


async def example_ids(tx: Transaction, experiment_id: int, after_id: int, limit: int) -> list[int]:
    own = trials.c
    query = select(own.example_id).where(
        own.experiment_id == experiment_id, own.example_id > after_id
    )
    return [x[0] for x in await tx.rows(query.distinct().order_by(own.example_id).limit(limit))]
