"""Saves and reads human labels, and pairs each with the labels that prompt versions gave."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.catalog.evaluators import variables_in
from spanjudge.catalog.models.fields import InputMappingSpec
from spanjudge.catalog.shadows import shadow_evaluator, shadow_name
from spanjudge.features.experiments.choices import ChoiceHistory, history_of_attachment
from spanjudge.features.feedback import manual
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine.annotations import Annotation, AnnotationResult
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.features import datasets, experiments, review
from spanjudge.store.features.review import HumanLabel, JudgeRun
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition, entity_tag

MAX_LABELS = 5000

_MAX_EXPERIMENTS = 1000
_CORRECTION_IDENTIFIER = re.compile(r"correction(?::([0-9a-f]{32}))?(?::([0-9a-f]{16}))?")


class ReviewedJudge(NamedTuple):
    """A judge's attachment, with the catalog that it is in and the history of its choices."""

    catalog: CatalogSnapshot
    attachment: Attachment
    history: ChoiceHistory

    @property
    def choices(self) -> list[str]:
        return list(map(str, self.attachment.resolved.output.choices or ()))


class JudgeLabel(NamedTuple):
    """The label that one prompt version gave, on traffic or in a test."""

    label: str
    explanation: str | None
    version: int
    given_at: datetime


@dataclass
class LabelledItem:
    """A target or an imported example that has a human label."""

    label: str
    """The human label. Like the versions' labels, it has the current name of its choice."""
    target: Target | None = None
    """The target has its parts if it was judged live. It is None for an imported example."""
    is_drawn: bool = False
    example_id: int | None = None
    versions: dict[int, JudgeLabel] = field(default_factory=dict)
    """The label of each version that had the human label among its choices."""


@dataclass(frozen=True)
class SavedLabel:
    id: str
    """The id of the label's annotation."""
    etag: str
    """Send it as `If-Match` to change this label and no other."""


def judge_named(catalog: CatalogSnapshot, project: str, name: str) -> Attachment:
    attachment = catalog.named(project, name)
    if attachment.judge is None:
        raise InvalidRequestError(f"{project}/{name} has no judge, so there is no prompt to test")
    return attachment


async def read_judge(tx: Transaction, context: Context, project: str, name: str) -> ReviewedJudge:
    catalog = await context.catalog.current(tx)
    attachment = judge_named(catalog, project, name)
    history = await history_of_attachment(tx, attachment.spec.project, attachment.spec.name)
    return ReviewedJudge(catalog, attachment, history)


def labels_dataset_name(attachment: Attachment) -> str:
    """Names the dataset that keeps the attachment's labels for tests and beyond retention."""
    spec = attachment.spec
    path = "".join(
        x if x.isprintable() and x != "/" else "_" for x in f"{spec.project}.{spec.name}"
    )
    return f"{path}.labels" if len(path) < 90 else f"{path[:70]}.{attachment.id}.labels"


async def save_label(
    context: Context,
    project: str,
    name: str,
    run_id: int,
    label: str,
    reviewer: str = "",
    expected: Precondition = UNCONDITIONAL,
) -> SavedLabel:
    """Saves a label that confirms or corrects a sampled verdict.

    It replaces only the same reviewer's label, and `expected` is checked against that label.
    """
    async with context.database.read() as tx:
        judge = await read_judge(tx, context, project, name)
        runs = await review.runs_by_id(tx, judge.attachment.id, [run_id])
    history, choices = judge.history, judge.choices
    if not runs:
        raise NotFoundError(f"{project}/{name} has no run {run_id} that gave a label")
    if (label := history.name_now(label)) not in choices:  # The page may predate a renaming.
        raise InvalidRequestError(f"the label must be one of: {', '.join(choices)}")

    def check(earlier: Annotation | None) -> None:
        given = earlier.result.label if earlier else None
        if earlier and given and history.name_now(given, earlier.updated_at) in choices:
            expected.check(f"your label for this verdict (now '{given}')", given)
        else:  # As in the sample, a label whose choice was removed counts as none.
            expected.check("your label for this verdict", None)

    identifier = f"review:{reviewer}" if reviewer else "review"
    result = AnnotationResult(label, None, None)
    saved = await manual.save(
        context, runs[0].target, name, identifier, result, check, run_id=run_id, drawn=True
    )
    return SavedLabel(saved, entity_tag(label))


async def remove_label_example(
    tx: Transaction, catalog: CatalogSnapshot, removed: Annotation
) -> None:
    """Removes the example of a removed human label, through which the label would still count."""
    judges = {x.spec.name: x for x in catalog.of_project(removed.project) if x.judge}
    attachment = judges.get(removed.name)
    if not (attachment and removed.label and removed.annotator_kind == "HUMAN"):
        return
    if target := _judged_target(removed.target, removed.identifier, attachment.spec.target):
        for dataset in await datasets.find(tx, labels_dataset_name(attachment)):
            own = await datasets.ids_by_target(tx, dataset.name, [target])
            await datasets.remove_examples(tx, dataset.id, own)


