"""Shadows: copies of an attachment that differ from it only in the version of the prompt.

A shadow is three derived entries: an attachment, a copy of its judge, and a tag for that to follow.
"""

from spanjudge.catalog.attachments import compile_attachment
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.catalog.planning import EditPlan
from spanjudge.catalog.state import CatalogState
from spanjudge.store.catalog import EntryKey

_MAX_STEM_LENGTH = 88  # Leaves room for a suffix within the 100 characters of a name.
_SUFFIX = "@shadow"
SHADOW_TAG_PREFIX = "@v"


def shadow_name(attachment: str) -> str:
    return attachment[:_MAX_STEM_LENGTH] + _SUFFIX


def live_name(attachment: str) -> str:
    """Returns the name of the attachment that a shadow follows, and any other name as it is."""
    return attachment.removesuffix(_SUFFIX)


def shadow_key(live: EntryKey) -> EntryKey:
    return live._replace(name=shadow_name(live.name))


def shadow_evaluator(evaluator: str, version: int) -> str:
    return f"{evaluator[:_MAX_STEM_LENGTH]}{SHADOW_TAG_PREFIX}{version}"


def derive_shadow(plan: EditPlan, live: EntryKey, version: int) -> None:
    """Copies the attachment, rate and cohort included, so that both judge the same traffic."""
    attachment = plan.after.definition(live) or {}
    judge, name = plan.after.evaluator_of(live), shadow_name(live.name)
    copy, tag = shadow_evaluator(attachment["evaluator"], version), f"{SHADOW_TAG_PREFIX}{version}"
    plan.derive(EntryKey("tag", judge["prompt"], tag), {"version": version})
    plan.derive(EntryKey("evaluator", "", copy), judge | {"name": copy, "tag": tag})
    own = {"name": name, "evaluator": copy, "shadow": True}
    plan.derive(live._replace(name=name), attachment | own)


def remove_shadow(plan: EditPlan, shadow: EntryKey) -> None:
    """Also removes the evaluator and the tag that were made for it, unless they are still used."""
    if (definition := plan.after.definition(shadow)) and definition.get("shadow"):
        plan.remove([shadow])
        _remove_unused_copy(plan, EntryKey("evaluator", "", definition["evaluator"]))


def _remove_unused_copy(plan: EditPlan, copy: EntryKey) -> None:
    state = plan.after
    judge = state.definition(copy) or {}
    prompt, tag = judge.get("prompt", ""), judge.get("tag") or ""
    is_used = state.users_of(copy) or copy.name in state.datasets_by_evaluator()
    if tag.startswith(SHADOW_TAG_PREFIX) and not is_used and copy not in state.used_by_hidden:
        tag_key = EntryKey("tag", prompt, tag)
        plan.remove_derived(copy)
        followed = {(x.get("prompt"), x.get("tag")) for _, x in state.present("evaluator")}
        if (prompt, tag) not in followed and tag_key not in state.used_by_hidden:
            plan.remove_derived(tag_key)


def sync_shadows(plan: EditPlan, backends: Backends) -> None:
    """Runs in every edit, so that an attachment's mask, budget and switch hold for its shadow."""
    before, after = plan.before, plan.after
    for entry, was in before.present("attachment"):
        live, shadow = entry.key, shadow_key(entry.key)
        version = _derived_version(after, shadow)
        copy = EntryKey("evaluator", "", was["evaluator"])
        if was.get("shadow") and not after.definition(live) and copy not in plan.declared:
            _remove_unused_copy(plan, copy)  # A project's prune does not reach a shared one.
        if was.get("shadow") or version is None or _derived_version(before, shadow) != version:
            continue
        now, judge = after.definition(live), before.evaluator_of(live)
        prompt = after.evaluator_of(live).get("prompt")
        if now == was and after.evaluator_of(live) == judge:
            _refuse_own_edit(plan, live, shadow, version)
        elif now and (now["evaluator"], prompt) == (judge.get("name"), judge.get("prompt")):
            derive_shadow(plan, live, version)
            try:
                compile_attachment(AttachmentSpec(**after.require(shadow)), after, backends)
            except InvalidCatalogError:  # The shadow's version cannot run with the new settings.
                remove_shadow(plan, shadow)
        else:
            remove_shadow(plan, shadow)
    _end_shadows_of_live_versions(plan)


def _end_shadows_of_live_versions(plan: EditPlan) -> None:
    """Ends each shadow whose version is now live, since it would pay for each verdict twice."""
    for entry, attachment in list(plan.after.present("attachment")):
        shadow = shadow_key(entry.key)
        version = None if attachment.get("shadow") else _derived_version(plan.after, shadow)
        if version is not None and version == versions_of(attachment["evaluator"], plan.after)[1]:
            remove_shadow(plan, shadow)


def _refuse_own_edit(plan: EditPlan, live: EntryKey, shadow: EntryKey, version: int) -> None:
    """Refuses a direct edit of a shadow, as by an export that would restore an old state."""
    rederived = EditPlan(plan.after)
    derive_shadow(rederived, live, version)
    if rederived.writes and plan.after.version(shadow) != plan.before.version(shadow):
        cause = f"{shadow.path} follows {live.path}; edit that one, or end the shadow"
        raise InvalidCatalogError.of(cause)


def _derived_version(state: CatalogState, shadow: EntryKey) -> int | None:
    """The shadow's version of the prompt, or None unless `derive_shadow` made the attachment."""
    judge = state.evaluator_of(shadow)
    tag = judge.get("tag") or ""
    return state.tags_of(judge["prompt"]).get(tag) if tag.startswith(SHADOW_TAG_PREFIX) else None
