"""Edits to the prompt version that a judge follows: candidates, shadows and promotion."""

from collections.abc import Callable, Mapping
from typing import Any

from spanjudge.catalog.alignments import withheld_alignments
from spanjudge.catalog.editing import Editor, EditResult, read_visible
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.models import Catalog, PromptSpec
from spanjudge.catalog.planning import EditPlan
from spanjudge.catalog.shadows import derive_shadow, remove_shadow, shadow_key
from spanjudge.catalog.state import CatalogState
from spanjudge.store import Database, Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import Definition, EntryKey
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition

_FIRST_TAG = "production"


async def promote(
    editor: Editor, evaluator: str, version: int, expected: Precondition = UNCONDITIONAL
) -> EditResult:
    """Moves the judge's tag, or gives it one. `expected` is the version that is live now."""

    def change(plan: EditPlan) -> None:
        prompt = _require_judge(plan.before, evaluator, version)[1]["prompt"]
        followed = versions_of(evaluator, plan.before)[1]
        expected.check(f"the live version of '{evaluator}'", followed)
        # The newest version went live when it was saved, so moving back leads to the one before.
        before = _version_before(plan.before, prompt, version) if followed == version else None
        tag = _pin(plan, evaluator, before or followed)
        plan.set(EntryKey("tag", prompt, tag), {"version": version})

    return await editor.edit(change)


async def move_back(
    editor: Editor, database: Database, evaluator: str, expected: Precondition = UNCONDITIONAL
) -> EditResult:
    """Promotes the version that the judge followed before. Doing so twice undoes it."""
    async with database.read() as tx:
        version = await previous_version(tx, await read_visible(tx), evaluator)
    if version is None:
        raise InvalidCatalogError.of(f"'{evaluator}' has followed no other version of its prompt")
    return await promote(editor, evaluator, version, expected)


async def previous_version(tx: Transaction, state: CatalogState, evaluator: str) -> int | None:
    """The version of its prompt that the judge followed before the present one."""
    judge, followed = _require_judge(state, evaluator)[1], versions_of(evaluator, state)[1]
    if not judge.get("tag"):
        return _version_before(state, judge["prompt"], followed or 0)
    history = await stored.history(tx, EntryKey("tag", judge["prompt"], judge["tag"]))
    versions = (each.definition["version"] for each in history if each.definition)
    own = state.history_of(judge["prompt"])
    return next((each for each in versions if each != followed and each in own), None)


async def save_candidate(
    editor: Editor,
    evaluator: str,
    changes: Mapping[str, Any],
    based_on: int | None = None,
    check: Callable[[EditPlan], None] = lambda _: None,
    aligned_in: str | None = None,
) -> int:
    """Saves `based_on`, or else the live version, with `changes`, as a version that is not live.

    `check` runs while other edits are locked out, and may raise to refuse.
    With `aligned_in`, the new `alignments` replace only those of that project.
    """
    state = await editor.state()
    prompt = _require_judge(state, evaluator, based_on)[1]["prompt"]
    version = based_on or versions_of(evaluator, state)[1] or 0
    base = state.prompt_versions[prompt, version]
    if aligned_in:
        kept = withheld_alignments(state, prompt, version, aligned_in)
        changes = {**changes, "alignments": [*kept, *changes["alignments"]]}
    spec = PromptSpec(**base | dict(changes) | {"project": None})  # The owner stays.
    entries = list(Catalog(prompts=[spec]).entries())

    def change(plan: EditPlan) -> None:
        check(plan)
        for user in plan.before.users_of(entries[0].key):
            _pin(plan, user.name, plan.before.version(entries[0].key))
        plan.add_entries(entries)

    applied = await editor.edit(change, entries)
    return next(each.version for each in applied.changes if each.key == entries[0].key)


async def start_shadow(
    editor: Editor, project: str, name: str, version: int, expected: Precondition = UNCONDITIONAL
) -> EditResult:
    """`expected` is the version that runs in shadow now."""

    def change(plan: EditPlan) -> None:
        live = plan.before.require(key := EntryKey("attachment", project, name))
        _check_shadow(plan, key, expected)
        _require_judge(plan.before, live["evaluator"], version)
        if version == versions_of(live["evaluator"], plan.before)[1]:
            raise InvalidCatalogError.of(f"version {version} is live already; choose another")
        remove_shadow(plan, shadow_key(key))
        derive_shadow(plan, key, version)

    return await editor.edit(change)


async def end_shadow(
    editor: Editor, project: str, name: str, expected: Precondition = UNCONDITIONAL
) -> EditResult:
    def change(plan: EditPlan) -> None:
        _check_shadow(plan, key := EntryKey("attachment", project, name), expected)
        if plan.before.definition(shadow := shadow_key(key)) is None:
            raise InvalidCatalogError.of(f"no version of {project}/{name} runs in shadow")
        remove_shadow(plan, shadow)

    return await editor.edit(change)


def _check_shadow(plan: EditPlan, live: EntryKey, expected: Precondition) -> None:
    shadow = plan.before.definition(shadow_key(live))
    version = versions_of(shadow["evaluator"], plan.before)[1] if shadow else None
    expected.check(f"the shadow of {live.path}", version)


def _pin(plan: EditPlan, evaluator: str, version: int | None) -> str:
    """Returns the judge's tag. A judge without one gets a new tag, on `version`."""
    key, judge = _require_judge(plan.after, evaluator)
    if judge.get("tag"):
        return str(judge["tag"])
    taken = plan.after.tags_of(judge["prompt"])
    names = [_FIRST_TAG, *(f"{_FIRST_TAG}-{number + 2}" for number in range(len(taken)))]
    tag = next(name for name in names if name not in taken)
    plan.set(EntryKey("tag", judge["prompt"], tag), {"version": version})
    plan.set(key, judge | {"tag": tag})
    return tag


def _version_before(state: CatalogState, prompt: str, version: int) -> int | None:
    return max((each for each in state.history_of(prompt) if each < version), default=None)


def _require_judge(
    state: CatalogState, name: str, version: int | None = None
) -> tuple[EntryKey, Definition]:
    judge = state.require(key := EntryKey("evaluator", "", name))
    if "prompt" not in judge:
        raise InvalidCatalogError.of(f"'{name}' is not a judge, so it has no prompt")
    if version is not None and version not in state.history_of(judge["prompt"]):
        raise InvalidCatalogError.of(f"the prompt '{judge['prompt']}' has no version {version}")
    return key, judge
