"""Edits one example. Each edit makes a new version, so experiments keep the one that they used."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from spanjudge.access import audit
from spanjudge.evals.json_values import plain_json
from spanjudge.features.datasets.records import check_example, label_of
from spanjudge.features.datasets.storage import (
    check_size,
    dataset_named,
    dataset_to_change,
    example_in,
)
from spanjudge.features.datasets.versions import next_version_row, record_edits
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Database, Transaction
from spanjudge.store.features import datasets
from spanjudge.store.features.datasets import Example
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition

_Json = Annotated[Any, BeforeValidator(lambda value: plain_json(value, depth=1))]


class ExampleEdit(BaseModel):
    """Only the keys that are given change. Null clears one."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    input: _Json = None
    output: _Json = None
    expected: _Json = None
    metadata: Annotated[dict[str, Any] | None, BeforeValidator(lambda x: plain_json(x, 1))] = None
    """Replaces all of the metadata."""
    label: Annotated[str | None, BeforeValidator(label_of)] = None
    output_is_expected: bool = False
    """Says that the output is right, and so makes it the expected answer."""

    @model_validator(mode="after")
    def _has_one_answer(self) -> Self:
        if self.output_is_expected and "expected" in self.model_fields_set:
            raise ValueError("give an expected answer, or say that the output is it, but not both")
        return self

    def applied_to(self, example: Example) -> Example:
        """Raises InvalidRequestError."""
        given = {x: getattr(self, x) for x in self.model_fields_set - {"output_is_expected"}}
        edited = replace(example, **given)
        edited = replace(edited, metadata=edited.metadata or {})
        if self.output_is_expected:
            if edited.output is None:
                raise InvalidRequestError("the example has no output that could be expected")
            edited = replace(edited, expected=edited.output)
        try:
            check_example(edited)
        except ValueError as error:
            raise InvalidRequestError(str(error)) from None
        return record_edits(edited, example)


async def edit_example(
    database: Database,
    name: str,
    example_id: int,
    edit: ExampleEdit,
    precondition: Precondition = UNCONDITIONAL,
) -> Example:
    """Returns the example as it is now. An edit that changes nothing makes no version."""

    async def save(tx: Transaction) -> Example:
        await datasets.lock(tx, name)
        dataset = await dataset_to_change(tx, name)
        old = await example_in(tx, dataset, example_id)
        precondition.check(f"example {example_id}", old.example.version)
        row = next_version_row(edit.applied_to(old.example), old)
        if row is None:
            return old.example
        if not await datasets.remove_examples(tx, dataset.id, [old.example.version_id]):
            raise NotFoundError(f"example {example_id} has just been erased")
        await datasets.add_examples(tx, dataset.id, [row])
        check_size(await dataset_named(tx, name))
        detail = f"example {example_id}, version {row['version']}"
        await audit.record(tx, "example.update", name, dataset.project, detail)
        return (await example_in(tx, dataset, example_id)).example

    return await database.write(save)
