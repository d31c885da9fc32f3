"""Saves and reads human labels, and pairs each with the labels that prompt versions gave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.catalog.evaluators import variables_in
from spanjudge.catalog.models.fields import InputMappingSpec
from spanjudge.catalog.shadows import shadow_evaluator, shadow_name
from spanjudge.evals import Output
from spanjudge.features.datasets.ownership import name_for_project
from spanjudge.features.experiments.agreement import number_in
from spanjudge.features.experiments.choices import ChoiceHistory, history_of_attachment
from spanjudge.features.feedback import manual
from spanjudge.features.feedback.authors import (
    answered_target,
    manual_kind,
    own_browser,
    own_identifier,
    precedence,
)
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine.annotations import Annotation, AnnotationResult
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.features import datasets, experiments, review
from spanjudge.store.features.review import HumanLabel, JudgeRun, Question
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition, entity_tag

MAX_LABELS = 5000

_MAX_EXPERIMENTS = 1000
_TOLERANCE = 0.1
"""Two numbers agree if they differ by no more than this share of their range."""


@dataclass(frozen=True)
class ReviewedJudge:
    """A judge's attachment, or one criterion of it, with the history of its choices."""

    catalog: CatalogSnapshot
    attachment: Attachment
    name: str
    """Of the annotation: ATTACHMENT or ATTACHMENT.CRITERION."""
    history: ChoiceHistory
    dataset: str
    """The name of the dataset that keeps its labels."""

    @property
    def output(self) -> Output:
        return self.attachment.outputs[self.name]

    @cached_property
    def question(self) -> Question:
        return Question(_criterion_in(self.name, self.attachment), self.output.is_numeric)

    @cached_property
    def choices(self) -> list[str]:
        return [each.label for each in self.output.choices]

    def accepts(self, label: str, given_at: datetime | None = None) -> bool:
        """Whether it is a choice now, or a number that was given on the present range."""
        low, high, number = self.output.min, self.output.max, number_in(label)
        if low is None or high is None:
            return label in self.choices
        is_current = given_at is None or self.history.had_present_range(given_at)
        return is_current and number is not None and low <= number <= high

    def distance(self, one: str, other: str) -> float:
        """Between two labels 0 or 1, and between two numbers the share of their range."""
        low, high = self.output.min, self.output.max
        if low is None or high is None:
            return one.casefold() != other.casefold()
        return round(abs(float(one) - float(other)) / (high - low or 1), 9)

    def agrees(self, one: str, other: str) -> bool:
        return self.distance(one, other) <= _TOLERANCE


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
    """Whether the target has a drawn label, even if a later label is the one that counts."""
    example_id: int | None = None
    version_id: int | None = None
    annotation_id: str | None = None
    explanation: str | None = None
    """The person's."""
    author: str | None = None
    versions: dict[int, JudgeLabel] = field(default_factory=dict)
    """The label of each version that had the human label among its choices."""


@dataclass(frozen=True)
class SavedLabel:
    id: str
    """The id of the label's annotation."""
    etag: str
    """Send it as `If-Match` to change this label and no other."""


def judge_named(catalog: CatalogSnapshot, project: str, name: str) -> Attachment:
    """`name` is an attachment's, or that of one of its criteria."""
    attachment = catalog.writer_of(project, name) or catalog.named(project, name)
    if attachment.judge is None:
        raise InvalidRequestError(f"{project}/{name} has no judge, so there is no prompt to test")
    return attachment


async def read_judge(tx: Transaction, context: Context, project: str, name: str) -> ReviewedJudge:
    catalog = (await context.catalog.current(tx)).as_seen_in(project)
    attachment = judge_named(catalog, project, name)
    if name not in attachment.outputs:
        names = ", ".join(attachment.outputs)
        raise InvalidRequestError(f"{project}/{name} has criteria; name one of: {names}")
    criterion = _criterion_in(name, attachment)
    history = await history_of_attachment(tx, project, attachment.spec.name, criterion)
    return ReviewedJudge(
        catalog, attachment, name, history, await labels_dataset_name(tx, attachment, name)
    )


def _criterion_in(name: str, attachment: Attachment) -> str | None:
    return name[len(attachment.spec.name) + 1 :] or None


