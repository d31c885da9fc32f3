"""Who may change an entry, and which projects may use it."""

from collections.abc import Collection, Container, Iterator, Sequence

from spanjudge.access import AccessDeniedError, Permission, current_caller
from spanjudge.catalog.models import DeclaredEntry
from spanjudge.catalog.models.fields import SHARED
from spanjudge.catalog.planning import Action, EditPlan
from spanjudge.catalog.shadows import SHADOW_TAG_PREFIX, shadow_evaluator
from spanjudge.catalog.state import CatalogState, is_usable_in
from spanjudge.config import Problem
from spanjudge.config.validation import Location
from spanjudge.store.catalog import OWNED_KINDS, EntryKey


def name_is_taken(key: EntryKey) -> str:
    return f"the name '{key.name}' is taken; choose another for the {key.kind}"


def owner_problems(entries: Sequence[DeclaredEntry], state: CatalogState) -> Iterator[Problem]:
    """A problem for each name that another project holds, and each owner that has to be named."""
    editable = sorted(current_caller().projects(Permission.EDIT) or ())
    first = {each.key: each for each in reversed(entries) if each.key.kind in OWNED_KINDS}
    for key, definition, location, _ in reversed(first.values()):
        if key in state.hidden:
            yield Problem((*location, "name"), name_is_taken(key))
        elif len(editable) > 1 and not state.exists(key) and "project" not in definition:
            cause = f"the new {key} needs an owner; give one of: {', '.join(editable)}"
            yield Problem((*location, "project"), cause)


def sole_project(entries: Sequence[DeclaredEntry], pruned: Collection[str]) -> str | None:
    """The one project that is pruned, unless the file also names another."""
    if len(set(pruned)) != 1:
        return None
    project = min(pruned)
    return project if all(is_usable_in(x, project) for x in _projects_in(entries)) else None


def overwrites_of_others(
    plan: EditPlan, entries: Sequence[DeclaredEntry], pruned: Collection[str]
) -> Iterator[Problem]:
    """Two teams' files may choose one name, and neither means to change the other's entry."""
    own = {*pruned, *_projects_in(entries)}

    def is_other(project: str | None) -> bool:
        return project is not None and not any(is_usable_in(project, each) for each in own)

    used_by: dict[EntryKey, str] = {}
    for entry, attachment in plan.before.present("attachment"):
        if is_other(project := entry.key.scope):
            prompt = plan.before.evaluator_of(entry.key).get("prompt", "")
            used_by[EntryKey("evaluator", "", attachment["evaluator"])] = project
            used_by[EntryKey("prompt", "", prompt)] = project
    for key, definition, location, _ in _changed(plan, entries):
        if is_other(owner := plan.before.owner(key)):
            cause = f"the {key} belongs to the project {owner!r}; choose another name"
            yield Problem((*location, "name"), cause)
        elif key in used_by and "project" not in definition:
            advice = f'choose another name, or give it project: "{SHARED}" to change it for all'
            cause = f"the {key} is shared, and the project {used_by[key]!r} uses it; {advice}"
            yield Problem((*location, "name"), cause)


def unnamed_owner_warnings(plan: EditPlan, entries: Sequence[DeclaredEntry]) -> Iterator[Problem]:
    """An admin of all projects may not know that a team has taken a name."""
    if not current_caller().may(Permission.EDIT, None):
        return
    for key, definition, location, _ in _changed(plan, entries):
        owner = plan.before.owner(key)
        if "project" not in definition and owner not in (None, plan.default_owner):
            cause = f"this changes the {key}, which belongs to the project {owner!r}"
            yield Problem((*location, "name"), f"{cause}; if that is meant, give it that project")


def _projects_in(entries: Sequence[DeclaredEntry]) -> set[str]:
    return {each.definition.get("project") or SHARED for each in entries} - {SHARED}


def _changed(plan: EditPlan, entries: Sequence[DeclaredEntry]) -> Iterator[DeclaredEntry]:
    """The prompts, evaluators and datasets that the plan writes. A tag counts as its prompt."""
    keys = (change.key for change, _ in plan.writes)
    written = {EntryKey("prompt", "", x.scope) if x.kind == "tag" else x for x in keys}
    newest = {each.key: each for each in entries if each.key.kind in OWNED_KINDS}
    return (each for key, each in newest.items() if key in written)


