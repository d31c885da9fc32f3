"""Reports how well each version of a judge's prompt agrees with the human labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spanjudge.catalog.promotion import previous_version
from spanjudge.catalog.shadows import shadow_name
from spanjudge.features.experiments.agreement import (
    Agreement,
    NumericAgreement,
    agreement_of,
    chance_of_split,
    numeric_agreement_of,
)
from spanjudge.features.experiments.results import ExperimentSummary, summary_of
from spanjudge.features.review.corrected_scores import CorrectedScore, read_corrected
from spanjudge.features.review.held_out import aligned_among, split_labels
from spanjudge.features.review.labels import (
    LabelledItem,
    ReviewedJudge,
    human_labels,
    join_labels,
    read_judge,
)
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Transaction
from spanjudge.store.features import datasets, experiments
from spanjudge.store.features.datasets import Dataset, Example

MAX_DISAGREEMENTS = 200


@dataclass(frozen=True)
class Disagreement:
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    example_id: int | None
    human: str
    labels: dict[int, str]
    """The judge's label, by prompt version."""
    explanations: dict[int, str]
    author: str | None
    """Of the human label."""


@dataclass(frozen=True)
class VersionComparison:
    """Compares prompt versions on the labelled targets that all of them have judged."""

    versions: dict[int, Agreement | NumericAgreement | None]
    """A version that has judged no labelled target is null, and the other is then shown alone."""
    held_out: int | None
    """If a version was aligned, only this many labels count: those that none can be made from."""
    lacking: int
    """How many labelled targets lack a verdict of a compared version, which a test can add."""
    fixed: int
    """On how many targets the last version is nearer to the person than the first is."""
    broken: int
    p_value: float
    """How often two equally good versions would differ at least so much."""
    disagreements: list[Disagreement]


@dataclass(frozen=True)
class AgreementReport:
    evaluator: str
    prompt: str
    live: int
    previous: int | None
    shadow: int | None
    labelled: int
    drawn: int
    """How many labels are on sampled verdicts. The others are on traffic that someone chose."""
    renamed: dict[str, str]
    """Maps the earlier name of a choice to the name under which its labels count."""
    not_choices: dict[str, int]
    """Labels that are no longer a choice. They count only against verdicts from when they were."""
    versions: dict[int, Agreement | NumericAgreement | None]
    """Each version's agreement on the labelled targets that it has judged and may be tested on."""
    aligned: list[int]
    """The versions that were made from labels."""
    comparison: VersionComparison
    corrected: CorrectedScore | None
    """Null until 30 drawn labels are on verdicts of one version."""


class AgreementOverview(NamedTuple):
    judge: ReviewedJudge
    report: AgreementReport
    dataset: Dataset | None
    """The dataset of labels, if it has been created."""
    examples: dict[int, Example]
    """The examples of the disagreements, by id."""
    latest_test: ExperimentSummary | None


async def read_report(
    context: Context, project: str, name: str, compared: Sequence[int], only_drawn: bool = False
) -> AgreementReport:
    async with context.database.read() as tx:
        judge = await read_judge(tx, context, project, name)
        return await _report(tx, context, judge, compared, only_drawn)


async def read_overview(
    context: Context, project: str, name: str, compared: Sequence[int], only_drawn: bool
) -> AgreementOverview:
    async with context.database.read() as tx:
        judge = await read_judge(tx, context, project, name)
        report = await _report(tx, context, judge, compared, only_drawn)
        ids = (each.example_id for each in report.comparison.disagreements if each.example_id)
        tests = await experiments.newest(tx, 1, attachment_id=judge.attachment.id)
        return AgreementOverview(
            judge,
            report,
            next(iter(await datasets.find(tx, judge.dataset)), None),
            await datasets.current_versions(tx, judge.dataset, ids),
            await summary_of(tx, tests[0]) if tests else None,
        )


