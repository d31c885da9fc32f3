"""Reads, adds and removes datasets and their examples, and enforces the size limits."""

import asyncio
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from spanjudge.catalog.models import Name
from spanjudge.config import did_you_mean
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Database, Transaction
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


async def dataset_named(tx: Transaction, name: str) -> Dataset:
    if found := await datasets.find(tx, name):
        return found[0]
    known = [each.name for each in await datasets.find(tx)]
    hint = did_you_mean(name, known) if known else "there are none yet"
    raise NotFoundError(f"no dataset is named '{name}'; {hint}")


async def read_dataset(database: Database, name: str) -> Dataset:
    async with database.read() as tx:
        return await dataset_named(tx, name)


async def list_datasets(database: Database) -> list[Dataset]:
    async with database.read() as tx:
        return await datasets.find(tx)


async def read_examples(
    database: Database, name: str, after_id: int = 0, limit: int | None = None
) -> list[Example]:
    async with database.read() as tx:
        return await datasets.examples_of(tx, (await dataset_named(tx, name)).id, after_id, limit)


async def add_examples(
    database: Database,
    name: str,
    examples: Sequence[Example],
    left_out: int = 0,
    literal_keys: Container[str] = (),
) -> AddedExamples:
    """Adds all the examples or none, and creates the dataset if it is new.

    `literal_keys` are metadata keys that hold an attachment's literals. An example keeps its origin
    when only they change, since a test records the literals that it used.
    """
    try:
        name = TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise InvalidRequestError.of(error, "the dataset's name: ") from None

    targets = [each.source.target for each in examples if each.source]

    async def add(tx: Transaction) -> AddedExamples | None:
        dataset_id = await datasets.lock_or_create(tx, name)
        if await datasets.ids_by_target(tx, name, targets) != ids:
            return None
        await datasets.remove_examples(tx, dataset_id, replaced_ids)
        await datasets.add_examples(tx, dataset_id, rows)
        after = await dataset_named(tx, name)
        if after.examples > MAX_EXAMPLES or after.size > MAX_DATASET_BYTES:
            raise dataset_too_large()
        added = len(rows) - len(replaced_ids)
        return AddedExamples(after, added, len(examples) - added, left_out)

    while True:  # Retries if another request changed the same examples meanwhile.
        async with database.read() as tx:
            ids = await datasets.ids_by_target(tx, name, targets)
            stored = await datasets.stored_by_id(tx, ids)
        rows, replaced_ids = await asyncio.to_thread(_plan_changes, examples, stored, literal_keys)
        if added := await database.write(add):
            return added


def _plan_changes(
    examples: Sequence[Example], stored: Sequence[StoredExample], literal_keys: Container[str]
) -> tuple[list[dict[str, Any]], list[int]]:
    """Returns the rows to insert, and the ids of the examples that they replace.

    A new example replaces the one from the same source, and inherits its label by default.
    """
    before = {each.example.source.key: each for each in stored if each.example.source}
    latest: dict[object, Example] = {key: each.example for key, each in before.items()}
    for index, example in enumerate(examples):
        key = example.source.key if example.source else index
        if earlier := latest.get(key):
            example = replace(example, label=example.label or earlier.label, id=earlier.id)
        latest[key] = example
    rows, replaced_ids = [], []
    for example in latest.values():
        old = before.get(example.source.key) if example.source else None
        if old is None:
            rows.append(datasets.example_row(example))
        elif example != old.example:
            origin_id = old.origin_id if _only_adds_to(example, old.example, literal_keys) else None
            rows.append(datasets.example_row(example, origin_id))
            replaced_ids.append(old.example.id)
    return rows, replaced_ids


def _only_adds_to(new: Example, old: Example, ignored: Container[str]) -> bool:
    """Whether a judge that read the old example would read the same in the new one."""
    keys = (key for key in old.metadata if key not in ignored)
    is_kept = all(old.metadata[key] in (None, new.metadata.get(key)) for key in keys)
    return is_kept and (new.input, new.output) == (old.input, old.output)


async def remove_dataset(
    database: Database, name: str, expected: Precondition = UNCONDITIONAL
) -> None:
    async def remove(tx: Transaction) -> None:
        await datasets.lock(tx, name)
        dataset = await dataset_named(tx, name)
        expected.check(f"the dataset '{name}'", [dataset.id, dataset.examples])
        await datasets.remove(tx, dataset.id)

    await database.write(remove)


async def remove_example(database: Database, name: str, example_id: int) -> None:
    """Experiments that used the example keep it."""

    async def remove(tx: Transaction) -> None:
        dataset = await dataset_named(tx, name)
        if not await datasets.remove_examples(tx, dataset.id, [example_id]):
            raise NotFoundError(f"the dataset '{name}' has no example {example_id}")

    await database.write(remove)
