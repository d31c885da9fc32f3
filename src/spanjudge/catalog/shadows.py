"""How does a shadow stay the same as its attachment in all but the prompt's version?"""

from spanjudge.catalog.attachments import compile_attachment
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.catalog.planning import EditPlan
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem
from spanjudge.store.catalog import Definition, EntryKey

_ROOM_FOR_A_SUFFIX = 88
TAG_PREFIX = "@v"


def shadow_name(attachment: str) -> str:
    return f"{attachment[:_ROOM_FOR_A_SUFFIX]}@shadow"


def shadow_evaluator(evaluator: str, version: int) -> str:
    return f"{evaluator[:_ROOM_FOR_A_SUFFIX]}{TAG_PREFIX}{version}"


def cast_shadow(plan: EditPlan, live: EntryKey, version: int) -> None:
    """Copies the attachment, rate and cohort included, so that both judge the same traffic."""
    attachment = plan.after.definition(live) or {}
    judge, name = _judge_of(plan.after, live), shadow_name(live.name)
    copy, tag = shadow_evaluator(attachment["evaluator"], version), f"{TAG_PREFIX}{version}"
    plan.derive(EntryKey("tag", judge["prompt"], tag), {"version": version})
    plan.derive(EntryKey("evaluator", "", copy), judge | {"name": copy, "tag": tag})
    own = {"name": name, "evaluator": copy, "shadow": True}
    plan.derive(live._replace(name=name), attachment | own)


def remove_shadow(plan: EditPlan, shadow: EntryKey) -> None:
    """With the evaluator and the tag that were made for it, unless another uses them."""
    state = plan.after
    if not (definition := state.definition(shadow)) or not definition.get("shadow"):
        return
    judge, copy = _judge_of(state, shadow), EntryKey("evaluator", "", definition["evaluator"])
    plan.remove([shadow])
    prompt, tag = judge.get("prompt", ""), judge.get("tag") or ""
    if tag.startswith(TAG_PREFIX) and not state.users_of(copy) and copy.name not in plan.datasets:
        plan.remove([copy])
        if all(
            (x.get("prompt"), x.get("tag")) != (prompt, tag) for _, x in state.present(copy.kind)
        ):
            plan.remove([EntryKey("tag", prompt, tag)])


def keep_shadows_in_step(plan: EditPlan, backends: Backends) -> None:
    """Part of every edit, so that a mask, a budget or a switch holds for the shadow too."""
    before, after = plan.before, plan.after
    for entry, was in before.present("attachment"):
        live, shadow = entry.key, entry.key._replace(name=shadow_name(entry.key.name))
        version = _version_on_trial(after, shadow)
        if was.get("shadow") or version is None or _version_on_trial(before, shadow) != version:
            continue
        now, prompt = after.definition(live), _judge_of(after, live).get("prompt")
        is_edited = now != was or _judge_of(after, live) != _judge_of(before, live)
        if not is_edited:
            _refuse_own_edit(plan, live, shadow, version)
        elif now and (now["evaluator"], prompt) == _judge_and_prompt(before, live):
            cast_shadow(plan, live, version)
            if not _can_run(after, shadow, backends):
                remove_shadow(plan, shadow)
        else:
            remove_shadow(plan, shadow)
    _end_shadows_of_live_versions(plan)


def shadowed_version(state: CatalogState, live: EntryKey) -> int | None:
    """The version of the prompt that runs in this attachment's shadow."""
    shadow = state.definition(live._replace(name=shadow_name(live.name)))
    return versions_of(shadow["evaluator"], state)[1] if shadow else None


def _end_shadows_of_live_versions(plan: EditPlan) -> None:
    """However the version went live, its shadow would only pay for each verdict a second time."""
    for entry, attachment in list(plan.after.present("attachment")):
        shadow = entry.key._replace(name=shadow_name(entry.key.name))
        version = None if attachment.get("shadow") else _version_on_trial(plan.after, shadow)
        if version is not None and version == versions_of(attachment["evaluator"], plan.after)[1]:
            remove_shadow(plan, shadow)


def _refuse_own_edit(plan: EditPlan, live: EntryKey, shadow: EntryKey, version: int) -> None:
    """Such as by an exported file, which would else bring back the shadow as it was then."""
    in_step = EditPlan(plan.after)
    cast_shadow(in_step, live, version)
    if in_step.writes and plan.after.version(shadow) != plan.before.version(shadow):
        cause = f"{shadow.path} follows {live.path}; edit that one, or end the shadow"
        raise InvalidCatalogError(Problem((), cause))


def _judge_of(state: CatalogState, attachment: EntryKey) -> Definition:
    name = (state.definition(attachment) or {}).get("evaluator", "")
    return state.definition(EntryKey("evaluator", "", name)) or {}


def _judge_and_prompt(state: CatalogState, attachment: EntryKey) -> tuple[str | None, str | None]:
    judge = _judge_of(state, attachment)
    return judge.get("name"), judge.get("prompt")


def _version_on_trial(state: CatalogState, shadow: EntryKey) -> int | None:
    """None unless `cast_shadow` made it."""
    judge = _judge_of(state, shadow)
    tag = judge.get("tag") or ""
    return state.tags_of(judge["prompt"]).get(tag) if tag.startswith(TAG_PREFIX) else None


def _can_run(state: CatalogState, shadow: EntryKey, backends: Backends) -> bool:
    try:
        compile_attachment(AttachmentSpec(**state.definition(shadow) or {}), state, backends)
    except InvalidCatalogError:
        return False
    return True
