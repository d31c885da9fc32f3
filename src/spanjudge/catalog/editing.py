"""How does an edit get into the database? Planned, checked and saved in one transaction."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from spanjudge.catalog.backends import Backends
from spanjudge.catalog.checks import check_plan, clashes
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import check_source
from spanjudge.catalog.models import Catalog, DeclaredEntry
from spanjudge.catalog.planning import Action, Change, EditPlan
from spanjudge.catalog.shadows import keep_shadows_in_step
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem
from spanjudge.store import Database, Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import EntryKey, Kind
from spanjudge.store.engine import pauses, traffic
from spanjudge.store.features import datasets
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition


@dataclass(frozen=True)
class Applied:
    changes: list[Change]
    doubts: list[Problem]
    """What is allowed but probably a slip."""
    notes: list[str]


class _OvertakenError(Exception):
    pass


class Editor:
    """Every method saves all or nothing, and raises InvalidCatalogError with each cause."""

    def __init__(self, database: Database, backends: Backends) -> None:
        self._database = database
        self._backends = backends

    async def state(self) -> CatalogState:
        async with self._database.read() as tx:
            return await CatalogState.read(tx)

    async def apply(
        self,
        catalog: Catalog,
        *,
        file: str | None = None,
        prune: bool = False,
        dry_run: bool = False,
        only_edits: bool = False,
        vet: Callable[[EditPlan], None] | None = None,
    ) -> Applied:
        """Makes the database say what the catalog says. Only `prune` removes anything.

        `only_edits` takes what changed in `file` since it was last applied, and nothing else.
        `vet` sees the plan while no other edit can come between, and may raise to refuse it.
        """
        entries = list(catalog.entries())
        if prune and not catalog.model_fields_set:  # Such as a file whose download failed.
            advice = "to remove everything, write attachments: []"
            raise InvalidCatalogError(Problem((), f"the catalog is empty; {advice}"))

        def take(plan: EditPlan) -> None:
            plan.take(entries)
            if prune:
                plan.prune()
            if vet:
                vet(plan)

        return await self.edit(take, entries, file, dry_run=dry_run, only_edits=only_edits)

    async def save(
        self,
        kind: Kind,
        fields: Mapping[str, Any],
        expected: Precondition = UNCONDITIONAL,
        based_on: int | None = None,
    ) -> Applied:
        """One entry. Its problems are located within it."""

        def take(plan: EditPlan) -> None:
            _check_expected(plan, entries[0].key, expected)
            if based_on and plan.before.version(entries[0].key) != based_on:
                raise _OvertakenError
            plan.take(entries)

        try:
            entries = list(Catalog.model_validate({f"{kind}s": [fields]}).entries())
            return await self.edit(take, entries)
        except ValidationError as error:
            problems = [Problem.from_pydantic(each) for each in error.errors()]
        except InvalidCatalogError as error:
            problems = error.problems
        raise InvalidCatalogError(*(Problem(x.location[2:], x.message) for x in problems))

    async def change(
        self, key: EntryKey, fields: Mapping[str, Any], expected: Precondition = UNCONDITIONAL
    ) -> None:
        """Only the given keys of one entry. It starts over if another edit came between."""
        while True:
            state = await self.state()
            with suppress(_OvertakenError):
                merged = {**state.require(key), **fields}
                await self.save(key.kind, merged, expected, based_on=state.version(key))
                return

    async def draft(self, catalog: Catalog) -> CatalogState:
        """What the stored catalog would be with this one applied. Nothing is saved."""
        entries = list(catalog.entries())
        async with self._database.read() as tx:
            plan, _ = await self._plan(tx, lambda each: each.take(entries), entries)
        return plan.after

    async def move_tag(
        self, prompt: str, tag: str, version: int, expected: Precondition = UNCONDITIONAL
    ) -> Applied:
        def move(plan: EditPlan) -> None:
            plan.before.require(EntryKey("prompt", "", prompt))
            if (prompt, version) not in plan.before.prompt_versions:
                raise InvalidCatalogError(
                    Problem(("version",), f"the prompt has no version {version}")
                )
            _check_expected(plan, key := EntryKey("tag", prompt, tag), expected)
            plan.set(key, {"version": version})

        return await self.edit(move)

    async def remove(self, key: EntryKey, expected: Precondition = UNCONDITIONAL) -> Applied:
        """Refused while something uses it. Its versions, runs and annotations stay."""

        def remove(plan: EditPlan) -> None:
            _check_expected(plan, key, expected)
            plan.before.require(key)
            if plan.before.is_built_in(key):
                raise InvalidCatalogError(Problem((), "a built-in cannot be removed"))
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
    ) -> Applied:
        """Every edit comes through here. `entries` say where to report what is wrong."""
        since = file if only_edits else None

        async def save(tx: Transaction) -> Applied:
            await stored.begin_edit(tx)
            plan, applied = await self._plan(tx, change, entries, since)
            await _save(tx, plan, file)
            return applied

        # First without the lock, since starting a sandbox or reading prices takes a while.
        async with self._database.read() as tx:
            plan, applied = await self._plan(tx, change, entries, since)
        await self._check_sources(plan, entries)
        return applied if dry_run else await self._database.write(save)

    async def _plan(
        self,
        tx: Transaction,
        change: Callable[[EditPlan], None],
        entries: Sequence[DeclaredEntry],
        since: str | None = None,
    ) -> tuple[EditPlan, Applied]:
        applied = await stored.last_applied(tx, since) if since else None
        plan = EditPlan(await CatalogState.read(tx), applied, await datasets.by_evaluator(tx))
        if taken := list(clashes(entries, plan.before)):
            raise InvalidCatalogError(*taken)
        change(plan)
        keep_shadows_in_step(plan, self._backends)
        checked = check_plan(plan, entries, self._backends)
        if checked.problems:
            raise InvalidCatalogError(*checked.problems)
        return plan, Applied(plan.changes, checked.doubts, checked.notes)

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


async def _save(tx: Transaction, plan: EditPlan, file: str | None) -> None:
    for change, definition in plan.writes:
        is_new = change.action is Action.CREATE
        await stored.add_version(
            tx, change.key, change.version, definition, file=file, is_new=is_new
        )
    if file is not None:
        await stored.remember_applied(tx, file, plan.said)
    edits = [change for change, _ in plan.writes if change.action is not Action.CREATE]
    await traffic.reconsider_waiting(tx, {x.scope for x in edits if x.kind == "attachment"})
    if edits:
        await pauses.retry_all_now(tx)
