"""What have people said under an attachment's name, and what did its judge say of the same?"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import func, select

from spanjudge.store.database import Transaction
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.targets import Part, Target
from spanjudge.store.schema.datasets import examples, experiments, trials
from spanjudge.store.schema.results import annotations, runs

column = runs.c


class HumanLabel(NamedTuple):
    on: Target
    label: str
    metadata: dict[str, Any]
    updated_at: datetime
    identifier: str


class Judged(NamedTuple):
    """A run that gave a label."""

    id: int
    target: Target
    """As it was then."""
    evaluator: str
    prompt_version: int | None
    label: str
    finished_at: datetime


async def human_labels(tx: Transaction, project: str, name: str, limit: int) -> list[HumanLabel]:
    """The newest, oldest first."""
    found = []
    for kind, table in annotations.items():
        own = table.c
        ids = [own[key] for key in ("trace_id", "span_id", "session_id") if key in own]
        query = select(own.label, own.metadata, own.updated_at, own.identifier, *ids).where(
            own.verdict_key.is_(None),  # Which has an index, and leaves out all that runs wrote.
            own.project == project,
            own.name == name,
            own.annotator_kind == "HUMAN",
            own.label.is_not(None),
        )
        for row in await tx.rows(query.order_by(own.updated_at.desc(), own.id.desc()).limit(limit)):
            on = Target(project, kind, **{each.name: row._mapping[each] for each in ids})  # type: ignore[arg-type]
            found.append(HumanLabel(on, *row[:4]))
    found.reverse()
    return sorted(found, key=lambda each: each.updated_at)[-limit:]


async def current_runs(tx: Transaction, attachment_id: int, limit: int) -> dict[int, str]:
    """The verdict keys of the newest runs whose verdicts still stand, by run."""
    query = select(column.id, column.verdict_key).where(*_gave_a_label(), column.counted)
    newest = query.where(column.attachment_id == attachment_id).order_by(column.id.desc())
    return {row.id: row.verdict_key for row in await tx.rows(newest.limit(limit))}


async def runs_by_id(tx: Transaction, attachment_id: int, ids: Iterable[int]) -> list[Judged]:
    query = select(runs).where(*_gave_a_label(), column.attachment_id == attachment_id)
    return list(map(_judged, await tx.rows_among(query, column.id, ids)))


async def runs_on(tx: Transaction, verdict_keys: Iterable[str]) -> list[Judged]:
    """Oldest first."""
    query = select(runs).where(*_gave_a_label())
    rows = await tx.rows_among(query, column.verdict_key, verdict_keys)
    return [_judged(row) for row in sorted(rows, key=lambda row: row.id)]


def _gave_a_label() -> tuple[Any, ...]:
    return column.status == RunStatus.SUCCEEDED, column.label.is_not(None)


def _judged(row: Any) -> Judged:
    ids, parts = (row.trace_id, row.span_id, row.session_id), (Part(*x) for x in row.parts)
    target = Target(row.project, row.target_type, *ids, row.revision, tuple(parts))
    return Judged(row.id, target, row.evaluator, row.prompt_version, row.label, row.finished_at)


async def trial_labels(tx: Transaction, attachment_id: int) -> list[Any]:
    """From the experiments that test the attachment's judge, oldest first."""
    own, origin = trials.c, func.coalesce(examples.c.origin_id, examples.c.id)
    query = select(own.experiment_id, own.step, origin, own.label, own.explanation)
    query = query.join_from(trials, experiments).join(examples, examples.c.id == own.example_id)
    query = query.where(experiments.c.attachment_id == attachment_id, own.label.is_not(None))
    return list(await tx.rows(query.order_by(own.id)))
