"""SQL for reviewing a judge: human labels, and the judge's labels from runs and from tests."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import select

from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.targets import Part, Target
from spanjudge.store.features.datasets import ORIGIN_ID
from spanjudge.store.schema.engine import annotations, runs
from spanjudge.store.schema.features import examples, experiments, trials
from spanjudge.store.transaction import Transaction

column = runs.c

_GAVE_A_LABEL = (column.status == RunStatus.SUCCEEDED) & column.label.is_not(None)


class HumanLabel(NamedTuple):
    target: Target
    label: str
    metadata: dict[str, Any]
    updated_at: datetime
    identifier: str


class JudgeRun(NamedTuple):
    """A successful run that gave a label."""

    id: int
    target: Target
    """The revision of the target that was judged."""
    evaluator: str
    prompt_version: int | None
    label: str
    finished_at: datetime


async def human_labels(tx: Transaction, project: str, name: str, limit: int) -> list[HumanLabel]:
    """Returns the newest `limit` human labels with this annotation name, oldest first."""
    found = []
    for kind, table in annotations.items():
        own = table.c
        ids = [own[key] for key in ("trace_id", "span_id", "session_id") if key in own]
        query = select(own.label, own.metadata, own.updated_at, own.identifier, *ids).where(
            own.verdict_key.is_(None),  # This uses an index, and excludes what runs wrote.
            own.project == project,
            own.name == name,
            own.annotator_kind == "HUMAN",
            own.label.is_not(None),
        )
        for row in await tx.rows(query.order_by(own.updated_at.desc(), own.id.desc()).limit(limit)):
            target = Target(project, kind, **{each.name: row._mapping[each] for each in ids})  # type: ignore[arg-type]
            found.append(HumanLabel(target, *row[:4]))
    found.reverse()
    return sorted(found, key=lambda each: each.updated_at)[-limit:]


async def current_verdict_keys(tx: Transaction, attachment_id: int, limit: int) -> dict[int, str]:
    """Returns by run id the verdict keys of the newest runs whose verdicts are not superseded."""
    query = select(column.id, column.verdict_key).where(_GAVE_A_LABEL, column.counted)
    newest = query.where(column.attachment_id == attachment_id).order_by(column.id.desc())
    return {row.id: row.verdict_key for row in await tx.rows(newest.limit(limit))}


async def runs_by_id(tx: Transaction, attachment_id: int, ids: Iterable[int]) -> list[JudgeRun]:
    query = select(runs).where(_GAVE_A_LABEL, column.attachment_id == attachment_id)
    return list(map(_judge_run, await tx.rows_among(query, column.id, ids)))


async def runs_by_verdict_key(tx: Transaction, verdict_keys: Iterable[str]) -> list[JudgeRun]:
    """Returns the runs oldest first."""
    query = select(runs).where(_GAVE_A_LABEL)
    rows = await tx.rows_among(query, column.verdict_key, verdict_keys)
    return [_judge_run(row) for row in sorted(rows, key=lambda row: row.id)]


def _judge_run(row: Any) -> JudgeRun:
    ids, parts = (row.trace_id, row.span_id, row.session_id), (Part(*x) for x in row.parts)
    target = Target(row.project, row.target_type, *ids, row.revision, tuple(parts))
    return JudgeRun(row.id, target, row.evaluator, row.prompt_version, row.label, row.finished_at)


async def trial_labels(tx: Transaction, attachment_id: int) -> list[Any]:
    """Returns the labels from the experiments that test the attachment's judge, oldest first."""
    own = trials.c
    query = select(own.experiment_id, own.step, ORIGIN_ID, own.label, own.explanation)
    query = query.join_from(trials, experiments).join(examples, examples.c.id == own.example_id)
    query = query.where(experiments.c.attachment_id == attachment_id, own.label.is_not(None))
    return list(await tx.rows(query.order_by(own.id)))
