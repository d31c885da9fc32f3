"""Resolves an evaluator's name to a runnable evaluator, with its current prompt and output."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import takewhile
from typing import Any

from pydantic import ValidationError

from spanjudge.catalog.backends import Backends
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.examples import preface_for
from spanjudge.catalog.models import CodeSpec, JudgeSpec, OutputSpec, PromptSpec
from spanjudge.catalog.state import CatalogState
from spanjudge.catalog.template_upgrades import is_template_upgrade
from spanjudge.config import Problem, did_you_mean
from spanjudge.evals import (
    JUDGE_MARKER,
    LLM,
    Evaluator,
    Judge,
    Output,
    Prompt,
    SetupError,
    TemplateError,
)
from spanjudge.evals.code import CodeEvaluator, SourceError
from spanjudge.evals.judges import skipping
from spanjudge.evals.judges.judge import check_can_be_judged, judge_parameters
from spanjudge.store.catalog import Definition, EntryKey

EvaluatorVersions = tuple[int, int | None]
"""The version of an evaluator, and of the prompt that it follows, if any."""


@dataclass(frozen=True)
class ResolvedEvaluator:
    evaluator: Evaluator
    output: OutputSpec
    """Empty if the evaluator has criteria."""
    versions: EvaluatorVersions
    is_built_in: bool = False
    prompt: str | None = None
    provider: str | None = None
    model: str | None = None
    prompt_history: Mapping[int, Definition] = field(default_factory=dict)
    """Each version of the prompt at the time of resolving."""
    added_variables: tuple[str, ...] = ()
    """The variables that this version of the prompt gained, if it is the upgrade of a template."""
    equivalent_versions: tuple[int, ...] = ()
    """The versions just before this one of the judge that ask the model the same."""

    @property
    def prompt_version(self) -> int | None:
        return self.versions[1]

    def outputs(self, name: str) -> dict[str, Output]:
        """The output of each annotation that an attachment of this name writes."""
        criteria = self.evaluator.criteria.items()
        return {f"{name}.{key}": each for key, each in criteria} or {name: self.output.compiled()}

    @property
    def is_blinded_by_masks(self) -> bool:
        return self.is_built_in and self.evaluator.name == "pii"

    @cached_property
    def identity(self) -> list[Any]:
        """All that a verdict depends on, besides the arguments. Stored fingerprints rest on it."""
        output = self.output.model_dump(exclude_none=True)
        return [self.evaluator.name, self.evaluator.version, self.prompt_version, output]

    @cached_property
    def earlier_identities(self) -> list[tuple[list[Any], tuple[str, ...]]]:
        """What `identity` was before edits that outdate no verdict, and the variables it lacked."""
        name, version, prompt_version, *rest = self.identity
        found: list[tuple[list[Any], tuple[str, ...]]]
        found = [([name, each, prompt_version, *rest], ()) for each in self.equivalent_versions]
        if self.added_variables:
            # The upgrade may or may not have changed the evaluator as well as the prompt.
            same = (version, *self.equivalent_versions)
            for each in (*same, min(same) - 1):
                found.append(([name, each, prompt_version - 1, *rest], self.added_variables))
        return found


def versions_of(name: str, state: CatalogState) -> EvaluatorVersions:
    key = EntryKey("evaluator", "", name)
    definition = state.definition(key) or {}
    prompt, tag = definition.get("prompt"), definition.get("tag")
    if prompt is None or state.definition(EntryKey("prompt", "", prompt)) is None:
        return state.version(key), None
    newest = state.version(EntryKey("prompt", "", prompt))
    return state.version(key), state.tags_of(prompt).get(tag) if tag else newest


def variables_in(history: Mapping[int, Definition]) -> dict[str, list[int]]:
    """Each variable of a prompt, with the versions that use it."""
    found: dict[str, list[int]] = {}
    for version, definition in history.items():
        with suppress(TemplateError):
            for name in Prompt(definition["messages"], definition["template_format"]).variables:
                found.setdefault(name, []).append(version)
    return found


def unused_variables(
    named: Collection[str], used: Collection[str], history: Mapping[int, Definition]
) -> set[str]:
    """The names in `named` that this version of a prompt does not use, except misspellings.

    No stored version has to use such a name, since an exported catalog leaves old versions out.
    """
    unused, unnamed = set(named) - set(used), set(used) - set(named)
    misspelt = {each for each in unused if get_close_matches(each, unnamed, cutoff=0.8)}
    return unused - (misspelt and misspelt - variables_in(history).keys())


def resolve_evaluator(
    name: str, override: OutputSpec | None, state: CatalogState, backends: Backends
) -> ResolvedEvaluator:
    """Raises InvalidCatalogError."""
    key = EntryKey("evaluator", "", name)
    definition, versions = state.definition(key), versions_of(name, state)
    if definition is None or state.is_built_in(key):
        if name in backends.built_ins:
            return _built_in(backends.built_ins[name], override, versions)
        hint = did_you_mean(name, {*state.names("evaluator"), *backends.built_ins} - {name})
        raise InvalidCatalogError.of(f"no evaluator is named '{name}'; {hint}", "evaluator")
    if definition["kind"] == "llm":
        return _judge(JudgeSpec(**definition), override, versions, state, backends)
    return _code(CodeSpec(**definition), override, versions, backends)


def compile_prompt(spec: PromptSpec, backends: Backends) -> tuple[Prompt, LLM]:
    """Raises InvalidCatalogError."""
    try:
        prompt = Prompt([(each.role, each.content) for each in spec.messages], spec.template_format)
        return prompt, LLM(backends.provider(spec.provider), spec.model, **spec.parameters)
    except TemplateError as error:
        place = ("messages",) if error.index is None else ("messages", error.index, "content")
        raise InvalidCatalogError.of(error.cause, *place) from None
    except (TypeError, ValueError) as error:
        raise InvalidCatalogError.of(str(error), "parameters") from None


async def check_source(name: str, state: CatalogState, backends: Backends) -> list[Problem]:
    """The problems of a code evaluator that only loading it in a sandbox can find."""
    evaluator = resolve_evaluator(name, None, state, backends).evaluator
    try:
        if isinstance(evaluator, CodeEvaluator):
            await evaluator.check()
    except (SourceError, SetupError) as error:
        return [Problem(("source",), str(error))]
    return []


def _built_in(
    evaluator: Evaluator, override: OutputSpec | None, versions: EvaluatorVersions
) -> ResolvedEvaluator:
    if override:
        evaluator = copy(evaluator)
        evaluator.output = override.compiled()
    output = _overridden(OutputSpec(direction=evaluator.direction), override)
    return ResolvedEvaluator(evaluator, output, versions, is_built_in=True)


def _judge(
    spec: JudgeSpec,
    override: OutputSpec | None,
    versions: EvaluatorVersions,
    state: CatalogState,
    backends: Backends,
) -> ResolvedEvaluator:
    if state.definition(EntryKey("prompt", "", spec.prompt)) is None:
        names = state.names("prompt")
        hint = did_you_mean(spec.prompt, names) if names else "add it under prompts"
        raise InvalidCatalogError.of(f"no prompt is named '{spec.prompt}'; {hint}", "prompt")
    if versions[1] is None:
        cause = f"the prompt '{spec.prompt}' has no tag '{spec.tag}'"
        raise InvalidCatalogError.of(f"{cause}; give one of its versions tags: [{spec.tag}]", "tag")
    version = PromptSpec(**state.prompt_versions[spec.prompt, versions[1]])
    output = _own_output(spec, override)
    prompt, llm = compile_prompt(version, backends)
    history = state.history_of(spec.prompt)
    options = spec.model_dump(include={"images", "max_input_tokens", "max_output_tokens"})

    def used(entries: Collection[str]) -> tuple[str, ...]:
        names = {name for each in entries for name in skipping.variables_of(each)}
        unused = unused_variables(names, judge_parameters(prompt, images=spec.images), history)
        return tuple(skipping.restricted(entries, names - unused))

    options["skip_if_empty"] = used(spec.skip_if_empty)
    if spec.criteria:
        options["criteria"] = {
            name: replace(each.compiled(), skip_if_empty=used(each.skip_if_empty))
            for name, each in spec.criteria.items()
        }
    else:
        options["output"] = output.compiled()
    outputs = options.get("criteria") or {None: options["output"]}
    prompt.preface = preface_for(version.alignments, state.examples, outputs)
    options["marker"] = f"{JUDGE_MARKER} Reference {state.mark}."
    try:
        judge = Judge(spec.name, prompt, llm, version=versions[0], **options)
    except ValueError as error:
        raise InvalidCatalogError.of(str(error), "prompt") from None
    resolved = ResolvedEvaluator(
        judge, output, versions, False, spec.prompt, version.provider, version.model, history
    )
    resolved = replace(resolved, equivalent_versions=_equivalent_versions(spec, versions[0], state))
    if not is_template_upgrade(history, versions[1]):
        return resolved
    earlier = Prompt(history[versions[1] - 1]["messages"]).variables
    # A mask numbers its markers in the order of the parameters, so the earlier ones come first.
    judge.parameters = {name: judge.parameters[name] for name in (*earlier, *judge.parameters)}
    return replace(resolved, added_variables=tuple(x for x in prompt.variables if x not in earlier))


def _equivalent_versions(spec: JudgeSpec, version: int, state: CatalogState) -> tuple[int, ...]:
    """The versions before that differ only in keys which change nothing that the model is asked."""
    own = spec.model_dump(include={"tag", "skip_if_empty"})

    def is_same(earlier: int) -> bool:
        definition = state.judge_versions.get((spec.name, earlier))
        return definition is not None and JudgeSpec(**definition | own) == spec

    return tuple(takewhile(is_same, range(version - 1, 0, -1)))


def _code(
    spec: CodeSpec, override: OutputSpec | None, versions: EvaluatorVersions, backends: Backends
) -> ResolvedEvaluator:
    output = _own_output(spec, override)
    criteria = {name: each.compiled() for name, each in (spec.criteria or {}).items()}
    try:
        evaluator = CodeEvaluator(
            **spec.model_dump(include={"name", "source", "language", "endpoint"}),
            output=None if criteria else output.compiled(),
            criteria=criteria or None,
            timeout=spec.timeout,
            version=versions[0],
            sandboxes=backends.sandboxes,
        )
    except SourceError as error:
        raise InvalidCatalogError.of(str(error), "source") from None
    return ResolvedEvaluator(evaluator, output, versions)


def _own_output(spec: JudgeSpec | CodeSpec, override: OutputSpec | None) -> OutputSpec:
    if spec.criteria and override not in (None, OutputSpec()):
        cause = f"the evaluator '{spec.name}' has criteria, so it has no output to override"
        raise InvalidCatalogError.of(f"{cause}; edit its criteria", "output")
    output = _overridden(spec.output or OutputSpec(), override)
    if isinstance(spec, JudgeSpec) and not spec.criteria:
        try:
            check_can_be_judged(output.compiled())
        except ValueError as error:
            raise InvalidCatalogError.of(str(error), "output") from None
    return output


def _overridden(output: OutputSpec, override: OutputSpec | None) -> OutputSpec:
    try:
        return output.overridden_by(override)
    except ValidationError as error:
        cause = Problem.from_pydantic(error.errors()[0]).message
        message = f"together with the evaluator's own output, {cause}"
        raise InvalidCatalogError.of(message, "output") from None
