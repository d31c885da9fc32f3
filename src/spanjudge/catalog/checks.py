"""Checks that every entry could still run after a planned edit, and warns of likely mistakes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches

from spanjudge.access import current_caller
from spanjudge.catalog.alignments import alignment_warnings
from spanjudge.catalog.attachments import (
    Attachment,
    TargetSelector,
    compile_attachment,
    default_budget,
    describe_budget,
    filter_of,
    is_written_by,
    unused_mapping_warnings,
    watched_attachment,
)
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.bindings import compile_binding, missing_prompt_version
from spanjudge.catalog.errors import InvalidCatalogError, UnknownEntryError
from spanjudge.catalog.evaluators import compile_prompt, resolve_evaluator, versions_of
from spanjudge.catalog.limit_checks import check_against_limits
from spanjudge.catalog.models import (
    AlertSpec,
    AttachmentSpec,
    BindingSpec,
    DeclaredEntry,
    PromptSpec,
)
from spanjudge.catalog.models.alert import (
    RUN_CONDITIONS,
    SCORE_CONDITIONS,
    TRAFFIC_METRICS,
    TRAFFIC_PREFIX,
)
from spanjudge.catalog.ownership import owner_problems, ownership_problems, unnamed_owner_warnings
from spanjudge.catalog.planning import EditPlan
from spanjudge.catalog.shadows import shadow_name
from spanjudge.catalog.state import CatalogState
from spanjudge.catalog.template_upgrades import is_template_upgrade, template_replacing
from spanjudge.config import Problem, did_you_mean
from spanjudge.evals import Output
from spanjudge.store.catalog import KINDS, EntryKey
from spanjudge.store.engine.series import METADATA_PREFIX

MAX_ENTRIES = 2000
"""The most entries of each kind. Every process holds them all, compiled."""

# A catalog may be older than any other built-in, so its own evaluator may take that name.
_RESERVED_NAMES = ("exact_match", "contains", "regex", "levenshtein_distance", "json_distance")

_Selectors = dict[str, TargetSelector]
"""The attachments of one project, by name."""


@dataclass
class CheckResult:
    problems: list[Problem] = field(default_factory=list)
    """Any one of these refuses the whole edit."""
    warnings: list[Problem] = field(default_factory=list)
    """What is allowed but probably a mistake."""
    notes: list[str] = field(default_factory=list)


def name_clashes(entries: Sequence[DeclaredEntry], state: CatalogState) -> Iterator[Problem]:
    """A problem for each name that another entry or a built-in has, and each repeated tag."""
    yield from owner_problems(entries, state)
    seen: dict[EntryKey, DeclaredEntry] = {}
    tagged: set[tuple[EntryKey, str]] = set()
    bound = state.datasets_by_evaluator()
    # A dataset may name a prompt's version by its number, which takes the prompt's whole history.
    has_numbers = any(
        binding["prompt_version"]
        for each in entries
        if each.key.kind == "dataset"
        for binding in each.definition["evaluators"]
    )
    for each in entries:
        key, place = each.key, (*each.location, "name")
        earlier = seen.get(key)
        is_taken = key.name in _RESERVED_NAMES or key.name in bound
        if state.is_built_in(key) and (is_taken or state.users_of(key)):
            yield Problem(place, f"'{key.name}' is a built-in, and needs no entry; rename this one")
        elif earlier and not (earlier.tags or (has_numbers and key.kind == "prompt")):
            owner = f"project '{key.scope}'" if key.scope else "the catalog"
            article = "a" if key.kind in ("prompt", "dataset") else "an"
            yield Problem(place, f"{owner} already has {article} {key.kind} named '{key.name}'")
        for tag in each.tags:
            if (key, tag) in tagged:
                yield Problem((*each.location, "tags"), f"'{tag}' is on two versions of the prompt")
            tagged.add((key, tag))
        seen[key] = each


def check_plan(plan: EditPlan, entries: Sequence[DeclaredEntry], backends: Backends) -> CheckResult:
    """Stops at the first kind with a problem, since the later kinds would only repeat it."""
    if problems := list(ownership_problems(plan, entries, backends.built_ins)):
        return CheckResult(problems)
    checks = CheckResult(list(_still_bound(plan, backends)))
    own = {each.key: each for each in entries if each.key in plan.declared}
    written = {change.kind for change, _ in plan.writes} - {"dataset"}
    places = {key: each.location for key, each in own.items()}
    refused, checks.warnings = check_against_limits(plan, places, backends)
    if refused:
        return CheckResult(refused)
    for kind in KINDS:
        affects_others = bool(written if kind == "alert" else written - {"attachment", "alert"})
        before, after = (len(list(each.present(kind))) for each in (plan.before, plan.after))
        hidden = sum(key.kind == kind for key in plan.before.hidden)
        if after > max(before, MAX_ENTRIES - hidden):
            count = f"{after:,}" if current_caller().sees_all else "too many"
            limit = f"the catalog would have {count} {kind}s, and may have {MAX_ENTRIES:,}"
            return CheckResult([Problem((), limit)])
        for entry, _ in plan.after.present(kind):
            if declared := own.get(entry.key):
                found = _check_declared(entry.key, plan, backends)
                checks.problems += [each.under(*declared.location) for each in found.problems]
                checks.warnings += [each.under(*declared.location) for each in found.warnings]
                checks.notes += found.notes
            elif affects_others:
                found = _side_effects(entry.key, plan, backends)
                checks.problems += found.problems
                checks.warnings += found.warnings
        if checks.problems:
            return checks
    checks.warnings += _shutdown_warnings(own.values(), plan.after, backends)
    checks.warnings += unnamed_owner_warnings(plan, entries)
    checks.notes += _template_notes(own, plan)
    return checks


def _still_bound(plan: EditPlan, backends: Backends) -> Iterator[Problem]:
    bound = plan.after.datasets_by_evaluator()
    for key in plan.removed_evaluators():
        for user in plan.after.users_of(key) if key.name in backends.built_ins else ():
            if user not in plan.declared:
                yield Problem((), f"{user} would change over to the built-in '{key.name}'")
        for dataset in (EntryKey("dataset", "", name) for name in bound.get(key.name, ())):
            if dataset not in plan.declared:
                cause = f"the {key} is bound to it; unbind the evaluator from the dataset first"
                yield Problem((), f"{dataset} would stop working: {cause}")


def _check_declared(key: EntryKey, plan: EditPlan, backends: Backends) -> CheckResult:
    found = _check_entry(key, plan.after, backends)
    if key.kind == "dataset" and found.problems:
        # A binding that was broken already, as by a provider's removal, holds up no other.
        before = (BindingSpec(**each) for each in plan.before.bindings_of(key.name))
        broken = [x for x in before if _check_binding(x, plan.before, backends).problems]
        after = [BindingSpec(**each) for each in plan.after.bindings_of(key.name)]
        known = [x for x in found.problems if after[int(x.location[1])] in broken]
        return CheckResult([x for x in found.problems if x not in known], found.warnings + known)
    return found


def _side_effects(key: EntryKey, plan: EditPlan, backends: Backends) -> CheckResult:
    """What an edit of other entries does to this one, as when a criterion that it reads goes."""
    found, known = _check_entry(key, plan.after, backends), CheckResult()
    if (found.problems or found.warnings) and plan.before.definition(key):
        known = _check_entry(key, plan.before, backends)
    problems = (each for each in found.problems if each not in known.problems)
    warnings = (each for each in found.warnings if each not in known.warnings)
    return CheckResult(
        [Problem((), f"{key} would stop working: {each}") for each in problems],
        [Problem((), f"this edit affects {key}: {each}") for each in warnings],
    )


def _check_entry(key: EntryKey, state: CatalogState, backends: Backends) -> CheckResult:
    definition = state.definition(key) or {}
    try:
        if key.kind == "prompt":
            spec = PromptSpec(**definition)
            compile_prompt(spec, backends)
            return CheckResult(backends.problems_with("provider", spec.provider, spec.project))
        if key.kind == "evaluator" and not state.is_built_in(key):
            resolve_evaluator(key.name, None, state, backends)
            endpoint, project = definition.get("endpoint"), definition.get("project")
            return CheckResult(backends.problems_with("endpoint", endpoint, project))
        if key.kind == "alert":
            alert = AlertSpec(**definition)
            problems = list(_alert_problems(alert, state, backends))
            return CheckResult(problems, list(_alert_warnings(alert, state, backends)))
        if key.kind == "attachment":
            attachment = compile_attachment(AttachmentSpec(**definition), state, backends)
            return _check_attachment(attachment, state)
    except InvalidCatalogError as error:
        return CheckResult(error.problems)
    return _check_dataset(key.name, state, backends) if key.kind == "dataset" else CheckResult()


def _check_dataset(name: str, state: CatalogState, backends: Backends) -> CheckResult:
    checks = CheckResult()
    for index, binding in enumerate(state.bindings_of(name)):
        found = _check_binding(BindingSpec(**binding), state, backends)
        checks.problems += [each.under("evaluators", index) for each in found.problems]
        checks.warnings += [each.under("evaluators", index) for each in found.warnings]
    return checks


def _check_binding(binding: BindingSpec, state: CatalogState, backends: Backends) -> CheckResult:
    """A missing prompt version is only a warning, so that the file works on a new database."""
    checks = CheckResult()
    if cause := missing_prompt_version(binding, state):
        message = f"{cause} in this database, so no experiment can use '{binding.name}'"
        checks.warnings.append(Problem(("prompt_version",), message))
        binding = binding.model_copy(update={"prompt_version": None})
    try:
        compile_binding(binding, state, backends)
    except InvalidCatalogError as error:
        checks.problems += error.problems
    return checks


def _check_attachment(attachment: Attachment, state: CatalogState) -> CheckResult:
    checks, spec = CheckResult(), attachment.spec
    checks.warnings += [*attachment.warnings, *unused_mapping_warnings(attachment)]
    followed = (attachment.resolved.prompt, attachment.resolved.prompt_version)
    for warning in alignment_warnings(state, *followed, spec.project):
        checks.warnings.append(Problem(("evaluator",), warning))
    checks.problems += _criterion_clashes(spec, state)
    if attachment.annotations_read:
        others = _selectors_of(spec.project, state)
        checks.problems += _cycles_through(attachment, others)
        checks.warnings += _level_mismatches(attachment, others)
        checks.warnings += _unknown_criteria(attachment, others, state)
    elif attachment.passes_annotations:
        message = (
            "the evaluator reads `annotations`, but names none to wait for; "
            "add a trigger, or a path such as annotations.NAME.label"
        )
        checks.warnings.append(Problem(("input_mapping",), message))
    if spec.mask and attachment.sends_images:
        message = "a mask cannot reach into images, so the judge is sent them as they are"
        checks.warnings.append(Problem(("mask",), message))
    if unenforceable := attachment.budget_problem:
        checks.problems.append(Problem(("budget", "usd_per_day"), unenforceable))
    elif (judge := attachment.judge) and spec.budget is None and not _shares_a_budget(spec, state):
        is_priced = judge.price is not None
        checks.notes.append(
            f"{spec.project}/{spec.name} has no budget"
            f"{'' if is_priced else ' and its model has no known price'}, "
            f"so it gets {describe_budget(default_budget(is_priced))}, with at most "
            f"{judge.max_input_tokens:,} tokens in and {judge.max_output_tokens:,} out for a call."
        )
    return checks


def _criteria_written(project: str, name: str, state: CatalogState) -> list[str]:
    """The names of the annotations that an attachment's criteria give."""
    evaluator = state.evaluator_of(EntryKey("attachment", project, name))
    return [f"{name}.{each}" for each in evaluator.get("criteria") or ()]


