"""Checks an edit against the limits that the topology sets for projects.

An entry that the edit changes is refused. Any other gets a warning and is stopped when it runs, so
that one project's limits hold up neither an edit of a shared prompt nor a start with an old file.
"""

from collections.abc import Mapping
from contextlib import suppress

from spanjudge.catalog.backends import Backends
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import compile_prompt, resolve_evaluator
from spanjudge.catalog.models import AttachmentSpec, PromptSpec
from spanjudge.catalog.planning import EditPlan
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem
from spanjudge.config.validation import Location
from spanjudge.store.catalog import EntryKey


def check_against_limits(
    plan: EditPlan, places: Mapping[EntryKey, Location], backends: Backends
) -> tuple[list[Problem], list[Problem]]:
    """Returns the problems and the warnings. `places` says where each entry was declared."""
    problems: list[Problem] = []
    warnings: list[Problem] = []
    written = {change.key for change, _ in plan.writes}
    affects_others = any(key.kind in ("prompt", "tag", "evaluator") for key in written)
    for key in plan.after.entries if backends.limits else ():
        is_affected = affects_others and key.kind == "attachment"
        if not (key in written or key in places or is_affected):
            continue
        if (found := _problem_with(key, plan.after, backends)) is None:
            continue
        if key in places:
            (problems if key in written else warnings).append(found.under(*places[key]))
        elif key in written:
            problems.append(Problem((), f"{key}: {found.message}"))
        elif found != _problem_with(key, plan.before, backends):
            warnings.append(Problem((), f"this edit pauses {key}: {found.message}"))
    return problems, warnings


def _problem_with(key: EntryKey, state: CatalogState, backends: Backends) -> Problem | None:
    definition = state.definition(key) or {}
    limits = backends.limits_of(definition.get("project"))
    if not limits.project or not definition.get("enabled", True):
        return None
    causes: dict[str, str | None] = {}
    with suppress(InvalidCatalogError):  # The entry's own check reports that.
        if key.kind == "prompt":
            causes["provider"] = limits.problem_with_service("provider", definition["provider"])
            _, llm = compile_prompt(PromptSpec(**definition), backends)
            causes["model"] = limits.problem_with_model(llm)
        elif key.kind == "evaluator":
            causes["endpoint"] = limits.problem_with_service("endpoint", definition.get("endpoint"))
        elif key.kind == "attachment":
            spec = AttachmentSpec(**definition)
            resolved = resolve_evaluator(spec.evaluator, spec.output, state, backends)
            causes["evaluator"] = limits.problem_with(resolved.evaluator)
        elif key.kind == "alert":
            named = definition.get("notify") or ()
            refusals = (limits.problem_with_service("webhook", name) for name in named)
            causes["notify"] = next(filter(None, refusals), None)
    return next((Problem((field,), cause) for field, cause in causes.items() if cause), None)