def _require_edit(key: EntryKey, state: CatalogState) -> None:
    named = EntryKey("prompt", "", key.scope) if key.kind == "tag" else key
    current_caller().require_edit(
        f"the {named}", state.owner(key), "save a copy under another name"
    )


def authorize_plan(plan: EditPlan) -> None:
    """Raises UnknownProjectError or AccessDeniedError unless the caller may make every write."""
    if current_caller().may(Permission.EDIT, None):
        return
    for change, definition in plan.writes:
        key = change.key
        existed = plan.before.exists(key)
        old, new = plan.before.owner(key), plan.after.owner(key)
        if change in plan.derived and old is None and new is None:
            continue  # A shadow's copy of a shared judge changes nothing for other projects.
        # A repeated prompt could go to another project and back, and bring its old versions along.
        is_moved = "project" in change.differences or (existed and definition and old != new)
        if is_moved or (not existed and new is None and key.kind != "tag"):
            raise AccessDeniedError(
                f"only an admin of all projects may share the {key}, or give it to another project"
            )
        _require_edit(key, plan.before if existed else plan.after)


def ownership_problems(
    plan: EditPlan, entries: Sequence[DeclaredEntry], built_ins: Container[str]
) -> Iterator[Problem]:
    """What the plan would let a project use of another's, or take away from another."""
    places = {each.key: each.location for each in entries}
    for change, definition in plan.writes:
        key, place = change.key, (*places[change.key], "name") if change.key in places else ()
        if key in plan.before.hidden:
            yield Problem(place, name_is_taken(key))
        elif definition is None and key in plan.before.used_by_hidden:
            cause = "a dataset that holds other projects' traffic uses it"
            yield Problem((), f"only an admin of all projects may remove the {key}, since {cause}")
        elif key.kind == "evaluator" and key.name in built_ins and plan.after.owner(key):
            yield Problem(place, f"'{key.name}' is the name of a built-in; choose another")
        elif change.action is Action.CREATE and _takes_a_shadows_name(key, plan.after):
            yield Problem(place, f"a name like '{key.name}' is kept for shadows; choose another")
        elif key.kind == "dataset" and change.action is not Action.REMOVE:
            yield from _foreign_traffic(key, plan, place[:-1])
    known = set(_foreign_uses(plan.before, built_ins))
    for user, problem in _foreign_uses(plan.after, built_ins):
        if (user, problem) in known:
            continue
        if user in places:
            yield problem.under(*places[user])
        else:
            yield Problem((), f"{user} would stop working: {problem}")


def _takes_a_shadows_name(key: EntryKey, state: CatalogState) -> bool:
    """A project's `tone@v2` would be in the way of every shadow of a `tone` that is not its own."""
    stem, _, version = key.name.rpartition(SHADOW_TAG_PREFIX)
    if not (key.kind == "evaluator" and stem and version.isdecimal() and state.owner(key)):
        return False
    own = (x.key.name for x, _ in state.present("evaluator") if x.project == state.owner(key))
    return all(shadow_evaluator(each, int(version)) != key.name for each in own if each != key.name)


def _foreign_traffic(key: EntryKey, plan: EditPlan, place: Location) -> Iterator[Problem]:
    owner, traffic = plan.after.owner(key), plan.after.datasets[key.name].traffic
    foreign = sorted(each for each in traffic if not is_usable_in(each, owner))
    if foreign and owner != plan.before.owner(key):
        cause = f"the {key} holds traffic of {foreign[0]!r}, so it cannot belong to {owner!r}"
        yield Problem((*place, "project"), cause)


def _foreign_uses(
    state: CatalogState, built_ins: Container[str]
) -> Iterator[tuple[EntryKey, Problem]]:
    for user, location, used in state.uses():
        owner, project = state.owner(used), state.owner(user)
        if used in state.hidden and used.name in built_ins:  # It is older than the built-in.
            yield user, Problem(location, f"the built-in '{used.name}' is not available")
        elif used.kind != "tag" and not is_usable_in(project, owner):
            cause = "and what is shared cannot depend on it" if project is None else ""
            message = f"the {used} belongs to the project {owner!r}, "
            yield user, Problem(location, message + (cause or f"so {project!r} cannot use it"))
    for entry, tag in state.present("tag"):
        prompt, version = entry.key.scope, tag["version"]
        owner = state.prompt_versions.get((prompt, version), {}).get("project")
        if not is_usable_in(state.owner(entry.key), owner):
            yield entry.key, Problem((), f"version {version} belongs to the project {owner!r}")
