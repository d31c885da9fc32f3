"""Which targets has a person labelled, and what did each prompt version say of them?"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.catalog.shadows import shadow_evaluator, shadow_name
from spanjudge.features.experiments.choices import ChoiceHistory, history_of_attachment
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Transaction
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.features import datasets, experiments, review
from spanjudge.store.features.datasets import ExampleSource
from spanjudge.store.features.review import HumanLabel, Judged

MAX_LABELS = 5000

_EXPERIMENTS_READ = 1000
_SOURCE = re.compile(r"correction(?::([0-9a-f]{32}))?(?::([0-9a-f]{16}))?")


class JudgeLabel(NamedTuple):
    label: str
    explanation: str | None
    version: int
    at: datetime


@dataclass
class Case:
    """One thing that a person has labelled."""

    label: str
    """By the name that its choice has now, as are the versions' labels."""
    target: Target | None = None
    """With its parts if it was judged live. None for an example from a file."""
    is_drawn: bool = False
    example_id: int | None = None
    versions: dict[int, JudgeLabel] = field(default_factory=dict)
    """Only from a judge that had the person's label among its choices."""


def judge_named(catalog: CatalogSnapshot, project: str, name: str) -> Attachment:
    attachment = catalog.named(project, name)
    if attachment.judge is None:
        raise InvalidRequestError(f"{project}/{name} has no judge, so there is no prompt to test")
    return attachment


def dataset_of(attachment: Attachment) -> str:
    """Where its labels are kept, for experiments and beyond retention."""
    spec = attachment.spec
    path = "".join(
        x if x.isprintable() and x != "/" else "_" for x in f"{spec.project}.{spec.name}"
    )
    return f"{path}.labels" if len(path) < 90 else f"{path[:70]}.{attachment.id}.labels"


def choices_of(attachment: Attachment) -> list[str]:
    return list(map(str, attachment.resolved.output.choices or ()))


async def choice_history(tx: Transaction, attachment: Attachment) -> ChoiceHistory:
    return await history_of_attachment(tx, attachment.spec.project, attachment.spec.name)


async def human_labels(tx: Transaction, attachment: Attachment) -> dict[str, HumanLabel]:
    """The latest on each judged target, by its key."""
    spec, latest = attachment.spec, {}
    for each in await review.human_labels(tx, spec.project, spec.name, MAX_LABELS):
        if on := _judged_target(each.on, each.identifier, spec.target):
            latest[on.key] = each._replace(on=on)
    return latest


async def remove_example_of(tx: Transaction, catalog: CatalogSnapshot, removed: Annotation) -> None:
    """A label that is taken back would else go on counting through its example in the dataset."""
    judges = {x.spec.name: x for x in catalog.of_project(removed.project) if x.judge}
    attachment = judges.get(removed.name)
    if not (attachment and removed.label and removed.annotator_kind == "HUMAN"):
        return
    ids = (removed.trace_id, removed.span_id, removed.session_id)
    on = Target(removed.project, removed.target_type, *ids)
    if target := _judged_target(on, removed.identifier, attachment.spec.target):
        source = ExampleSource(
            on.project, target.type, target.trace_id, target.span_id, target.session_id
        )
        for dataset in await datasets.find(tx, dataset_of(attachment)):
            own = await datasets.ids_by_source(tx, dataset.name, [source])
            await datasets.remove_examples(tx, dataset.id, own)


def _judged_target(on: Target, identifier: str, kind: TargetType) -> Target | None:
    """The correction of a lifted verdict has in its identifier where the verdict came from."""
    if on.type == kind:
        return on
    found = _SOURCE.fullmatch(identifier)
    trace_id, span_id = found.groups() if found else (None, None)
    if not (trace_id or span_id) or kind != ("span" if span_id else "trace"):
        return None
    return Target(on.project, kind, trace_id or on.trace_id, span_id)


async def cases_of(
    tx: Transaction, catalog: CatalogSnapshot, attachment: Attachment, history: ChoiceHistory
) -> list[Case]:
    """From annotations, and from its dataset."""
    cases: dict[object, Case] = {}
    said: dict[object, list[JudgeLabel]] = {}
    tested = await _tested(tx, attachment)
    for example, origin_id in await datasets.labelled(tx, dataset_of(attachment)):
        target = example.source.target if example.source else None
        key = target.key if target else example.id
        cases[key] = Case(history.name_now(example.label or ""), target, example_id=example.id)
        said[key] = tested.get(origin_id, [])

    given = await human_labels(tx, attachment)
    shadow = EntryKey("attachment", attachment.spec.project, shadow_name(attachment.spec.name))
    ids = [attachment.id, *(x.id for x in [catalog.state.entries.get(shadow)] if x)]
    runs: dict[str, list[Judged]] = {key: [] for key in given}
    for run in await review.runs_on(tx, (x.on.verdict_key(n) for x in given.values() for n in ids)):
        runs[run.target.key].append(run)
    for key, label in given.items():
        case = cases.setdefault(key, Case(label.label))
        case.label = history.name_now(label.label, label.updated_at)
        case.target = _as_labelled(label, runs[key])
        case.is_drawn = label.metadata.get("drawn") is True
        said.setdefault(key, []).extend(_said_in(runs[key], case.target, attachment.spec.evaluator))

    for case_key, case in cases.items():
        case.versions = {
            each.version: each._replace(label=history.name_now(each.label, each.at))
            for each in said[case_key]
            if case.label in history.offered_with(each.label, each.at)
        }
    return list(cases.values())


async def _tested(tx: Transaction, attachment: Attachment) -> dict[int, list[JudgeLabel]]:
    """What the judge said in tests, oldest first, by the origin of the example."""
    steps = {
        (experiment.id, step["number"]): (step["prompt_version"], experiment.created_at)
        for experiment in await experiments.newest(
            tx, _EXPERIMENTS_READ, attachment_id=attachment.id
        )
        for step in experiment.steps
        if (step["evaluator"], step["prompt"])
        == (attachment.spec.evaluator, attachment.resolved.prompt)
    }
    said: dict[int, list[JudgeLabel]] = {}
    for experiment_id, step, origin_id, label, why in await review.trial_labels(tx, attachment.id):
        if (experiment_id, step) in steps:
            said.setdefault(origin_id, []).append(
                JudgeLabel(label, why, *steps[experiment_id, step])
            )
    return said


def _as_labelled(label: HumanLabel, runs: Sequence[Judged]) -> Target:
    """The target with the content that the person saw, for a trace or session may grow."""
    named = [run for run in runs if run.id == label.metadata.get("run_id")]
    seen = named or [x for x in runs if x.finished_at <= label.updated_at] or runs[:1]
    return seen[-1].target if seen else label.on


def _said_in(runs: Sequence[Judged], seen: Target, evaluator: str) -> Iterator[JudgeLabel]:
    for run in runs:
        is_same = seen.type == "span" or run.target.revision == seen.revision
        version = run.prompt_version
        if (
            is_same
            and version
            and run.evaluator in (evaluator, shadow_evaluator(evaluator, version))
        ):
            yield JudgeLabel(run.label, None, version, run.finished_at)
