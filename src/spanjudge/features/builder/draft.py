"""The draft that the builder's form holds, and the catalog entries that it stands for."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, FiniteFloat

from spanjudge.catalog import Backends, CatalogState
from spanjudge.catalog.evaluators import resolve_evaluator, variables_in
from spanjudge.config import StrictModel
from spanjudge.evals import Parameter, Prompt
from spanjudge.evals.code import CodeEvaluator
from spanjudge.evals.judges import skipping
from spanjudge.evals.judges.judge import judge_parameters
from spanjudge.store.catalog import Definition, EntryKey


class OpenedEntry(BaseModel):
    """A saved entry as it was when the form opened it."""

    key: EntryKey
    version: int
    """For a tag, the version that it is on."""
    digest: str = ""
    """A hash of the entry as the form showed it, which tells whether it has been edited since."""


class Draft(StrictModel):
    """The entries have the same keys as in a catalog, but may be unfinished."""

    prompt: Definition | None = None
    evaluator: Definition | None = None
    """None for a built-in."""
    attachment: Definition
    choices: list[Definition] | None = None
    """The output's labels as rows, since a JavaScript object loses their order and repeats."""
    criteria: list[Definition] | None = None
    """The evaluator's criteria as rows, each with its `name`, and its `choices` as rows."""
    attach: bool = True
    """If false, the attachment is not saved, and only says what to preview on."""
    opened: list[OpenedEntry] = []
    """The saved entries that this draft edits. Saving may replace no other entry."""

    @property
    def output_owner(self) -> str:
        return "evaluator" if self.evaluator else "attachment"

    def parameters(self, state: CatalogState, backends: Backends) -> Mapping[str, Parameter]:
        """Reads only the prompt or the source, so that a fault elsewhere hides no parameter."""
        if self.prompt:
            prompt = Prompt(self.prompt["messages"], self.prompt["template_format"])
            return judge_parameters(prompt, images=(self.evaluator or {}).get("images") is True)
        if self.evaluator:
            source, language = self.evaluator["source"], self.evaluator["language"]
            return CodeEvaluator("draft", source, language, sandboxes=backends.sandboxes).parameters
        name = self.attachment["evaluator"]
        return resolve_evaluator(name, None, state, backends).evaluator.parameters

    def saved_variables(self, state: CatalogState) -> dict[str, list[int]]:
        """The variables of the prompt's saved versions, each with the versions that use it."""
        name = (self.prompt or {}).get("name")
        return variables_in(state.history_of(name)) if isinstance(name, str) else {}

    def entries(
        self, variables: Collection[str], choices: Any, criteria: Definition | None
    ) -> dict[str, Definition]:
        """The entries by kind, without mappings that the browser kept for deleted variables."""
        given = self.model_dump(include={"prompt", "evaluator", "attachment"})
        entries = {kind: entry for kind, entry in given.items() if entry}
        attachment, evaluator = entries["attachment"], entries.get("evaluator", {})
        attachment["input_mapping"] = {
            section: {name: value for name, value in mapped.items() if name in variables}
            for section, mapped in attachment.get("input_mapping", {}).items()
        }
        attachment["budget"] = _unless_empty(attachment.get("budget"))
        if "skip_if_empty" in evaluator:
            evaluator["skip_if_empty"] = skipping.restricted(evaluator["skip_if_empty"], variables)
        if evaluator:
            evaluator["criteria"] = criteria
        for each in (criteria or {}).values():
            each["skip_if_empty"] = skipping.restricted(each["skip_if_empty"], variables)
        owner = entries[self.output_owner]
        if self.criteria is not None:
            owner.pop("output", None)
            return entries
        owner["output"] = _unless_empty((owner.get("output") or {}) | {"choices": choices})
        return entries


class ChoiceRow(StrictModel):
    label: str = ""
    score: FiniteFloat | None = None
    description: str | None = None


class CriterionRow(BaseModel):
    """Its other keys are those of a criterion in a catalog."""

    model_config = ConfigDict(extra="allow")

    name: str = ""
    choices: list[Definition] | None = None


def _unless_empty(section: Definition | None) -> Definition | None:
    return {key: value for key, value in (section or {}).items() if value is not None} or None


class _Part(BaseModel):
    """A part of a draft that is read before its entry is validated, and so must be sound."""

    model_config = ConfigDict(strict=True)


class _Message(_Part):
    role: str
    content: str


class _Prompt(_Part):
    messages: list[_Message]
    template_format: str


class _Evaluator(_Part):
    output: Definition | None = None
    skip_if_empty: list[str] = []


class _Code(_Evaluator):
    source: str
    language: Literal["python", "typescript"]


class _Mapping(_Part):
    model_config = ConfigDict(extra="forbid")

    path_mapping: dict[str, str] = {}
    literal_mapping: dict[str, Any] = {}


class _Attachment(_Part):
    evaluator: str
    target: str
    input_mapping: _Mapping = _Mapping()
    extraction: Definition = {}
    output: Definition | None = None
    budget: Definition | None = None


class _Shape(_Part):
    prompt: _Prompt | None = None
    evaluator: _Evaluator | None = None
    attachment: _Attachment


class _CodeShape(_Shape):
    evaluator: _Code | None = None


def require_shape(draft: Draft) -> Draft:
    """Raises ValidationError unless the draft has the keys that the page's script always sends."""
    (_Shape if draft.prompt else _CodeShape).model_validate(draft.model_dump())
    return draft