def _criterion_clashes(spec: AttachmentSpec, state: CatalogState) -> Iterator[Problem]:
    owners = (spec.name, spec.name.rpartition(".")[0])
    for owner in owners:
        for name in _criteria_written(spec.project, owner, state):
            is_own = spec.name in (owner, name)
            if is_own and state.definition(EntryKey("attachment", spec.project, name)):
                cause = f"'{name}' is both an attachment and a criterion of '{owner}'; rename one"
                yield Problem(("name",), cause)


def _unknown_criteria(
    reader: TargetSelector, others: _Selectors, state: CatalogState
) -> Iterator[Problem]:
    """Warns of a name that no annotation will have, since its writer has criteria."""
    for writer in sorted(_writers(reader, others)):
        written = _criteria_written(reader.spec.project, writer, state)
        read = {x for x in reader.annotations_read if is_written_by(x, writer)}
        if written and read - {*written, *others.keys() - {writer}}:
            yield Problem((_key_reading(reader, writer),), _name_a_criterion(writer, written))


def _shares_a_budget(spec: AttachmentSpec, state: CatalogState) -> bool:
    return spec.shadow and spec.name in map(shadow_name, state.names("attachment", spec.project))


def _cycles_through(attachment: TargetSelector, others: _Selectors) -> Iterator[Problem]:
    """Finds attachments that read each other's verdicts, which could undo each other for ever."""
    own = attachment.spec.name
    paths, reached = [[own]], set()
    for path in paths:
        for writer in sorted(_writers(others.get(path[-1], attachment), others)):
            if writer == own:
                chain = " reads ".join(f"'{name}'" for name in (*path, own))
                key = _key_reading(attachment, (*path, own)[1])
                yield Problem((key,), f"this makes a cycle: {chain}; break it at any link")
                return
            if writer not in reached:
                reached.add(writer)
                paths.append([*path, writer])


