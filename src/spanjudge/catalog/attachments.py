"""Compiles an attachment for the engine: its filter, evaluator, input mapping and budget."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from spanjudge.catalog.backends import Backends
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import (
    ResolvedEvaluator,
    resolve_evaluator,
    unused_variables,
    variables_in,
)
from spanjudge.catalog.limits import ProjectLimits
from spanjudge.catalog.models import AlertSpec, AttachmentSpec, BudgetSpec
from spanjudge.catalog.models.fields import InputMappingSpec
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem
from spanjudge.evals import (
    Evaluator,
    InputMapping,
    Judge,
    MappingError,
    Output,
    Parameter,
    PathError,
    Prompt,
    TemplateError,
    compile_path,
)
from spanjudge.evals.function import FunctionEvaluator
from spanjudge.evals.masking import Mask
from spanjudge.extraction import SessionPayload, SpanPayload, TracePayload
from spanjudge.selection import Filter, FilterError, SpanSearch, compile_filter, compile_search
from spanjudge.store import Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import CatalogEntry, EntryKey
from spanjudge.store.engine.targets import TargetType

ANNOTATIONS = "annotations"
"""The one field that does not come from spans: the target's annotations, by name."""
PAYLOAD_FIELDS = {
    "span": (*SpanPayload.FIELDS, ANNOTATIONS),
    "trace": (*TracePayload.FIELDS, ANNOTATIONS),
    "session": (*SessionPayload.FIELDS, ANNOTATIONS),
}

_OLDEST_BILLED_SECONDS = 3600

_DEFAULT_BUDGET = BudgetSpec(usd_per_day=10, calls_per_day=10_000)
_DEFAULT_UNPRICED_BUDGET = BudgetSpec(tokens_per_day=5_000_000, calls_per_day=10_000)


@dataclass(frozen=True, eq=False)
class TargetSelector:
    """The part of an attachment that chooses targets. It can be compiled for past versions too."""

    version: int
    spec: AttachmentSpec
    filter: Filter | None

    @property
    def annotation_level(self) -> TargetType:
        return self.spec.annotate or self.spec.target

    @cached_property
    def annotations_mapped(self) -> frozenset[str]:
        """The names in its paths, such as `tone` in `annotations.tone.explanation`."""
        paths = (
            ()
            if ANNOTATIONS in self.spec.extraction
            else self.spec.input_mapping.path_mapping.values()
        )
        return frozenset(filter(None, map(_annotation_named_in, paths)))

    @cached_property
    def annotations_read(self) -> frozenset[str]:
        """The names of the annotations that its trigger, its filter and its paths look at."""
        names = self.annotations_mapped.union(self.filter.annotation_names if self.filter else ())
        return names | {self.spec.trigger.annotation} if self.spec.trigger else names

    @cached_property
    def waits_for_trace(self) -> bool:
        """Whether deciding on a span needs its trace. The session id is often on the root only."""
        waits = self.needs_all_spans or self.annotations_read or self.annotation_level == "session"
        return self.spec.target == "span" and bool(waits)

    @property
    def needs_all_spans(self) -> bool:
        """Whether a trace or session that lacks some of its spans could get a wrong verdict."""
        reads_others = self.spec.extraction or (self.filter and self.filter.needs_trace)
        return self.spec.target != "span" or bool(reads_others)

    def is_enabled_for(self, target: TargetType) -> bool:
        return self.spec.enabled and self.spec.target == target