async def labels_dataset_name(tx: Transaction, attachment: Attachment, name: str) -> str:
    """Names the dataset that keeps the attachment's labels for tests and beyond retention."""
    spec = attachment.spec
    path = "".join(x if x.isprintable() and x != "/" else "_" for x in f"{spec.project}.{name}")
    ending = f".{attachment.id}{name.removeprefix(spec.name)}"
    kept = 70 - len(name) + len(spec.name)
    wanted = f"{path}.labels" if len(path) < 90 else f"{path[:kept]}{ending}.labels"
    return await name_for_project(tx, wanted, spec.project)


async def save_label(
    context: Context,
    project: str,
    name: str,
    run_id: int,
    result: AnnotationResult,
    reviewer: str = "",
    expected: Precondition = UNCONDITIONAL,
) -> SavedLabel:
    """Saves a label that confirms or corrects a sampled verdict.

    It replaces only the same reviewer's label, and `expected` is checked against that label.
    """
    async with context.database.read() as tx:
        judge = await read_judge(tx, context, project, name)
        runs = await review.runs_by_id(tx, judge.attachment.id, judge.question, [run_id])
        pool_end = await review.newest_verdict(tx, judge.attachment.id)
        if not runs:
            raise NotFoundError(f"{project}/{name} has no run {run_id} that gave a label")
        is_drawn = await _was_drawn(tx, judge, runs[0])
    history, output = judge.history, judge.output
    # The page may predate a renaming.
    label = history.name_now(judge.question.answer(result.label, result.score) or "")
    if not judge.accepts(label):
        raise InvalidRequestError(
            f"give a score from {output.min:g} to {output.max:g}, and no label"
            if output.is_numeric
            else f"the label must be one of: {', '.join(judge.choices)}"
        )

    def check(earlier: Annotation | None) -> None:
        given = earlier and judge.question.answer(earlier.label, earlier.score)
        at = earlier.updated_at if earlier else None
        if given and judge.accepts(history.name_now(given, at), at):
            expected.check(f"your label for this verdict (now '{given}')", given)
        else:  # As in the sample, a label whose choice was removed counts as none.
            expected.check("your label for this verdict", None)

    identifier = own_identifier("review", own_browser(reviewer))
    result = result if output.is_numeric else result._replace(label=label)
    drawn = {"run_id": run_id, "drawn": is_drawn, "pool_end": pool_end}
    saved = await manual.save(context, runs[0].target, name, identifier, result, check, **drawn)
    return SavedLabel(saved, entity_tag(label))


async def _was_drawn(tx: Transaction, judge: ReviewedJudge, run: JudgeRun) -> bool:
    """A drawn label may outlast the record of its draw."""
    if await review.was_drawn(tx, run.id):
        return True
    earlier = (await human_labels(tx, judge, only_drawn=True)).get(run.target.key)
    return earlier is not None and earlier.metadata["run_id"] == run.id


async def remove_label_example(tx: Transaction, context: Context, removed: Annotation) -> None:
    """Removes the example of a removed human label, through which the label would still count.

    It stays, with the results of its tests, if the label that counts now is the same as its own.
    """
    attachment = (await context.catalog.current(tx)).writer_of(removed.project, removed.name)
    is_label = removed.annotator_kind == "HUMAN" and (removed.label or removed.score is not None)
    if not (attachment and attachment.judge and is_label):
        return
    if not (target := _labelled_target(removed.target, removed.identifier, attachment.spec.target)):
        return
    judge = await read_judge(tx, context, removed.project, removed.name)
    if not (own := await datasets.ids_by_target(tx, judge.dataset, [target])):
        return
    if counts := (await human_labels(tx, judge)).get(target.key):
        stored = await datasets.stored_by_id(tx, own)
        own -= {x.example.version_id for x in stored if x.example.label == counts.label}
    for dataset in await datasets.find(tx, judge.dataset):
        await datasets.remove_examples(tx, dataset.id, own)


async def human_labels(
    tx: Transaction, judge: ReviewedJudge, *, only_drawn: bool = False
) -> dict[str, HumanLabel]:
    """Returns the one human label that counts for each judged target, by the target's key."""
    spec, latest = judge.attachment.spec, {}
    wanted = (spec.project, judge.name, judge.question, MAX_LABELS, only_drawn)
    found = await review.human_labels(tx, *wanted)
    for each in sorted(found, key=precedence):
        target = _labelled_target(each.target, each.identifier, spec.target)
        if target and (_is_drawn(each) or not only_drawn):
            latest[target.key] = each._replace(target=target)
    return latest


