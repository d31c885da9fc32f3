"""Writes to the catalog. Each edit is planned, checked and saved in one transaction."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from spanjudge.access import Permission, audit, current_caller
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.checks import check_plan, name_clashes
from spanjudge.catalog.errors import InvalidCatalogError, UnknownEntryError
from spanjudge.catalog.evaluators import check_source
from spanjudge.catalog.examples import missing_example_count
from spanjudge.catalog.models import Catalog, DeclaredEntry
from spanjudge.catalog.ownership import (
    authorize_plan,
    name_is_taken,
    overwrites_of_others,
    sole_project,
)
from spanjudge.catalog.planning import Action, Change, EditPlan
from spanjudge.catalog.shadows import sync_shadows
from spanjudge.catalog.state import BUILT_IN, CatalogState
from spanjudge.config import Problem, did_you_mean
from spanjudge.evals import BUILT_INS, Evaluator
from spanjudge.store import Database, Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import CatalogEntry, Definition, EntryKey, Kind
from spanjudge.store.engine import pauses, traffic
from spanjudge.store.engine.projects import is_within
from spanjudge.store.features import datasets, experiments
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition


@dataclass(frozen=True)
class EditResult:
    changes: list[Change]
    warnings: list[Problem]
    """What is allowed but probably a mistake."""
    notes: list[str]


class _StaleVersionError(Exception):
    """Another edit changed the entry after it was read."""


async def read_visible(tx: Transaction) -> CatalogState:
    """The stored catalog, without what the caller does not see."""
    return (await CatalogState.read(tx)).visible_to(current_caller())


class Editor:
    """Each edit saves all or nothing, and raises InvalidCatalogError with every problem.

    It reads and plans in the caller's view, so nothing that it says can be of another project.
    """

    def __init__(self, database: Database, backends: Backends) -> None:
        self._database = database
        self._backends = backends

    async def state(self) -> CatalogState:
        async with self._database.read() as tx:
            return await read_visible(tx)

    async def versions(self, key: EntryKey) -> list[CatalogEntry]:
        """An entry's versions, newest first. Raises UnknownEntryError if it never existed."""
        sees = current_caller().may_read
        async with self._database.read() as tx:
            history = await stored.history(tx, key)
            is_aligned = any(x.definition and "alignments" in x.definition for x in history)
            owners = CatalogState(datasets=await datasets.owners(tx) if is_aligned else {})
        if not history or not sees(history[0].project):
            raise UnknownEntryError(key)
        return [
            replace(x, definition=owners.without_foreign_alignments(x.definition, sees))
            if x.definition
            else x
            for x in history
            if sees(x.project)
        ]

    async def apply(
        self,
        catalog: Catalog,
        *,
        file: str | None = None,
        prune: bool = False,
        projects: Collection[str] = (),
        dry_run: bool = False,
        only_edits: bool = False,
        before_save: Callable[[EditPlan], None] | None = None,
    ) -> EditResult:
        """Saves the catalog's entries. Only `prune` removes the entries that it leaves out.

        It removes only those that the caller may edit and, with `projects`, only theirs. Their file
        then changes nothing that another project relies on, and one project owns what it adds.
        `only_edits` saves only what changed in `file` since it was last applied.
        `before_save` sees the plan while other edits are locked out, and may raise to refuse it.
        """
        entries = list(catalog.entries())
        if prune and not catalog.model_fields_set:  # Such as a file whose download failed.
            advice = "to remove everything, write attachments: []"
            raise InvalidCatalogError.of(f"the catalog is empty; {advice}")
        if projects and not prune:
            raise InvalidCatalogError.of(
                "a project only limits pruning; give prune too, or neither"
            )

        def change(plan: EditPlan) -> None:
            plan.default_owner = sole_project(entries, projects)
            plan.add_entries(entries)
            if projects and (problems := list(overwrites_of_others(plan, entries, projects))):
                raise InvalidCatalogError(*problems)
            if prune:
                # A file without the key may be older than it, and could not have listed any.
                keeps_datasets = "datasets" not in catalog.model_fields_set
                plan.prune(_pruned_owners(plan, projects), keeps_datasets=keeps_datasets)
            if before_save:
                before_save(plan)

        return await self.edit(change, entries, file, dry_run=dry_run, only_edits=only_edits)

    async def save(
        self,
        kind: Kind,
        fields: Mapping[str, Any],
        expected: Precondition = UNCONDITIONAL,
        based_on: int | None = None,
    ) -> EditResult:
        """Saves one entry. The locations of its problems are relative to that entry."""

        def change(plan: EditPlan) -> None:
            _check_expected(plan, entries[0].key, expected)
            if based_on and plan.before.version(entries[0].key) != based_on:
                raise _StaleVersionError
            plan.add_entries(entries)

        try:
            entries = list(Catalog.model_validate({f"{kind}s": [fields]}).entries())
            return await self.edit(change, entries)
        except ValidationError as error:
            problems = [Problem.from_pydantic(each) for each in error.errors()]
        except InvalidCatalogError as error:
            problems = error.problems
        raise InvalidCatalogError(*(Problem(x.location[2:], x.message) for x in problems))

    async def change(
        self, key: EntryKey, fields: Mapping[str, Any], expected: Precondition = UNCONDITIONAL
    ) -> None:
        """Changes only the given keys of one entry, and starts over if another edit interferes."""
        while True:
            state = await self.state()
            with suppress(_StaleVersionError):
                merged = {**state.require(key), **fields}
                await self.save(key.kind, merged, expected, based_on=state.version(key))
                return

    async def draft(self, catalog: Catalog) -> CatalogState:
        """What the stored catalog would be with this one applied. Nothing is saved."""
        entries = list(catalog.entries())
        async with self._database.read() as tx:
            plan, _ = await self._plan(tx, lambda each: each.add_entries(entries), entries)
        return plan.after

    async def move_tag(
        self, prompt: str, tag: str, version: int, expected: Precondition = UNCONDITIONAL
    ) -> EditResult:
        def move(plan: EditPlan) -> None:
            plan.before.require(EntryKey("prompt", "", prompt))
            if version not in plan.before.history_of(prompt):
                raise InvalidCatalogError.of(f"the prompt has no version {version}", "version")
            _check_expected(plan, key := EntryKey("tag", prompt, tag), expected)
            plan.set(key, {"version": version})

        return await self.edit(move)

    async def remove(self, key: EntryKey, expected: Precondition = UNCONDITIONAL) -> EditResult:
        """Refuses while another entry uses this one. Its versions, runs and annotations stay."""

        def remove(plan: EditPlan) -> None:
            _check_expected(plan, key, expected)
            plan.before.require(key)
            if plan.before.is_built_in(key):
                raise InvalidCatalogError.of("a built-in cannot be removed")
            plan.remove([key])

        return await self.edit(remove)

    async def edit(
        self,
        change: Callable[[EditPlan], None],
        entries: Sequence[DeclaredEntry] = (),
        file: str | None = None,
        *,
        dry_run: bool = False,
        only_edits: bool = False,
        after_save: Callable[[Transaction], Awaitable[None]] | None = None,
    ) -> EditResult:
        """Plans, checks and saves any edit. Problems are reported at the places of `entries`.

        `after_save` runs in the same transaction, and may raise to undo the edit.
        """
        since_file = file if only_edits else None

        async def save(tx: Transaction) -> EditResult:
            await stored.begin_edit(tx)
            plan, result = await self._plan(tx, change, entries, since_file)
            await _save(tx, plan, file)
            if after_save:
                await after_save(tx)
            return result

        # Plan once without the lock, since starting a sandbox or reading prices takes a while.
        async with self._database.read() as tx:
            plan, result = await self._plan(tx, change, entries, since_file)
        await self._check_sources(plan, entries)
        if dry_run:
            return result
        result = await self._database.write(save)
        if any(key.name in self._backends.built_ins for key in plan.removed_evaluators()):
            await sync_built_ins(self._database, self._backends.built_ins)
        return result

    async def _plan(
        self,
        tx: Transaction,
        change: Callable[[EditPlan], None],
        entries: Sequence[DeclaredEntry],
        since_file: str | None = None,
    ) -> tuple[EditPlan, EditResult]:
        last_applied = await stored.last_applied(tx, since_file) if since_file else None
        before = await read_visible(tx)
        if clashes := list(name_clashes(entries, before)):
            raise InvalidCatalogError(*clashes)
        plan = EditPlan(before, last_applied)
        change(plan)
        sync_shadows(plan, self._backends)
        authorize_plan(plan)
        checked = check_plan(plan, entries, self._backends)
        if checked.problems:
            raise InvalidCatalogError(*checked.problems)
        for each in (x for x in entries if x.key.kind == "prompt" and x.key in plan.declared):
            if missing := await missing_example_count(tx, each.definition, before.datasets):
                message = (
                    f"this database lacks {missing} of the examples, so the judge is not shown "
                    "them; `spanjudge judge align` chooses new ones from the labels here"
                )
                checked.warnings.append(Problem((*each.location, "alignments"), message))
        return plan, EditResult(plan.changes, checked.warnings, checked.notes)

    async def _check_sources(self, plan: EditPlan, entries: Sequence[DeclaredEntry]) -> None:
        written = {change.key for change, _ in plan.writes if change.kind == "evaluator"}
        problems = [
            problem.under(*each.location)
            for each in entries
            if each.key in written
            for problem in await check_source(each.key.name, plan.after, self._backends)
        ]
        if problems:
            raise InvalidCatalogError(*problems)