@dataclass(frozen=True, eq=False)
class Attachment(TargetSelector):
    """An attachment that is ready to run."""

    id: int
    """Zero if the attachment has never been saved."""
    created_at: float
    resolved: ResolvedEvaluator
    mapping: InputMapping
    span_searches: Mapping[str, SpanSearch]
    warnings: list[Problem]
    """What is allowed but probably a mistake, such as a path to a field that no payload has."""
    limits: ProjectLimits

    @property
    def evaluator(self) -> Evaluator:
        return self.resolved.evaluator

    @cached_property
    def outputs(self) -> Mapping[str, Output]:
        """The output of each annotation that it writes, by the annotation's name."""
        return self.resolved.outputs(self.spec.name)

    @cached_property
    def judge(self) -> Judge | None:
        return self.evaluator if isinstance(self.evaluator, Judge) else None

    @cached_property
    def sends_images(self) -> bool:
        return self.judge is not None and self.judge.images

    @cached_property
    def passes_annotations(self) -> bool:
        """Whether its evaluator is given any of the target's annotations."""
        return ANNOTATIONS not in self.span_searches and self.mapping.reads(ANNOTATIONS)

    @cached_property
    def mask(self) -> Mask | None:
        return self.spec.mask.compiled() if self.spec.mask else None

    @property
    def is_traced(self) -> bool:
        return self.judge is not None if self.spec.tracing is None else self.spec.tracing

    @cached_property
    def runs_in_place(self) -> bool:
        """Whether it is a plain function that is not traced, which the runner calls directly."""
        return isinstance(self.evaluator, FunctionEvaluator) and not self.is_traced

    @cached_property
    def is_inline(self) -> bool:
        """Whether intake or readiness evaluates it, so that its runs need not be queued."""
        evaluator, literals = self.evaluator, self.spec.input_mapping.literal_mapping
        if not (isinstance(evaluator, FunctionEvaluator) and evaluator.is_linear):
            return False
        # With its pattern or words taken from a span too, a search would not be linear.
        checked = (x for x in evaluator.parameters.values() if x.check and x.required)
        return (
            self.runs_in_place
            and all(each.name in literals for each in checked)
            and self.annotation_level == self.spec.target
            and not (self.annotations_read or self.passes_annotations)
        )

    @cached_property
    def budget(self) -> BudgetSpec | None:
        """None unless the evaluator is a judge, which always has a budget."""
        if self.judge is None:
            return None
        return self.spec.budget or default_budget(self.judge.price is not None)

    @cached_property
    def budget_problem(self) -> str | None:
        in_dollars = self.budget is not None and self.budget.usd_per_day is not None
        if self.judge and in_dollars and self.judge.price is None:
            return (
                f"the price of the model '{self.resolved.model}' is not known; give it in the "
                f"topology under providers.{self.resolved.provider}.prices, or use tokens_per_day"
            )
        return None

    @cached_property
    def limit_problem(self) -> str | None:
        """Why the limits of its project keep it from running."""
        return self.limits.problem_with(self.evaluator)

    @property
    def limit_note(self) -> str:
        return describe_project_limit(self.limits) if self.judge else ""

    def warm_up(self) -> None:
        """Reads the price list, which takes long enough to be kept off the event loop."""
        _ = self.budget

    def is_too_old_to_judge(self, arrival: float) -> bool:
        """True of traffic from well before a judge was attached.

        Otherwise a first start on a week of Kafka's history would pay to judge all of it.
        """
        return self.judge is not None and arrival < self.created_at - _OLDEST_BILLED_SECONDS


class AttachmentHistory:
    """Every version of one attachment."""

    def __init__(self, versions: Sequence[CatalogEntry]) -> None:
        self._versions = sorted(versions, key=lambda each: each.version)
        self._compiled: dict[int, TargetSelector] = {}

    @classmethod
    async def read(cls, tx: Transaction, project: str, name: str) -> "AttachmentHistory":
        return cls(await stored.history(tx, EntryKey("attachment", project, name)))

    def in_force(self, catalog_revision: int) -> TargetSelector | None:
        """The version at that revision. None before the attachment was made, or while removed."""
        saved = [each for each in self._versions if each.catalog_revision <= catalog_revision]
        return self._selector(saved[-1]) if saved else None

    def since(self, catalog_revision: int) -> list[TargetSelector]:
        """The version that was then in force, and all later ones."""
        later = (self._selector(x) for x in self._versions if x.catalog_revision > catalog_revision)
        return list(filter(None, (self.in_force(catalog_revision), *later)))

    def _selector(self, entry: CatalogEntry) -> TargetSelector | None:
        if entry.definition and entry.version not in self._compiled:
            spec = AttachmentSpec(**entry.definition)
            self._compiled[entry.version] = TargetSelector(entry.version, spec, filter_of(spec))
        return self._compiled.get(entry.version)


def compile_attachment(spec: AttachmentSpec, state: CatalogState, backends: Backends) -> Attachment:
    """Raises InvalidCatalogError."""
    problems: list[Problem] = []
    condition = None
    try:
        condition = filter_of(spec)
    except InvalidCatalogError as error:
        problems += error.problems
    searches = _compile_searches(spec, problems)
    try:
        shown = state.for_evaluator(spec.evaluator, spec.project)
        resolved = resolve_evaluator(spec.evaluator, spec.output, shown, backends)
    except InvalidCatalogError as error:
        raise InvalidCatalogError(*problems, *error.problems) from None
    if spec.budget and resolved.prompt is None:
        problems.append(Problem(("budget",), "only an LLM judge can have a budget; remove it"))
    if spec.mask and resolved.is_blinded_by_masks:
        problems.append(Problem(("mask",), "a mask would hide what pii looks for; remove it"))
    try:
        mapping = compile_mapping(resolved, spec.input_mapping)
        warnings = mapping.check_against([*PAYLOAD_FIELDS[spec.target], *spec.extraction])
    except MappingError as error:
        problems.append(_problem_of(error))
    if problems:
        raise InvalidCatalogError(*problems)
    entry = state.entries.get(EntryKey("attachment", spec.project, spec.name))
    return Attachment(
        entry.version if entry else 0,
        spec,
        condition,
        entry.id if entry else 0,
        entry.created_at.timestamp() if entry else 0,
        resolved,
        mapping,
        searches,
        list(map(_problem_of, warnings)),
        backends.limits_of(spec.project),
    )


