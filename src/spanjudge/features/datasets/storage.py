"""Reads, adds and removes datasets and their examples, and enforces the size limits."""

import asyncio
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from spanjudge.access import audit, current_caller
from spanjudge.catalog.models import Name
from spanjudge.config import did_you_mean
from spanjudge.config.projects import ProjectName
from spanjudge.features.datasets.ownership import lock_for_adding, visible_names
from spanjudge.features.datasets.versions import keep_edits, next_version_row, record_edits
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Database, Transaction
from spanjudge.store.catalog import EntryKey
from spanjudge.store.features import datasets
from spanjudge.store.features.datasets import Dataset, Example, StoredExample
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition

MAX_EXAMPLES = 50_000
MAX_EXAMPLE_BYTES = 2**20
MAX_DATASET_BYTES = 64 * 2**20


@dataclass(frozen=True)
class AddedExamples:
    dataset: Dataset
    added: int
    replaced: int
    """How many examples had a source that was in the dataset already."""
    left_out: int = 0
    """How many targets were too large for an example, or no longer stored in full."""
    total_lines: Sequence[int] = ()
    """The lines of a file that were left out as a spreadsheet's totals."""
    next_cursor: str | None = None
    """Pass it as `cursor` to continue with older traffic. Null once all traffic is searched."""

    def __str__(self) -> str:
        text = f"Added {self.added:,} to '{self.dataset.name}'"
        text += f" and refreshed {self.replaced:,}" if self.replaced else ""
        text += f"; it has {self.dataset.examples:,} now."
        if self.left_out:
            text += f" Left out {self.left_out:,}, as too large or no longer stored."
        return f"{text} {describe_totals(self.total_lines)}".strip()


def describe_totals(lines: Sequence[int]) -> str:
    if len(lines) > 1:
        return f"Left out {len(lines):,} rows of totals, the first on line {lines[0]}."
    return f"Left out the row of totals on line {lines[0]}." if lines else ""


def dataset_too_large() -> InvalidRequestError:
    return InvalidRequestError(
        f"a dataset holds at most {MAX_EXAMPLES:,} examples and {MAX_DATASET_BYTES // 2**20} MiB; "
        "these examples would not fit"
    )


def check_size(dataset: Dataset) -> None:
    if dataset.examples > MAX_EXAMPLES or dataset.size > MAX_DATASET_BYTES:
        raise dataset_too_large()


async def visible_datasets(tx: Transaction, name: str | None = None) -> list[Dataset]:
    """All that exist for the caller, sorted by name, or only the one with this name."""
    visible = await visible_names(tx, name)
    return [x for x in await datasets.find(tx, name) if x.name in visible] if visible else []


async def dataset_named(tx: Transaction, name: str) -> Dataset:
    if found := await visible_datasets(tx, name):
        return found[0]
    known = sorted(await visible_names(tx))
    hint = did_you_mean(name, known) if known else "there are none yet"
    raise NotFoundError(f"no dataset is named '{name}'; {hint}")


async def dataset_to_change(tx: Transaction, name: str) -> Dataset:
    dataset = await dataset_named(tx, name)
    current_caller().require_edit(f"the dataset '{name}'", dataset.project)
    return dataset


async def check_may_change(database: Database, name: str) -> None:
    """Comes before an edit of the catalog, whose errors would speak of the dataset's entry."""
    async with database.read() as tx:
        await dataset_to_change(tx, name)


async def example_in(tx: Transaction, dataset: Dataset, example_id: int) -> StoredExample:
    if found := await datasets.current_version(tx, dataset.id, example_id):
        return found
    raise NotFoundError(f"the dataset '{dataset.name}' has no example {example_id}")


async def read_dataset(database: Database, name: str) -> Dataset:
    async with database.read() as tx:
        return await dataset_named(tx, name)


async def list_datasets(database: Database) -> list[Dataset]:
    async with database.read() as tx:
        return await visible_datasets(tx)


async def read_examples(
    database: Database, name: str, after_id: int = 0, limit: int | None = None
) -> list[Example]:
    async with database.read() as tx:
        return await datasets.examples_of(tx, (await dataset_named(tx, name)).id, after_id, limit)


async def read_example(database: Database, name: str, example_id: int) -> Example:
    async with database.read() as tx:
        return (await example_in(tx, await dataset_named(tx, name), example_id)).example