def _level_mismatches(attachment: TargetSelector, others: _Selectors) -> Iterator[Problem]:
    """Warns of verdicts that the attachment reads, but which go to another kind of target."""
    target = attachment.spec.target
    for name in sorted(_writers(attachment, others)):
        if (level := others[name].annotation_level) != target:
            message = f"'{name}' annotates {level}s, and only annotations on the {target} are read"
            yield Problem((_key_reading(attachment, name),), message)


def _writers(reader: TargetSelector, others: _Selectors) -> set[str]:
    annotations = reader.annotations_read
    return {name for name in others if any(is_written_by(each, name) for each in annotations)}


def _key_reading(reader: TargetSelector, writer: str) -> str:
    trigger = reader.spec.trigger
    if trigger and is_written_by(trigger.annotation, writer):
        return "trigger"
    is_mapped = any(is_written_by(each, writer) for each in reader.annotations_mapped)
    return "input_mapping" if is_mapped else "filter"


def _selectors_of(project: str, state: CatalogState) -> _Selectors:
    selectors = {}
    for entry, definition in state.present("attachment"):
        if entry.key.scope == project:
            with suppress(InvalidCatalogError):  # Its own check reports that.
                spec = AttachmentSpec(**definition)
                selectors[spec.name] = TargetSelector(entry.version, spec, filter_of(spec))
    return selectors


