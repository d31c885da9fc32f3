"""Which verdicts does a person get to review, and where does their label go?"""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spanjudge.catalog import Attachment
from spanjudge.engine.annotations.verdicts import SampleInfo
from spanjudge.engine.runner.evaluation import Call, prepare
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.features.experiments.choices import ChoiceHistory
from spanjudge.features.feedback import manual
from spanjudge.features.review.labels import choice_history, choices_of, human_labels, judge_named
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.engine import annotations
from spanjudge.store.engine.annotations import Annotation, AnnotationResult
from spanjudge.store.features import review
from spanjudge.store.features.review import Judged
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition, entity_tag

POOL = 10_000

_AT_ONCE = 20
_MOST_TRIED = 400


@dataclass(frozen=True)
class Drawn:
    run_id: int
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    parameters: dict[str, Any]
    """What the judge reads."""
    label: str
    """By the name that its choice has now. That choice may have been removed since."""
    explanation: str | None
    prompt_version: int | None


@dataclass(frozen=True)
class ReviewSample:
    data: list[Drawn]
    choices: list[str]
    labelled: int
    left: int
    """Verdicts in the pool that have no label among the choices yet."""


@dataclass(frozen=True)
class SavedLabel:
    id: str
    """Of its annotation."""
    etag: str
    """Send it as `If-Match` to change this label and no other."""


async def draw(context: Context, project: str, name: str, limit: int) -> ReviewSample:
    """Each of the newest unlabelled verdicts has the same chance, whatever it says.

    Drawing more of the rare or the doubtful ones would make agreement say little about traffic.
    """
    async with context.database.read() as tx:
        attachment = judge_named(await context.catalog.current(tx), project, name)
        history, choices = await choice_history(tx, attachment), choices_of(attachment)
        done = {
            each.on.verdict_key(attachment.id)
            for each in (await human_labels(tx, attachment)).values()
            if history.name_now(each.label, each.updated_at) in choices
        }
        pool = await review.current_runs(tx, attachment.id, POOL)
        left = [run_id for run_id, key in pool.items() if key not in done]
        order, drawn = random.sample(left, min(len(left), _MOST_TRIED)), list[Drawn]()
        while order and len(drawn) < limit:  # The spans of some may have expired.
            ids, order = order[:_AT_ONCE], order[_AT_ONCE:]
            runs = await review.runs_by_id(tx, attachment.id, ids)
            runs.sort(key=lambda run: ids.index(run.id))
            drawn += await _shown(tx, context, attachment, history, runs)
    return ReviewSample(drawn[:limit], choices, len(done), len(left))


async def _shown(
    tx: Transaction,
    context: Context,
    attachment: Attachment,
    history: ChoiceHistory,
    runs: Sequence[Judged],
) -> list[Drawn]:
    keys = [run.target.verdict_key(attachment.id) for run in runs]
    verdicts = await annotations.current_verdicts(tx, attachment.annotates, keys)

    def read(group: Sequence[LocatedTarget], contents: PayloadReader) -> list[Drawn]:
        found = []
        for located in group:
            run, verdict = runs[located.index], verdicts.get(keys[located.index])
            call = prepare(
                attachment, located, contents, SampleInfo(run.id, 1, run.finished_at), ()
            )
            if verdict and isinstance(call, Call):
                ids = (run.target.trace_id, run.target.span_id, run.target.session_id)
                label = history.name_now(run.label, run.finished_at)
                said = (label, verdict.annotations[0].explanation, run.prompt_version)
                found.append(Drawn(run.id, *ids, call.arguments, *said))
        return found

    drawn = []
    for group in await locate_fragments(tx, [run.target for run in runs], context.topology.limits):
        contents = await PayloadReader.read(tx, group, context.topology)
        drawn += await asyncio.to_thread(read, group, contents)
    return drawn


async def save_label(
    context: Context,
    project: str,
    name: str,
    run_id: int,
    label: str,
    reviewer: str = "",
    expected: Precondition = UNCONDITIONAL,
) -> SavedLabel:
    """For a verdict that was drawn, be it confirmed or corrected.

    It replaces only the same reviewer's label, which `expected` is about.
    """
    async with context.database.read() as tx:
        attachment = judge_named(await context.catalog.current(tx), project, name)
        runs = await review.runs_by_id(tx, attachment.id, [run_id])
        history, choices = await choice_history(tx, attachment), choices_of(attachment)
    if not runs:
        raise NotFoundError(f"{project}/{name} has no run {run_id} that gave a label")
    if (label := history.name_now(label)) not in choices:  # The page may predate a renaming.
        raise InvalidRequestError(f"the label must be one of: {', '.join(choices)}")

    def check(earlier: Annotation | None) -> None:
        given = earlier.result.label if earlier else None
        if earlier and given and history.name_now(given, earlier.updated_at) in choices:
            expected.check(f"your label for this verdict (now '{given}')", given)
        else:  # As in `draw`, a label whose choice was removed counts as none.
            expected.check("your label for this verdict", None)

    identifier, result = (
        f"review:{reviewer}" if reviewer else "review",
        AnnotationResult(label, None, None),
    )
    saved = await manual.save(
        context, runs[0].target, name, identifier, result, check, run_id=run_id, drawn=True
    )
    return SavedLabel(saved, entity_tag(label))