async def _report(
    tx: Transaction,
    context: Context,
    judge: ReviewedJudge,
    compared: Sequence[int],
    only_drawn: bool,
) -> AgreementReport:
    """By default, compares the live version with the shadow, the newest or the previous one."""
    catalog, attachment, spec = judge.catalog, judge.attachment, judge.attachment.spec
    drawn = await human_labels(tx, judge, only_drawn=True)
    everything = await join_labels(tx, judge, drawn)
    previous = await previous_version(tx, catalog.state, spec.evaluator)
    items = await join_labels(tx, judge, drawn, only_drawn=True) if only_drawn else everything
    prompt, live = attachment.resolved.prompt or "", attachment.resolved.prompt_version or 0
    versions = list(catalog.state.history_of(prompt))
    if unknown := set(compared) - set(versions):
        raise InvalidRequestError(f"the prompt '{prompt}' has no version {min(unknown)}")
    by_name = {x.spec.name: x.resolved.prompt_version for x in catalog.of_project(spec.project)}
    shadow = by_name.get(shadow_name(spec.name))
    other = shadow or (versions[-1] if versions[-1] != live else previous) or live
    compared = list(dict.fromkeys(compared or sorted([live, other])))
    aligned = aligned_among(judge, versions)
    held_out = (await split_labels(tx, items))[1] if aligned else []
    is_held_out = not set(aligned).isdisjoint(compared)
    return AgreementReport(
        *(spec.evaluator, prompt, live, previous, shadow),
        len(everything),
        sum(item.is_drawn for item in everything),
        judge.history.renamed,
        dict(Counter(x.label for x in everything if not judge.accepts(x.label)).most_common()),
        {x: _agreement(judge, held_out if x in aligned else items, x) for x in versions},
        aligned,
        _compare(judge, held_out if is_held_out else items, compared, is_held_out),
        await read_corrected(tx, context, judge, drawn),
    )


def _agreement(
    judge: ReviewedJudge, items: Sequence[LabelledItem], version: int
) -> Agreement | NumericAgreement | None:
    pairs = [(x.label, x.versions[version].label) for x in items if version in x.versions]
    if pairs and judge.output.is_numeric:
        return numeric_agreement_of([(float(human), float(said)) for human, said in pairs])
    return agreement_of(Counter(pairs), judge.choices) if pairs else None


def _compare(
    judge: ReviewedJudge, items: Sequence[LabelledItem], versions: list[int], is_held_out: bool
) -> VersionComparison:
    def agrees(item: LabelledItem, version: int) -> bool:
        return judge.agrees(item.label, item.versions[version].label)

    def change(item: LabelledItem) -> int:
        ends = (item.versions[with_verdicts[at]].label for at in (0, -1))
        before, after = (judge.distance(item.label, each) for each in ends)
        return (after < before) - (after > before)

    with_verdicts = [x for x in versions if any(x in item.versions for item in items)] or versions
    shared = [item for item in items if item.versions.keys() >= set(with_verdicts)]
    changes = Counter(map(change, shared))
    wrong = [item for item in reversed(shared) if not all(agrees(item, x) for x in with_verdicts)]
    return VersionComparison(
        {version: _agreement(judge, shared, version) for version in versions},
        len(items) if is_held_out else None,
        sum(judge.accepts(x.label) and not x.versions.keys() >= set(versions) for x in items),
        changes[1],
        changes[-1],
        chance_of_split(changes[1], changes[-1]),
        [_disagreement(item, with_verdicts) for item in wrong[:MAX_DISAGREEMENTS]],
    )


def _disagreement(item: LabelledItem, versions: Sequence[int]) -> Disagreement:
    target, judged = item.target, {version: item.versions[version] for version in versions}
    return Disagreement(
        *((target.trace_id, target.span_id, target.session_id) if target else (None, None, None)),
        item.example_id,
        item.label,
        {version: each.label for version, each in judged.items()},
        {version: each.explanation for version, each in judged.items() if each.explanation},
        item.author,
    )