def _is_drawn(label: HumanLabel) -> bool:
    """Posted feedback can have any metadata, so all of it is checked."""
    metadata = label.metadata
    is_from_review = manual_kind(label.identifier, metadata) == "review"
    ids = (metadata.get("run_id"), metadata.get("pool_end", 0))
    has_ids = all(type(each) is int and 0 <= each < 2**63 for each in ids)
    return is_from_review and has_ids and metadata.get("drawn") is True


def _labelled_target(annotated: Target, identifier: str, kind: TargetType) -> Target | None:
    target = annotated if annotated.type == kind else answered_target(annotated, identifier)
    return target if target.type == kind else None


async def labelled_items(tx: Transaction, judge: ReviewedJudge) -> list[LabelledItem]:
    return await join_labels(tx, judge, await human_labels(tx, judge, only_drawn=True))


async def join_labels(
    tx: Transaction, judge: ReviewedJudge, drawn: dict[str, HumanLabel], *, only_drawn: bool = False
) -> list[LabelledItem]:
    """Joins the dataset of labels with the human annotations, whose labels take precedence."""
    catalog, attachment, history = judge.catalog, judge.attachment, judge.history
    items: dict[object, LabelledItem] = {}
    judged: dict[object, list[JudgeLabel]] = {}
    tested = await _labels_from_tests(tx, judge)
    for example, origin_id in await datasets.labelled_examples(tx, judge.dataset):
        target = example.source.target if example.source else None
        key = target.key if target else example.id
        current_name = history.name_now(example.label or "")
        items[key] = LabelledItem(
            current_name, target, example_id=example.id, version_id=example.version_id
        )
        judged[key] = tested.get(origin_id, [])

    given = drawn if only_drawn else drawn | await human_labels(tx, judge)
    shadow = EntryKey("attachment", attachment.spec.project, shadow_name(attachment.spec.name))
    ids = [attachment.id, *(x.id for x in [catalog.state.entries.get(shadow)] if x)]
    runs: dict[str, list[JudgeRun]] = {key: [] for key in given}
    keys = (x.target.verdict_key(each) for x in given.values() for each in ids)
    for run in await review.runs_by_verdict_key(tx, judge.question, keys):
        runs[run.target.key].append(run)
    for key, label in given.items():
        if judge.question.is_numeric and not history.had_present_range(label.updated_at):
            items.pop(key, None)
            continue
        item = items.setdefault(key, LabelledItem(label.label))
        item.label = history.name_now(label.label, label.updated_at)
        seen = _target_as_labelled(label, runs[key])
        # Once its runs have expired, only the example knows a trace's session.
        session_id = seen.session_id or (item.target.session_id if item.target else None)
        item.target = seen._replace(session_id=session_id)
        item.is_drawn, item.author = key in drawn, label.author
        item.annotation_id, item.explanation = label.annotation_id, label.explanation
        from_runs = _labels_from_runs(runs[key], item.target, attachment.spec.evaluator)
        judged.setdefault(key, []).extend(from_runs)

    def is_comparable(human: str, said: JudgeLabel) -> bool:
        if judge.question.is_numeric:
            return judge.accepts(human) and judge.accepts(said.label, said.given_at)
        return human in history.offered_with(said.label, said.given_at)

    for item_key, item in items.items():
        item.versions = {
            each.version: each._replace(label=history.name_now(each.label, each.given_at))
            for each in judged[item_key]
            if is_comparable(item.label, each)
        }
    return [item for item in items.values() if item.is_drawn or not only_drawn]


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
        ran = (step["evaluator"], step["prompt"], step.get("criterion"), then)
        return ran == (spec.evaluator, prompt, judge.question.criterion, now)

    steps = {
        (test.id, step["number"]): (step["prompt_version"], test.created_at)
        for test in await experiments.newest(tx, _MAX_EXPERIMENTS, attachment_id=attachment_id)
        for step in filter(is_current, test.steps)
    }
    labels: dict[int, list[JudgeLabel]] = {}
    found = await review.trial_labels(tx, attachment_id, judge.question)
    for test_id, step, origin_id, reason, label in found:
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
