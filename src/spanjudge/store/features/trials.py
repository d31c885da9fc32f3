"""The queue of trials: one step of an experiment on one example. They are leased as runs are."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Double, bindparam, insert, literal, select, update

from spanjudge.store.database import Transaction
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.datasets import examples, trials

TASK = 0
"""The step that makes the output, if the experiment has one. Evaluators count from 1."""
NO_OUTPUT = "the prompt gave no output"

column = trials.c


class Trial(NamedTuple):
    id: int
    experiment_id: int
    example_id: int
    step: int
    attempts: int
    waits: int
    lease: str
    tokens: int
    cost: float | None


async def queue(
    tx: Transaction,
    experiment_id: int,
    step: int,
    example_ids: Iterable[int],
    *,
    awaits_task: bool,
) -> None:
    values = {"experiment_id": experiment_id, "step": step, "status": RunStatus.QUEUED.value}
    values |= {"attempts": 0, "waits": 0, "tokens": 0}
    claimable_at = literal(None if awaits_task else tx.now, Double)
    for chosen in tx.among(examples.c.id, example_ids):
        rows = select(*map(literal, values.values()), claimable_at, examples.c.id).where(chosen)
        names = [*values, "claimable_at", "example_id"]
        await tx.execute(insert(trials).from_select(names, rows.order_by(examples.c.id)))


async def claim(
    tx: Transaction, experiment_id: int, step: int, limit: int, lease_seconds: float
) -> list[Trial]:
    """Leases those that have waited longest, those of a runner that died among them."""
    claimable = (
        select(column.id)
        .where(column.experiment_id == experiment_id, column.step == step)
        .where(column.claimable_at <= tx.now)
        .order_by(column.claimable_at)
        .limit(limit)
        .with_for_update(skip_locked=True)
    )
    ids = [row.id for row in await tx.rows(claimable)]
    leased = update(trials).values(
        status=RunStatus.RUNNING,
        lease=secrets.token_hex(8),
        attempts=column.attempts + 1,
        claimable_at=tx.now + lease_seconds,
    )
    returning = leased.returning(*(column[name] for name in Trial._fields))
    return sorted(Trial(*row) for row in await tx.rows_among(returning, column.id, ids))


async def task_outputs(tx: Transaction, claimed: Sequence[Trial]) -> dict[int, str]:
    """For trials of one experiment, by example."""
    query = select(column.example_id, column.output).where(
        column.experiment_id == claimed[0].experiment_id,
        column.step == TASK,
        column.status == RunStatus.SUCCEEDED,
    )
    rows = await tx.rows_among(query, column.example_id, (each.example_id for each in claimed))
    return {row.example_id: row.output for row in rows}


async def end(tx: Transaction, endings: Sequence[tuple[Trial, dict[str, Any]]]) -> None:
    """Saves what each attempt left. A task that has ended releases, or skips, its evaluators."""
    own = update(trials).where(column.id == bindparam("trial")).values(lease=None)
    await tx.execute_each(own, [values | {"trial": trial.id} for trial, values in endings])
    released = {"status": RunStatus.QUEUED, "reason": None, "claimable_at": tx.now}
    skipped = {"status": RunStatus.SKIPPED, "reason": NO_OUTPUT, "claimable_at": None}
    followers = update(trials).where(
        column.experiment_id == bindparam("experiment"),
        column.example_id == bindparam("example"),
        column.step > TASK,
    )
    rows = [
        (released if values["status"] is RunStatus.SUCCEEDED else skipped)
        | {"experiment": trial.experiment_id, "example": trial.example_id}
        for trial, values in endings
        if trial.step == TASK and values["status"] is not RunStatus.QUEUED
    ]
    await tx.execute_each(followers, rows)


async def requeue(tx: Transaction, experiment_id: int, skipped_for: str) -> None:
    """Those that failed, and those that were skipped for that reason."""
    unlucky = (column.status == RunStatus.FAILED) | (column.reason == skipped_for)
    statement = update(trials).where(column.experiment_id == experiment_id, unlucky)
    anew = {"attempts": 0, "waits": 0, "reason": None, "error": None, "claimable_at": tx.now}
    await tx.execute(statement.values(status=RunStatus.QUEUED, **anew))