def filter_of(spec: AttachmentSpec) -> Filter | None:
    try:
        return compile_filter(spec.filter, spec.target) if spec.filter.strip() else None
    except FilterError as error:
        raise InvalidCatalogError.of(str(error), "filter") from None


def compile_mapping(resolved: ResolvedEvaluator, given: InputMappingSpec) -> InputMapping:
    """Compiles a mapping, which may name variables that this version of a prompt does not use.

    That lets one mapping serve the live version, a candidate and a rollback. Raises MappingError.
    """
    parameters = resolved.evaluator.parameters
    paths, literals = given.path_mapping, given.literal_mapping
    if resolved.prompt is None:
        mapping = InputMapping(parameters, paths, literals)
        if isinstance(evaluator := resolved.evaluator, FunctionEvaluator) and evaluator.check:
            try:
                evaluator.check(mapping.fixed_arguments())
            except ValueError as error:
                raise MappingError(str(error), ("literal_mapping",)) from None
        return mapping
    unused = unused_variables({*paths, *literals}, parameters, resolved.prompt_history)
    spare = {name: Parameter(name, required=False) for name in unused}
    InputMapping({**parameters, **spare}, paths, literals)  # Refuses a misspelling or a bad path.
    used = given.restricted_to(parameters)
    return InputMapping(parameters, used.path_mapping, used.literal_mapping)


def unused_mapping_warnings(attachment: Attachment) -> Iterator[Problem]:
    """Warnings for what is mapped although no stored version of the prompt uses it."""
    given, resolved = attachment.spec.input_mapping, attachment.resolved
    unused = {*given.path_mapping, *given.literal_mapping} - resolved.evaluator.parameters.keys()
    for name in sorted(unused and unused - variables_in(resolved.prompt_history).keys()):
        section = "literal_mapping" if name in given.literal_mapping else "path_mapping"
        cause = f"no version of the prompt '{resolved.prompt}' has the variable '{name}'"
        yield Problem(("input_mapping", section, name), cause)


def unmapped_variables(attachment: Attachment, state: CatalogState) -> dict[int, list[str]]:
    """The variables that get no value, by version of the prompt. Such a version cannot run."""
    spec, given = attachment.spec, attachment.spec.input_mapping
    bound = {*PAYLOAD_FIELDS[spec.target], *spec.extraction, *given.path_mapping}
    bound |= given.literal_mapping.keys()
    unmapped = {}
    for version, definition in state.history_of(attachment.resolved.prompt or "").items():
        with suppress(TemplateError):
            prompt = Prompt(definition["messages"], definition["template_format"])
            if names := [x for x in prompt.variables if x not in bound | prompt.optional]:
                unmapped[version] = names
    return unmapped


def _compile_searches(spec: AttachmentSpec, problems: list[Problem]) -> dict[str, SpanSearch]:
    searches = {}
    for name, search in spec.extraction.items():
        try:
            path = compile_path(search.path)
            searches[name] = compile_search(search.spans, search.pick, path.find)
        except FilterError as error:
            problems.append(Problem(("extraction", name, "spans"), str(error)))
        except PathError as error:
            problems.append(Problem(("extraction", name, "path"), str(error)))
    return searches


def _annotation_named_in(path: str) -> str | None:
    """A name may have dots in it, as when an evaluator gives several scores."""
    with suppress(PathError):  # The mapping's own check reports that.
        match compile_path(path).leading_keys:
            case ["annotations", *name, "label" | "score" | "explanation"] if name:
                return ".".join(name)
            case ["annotations", *name]:
                return ".".join(name)
    return None


def _problem_of(error: MappingError) -> Problem:
    return Problem(("input_mapping", *error.location), str(error))


def default_budget(is_priced: bool) -> BudgetSpec:
    return _DEFAULT_BUDGET if is_priced else _DEFAULT_UNPRICED_BUDGET


def describe_budget(budget: BudgetSpec) -> str:
    usd = budget.usd_per_day or 0
    dollars = "${:,.2f}" if round(usd, 2) == usd else "${:,g}"
    limits = {
        dollars: budget.usd_per_day,
        "{:,} tokens": budget.tokens_per_day,
        "{:,} calls": budget.calls_per_day,
    }
    parts = [text.format(x).removesuffix(".00") for text, x in limits.items() if x is not None]
    return " and ".join(parts) + " a day"


def describe_project_limit(limits: ProjectLimits) -> str:
    """A sentence for estimates, or nothing if the project has no budget."""
    if limits.budget is None:
        return ""
    return f"The operator limits the whole project to {describe_budget(limits.budget)}."


def is_written_by(annotation: str, attachment: str) -> bool:
    """Whether an attachment writes this annotation. Several scores are named `attachment.score`."""
    return annotation == attachment or annotation.startswith(f"{attachment}.")


def watched_attachment(spec: AlertSpec, state: CatalogState) -> str | None:
    """The name of the attachment that an alert watches, or None for feedback and traffic."""
    names = [] if spec.traffic else state.names("attachment", spec.project)
    return max((each for each in names if is_written_by(spec.watch, each)), key=len, default=None)
