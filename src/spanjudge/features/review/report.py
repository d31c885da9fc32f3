"""How well does each version of a judge's prompt do on what people have labelled?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from spanjudge.catalog import CatalogSnapshot
from spanjudge.catalog.promotion import previous_version
from spanjudge.catalog.shadows import shadow_name
from spanjudge.features.experiments.agreement import Agreement, agreement_of, chance_of_split
from spanjudge.features.review.labels import Case, cases_of, choice_history, choices_of, judge_named
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError

MAX_DISAGREEMENTS = 200


@dataclass(frozen=True)
class Disagreement:
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    example_id: int | None
    human: str
    labels: dict[int, str]
    """By version."""
    explanations: dict[int, str]


@dataclass(frozen=True)
class Comparison:
    """On the labelled targets that all of its versions have judged, so that like meets like."""

    versions: dict[int, Agreement | None]
    """A version that has judged none of them is null, and the other is then shown alone."""
    lacking: int
    """Labelled targets that some of its versions have not judged, and that a test can add."""
    fixed: int
    """Where the last version agrees with the person and the first does not."""
    broken: int
    p_value: float
    """How often two equally good versions would differ at least so much."""
    disagreements: list[Disagreement]


@dataclass(frozen=True)
class Report:
    evaluator: str
    prompt: str
    live: int
    previous: int | None
    shadow: int | None
    labelled: int
    drawn: int
    """Labels from the review page. The others were given on traffic that someone chose."""
    renamed: dict[str, str]
    """From the earlier name of a choice to the name under which its labels count."""
    not_choices: dict[str, int]
    """Labels that are no choice now. They count only against verdicts from when they were."""
    versions: dict[int, Agreement | None]
    """Each on all the labelled targets that it has judged."""
    comparison: Comparison


async def report(
    context: Context,
    project: str,
    name: str,
    compared: Sequence[int] = (),
    *,
    only_drawn: bool = False,
) -> Report:
    """By default it compares the live version with the one in shadow, the newest or the last."""
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        attachment = judge_named(catalog, project, name)
        history = await choice_history(tx, attachment)
        everything = await cases_of(tx, catalog, attachment, history)
        previous = await previous_version(tx, catalog.state, attachment.spec.evaluator)
    cases = [case for case in everything if case.is_drawn or not only_drawn]
    prompt, live = attachment.resolved.prompt or "", attachment.resolved.prompt_version or 0
    versions = sorted(n for each, n in catalog.state.prompt_versions if each == prompt)
    if unknown := set(compared) - set(versions):
        raise InvalidRequestError(f"the prompt '{prompt}' has no version {min(unknown)}")
    shadow, choices = _shadow_version(catalog, project, name), choices_of(attachment)
    other = shadow or (versions[-1] if versions[-1] != live else previous) or live
    return Report(
        *(attachment.spec.evaluator, prompt, live, previous, shadow),
        len(everything),
        sum(case.is_drawn for case in everything),
        history.renamed,
        dict(Counter(x.label for x in everything if x.label not in choices).most_common()),
        {version: _agreement(cases, version, choices) for version in versions},
        _compare(cases, list(dict.fromkeys(compared or sorted([live, other]))), choices),
    )


def _shadow_version(catalog: CatalogSnapshot, project: str, name: str) -> int | None:
    shadows = (x for x in catalog.of_project(project) if x.spec.name == shadow_name(name))
    return next((each.resolved.prompt_version for each in shadows), None)


def _agreement(cases: Sequence[Case], version: int, choices: Sequence[str]) -> Agreement | None:
    pairs = Counter((x.label, x.versions[version].label) for x in cases if version in x.versions)
    return agreement_of(pairs, choices) if pairs else None


def _compare(cases: Sequence[Case], versions: list[int], choices: Sequence[str]) -> Comparison:
    def agrees(case: Case, version: int) -> bool:
        return case.versions[version].label.casefold() == case.label.casefold()

    tried = [x for x in versions if any(x in case.versions for case in cases)] or versions
    shared = [case for case in cases if case.versions.keys() >= set(tried)]
    changes = Counter(agrees(case, tried[-1]) - agrees(case, tried[0]) for case in shared)
    wrong = [case for case in reversed(shared) if not all(agrees(case, x) for x in tried)]
    return Comparison(
        {version: _agreement(shared, version, choices) for version in versions},
        sum(x.label in choices and not x.versions.keys() >= set(versions) for x in cases),
        changes[1],
        changes[-1],
        chance_of_split(changes[1], changes[-1]),
        [_disagreement(case, tried) for case in wrong[:MAX_DISAGREEMENTS]],
    )


def _disagreement(case: Case, versions: Sequence[int]) -> Disagreement:
    target, said = case.target, {version: case.versions[version] for version in versions}
    return Disagreement(
        *((target.trace_id, target.span_id, target.session_id) if target else (None, None, None)),
        case.example_id,
        case.label,
        {version: each.label for version, each in said.items()},
        {version: each.explanation for version, each in said.items() if each.explanation},
    )
