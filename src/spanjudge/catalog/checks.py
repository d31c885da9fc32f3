"""Checks that every entry could still run after a planned edit, and warns of likely mistakes."""

from collections.abc import Iterable, Iterator, Sequence

from spanjudge.access import current_caller
from spanjudge.catalog.alert_checks import alert_problems, alert_warnings
from spanjudge.catalog.attachment_checks import check_attachment
from spanjudge.catalog.attachments import (
    compile_attachment,
)
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.bindings import compile_binding, missing_prompt_version
from spanjudge.catalog.errors import CheckResult, InvalidCatalogError
from spanjudge.catalog.evaluators import compile_prompt, resolve_evaluator, versions_of
from spanjudge.catalog.limit_checks import check_against_limits
from spanjudge.catalog.models import (
    AlertSpec,
    AttachmentSpec,
    BindingSpec,
    DeclaredEntry,
    PromptSpec,
)
from spanjudge.catalog.ownership import owner_problems, ownership_problems, unnamed_owner_warnings
from spanjudge.catalog.planning import EditPlan
from spanjudge.catalog.state import CatalogState
from spanjudge.catalog.template_upgrades import is_template_upgrade, template_replacing
from spanjudge.config import Problem
from spanjudge.store.catalog import KINDS, EntryKey

MAX_ENTRIES = 2000
"""The most entries of each kind. Every process holds them all, compiled."""

# A catalog may be older than any other built-in, so its own evaluator may take that name.
_RESERVED_NAMES = ("exact_match", "contains", "regex", "levenshtein_distance", "json_distance")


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
            problems = list(alert_problems(alert, state, backends))
            return CheckResult(problems, list(alert_warnings(alert, state, backends)))
        if key.kind == "attachment":
            attachment = compile_attachment(AttachmentSpec(**definition), state, backends)
            return check_attachment(attachment, state)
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
