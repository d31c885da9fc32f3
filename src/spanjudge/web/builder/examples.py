"""What is a draft tried on?"""

import asyncio
import json
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from spanjudge.catalog import Attachment, AttachmentSpec, CatalogState, compile_attachment
from spanjudge.config import Problem, StrictModel
from spanjudge.engine.runner.budgets.accounts import BudgetAccounts
from spanjudge.evals import compile_path
from spanjudge.features.experiments.previewing import dataset_fields, preview_on_dataset
from spanjudge.features.preview.preview import MAX_EXAMPLES, preview
from spanjudge.features.preview.showing import Preview
from spanjudge.runtime.context import Context
from spanjudge.store.engine.annotations import Annotation
from spanjudge.web.builder.checks import Checked, check
from spanjudge.web.builder.draft import Draft
from spanjudge.web.builder.paths import glimpse
from spanjudge.web.tones import Tones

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


class Examples(StrictModel):
    source: Literal["recent", "ids", "dataset"] = "recent"
    limit: Annotated[int, Field(ge=1, le=MAX_EXAMPLES)] = 3
    ids: str = ""
    """With commas or spaces between them."""
    dataset: str = ""


async def check_with_examples(context: Context, draft: Draft, wanted: Examples) -> Checked:
    """As `check`, but it says so where a variable is bound in the chosen dataset alone."""
    state = await context.editor.state()
    checked = await asyncio.to_thread(check, draft, state, context.backends)
    names = await _bound_only_in_dataset(context, draft, wanted, checked)
    places = [("attachment", "input_mapping", name) for name in names]
    checked.problems, checked.doubts = (
        [Problem(x.location, _ONLY_IN_THE_DATASET) if x.location in places else x for x in found]
        for found in (checked.problems, checked.doubts)
    )
    return checked


async def tryout_of(
    context: Context, draft: Draft, wanted: Examples
) -> tuple[Checked, "Tryout | None"]:
    state = await context.editor.state()
    checked = await asyncio.to_thread(check, draft, state, context.backends)
    if names := await _bound_only_in_dataset(context, draft, wanted, checked):
        # An attachment may have a path to a field that traffic lacks, but no unbound variable.
        draft = draft.model_copy(deep=True)
        paths = draft.attachment.setdefault("input_mapping", {}).setdefault("path_mapping", {})
        for name in names:
            paths.setdefault(name, name if name.isidentifier() else f"$[{json.dumps(name)}]")
        checked = await asyncio.to_thread(check, draft, state, context.backends)
    return checked, await asyncio.to_thread(Tryout.of, checked, state, context)


async def _bound_only_in_dataset(
    context: Context, draft: Draft, wanted: Examples, checked: Checked
) -> list[str]:
    """The variables whose name, or whose path, is a field of the dataset and not of traffic."""
    faulty = [each for each in checked.variables or () if each.problem or each.doubt]
    if wanted.source != "dataset" or not faulty:
        return []
    fields = await dataset_fields(context, wanted.dataset, wanted.limit)
    mapping = draft.attachment.get("input_mapping", {})
    paths, literals = (mapping.get(each, {}) for each in ("path_mapping", "literal_mapping"))
    return [
        each.name
        for each in faulty
        if (
            each.doubt and compile_path(paths[each.name]).first_key in fields
            if each.name in paths
            else each.name in fields and each.name not in literals
        )
    ]


def first_values(checked: Checked, found: Preview | None) -> dict[str, str | None] | None:
    """What each variable is in the first example."""
    if not found or not found.examples:
        return None
    payload, bound = found.examples[0].payload, found.examples[0].parameters or {}
    values = {each.name: each.value_in(payload) for each in checked.variables or ()}
    is_ready = checked.plan is not None and all(x.mapping for x in checked.variables or ())
    missing = (x for x in values if values[x] is None and x in bound and is_ready)
    return values | {name: glimpse(bound[name]) for name in missing}


@dataclass(frozen=True)
class Tryout:
    attachment: Attachment
    """With a rate of 1, so that a low rate on little traffic still finds examples."""
    sampling_rate: float
    is_ready: bool
    """Whether it has the draft's evaluator, and not the stand-in."""

    @classmethod
    def of(cls, checked: Checked, state: CatalogState, context: Context) -> "Tryout | None":
        if (spec := checked.traffic) is None:
            return None
        is_mapped = checked.variables is not None and all(x.mapping for x in checked.variables)
        if plan := checked.plan if is_mapped else None:
            attachment = compile_attachment(spec, plan.after, context.backends)
        else:
            stand_in = AttachmentSpec(**spec.model_dump() | _STAND_IN)
            attachment = compile_attachment(stand_in, state, context.backends)
        attachment.warm_up()
        in_full = attachment.spec.model_copy(update={"sampling_rate": 1.0})
        return cls(replace(attachment, spec=in_full), spec.sampling_rate, plan is not None)

    def tone_of(self, verdict: Annotation) -> str | None:
        output = self.attachment.resolved.output.compiled()
        return Tones.within(output, verdict.label, verdict.score)

    async def run(
        self, context: Context, budgets: BudgetAccounts, wanted: Examples, *, evaluate: bool
    ) -> Preview:
        about = (context, budgets, self.attachment)
        if wanted.source == "dataset":
            return await preview_on_dataset(*about, wanted.dataset, wanted.limit, evaluate=evaluate)
        if wanted.source == "ids":
            ids = wanted.ids.replace(",", " ").split()[:MAX_EXAMPLES]
            return await preview(*about, ids=ids, limit=0, evaluate=evaluate)
        return await preview(*about, limit=wanted.limit, evaluate=evaluate)
