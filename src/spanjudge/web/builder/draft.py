"""What has been typed so far, and which catalog entries does it stand for?"""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, FiniteFloat

from spanjudge.catalog import Backends, CatalogState
from spanjudge.catalog.evaluators import resolve_evaluator, variables_in
from spanjudge.config import StrictModel
from spanjudge.evals import Parameter, Prompt
from spanjudge.evals.code import CodeEvaluator
from spanjudge.store.catalog import Definition, EntryKey


class Opened(BaseModel):
    key: EntryKey
    version: int
    """For a tag, the version that it is on."""
    digest: str = ""
    """Of the entry as the form showed it, which tells whether it has been edited."""


class Draft(StrictModel):
    """Its entries are as in a catalog, but may be unfinished."""

    prompt: Definition | None = None
    evaluator: Definition | None = None
    """None for a built-in."""
    attachment: Definition
    choices: list[Definition] | None = None
    """The output's labels as rows, since an object in a script loses their order and repeats."""
    attach: bool = True
    """If not, the attachment only says what to preview on."""
    opened: list[Opened] = []
    """The saved entries that this is an edit of. No other may be replaced."""

    @property
    def output_owner(self) -> str:
        return "evaluator" if self.evaluator else "attachment"

    def parameters(self, state: CatalogState, backends: Backends) -> Mapping[str, Parameter]:
        """They depend on the text alone, so a fault elsewhere does not hide them."""
        if self.prompt:
            prompt = Prompt(self.prompt["messages"], self.prompt["template_format"])
            return {x: Parameter(x, required=x not in prompt.optional) for x in prompt.variables}
        if self.evaluator:
            source, language = self.evaluator["source"], self.evaluator["language"]
            return CodeEvaluator("draft", source, language, sandboxes=backends.sandboxes).parameters
        name = self.attachment["evaluator"]
        return resolve_evaluator(name, None, state, backends).evaluator.parameters

    def saved_variables(self, state: CatalogState) -> dict[str, list[int]]:
        """Those of its prompt's saved versions, each with the versions that use it."""
        name = (self.prompt or {}).get("name")
        return variables_in(state.history_of(name)) if isinstance(name, str) else {}

    def entries(self, variables: Collection[str], choices: Any) -> dict[str, Definition]:
        """By kind. The browser remembers the mapping of a variable that is gone; this does not."""
        given = self.model_dump(include={"prompt", "evaluator", "attachment"})
        entries = {kind: entry for kind, entry in given.items() if entry}
        attachment, evaluator = entries["attachment"], entries.get("evaluator", {})
        attachment["input_mapping"] = {
            section: {name: value for name, value in mapped.items() if name in variables}
            for section, mapped in attachment.get("input_mapping", {}).items()
        }
        attachment["budget"] = _unless_empty(attachment.get("budget"))
        if "skip_if_empty" in evaluator:
            evaluator["skip_if_empty"] = [x for x in evaluator["skip_if_empty"] if x in variables]
        owner = entries[self.output_owner]
        owner["output"] = _unless_empty((owner.get("output") or {}) | {"choices": choices})
        return entries


class ChoiceRow(StrictModel):
    label: str = ""
    score: FiniteFloat | None = None
    description: str | None = None


def _unless_empty(section: Definition | None) -> Definition | None:
    return {key: value for key, value in (section or {}).items() if value is not None} or None