def _alert_problems(spec: AlertSpec, state: CatalogState, backends: Backends) -> Iterator[Problem]:
    webhooks = [each for each in backends.webhooks if backends.may_notify(spec.project, each)]
    is_listed = backends.limits_of(spec.project).settings.webhooks is not None
    for name in spec.notify or ():
        # Where the project lists its webhooks, the check of its limits refuses the others.
        if name not in (backends.webhooks if is_listed else webhooks):
            hint = did_you_mean(name, webhooks) if webhooks else "add it under webhooks"
            yield Problem(("notify",), f"the topology has no webhook named '{name}'; {hint}")
    watched = watched_attachment(spec, state)
    if watched is None:
        if spec.when in RUN_CONDITIONS:
            key = EntryKey("attachment", spec.project, spec.watch)
            names = state.names("attachment", spec.project)
            yield Problem(("watch",), str(UnknownEntryError(key, names)))
        return
    attached = AttachmentSpec(**state.require(EntryKey("attachment", spec.project, watched)))
    if attached.shadow and spec.when not in RUN_CONDITIONS:
        yield Problem(("watch",), f"'{watched}' is in shadow, so its scores are not counted")
    with suppress(InvalidCatalogError):  # The attachment's own check reports that.
        resolved = resolve_evaluator(attached.evaluator, attached.output, state, backends)
        if spec.when == "over_budget" and resolved.prompt is None:
            yield Problem(("when",), f"only an LLM judge has a budget, and '{watched}' is not one")
        outputs = resolved.outputs(watched)
        if spec.watch in outputs:
            if spec.when in SCORE_CONDITIONS:
                yield from _output_mismatches(spec, outputs[spec.watch])
        elif resolved.evaluator.criteria and not (
            spec.when in RUN_CONDITIONS and spec.watch == watched
        ):
            yield Problem(("watch",), _name_a_criterion(watched, outputs))


