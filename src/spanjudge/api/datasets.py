"""Routes for datasets, their examples, and the evaluators that are bound to them."""

import asyncio
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import ValidationError

from spanjudge.access import Permission, needs
from spanjudge.api.paging import DEFAULT_LIMIT, Limit, Listing, Page, RowCursor, page_of
from spanjudge.api.parameters import Expected, Names, RowId
from spanjudge.catalog.models import BindingSpec, Name
from spanjudge.config.projects import ProjectName
from spanjudge.features.datasets import import_export, storage
from spanjudge.features.datasets.assigning import DatasetAssignment, assign_dataset
from spanjudge.features.datasets.editing import ExampleEdit, edit_example
from spanjudge.features.datasets.from_traffic import TrafficSelection, add_traffic
from spanjudge.features.datasets.import_export import DEFAULT_ENCODING, FileFormat
from spanjudge.features.datasets.records import ColumnMapping, example_from_record
from spanjudge.features.datasets.storage import AddedExamples
from spanjudge.features.experiments import bindings
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.features.datasets import Dataset, Example

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv"}

Owner = Annotated[
    ProjectName | None,
    Query(description="The project that owns the dataset. An admin of one project need not say."),
]


def dataset_routes(context: Context) -> APIRouter:
    router, database = APIRouter(prefix="/v1/datasets", tags=["Datasets"]), context.database

    @router.get("")
    @needs(Permission.READ, in_any_project=True)
    async def list_datasets() -> Listing[Dataset]:
        """Lists the datasets. Adding examples to a new name makes one."""
        return Listing(data=await storage.list_datasets(database))

    @router.post("/from_traffic")
    @needs(Permission.EDIT, in_any_project=True)
    async def add_from_traffic(body: TrafficSelection) -> AddedExamples:
        """Adds stored traffic to `dataset`, by `ids` or by a `search` of a `project`."""
        return await add_traffic(context, body)

    @router.get("/{name}")
    @needs(Permission.READ, in_any_project=True)
    async def get_dataset(name: str) -> Dataset:
        """Returns one dataset, without its examples."""
        return await storage.read_dataset(database, name)

    @router.patch("/{name}")
    @needs(Permission.EDIT)
    async def assign(name: str, body: DatasetAssignment, expected: Expected) -> Dataset:
        """Makes `project` the dataset's owner, or shares it. It takes an admin of all projects."""
        return await assign_dataset(context, name, body.project, expected)

    @router.delete("/{name}", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.EDIT, in_any_project=True)
    async def delete_dataset(name: str, expected: Expected) -> None:
        """Removes the dataset with its examples and experiments."""
        await storage.remove_dataset(context, name, expected)

    @router.get("/{name}/examples")
    @needs(Permission.READ, in_any_project=True)
    async def list_examples(
        name: str, limit: Limit = DEFAULT_LIMIT, cursor: RowCursor = None
    ) -> Page[Example]:
        """Lists the dataset's examples, in pages."""
        found = await storage.read_examples(database, name, cursor or 0, limit + 1)
        return page_of(found, limit, lambda each: each.id)

    @router.post("/{name}/examples")
    @needs(Permission.EDIT, in_any_project=True)
    async def add_examples(
        name: str, data: Annotated[list[dict[str, Any]], Body(embed=True)], project: Owner = None
    ) -> AddedExamples:
        """Adds the examples in `data`, and makes the dataset if it is new.

        Each has `input`, and may have `output`, `expected`, `metadata` and `label`. One without the
        key `expected` expects its output. Null says that it has no such answer.
        """
        examples = []
        for index, record in enumerate(data):
            record.pop("id", None)  # An example that was read from the API has these.
            if record.pop("version_id", None) is not None:
                record.pop("version", None)
            try:
                examples.append(example_from_record(record, ColumnMapping()))
            except ValueError as error:
                raise InvalidRequestError(f"data[{index}]: {error}") from None
        return await storage.add_examples(database, name, examples, project=project)

    @router.get("/{name}/examples/{example_id}")
    @needs(Permission.READ, in_any_project=True)
    async def get_example(name: str, example_id: RowId) -> Example:
        """Returns the newest version of one example."""
        return await storage.read_example(database, name, example_id)

    @router.patch("/{name}/examples/{example_id}")
    @needs(Permission.EDIT, in_any_project=True)
    async def patch_example(
        name: str, example_id: RowId, body: ExampleEdit, precondition: Expected
    ) -> Example:
        """Saves the given keys as the example's next version.

        Experiments keep the version that they used.
        """
        return await edit_example(database, name, example_id, body, precondition)

    @router.delete("/{name}/examples/{example_id}", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.EDIT, in_any_project=True)
    async def delete_example(name: str, example_id: RowId, precondition: Expected) -> None:
        """Removes an example. Experiments that used it keep it, with its results."""
        await storage.remove_example(database, name, example_id, precondition)

    @router.post("/{name}/import")
    @needs(Permission.EDIT, in_any_project=True)
    async def import_file(
        request: Request,
        name: str,
        inputs: Annotated[Names, Query(alias="input")] = None,
        outputs: Annotated[Names, Query(alias="output")] = None,
        expected: Names = None,
        encoding: str = DEFAULT_ENCODING,
        project: Owner = None,
    ) -> AddedExamples:
        """Adds the examples of the CSV or JSON Lines file that is the body.

        `input`, `output` and `expected` name its columns. The dataset is made if it is new.
        """
        columns = ColumnMapping(inputs or (), outputs or (), expected or ())
        body = await request.body()
        file = await asyncio.to_thread(import_export.parse_file, body, columns, encoding)
        return await import_export.add_file(database, name, file, project)

    @router.get("/{name}/export")
    @needs(Permission.READ, in_any_project=True)
    async def export_file(
        name: str, file_format: Annotated[FileFormat, Query(alias="format")] = "jsonl"
    ) -> Response:
        """Downloads all examples, in the `format` `jsonl` or `csv`."""
        examples = await storage.read_examples(database, name)
        body = await asyncio.to_thread(import_export.serialize_examples, examples, file_format)
        saved_as = f"attachment; filename*=UTF-8''{quote(name, safe='')}.{file_format}"
        return Response(body, 200, {"Content-Disposition": saved_as}, _MEDIA_TYPES[file_format])

    @router.get("/{name}/evaluators")
    @needs(Permission.READ, in_any_project=True)
    async def list_bindings(name: str) -> Listing[BindingSpec]:
        """Lists the evaluators that are bound to the dataset."""
        return Listing(data=await bindings.list_bindings(database, name))

    @router.put("/{name}/evaluators/{local_name}")
    @needs(Permission.EDIT, in_any_project=True)
    async def bind(
        name: str, local_name: Name, fields: Annotated[dict[str, Any], Body()], expected: Expected
    ) -> BindingSpec:
        """Binds an evaluator, replacing the binding of that name unless `If-None-Match` is `*`.

        The body has `evaluator`, `input_mapping`, `output` and `prompt_version`.
        """
        try:
            binding = BindingSpec.model_validate(fields | {"name": local_name})
        except ValidationError as error:
            raise InvalidRequestError.of(error) from None
        await bindings.bind(context, name, binding, expected)
        return binding

    @router.delete("/{name}/evaluators/{local_name}", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.EDIT, in_any_project=True)
    async def unbind(name: str, local_name: str, expected: Expected) -> None:
        """Unbinds an evaluator from the dataset."""
        await bindings.unbind(context, name, local_name, expected)

    return router
