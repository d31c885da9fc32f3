"""Could every entry run as it is written, once an edit is made?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from spanjudge.catalog.alerts import alert_doubts, alert_problems
from spanjudge.catalog.attachments import Attachment, compile_attachment, idle_mappings
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.budgets import describe_default_budget
from spanjudge.catalog.chains import cycles_through, missed_levels
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import compile_prompt, resolve_evaluator
from spanjudge.catalog.models import AlertSpec, AttachmentSpec, DeclaredEntry, PromptSpec
from spanjudge.catalog.planning import EditPlan
from spanjudge.catalog.shadows import shadow_name
from spanjudge.catalog.shutdowns import shutdown_warnings
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem
from spanjudge.store.catalog import KINDS, EntryKey

MAX_ENTRIES = 2000
"""Of each kind. Every process holds them all, compiled."""


@dataclass
class Checks:
    problems: list[Problem] = field(default_factory=list)
    """Any one of these refuses the whole edit."""
    doubts: list[Problem] = field(default_factory=list)
    """What is allowed but probably a slip."""
    notes: list[str] = field(default_factory=list)


def clashes(entries: Sequence[DeclaredEntry], state: CatalogState) -> Iterator[Problem]:
    """Names that are taken, by another entry or by a built-in."""
    seen: dict[EntryKey, DeclaredEntry] = {}
    tagged: set[tuple[EntryKey, str]] = set()
    for each in entries:
        key, place = each.key, (*each.location, "name")
        earlier = seen.get(key)
        if state.is_built_in(key):
            yield Problem(place, f"'{key.name}' is a built-in, and needs no entry; rename this one")
        elif earlier and not earlier.tags:
            owner = f"project '{key.scope}'" if key.scope else "the catalog"
            article = "a" if key.kind == "prompt" else "an"
            yield Problem(place, f"{owner} already has {article} {key.kind} named '{key.name}'")
        for tag in each.tags:
            if (key, tag) in tagged:
                yield Problem((*each.location, "tags"), f"'{tag}' is on two versions of the prompt")
            tagged.add((key, tag))
        seen[key] = each


def check_plan(plan: EditPlan, entries: Sequence[DeclaredEntry], backends: Backends) -> Checks:
    """Stops at the first kind with a problem, since the later kinds would only repeat it."""
    checks = Checks(list(_still_bound(plan)))
    own = {each.key: each for each in entries if each.key in plan.said}
    written = {change.kind for change, _ in plan.writes}
    for kind in KINDS:
        affects_others = bool(written if kind == "alert" else written - {"attachment", "alert"})
        before, after = (len(list(each.present(kind))) for each in (plan.before, plan.after))
        if after > max(before, MAX_ENTRIES):
            limit = f"the catalog would have {after:,} {kind}s, and may have {MAX_ENTRIES:,}"
            return Checks([Problem((), limit)])
        for entry, _ in plan.after.present(kind):
            if said := own.get(entry.key):
                found = _check_entry(entry.key, plan.after, backends)
                checks.problems += [each.under(*said.location) for each in found.problems]
                checks.doubts += [each.under(*said.location) for each in found.doubts]
                checks.notes += found.notes
            elif affects_others:
                checks.problems += _newly_broken(entry.key, plan, backends)
        if checks.problems:
            return checks
    checks.doubts += shutdown_warnings(own.values(), plan.after, backends)
    return checks


def _still_bound(plan: EditPlan) -> Iterator[Problem]:
    for change, definition in plan.writes:
        if change.kind == "evaluator" and definition is None:
            for dataset in plan.datasets.get(change.name, ()):
                cause = f"the {change.key} is bound to it; unbind it there first"
                yield Problem((), f"dataset '{dataset}' would stop working: {cause}")


def _newly_broken(key: EntryKey, plan: EditPlan, backends: Backends) -> list[Problem]:
    problems = _check_entry(key, plan.after, backends).problems
    if problems and plan.before.definition(key):
        known = _check_entry(key, plan.before, backends).problems
        problems = [each for each in problems if each not in known]
    return [Problem((), f"{key} would stop working: {each}") for each in problems]


def _check_entry(key: EntryKey, state: CatalogState, backends: Backends) -> Checks:
    definition = state.definition(key) or {}
    try:
        if key.kind == "prompt":
            spec = PromptSpec(**definition)
            compile_prompt(spec, backends)
            return Checks(backends.problems_with("provider", spec.provider))
        if key.kind == "evaluator" and not state.is_built_in(key):
            resolve_evaluator(key.name, None, state, backends)
            return Checks(backends.problems_with("endpoint", definition.get("endpoint")))
        if key.kind == "alert":
            alert = AlertSpec(**definition)
            return Checks([*alert_problems(alert, state, backends)], [*alert_doubts(alert, state)])
        if key.kind == "attachment":
            return _check_attachment(
                compile_attachment(AttachmentSpec(**definition), state, backends), state
            )
    except InvalidCatalogError as error:
        return Checks(error.problems)
    return Checks()


def _shares_a_budget(spec: AttachmentSpec, state: CatalogState) -> bool:
    return spec.shadow and spec.name in map(shadow_name, state.names("attachment", spec.project))


def _check_attachment(attachment: Attachment, state: CatalogState) -> Checks:
    doubts = [*attachment.doubts, *idle_mappings(attachment), *missed_levels(attachment, state)]
    checks, spec = Checks(list(cycles_through(attachment, state)), doubts), attachment.spec
    if unenforceable := attachment.budget_problem:
        checks.problems.append(Problem(("budget", "usd_per_day"), unenforceable))
    elif attachment.judge and spec.budget is None and not _shares_a_budget(spec, state):
        checks.notes.append(
            f"{spec.project}/{spec.name} {describe_default_budget(attachment.judge)}"
        )
    return checks
