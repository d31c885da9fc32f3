"""Previews a draft on recent traffic, on chosen ids or on a dataset."""

import asyncio
import json
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from spanjudge.catalog import Attachment, AttachmentSpec, Backends, CatalogState, compile_attachment
from spanjudge.config import Problem, StrictModel
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.evals import compile_path
from spanjudge.features.builder.checks import DraftCheck, check_draft
from spanjudge.features.builder.draft import Draft
from spanjudge.features.builder.mapping import excerpt
from spanjudge.features.experiments.dataset_preview import dataset_fields, preview_on_dataset
from spanjudge.features.preview.preview import MAX_EXAMPLES, Preview, preview
from spanjudge.runtime.context import Context

# While the evaluator is unfinished, this one shows what the filter matches.
_STAND_IN = {
    "evaluator": "exact_match",
    "input_mapping": {"literal_mapping": {"expected": "", "actual": ""}},
    "output": None,
    "budget": None,
}
_ONLY_IN_THE_DATASET = (
    "the dataset has this field, so Preview works. Live traffic lacks it, "
    "so scoring traffic takes another path or a literal"
)


class ExampleSelection(StrictModel):
    source: Literal["recent", "ids", "dataset"] = "recent"
    limit: Annotated[int, Field(ge=1, le=MAX_EXAMPLES)] = 3
    ids: str = ""
    """Separated by commas or spaces."""
    dataset: str = ""


@dataclass(frozen=True)
class PreviewSetup:
    """A draft's attachment, compiled for a preview."""

    attachment: Attachment
    """Has a sampling rate of 1, so that a low rate on little traffic still finds examples."""
    sampling_rate: float
    is_ready: bool
    """Whether the attachment has the draft's own evaluator, and not the stand-in."""
    selection: ExampleSelection

    async def run(self, context: Context, budgets: BudgetAccounts, *, evaluate: bool) -> Preview:
        attachment, selection = self.attachment, self.selection
        if selection.source == "dataset":
            return await preview_on_dataset(
                context, budgets, attachment, selection.dataset, selection.limit, evaluate=evaluate
            )
        if selection.source == "ids":
            ids = selection.ids.replace(",", " ").split()[:MAX_EXAMPLES]
            return await preview(context, budgets, attachment, ids=ids, limit=0, evaluate=evaluate)
        return await preview(context, budgets, attachment, limit=selection.limit, evaluate=evaluate)


async def check_with_examples(
    context: Context, draft: Draft, selection: ExampleSelection
) -> DraftCheck:
    """As `check_draft`, with a better message for a variable that only the dataset can bind."""
    state = await context.editor.state()
    checked = await asyncio.to_thread(check_draft, draft, state, context.backends)
    names = await _bound_only_in_dataset(context, draft, selection, checked)
    places = [("attachment", "input_mapping", name) for name in names]
    checked.problems, checked.warnings = (
        [Problem(x.location, _ONLY_IN_THE_DATASET) if x.location in places else x for x in found]
        for found in (checked.problems, checked.warnings)
    )
    return checked


async def prepare_preview(
    context: Context, draft: Draft, selection: ExampleSelection
) -> tuple[DraftCheck, PreviewSetup | None]:
    """The setup is None until the draft says which traffic to match."""
    state = await context.editor.state()
    checked = await asyncio.to_thread(check_draft, draft, state, context.backends)
    if names := await _bound_only_in_dataset(context, draft, selection, checked):
        # An attachment may have a path to a field that traffic lacks, but no unbound variable.
        draft = draft.model_copy(deep=True)
        paths = draft.attachment.setdefault("input_mapping", {}).setdefault("path_mapping", {})
        for name in names:
            paths.setdefault(name, name if name.isidentifier() else f"$[{json.dumps(name)}]")
        checked = await asyncio.to_thread(check_draft, draft, state, context.backends)
    return checked, await asyncio.to_thread(_compile, checked, selection, state, context.backends)


def _compile(
    checked: DraftCheck, selection: ExampleSelection, state: CatalogState, backends: Backends
) -> PreviewSetup | None:
    if (spec := checked.attachment) is None:
        return None
    is_mapped = checked.variables is not None and all(x.mapping for x in checked.variables)
    if plan := checked.plan if is_mapped else None:
        attachment = compile_attachment(spec, plan.after, backends)
    else:
        stand_in = AttachmentSpec(**spec.model_dump() | _STAND_IN)
        attachment = compile_attachment(stand_in, state, backends)
    attachment.warm_up()
    in_full = attachment.spec.model_copy(update={"sampling_rate": 1.0})
    attachment = replace(attachment, spec=in_full)
    return PreviewSetup(attachment, spec.sampling_rate, plan is not None, selection)


async def _bound_only_in_dataset(
    context: Context, draft: Draft, selection: ExampleSelection, checked: DraftCheck
) -> list[str]:
    """The variables whose name, or whose path, is a field of the dataset and not of traffic."""
    faulty = [each for each in checked.variables or () if each.problem or each.warning]
    if selection.source != "dataset" or not faulty:
        return []
    fields = await dataset_fields(context, selection.dataset, selection.limit)
    mapping = draft.attachment.get("input_mapping", {})
    paths, literals = (mapping.get(each, {}) for each in ("path_mapping", "literal_mapping"))
    return [
        each.name
        for each in faulty
        if (
            each.warning and compile_path(paths[each.name]).first_key in fields
            if each.name in paths
            else each.name in fields and each.name not in literals
        )
    ]


def first_values(checked: DraftCheck, found: Preview | None) -> dict[str, str | None] | None:
    """An excerpt of each variable's value in the first example."""
    if not found or not found.examples:
        return None
    payload, bound = found.examples[0].payload, found.examples[0].parameters or {}
    values = {each.name: each.value_in(payload) for each in checked.variables or ()}
    is_ready = checked.plan is not None and all(x.mapping for x in checked.variables or ())
    missing = (x for x in values if values[x] is None and x in bound and is_ready)
    return values | {name: excerpt(bound[name]) for name in missing}