async def human_labels(tx: Transaction, attachment: Attachment) -> dict[str, HumanLabel]:
    """Returns the latest human label of each judged target, by the target's key."""
    spec, latest = attachment.spec, {}
    for each in await review.human_labels(tx, spec.project, spec.name, MAX_LABELS):
        if target := _judged_target(each.target, each.identifier, spec.target):
            latest[target.key] = each._replace(target=target)
    return latest


def _judged_target(annotated: Target, identifier: str, kind: TargetType) -> Target | None:
    """When a verdict annotates its target's parent, a correction's identifier names the target."""
    if annotated.type == kind:
        return annotated
    found = _CORRECTION_IDENTIFIER.fullmatch(identifier)
    trace_id, span_id = found.groups() if found else (None, None)
    if not (trace_id or span_id) or kind != ("span" if span_id else "trace"):
        return None
    return Target(annotated.project, kind, trace_id or annotated.trace_id, span_id)


async def labelled_items(tx: Transaction, judge: ReviewedJudge) -> list[LabelledItem]:
    """Joins the dataset of labels with the human annotations, whose labels take precedence."""
    catalog, attachment, history = judge
    items: dict[object, LabelledItem] = {}
    judged: dict[object, list[JudgeLabel]] = {}
    tested = await _labels_from_tests(tx, judge)
    for example, origin_id in await datasets.labelled_examples(tx, labels_dataset_name(attachment)):
        target = example.source.target if example.source else None
        key = target.key if target else example.id
        current_name = history.name_now(example.label or "")
        items[key] = LabelledItem(current_name, target, example_id=example.id)
        judged[key] = tested.get(origin_id, [])

    given = await human_labels(tx, attachment)
    shadow = EntryKey("attachment", attachment.spec.project, shadow_name(attachment.spec.name))
    ids = [attachment.id, *(x.id for x in [catalog.state.entries.get(shadow)] if x)]
    runs: dict[str, list[JudgeRun]] = {key: [] for key in given}
    keys = (x.target.verdict_key(each) for x in given.values() for each in ids)
    for run in await review.runs_by_verdict_key(tx, keys):
        runs[run.target.key].append(run)
    for key, label in given.items():
        item = items.setdefault(key, LabelledItem(label.label))
        item.label = history.name_now(label.label, label.updated_at)
        item.target = _target_as_labelled(label, runs[key])
        item.is_drawn = label.metadata.get("drawn") is True
        from_runs = _labels_from_runs(runs[key], item.target, attachment.spec.evaluator)
        judged.setdefault(key, []).extend(from_runs)

    for item_key, item in items.items():
        item.versions = {
            each.version: each._replace(label=history.name_now(each.label, each.given_at))
            for each in judged[item_key]
            if item.label in history.offered_with(each.label, each.given_at)
        }
    return list(items.values())


async def _labels_from_tests(tx: Transaction, judge: ReviewedJudge) -> dict[int, list[JudgeLabel]]:
    """Returns the judge's labels from tests, oldest first, by the origin id of the example."""
    attachment_id = judge.attachment.id
    spec, prompt = judge.attachment.spec, judge.attachment.resolved.prompt
    variables = variables_in(judge.catalog.state.history_of(prompt or ""))

    def is_current(step: dict[str, Any]) -> bool:
        """Whether the step ran this judge, with the literals that its version would read now."""
        used = {name for name, versions in variables.items() if step["prompt_version"] in versions}
        then = InputMappingSpec(**step["input_mapping"]).restricted_to(used).literal_mapping
        now = spec.input_mapping.restricted_to(used).literal_mapping
        return (step["evaluator"], step["prompt"], then) == (spec.evaluator, prompt, now)

    steps = {
        (test.id, step["number"]): (step["prompt_version"], test.created_at)
        for test in await experiments.newest(tx, _MAX_EXPERIMENTS, attachment_id=attachment_id)
        for step in filter(is_current, test.steps)
    }
    labels: dict[int, list[JudgeLabel]] = {}
    for test_id, step, origin_id, label, reason in await review.trial_labels(tx, attachment_id):
        if version_and_time := steps.get((test_id, step)):
            labels.setdefault(origin_id, []).append(JudgeLabel(label, reason, *version_and_time))
    return labels


def _target_as_labelled(label: HumanLabel, runs: Sequence[JudgeRun]) -> Target:
    """Returns the revision of the target that the person saw, since traces and sessions grow."""
    named = [run for run in runs if run.id == label.metadata.get("run_id")]
    seen = named or [x for x in runs if x.finished_at <= label.updated_at] or runs[:1]
    return seen[-1].target if seen else label.target


def _labels_from_runs(
    runs: Sequence[JudgeRun], seen: Target, evaluator: str
) -> Iterator[JudgeLabel]:
    """Yields the labels that the evaluator or its shadow gave to the revision that was seen."""
    for run in runs:
        is_same = seen.type == "span" or run.target.revision == seen.revision
        version = run.prompt_version
        if not (is_same and version):
            continue
        if run.evaluator in (evaluator, shadow_evaluator(evaluator, version)):
            yield JudgeLabel(run.label, None, version, run.finished_at)
