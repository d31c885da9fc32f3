"""Routes for the whole catalog, the templates, and the tags of prompts."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel

from spanjudge.api.entries import entry_json
from spanjudge.api.paging import Listing
from spanjudge.api.parameters import Expected
from spanjudge.catalog import Catalog, Change
from spanjudge.catalog.models import Name, OutputSpec
from spanjudge.evals import TEMPLATES, JudgeTemplate
from spanjudge.runtime.context import Context
from spanjudge.store.catalog import Definition, EntryKey


class AppliedCatalog(BaseModel):
    changes: list[Change]
    warnings: list[str]
    notes: list[str]


def catalog_routes(context: Context) -> APIRouter:
    router, editor = APIRouter(prefix="/v1", tags=["Catalog"]), context.editor

    @router.get("/catalog")
    async def get_catalog() -> Catalog:
        return (await editor.state()).as_catalog()

    @router.post("/catalog")
    async def post_catalog(
        body: Catalog, prune: bool = False, dry_run: bool = False
    ) -> AppliedCatalog:
        """Applies a catalog, as `spanjudge apply` does: all of it is saved, or none."""
        applied = await editor.apply(body, prune=prune, dry_run=dry_run)
        warnings = list(map(str, applied.warnings))
        return AppliedCatalog(changes=applied.changes, warnings=warnings, notes=applied.notes)

    @router.get("/templates")
    async def list_templates() -> Listing[Definition]:
        return Listing(data=[_template(each) for each in TEMPLATES.values()])

    @router.put("/prompts/{name}/tags/{tag}")
    async def move_tag(
        name: str, tag: Name, version: Annotated[int, Body(embed=True)], expected: Expected
    ) -> Definition:
        """Evaluators that follow the tag use that version from now on."""
        await editor.move_tag(name, tag, version, expected)
        return entry_json(await editor.state(), EntryKey("prompt", "", name))

    @router.delete("/prompts/{name}/tags/{tag}", status_code=HTTPStatus.NO_CONTENT)
    async def delete_tag(name: str, tag: str, expected: Expected) -> None:
        """Refused while an evaluator follows it."""
        await editor.remove(EntryKey("tag", name, tag), expected)

    return router


def _template(template: JudgeTemplate) -> Definition:
    return {
        "name": template.name,
        "description": template.description,
        "targets": template.targets,
        "messages": [message._asdict() for message in template.messages],
        "output": OutputSpec.of(template.output).model_dump(exclude_none=True),
        "skip_if_empty": template.skip_if_empty,
    }
