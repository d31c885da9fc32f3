"""Reads what a reviewer is shown of a queue's item."""

from dataclasses import dataclass
from typing import Any

from spanjudge.engine.targets.kinds import KINDS
from spanjudge.engine.targets.loading import LoadedTarget, map_targets
from spanjudge.features.queues.progress import stored_rows
from spanjudge.features.queues.sources import is_verdict_name, judged_target
from spanjudge.features.review.labels import read_judge
from spanjudge.features.review.sampling import load_verdicts
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import ContainerRow, TraceRow
from spanjudge.store.features import review, search

_FIELDS_OF_A_TURN = ["input", "context", "tool_calls", "output"]


@dataclass(frozen=True)
class ItemContent:
    parameters: dict[str, Any]
    """The values that the judge read, or else the turn with its evidence, or the conversation."""
    label: str | None = None
    """With `score` and `explanation`, the verdict, if the queue asks about one and it stands."""
    score: float | None = None
    explanation: str | None = None
    prompt_version: int | None = None
    run_id: int | None = None


async def read_content(
    tx: Transaction, context: Context, target: Target, name: str
) -> ItemContent | None:
    """None if its spans have expired or were erased."""
    if (row := (await stored_rows(tx, [target])).get(target)) is None:
        return None
    catalog, verdict = await context.catalog.current(tx), None
    if is_verdict_name(catalog, target.project, name):
        writer = catalog.writer_of(target.project, name)
        if writer and writer.judge and (judged := await _as_judged(tx, context, target, name)):
            return judged
        verdict = await _verdict_on(tx, target, row, name)

    def read(loaded: LoadedTarget) -> dict[str, Any] | None:
        if not loaded.fragments:
            return None
        payload = KINDS[target.type].payload_within(loaded.payload(), target)
        fields = ["conversation"] if target.type == "session" else _FIELDS_OF_A_TURN
        return {each: payload[each] for each in fields if payload is not None and payload[each]}

    (texts,) = await map_targets(tx, [await traffic.target_of(tx, row)], context.topology, read)
    if texts is None:
        return None
    return ItemContent(texts, *verdict.result) if verdict else ItemContent(texts)


async def _as_judged(
    tx: Transaction, context: Context, target: Target, name: str
) -> ItemContent | None:
    judge = await read_judge(tx, context, target.project, name)
    key = target.verdict_key(judge.attachment.id)
    runs = await review.runs_by_verdict_key(tx, judge.question, [key])
    for x in await load_verdicts(tx, context.topology, judge, runs[-1:]):
        said = (x.label, x.score, x.explanation)
        return ItemContent(x.parameters, *said, x.prompt_version, x.run_id)
    return None


async def _verdict_on(
    tx: Transaction, target: Target, row: ContainerRow, name: str
) -> Annotation | None:
    """It may have been lifted to the target's trace or session."""
    found = []
    if isinstance(row, TraceRow):
        ids = [row.public_id]
        found += (await search.annotations_on(tx, target.project, "trace", ids))[ids[0]]
    if session := row.session_id:
        found += (await search.annotations_on(tx, target.project, "session", [session]))[session]
    own = (each for each in found if each.is_verdict and each.name == name)
    return next((each for each in own if judged_target(each) == target), None)