async def add_examples(
    database: Database,
    name: str,
    examples: Sequence[Example],
    left_out: int = 0,
    literal_keys: Container[str] = (),
    *,
    is_traffic: bool = False,
    project: str | None = None,
) -> AddedExamples:
    """Adds all the examples or none, and creates the dataset if it is new, for `project`.

    Traffic leaves alone what a person wrote in an example, whereas a file replaces it.
    `literal_keys` are metadata keys that hold an attachment's literals. An example keeps its origin
    when only they change, since a test records the literals that it used.
    """
    try:
        name = TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise InvalidRequestError.of(error, "the dataset's name: ") from None
    try:
        TypeAdapter(ProjectName | None).validate_python(project)
    except ValidationError as error:
        raise InvalidRequestError.of(error, "the dataset's project: ") from None

    targets = [each.source.target for each in examples if each.source]

    async def add(tx: Transaction) -> AddedExamples | None:
        dataset_id = await lock_for_adding(tx, name, project, {each.project for each in targets})
        if await datasets.ids_by_target(tx, name, targets) != ids:
            return None
        await datasets.remove_examples(tx, dataset_id, changes.replaced_ids)
        await datasets.add_examples(tx, dataset_id, changes.rows)
        check_size(after := await dataset_named(tx, name))
        added, too_large = len(changes.rows) - len(changes.replaced_ids), changes.too_large
        if changes.rows:
            counts = f"added {added:,}, refreshed {len(changes.replaced_ids):,}"
            await audit.record(tx, "dataset.import", name, after.project, counts)
        return AddedExamples(after, added, len(examples) - added - too_large, left_out + too_large)

    while True:  # Retries if another request changed the same examples meanwhile.
        async with database.read() as tx:
            ids = await datasets.ids_by_target(tx, name, targets)
            stored = await datasets.stored_by_id(tx, ids)
        changes = await asyncio.to_thread(_plan_changes, examples, stored, literal_keys, is_traffic)
        if added := await database.write(add):
            return added


class _Changes(NamedTuple):
    rows: list[dict[str, Any]]
    replaced_ids: list[int]
    too_large: int
    """How many examples would outgrow the limit if they were refreshed, and so stay as they are."""


def _plan_changes(
    examples: Sequence[Example],
    stored: Sequence[StoredExample],
    literal_keys: Container[str],
    is_traffic: bool,
) -> _Changes:
    """A new example replaces the one from the same source, and inherits its label by default."""
    before = {each.example.source.key: each for each in stored if each.example.source}
    latest: dict[object, Example] = {key: each.example for key, each in before.items()}
    for index, example in enumerate(examples):
        key = example.source.key if example.source else index
        if earlier := latest.get(key):
            example = replace(example, label=example.label or earlier.label)
            example = (keep_edits if is_traffic else record_edits)(example, earlier)
        latest[key] = example
    rows, replaced_ids, too_large = [], [], 0
    for example in latest.values():
        old = before.get(example.source.key) if example.source else None
        if old is None:
            rows.append(datasets.example_row(example))
        elif row := next_version_row(example, old, literal_keys):
            if row["size"] > MAX_EXAMPLE_BYTES:
                too_large += 1
            else:
                rows.append(row)
                replaced_ids.append(old.example.version_id)
    return _Changes(rows, replaced_ids, too_large)


async def remove_dataset(
    context: Context, name: str, expected: Precondition = UNCONDITIONAL
) -> None:
    """Also removes its entry from the catalog."""

    async def remove(tx: Transaction) -> None:
        await datasets.lock(tx, name)
        dataset = await dataset_to_change(tx, name)
        expected.check(f"the dataset '{name}'", [dataset.id, dataset.examples])
        await datasets.remove(tx, dataset.id)
        detail = f"with {dataset.examples:,} examples"
        await audit.record(tx, "dataset.delete", name, dataset.project, detail)

    await check_may_change(context.database, name)
    key = EntryKey("dataset", "", name)
    await context.editor.edit(lambda plan: plan.remove([key]), after_save=remove)


async def remove_example(
    database: Database, name: str, example_id: int, expected: Precondition = UNCONDITIONAL
) -> None:
    """Experiments that used the example keep it."""

    async def remove(tx: Transaction) -> None:
        await datasets.lock(tx, name)
        dataset = await dataset_to_change(tx, name)
        example = (await example_in(tx, dataset, example_id)).example
        expected.check(f"example {example_id}", example.version)
        await datasets.remove_examples(tx, dataset.id, [example.version_id])
        await audit.record(tx, "example.delete", name, dataset.project, f"example {example_id}")

    await database.write(remove)
