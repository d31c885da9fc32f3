"""What would an attachment say of a dataset's examples? Nothing is stored."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime
from functools import partial

from spanjudge.catalog import Attachment
from spanjudge.engine.annotations.verdicts import AnnotationTemplate
from spanjudge.engine.runner.budgets.accounts import BudgetAccounts
from spanjudge.engine.runner.evaluation import Call
from spanjudge.evals import InputMapping, Missing, compile_path
from spanjudge.evals.masking import Mask
from spanjudge.features.experiments.bindings import mask_of_sources
from spanjudge.features.experiments.steps import field_names, fields_of
from spanjudge.features.preview.estimate import estimate_day
from spanjudge.features.preview.showing import Preview, Previewed, Step, finish, step_of
from spanjudge.runtime.context import Context
from spanjudge.runtime.outcomes import Skipped
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.features import datasets
from spanjudge.store.features.datasets import Example


async def dataset_fields(context: Context, name: str, limit: int) -> list[str]:
    """Those of its first examples."""
    async with context.database.read() as tx:
        found = await datasets.find(tx, name)
        return field_names(
            await datasets.examples_of(tx, found[0].id, limit=limit) if found else ()
        )


async def preview_on_dataset(
    context: Context,
    budgets: BudgetAccounts,
    attachment: Attachment,
    name: str,
    limit: int,
    *,
    evaluate: bool,
) -> Preview:
    """On its first examples, whatever the filter says. An unknown dataset has none."""
    steps: list[Step] = []
    async with context.database.read() as tx:
        per_day = await estimate_day(tx, attachment, context.topology)
        state = (await context.catalog.current(tx)).state
        for dataset in await datasets.find(tx, name):
            mask = attachment.spec.mask or await mask_of_sources(tx, dataset.id, state)
            examples = await datasets.examples_of(tx, dataset.id, limit=limit)
            compiled = mask.compiled() if mask else None
            step = partial(_step, attachment, _mapping(attachment, field_names(examples)), compiled)
            steps = await asyncio.to_thread(list, map(step, examples))
    return await finish(context, budgets, attachment, steps, per_day, evaluate=evaluate)


def _mapping(attachment: Attachment, fields: Collection[str]) -> InputMapping:
    """A path to what only traffic has gives way to the dataset's field of the parameter's name."""
    given, parameters = attachment.spec.input_mapping, attachment.mapping.parameters
    paths = {
        name: path
        for name, path in given.path_mapping.items()
        if name in parameters
        and (name not in fields or compile_path(path).first_key in (None, *fields))
    }
    literals = {name: value for name, value in given.literal_mapping.items() if name in parameters}
    return InputMapping(parameters, paths, literals)


def _step(
    attachment: Attachment, mapping: InputMapping, mask: Mask | None, example: Example
) -> Step:
    spec, fields = attachment.spec, fields_of(example)
    shown = Previewed(spec.target, None, None, None, None, fields)
    arguments = mapping.bind(fields)
    if isinstance(arguments, Missing):
        return step_of(shown, Skipped(arguments.reason))
    blank = Annotation(
        project=spec.project,
        name=spec.name,
        target_type=spec.target,
        annotator_kind="CODE",
        identifier="",
        metadata={"sampling_rate": 1.0},
        traffic_time=datetime.now(UTC),
    )
    call = Call(
        attachment, mask.apply(arguments) if mask else arguments, AnnotationTemplate("", b"", blank)
    )
    return step_of(shown, call)
