"""How are prompt versions tried on what people have labelled? By an experiment on a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spanjudge.catalog import Attachment, CatalogState
from spanjudge.catalog.attachments import unmapped_variables
from spanjudge.catalog.evaluators import variables_in
from spanjudge.catalog.models.fields import InputMappingSpec
from spanjudge.engine.runner.evaluation import fields_of
from spanjudge.engine.targets.fragments import LocatedTarget
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.evals import InputMapping, Parameter
from spanjudge.extraction import Payload
from spanjudge.features.datasets.capture import add_targets
from spanjudge.features.datasets.editing import AddedExamples
from spanjudge.features.experiments.bindings import evaluator_step
from spanjudge.features.experiments.choices import ChoiceHistory
from spanjudge.features.experiments.planning import ExperimentPlan
from spanjudge.features.experiments.specs import BindingSpec
from spanjudge.features.review.labels import Case, cases_of, choice_history, dataset_of, judge_named
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.features import datasets, experiments
from spanjudge.store.features.datasets import Example
from spanjudge.store.features.experiments import ExperimentStage


async def keep_labels(
    context: Context, project: str, name: str, dataset: str | None = None
) -> AddedExamples:
    """Makes an example of each labelled verdict, with all that any version of the prompt reads."""
    attachment, state, _, cases = await _read(context, project, name)
    if not cases:
        raise InvalidRequestError(f"nobody has labelled a verdict of {project}/{name} yet")
    labels = {case.target.key: case.label for case in cases if case.target}
    mapping = _mapping_for_all_versions(attachment, state)

    def adjust(
        example: Example, located: LocatedTarget, contents: PayloadReader, payload: Payload
    ) -> Example:
        bound = mapping.bind(fields_of(attachment, located, contents, payload))
        values: dict[str, Any] = bound if isinstance(bound, dict) else {}
        return replace(
            example,
            input=values.pop("input", example.input),
            output=values.pop("output", example.output),
            metadata=example.metadata | values,
            label=labels[located.target.key],
        )

    targets = [case.target for case in cases if case.target and case.target.parts]
    return await add_targets(context, dataset or dataset_of(attachment), targets, adjust)


def _mapping_for_all_versions(attachment: Attachment, state: CatalogState) -> InputMapping:
    given = attachment.spec.input_mapping
    used = variables_in(state.history_of(attachment.resolved.prompt or ""))
    parameters = {name: Parameter(name, required=False) for name in used}
    paths = {name: path for name, path in given.path_mapping.items() if name in used}
    literals = {name: value for name, value in given.literal_mapping.items() if name in used}
    return InputMapping(parameters, paths, literals)


async def plan_test(
    context: Context, project: str, name: str, versions: Sequence[int]
) -> ExperimentPlan:
    """Each version gets the examples on which it has no label yet, from traffic or from a test."""
    kept = await keep_labels(context, project, name)
    attachment, state, history, cases = await _read(context, project, name)
    cases = [case for case in cases if case.label in history.choices]
    async with context.database.read() as tx:
        earlier = await experiments.newest(tx, attachment_id=attachment.id)
        ids = await datasets.example_ids(tx, kept.dataset.id)
    if running := [each.id for each in earlier if each.status == ExperimentStage.RUNNING]:
        raise InvalidRequestError(f"experiment {running[0]} is testing it; wait, or cancel that")
    for version, names in unmapped_variables(attachment, state).items():
        if version in versions:
            raise InvalidRequestError(
                f"version {version} has the variable {names[0]!r}, which nothing gives a value; "
                f"add it to the input_mapping of {project}/{name}"
            )
    spec, work, present = attachment.spec, [], set(ids)
    for number, version in enumerate(dict.fromkeys(versions), 1):
        binding = BindingSpec(
            name=f"version {version}",
            evaluator=spec.evaluator,
            # An example from a file, or one whose spans have expired, may lack a literal.
            input_mapping=InputMappingSpec(literal_mapping=spec.input_mapping.literal_mapping),
            output=spec.output,
            mask=spec.mask,
            prompt_version=version,
        )
        step = evaluator_step(binding, number, state, history.renamed)
        lacking = {case.example_id for case in cases if version not in case.versions}
        if own := sorted(present & lacking):
            work.append((step, own))
    if not work:
        raise InvalidRequestError("those versions have judged every labelled example already")
    return ExperimentPlan(kept.dataset.id, work, attachment_id=attachment.id)


async def _read(
    context: Context, project: str, name: str
) -> tuple[Attachment, CatalogState, ChoiceHistory, list[Case]]:
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        attachment = judge_named(catalog, project, name)
        history = await choice_history(tx, attachment)
        return attachment, catalog.state, history, await cases_of(tx, catalog, attachment, history)