def _name_a_criterion(attachment: str, annotations: Iterable[str]) -> str:
    return f"'{attachment}' has criteria, so name one of: {', '.join(annotations)}"


def _alert_warnings(spec: AlertSpec, state: CatalogState, backends: Backends) -> Iterator[Problem]:
    if spec.traffic:
        return
    declared = [METADATA_PREFIX + key for key in backends.metadata_keys.get(spec.project, ())]
    for dimension in spec.where or ():
        if dimension.startswith(METADATA_PREFIX) and dimension not in declared:
            advice = "add its key to the project's metadata_keys in the topology"
            yield Problem(("where", dimension), f"no new score will have this dimension; {advice}")
    names = state.names("attachment", spec.project)
    if watched_attachment(spec, state):
        return
    hint = None
    if spec.watch.startswith(TRAFFIC_PREFIX) or spec.watch in TRAFFIC_METRICS:
        figures = [TRAFFIC_PREFIX + each for each in TRAFFIC_METRICS]
        hint = did_you_mean(TRAFFIC_PREFIX + spec.watch.removeprefix(TRAFFIC_PREFIX), figures)
    elif close := get_close_matches(spec.watch, names):
        hint = f"did you mean the attachment '{close[0]}'?"
    if hint:
        yield Problem(("watch",), f"'{spec.watch}' is taken to be feedback; {hint}")


def _output_mismatches(spec: AlertSpec, output: Output) -> Iterator[Problem]:
    labels = [each.label for each in output.choices]
    scores = [each.score for each in output.choices if each.score is not None]
    if spec.label is not None:
        if labels and spec.label.casefold() not in map(str.casefold, labels):
            hint = did_you_mean(spec.label, labels)
            yield Problem(("label",), f"'{spec.watch}' never gives this label; {hint}")
    elif labels and not scores:
        yield Problem(("watch",), f"'{spec.watch}' gives no scores; name a label to watch")
    elif spec.threshold is not None:
        low, high = (min(scores), max(scores)) if scores else (output.min, output.max)
        is_too_low = low is not None and spec.threshold < low
        if is_too_low or (high is not None and spec.threshold > high):
            yield Problem(("threshold",), f"it is outside the scores that '{spec.watch}' can give")


def _template_notes(keys: Iterable[EntryKey], plan: EditPlan) -> Iterator[str]:
    """Says which prompts get a template's newer text, and which are copies of its earlier one."""
    for key in (each for each in keys if each.kind == "prompt"):
        version, history = plan.after.version(key), plan.after.history_of(key.name)
        if template := template_replacing(history[version]):
            yield (
                f"The {key} is the earlier text of a template. For the corrected text, replace it "
                f"and its judge with template: {template.name}."
            )
        elif version > plan.before.version(key) and is_template_upgrade(history, version):
            yield (
                f"The {key} gets its template's corrected text, which reads tool results and "
                "earlier turns. Stored verdicts are kept, and budgets hold, but a turn with tools "
                "may take several times the tokens; `spanjudge preview` gives a day's cost."
            )


def _shutdown_warnings(
    entries: Iterable[DeclaredEntry], state: CatalogState, backends: Backends
) -> Iterator[Problem]:
    """Warns of a model that will be shut down, once for each prompt version that has it."""
    seen: set[tuple[str, int]] = set()
    for each in (x for x in entries if x.key.kind != "dataset"):
        if not (used := _prompt_version(each.key, state)) or used in seen:
            continue
        seen.add(used)
        prompt = state.prompt_versions[used]
        if warning := backends.provider(prompt["provider"]).shutdown_warning(prompt["model"]):
            field = {"prompt": "model", "evaluator": "prompt"}.get(each.key.kind, "evaluator")
            advice = f"give the prompt '{used[0]}' a current model"
            yield Problem((*each.location, field), f"{warning}; {advice}")


def _prompt_version(key: EntryKey, state: CatalogState) -> tuple[str, int] | None:
    """The prompt's newest version, or the one that a judge or an attachment follows."""
    if key.kind == "prompt":
        return key.name, state.version(key)
    judge = state.evaluator_of(key) if key.kind == "attachment" else state.definition(key) or {}
    version = versions_of(judge["name"], state)[1] if "prompt" in judge else None
    return (judge["prompt"], version) if version else None