def _check_expected(plan: EditPlan, key: EntryKey, expected: Precondition) -> None:
    expected.check(f"the {key}", plan.before.current(key))


def _pruned_owners(plan: EditPlan, projects: Collection[str]) -> Callable[[str | None], bool]:
    """Refuses a project that has never had an entry, since its name is probably misspelt."""
    caller, state = current_caller(), plan.after
    if not projects:
        return lambda owner: caller.may(Permission.EDIT, owner)
    owners = {x.project or state.owner(key) for key, x in state.entries.items()}
    known = {each for each in owners if each and caller.may(Permission.EDIT, each)}
    for project in projects:
        caller.require(Permission.EDIT, project)
        if project not in known:
            cause = f"no entry in the file or the database belongs to the project {project!r}"
            hint = f"; {did_you_mean(project, known)}" if known else ""
            raise InvalidCatalogError.of(cause + hint)
    return lambda owner: is_within(projects, owner)


async def _save(tx: Transaction, plan: EditPlan, file: str | None) -> None:
    for change, definition in plan.writes:
        await _save_change(tx, plan, change, definition, file)
    if file is not None:
        await stored.remember_applied(tx, file, plan.declared)
    edits = [change for change, _ in plan.writes if change.action is not Action.CREATE]
    await traffic.reconsider_waiting(tx, {x.scope for x in edits if x.kind == "attachment"})
    if any(each.kind != "dataset" for each in edits):
        await pauses.retry_all_now(tx)


async def _save_change(
    tx: Transaction, plan: EditPlan, change: Change, definition: Definition | None, file: str | None
) -> None:
    key, caller = change.key, current_caller()
    owner = (plan.before if definition is None else plan.after).owner(key)
    if key.kind == "dataset" and definition is not None:
        await _claim_dataset(tx, key, plan.before, owner)
    elif "project" in change.differences:
        earlier_owner = change.differences["project"][0]
        await stored.move(tx, key, earlier_owner, owner)
        if earlier_owner is None:
            await experiments.assign_shared(tx, key.kind, key.name, owner)
    if not change.is_only_a_move:
        # All projects see a shadow's copy of a shared judge, and must not learn whose it is.
        author = caller.name if caller.may(Permission.EDIT, owner) else None
        await stored.add_version(
            tx,
            key,
            change.version,
            definition,
            file=file,
            is_new=change.action is Action.CREATE,
            author=author or None,
            project=owner,
        )
    version = (definition or {}).get("version") if key.kind == "tag" else change.version
    detail = f"version {version}" if version else ""
    action = change.action
    if key.kind == "dataset":  # A dataset may be there before its entry is, and after.
        detail += " of its list of evaluators"
        if action is Action.CREATE and key.name in plan.before.datasets:
            action = Action.UPDATE
    if change.differences and key.kind != "tag":
        detail += f"; changed {', '.join(change.differences)}"
    await audit.record(tx, f"{key.kind}.{action}", key.path, owner, detail)


async def _claim_dataset(
    tx: Transaction, key: EntryKey, before: CatalogState, owner: str | None
) -> None:
    """The catalog's lock does not stop another project from creating the dataset meanwhile."""
    await datasets.lock_or_create(tx, key.name, owner)
    if (await datasets.owners(tx, key.name))[key.name].project != owner:
        if key.name not in before.datasets:
            raise InvalidCatalogError.of(name_is_taken(key))
        await datasets.set_owner(tx, key.name, owner)


async def sync_built_ins(
    database: Database, built_ins: Mapping[str, Evaluator] = BUILT_INS
) -> None:
    """Stores the built-in evaluators that are new or newer, so an old replica undoes nothing.

    A user's evaluator keeps its name if a later release brings a built-in of the same name. Once
    it is removed, the built-in is stored as the entry's next version.
    """

    async def outdated(tx: Transaction) -> list[tuple[Evaluator, CatalogEntry | None]]:
        existing = {each.key.name: each for each in await stored.current(tx, "evaluator")}
        pairs = ((each, existing.get(name)) for name, each in built_ins.items())
        return [pair for pair in pairs if _is_newer(*pair)]

    async def sync(tx: Transaction) -> None:
        await stored.begin_edit(tx)
        for each, entry in await outdated(tx):
            key, definition = EntryKey("evaluator", "", each.name), _built_in_definition(each)
            version = max(each.version, entry.version + 1 if entry else 0)
            if version != each.version:
                definition["built_in_version"] = each.version
            await stored.add_version(tx, key, version, definition)

    async with database.read() as tx:
        any_outdated = bool(await outdated(tx))
    if any_outdated:
        await database.write(sync)


def _is_newer(built_in: Evaluator, entry: CatalogEntry | None) -> bool:
    if entry is None or entry.definition is None:
        return True
    version: int = entry.definition.get("built_in_version", entry.version)
    return entry.definition["kind"] == BUILT_IN and version < built_in.version


def _built_in_definition(evaluator: Evaluator) -> Definition:
    parameters = [
        {"name": each.name, "required": each.required, "default": each.default}
        for each in evaluator.parameters.values()
    ]
    return {
        "name": evaluator.name,
        "kind": BUILT_IN,
        "description": evaluator.description,
        "direction": evaluator.direction,
        "parameters": parameters,
    }
