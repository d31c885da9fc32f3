"""Routes for the catalog: as a whole, one entry at a time, its templates and its tags."""

from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Query
from pydantic import BaseModel

from spanjudge.access import Permission, needs
from spanjudge.api.paging import Listing
from spanjudge.api.parameters import PROJECT, Expected
from spanjudge.catalog import Catalog, CatalogState, Change
from spanjudge.catalog.models import AlertSpec, AttachmentSpec, Name, OutputSpec
from spanjudge.evals import TEMPLATES, JudgeTemplate
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.catalog import Definition, EntryKey, Kind

Fields = Annotated[Definition, Body(description="The entry's keys, as in a catalog.")]
PrunedProjects = Annotated[
    list[str],
    Query(alias="project", default_factory=list, description="Prunes only these projects."),
]

# A GET returns these keys. A write ignores them, so that what was read can be sent back.
_READ_ONLY = ("version", "used_by", "tag_versions")


class AppliedCatalog(BaseModel):
    changes: list[Change]
    warnings: list[str]
    notes: list[str]


class SavedAttachment(AttachmentSpec):
    version: int


class SavedAlert(AlertSpec):
    version: int


@dataclass(frozen=True)
class EntryVersion:
    version: int
    created_at: datetime
    definition: Definition | None
    """Null for the version that removed it."""
    author: str | None
    """The name of the key or the person. Null where none was needed."""


def catalog_routes(context: Context) -> APIRouter:
    router, editor = APIRouter(prefix="/v1", tags=["Catalog"]), context.editor

    @router.get("/catalog")
    @needs(Permission.READ, in_any_project=True)
    async def get_catalog() -> Catalog:
        """Returns the catalog as JSON, with the entries that `spanjudge export` writes."""
        return (await editor.state()).as_catalog()

    @router.post("/catalog")
    @needs(Permission.EDIT, in_any_project=True)
    async def post_catalog(
        body: Catalog, projects: PrunedProjects, prune: bool = False, dry_run: bool = False
    ) -> AppliedCatalog:
        """Applies a catalog, as `spanjudge apply` does: all of it is saved, or none.

        `dry_run` only lists the changes. `prune` removes the entries that the body lacks, and
        `project` limits that to some projects.
        """
        applied = await editor.apply(body, prune=prune, projects=projects, dry_run=dry_run)
        warnings = list(map(str, applied.warnings))
        return AppliedCatalog(changes=applied.changes, warnings=warnings, notes=applied.notes)

    @router.get("/templates")
    @needs(Permission.READ, in_any_project=True)
    async def list_templates() -> Listing[Definition]:
        """Lists the ready-made judges, each with its prompt, output and targets."""
        return Listing(data=[_template(each) for each in TEMPLATES.values()])

    @router.put("/prompts/{name}/tags/{tag}")
    @needs(Permission.EDIT, in_any_project=True)
    async def move_tag(
        name: str, tag: Name, version: Annotated[int, Body(embed=True)], expected: Expected
    ) -> Definition:
        """Moves a tag to a version, as in `{"version": 3}`. Evaluators that follow it use that."""
        await editor.move_tag(name, tag, version, expected)
        return _entry_json(await editor.state(), EntryKey("prompt", "", name))

    @router.delete("/prompts/{name}/tags/{tag}", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.EDIT, in_any_project=True)
    async def delete_tag(name: str, tag: str, expected: Expected) -> None:
        """Removes a tag. That is refused while an evaluator follows it."""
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


def entry_routes(context: Context) -> APIRouter:
    """The routes that read and edit one entry. They are the same for every kind."""
    router = APIRouter(prefix="/v1")
    kinds: list[tuple[Kind, Any, str]] = [
        ("prompt", Definition, "Removes a prompt, unless an evaluator uses it."),
        ("evaluator", Definition, "Removes an evaluator, unless it is attached."),
        ("attachment", SavedAttachment, "Removes it. Its annotations, runs and versions stay."),
        ("alert", SavedAlert, "Removes an alert. If it is firing, it resolves."),
    ]
    for kind, model, on_removal in kinds:
        router.include_router(_routes_of_kind(context, kind, model, on_removal))
    return router


def _routes_of_kind(context: Context, kind: Kind, model: Any, on_removal: str) -> APIRouter:
    editor, in_project = context.editor, kind in ("attachment", "alert")
    router = APIRouter(prefix=f"{PROJECT if in_project else ''}/{kind}s", tags=[f"{kind.title()}s"])

    async def key_in_project(project: str, name: str) -> EntryKey:
        return EntryKey(kind, project, name)

    async def key_by_name(name: str) -> EntryKey:
        return EntryKey(kind, "", name)

    key_of, scope_of = (key_in_project, _project) if in_project else (key_by_name, _no_project)

    @router.get("/{name}", name=f"get_{kind}", response_model=model)
    @needs(Permission.READ, in_any_project=True)
    async def get(key: Annotated[EntryKey, Depends(key_of)]) -> Definition:
        """Returns the entry's newest version, with the keys that it has in a catalog."""
        return _entry_json(await editor.state(), key)

    @router.put("/{name}", name=f"put_{kind}", response_model=model)
    @needs(Permission.EDIT, in_any_project=True)
    async def put(
        key: Annotated[EntryKey, Depends(key_of)], fields: Fields, expected: Expected
    ) -> Definition:
        """Creates the entry or adds a version, unless its newest version is identical."""
        await editor.save(kind, _with_identity(key, fields), expected)
        return await get(key)

    if in_project:

        @router.patch("/{name}", name=f"patch_{kind}", response_model=model)
        @needs(Permission.EDIT, in_any_project=True)
        async def patch(
            key: Annotated[EntryKey, Depends(key_of)], fields: Fields, expected: Expected
        ) -> Definition:
            """Changes only the keys given, as in `{"enabled": false}`. Null restores a default."""
            await editor.change(key, _with_identity(key, fields), expected)
            return await get(key)

    @router.delete(
        "/{name}", name=f"delete_{kind}", description=on_removal, status_code=HTTPStatus.NO_CONTENT
    )
    @needs(Permission.EDIT, in_any_project=True)
    async def delete(key: Annotated[EntryKey, Depends(key_of)], expected: Expected) -> None:
        await editor.remove(key, expected)

    @router.get("/{name}/versions", name=f"list_{kind}_versions")
    @needs(Permission.READ, in_any_project=True)
    async def list_versions(key: Annotated[EntryKey, Depends(key_of)]) -> Listing[EntryVersion]:
        """Lists the entry's versions, newest first, each with its author."""
        history = await editor.versions(key)
        found = [EntryVersion(x.version, x.saved_at, x.definition, x.author) for x in history]
        return Listing(data=found)

    # Last, since its path would also take an attachment that is named `attachments`.
    @router.get("", name=f"list_{kind}s", response_model=Listing[model])
    @needs(Permission.READ, in_any_project=True)
    async def list_all(scope: Annotated[str, Depends(scope_of)]) -> Any:
        """Lists the entries of this kind, each at its newest version."""
        state = await editor.state()
        keys = (EntryKey(kind, scope, name) for name in state.names(kind, scope))
        return {"data": [_entry_json(state, key) for key in keys]}

    return router


async def _project(project: str) -> str:
    return project


async def _no_project() -> str:
    return ""


def _entry_json(state: CatalogState, key: EntryKey) -> Definition:
    fields = state.require(key) | {"version": state.version(key)}
    if key.kind == "prompt":
        fields["tag_versions"] = state.tags_of(key.name)
    if key.kind in ("prompt", "evaluator"):
        fields["used_by"] = [each.path for each in state.users_of(key)]
    return fields


def _with_identity(key: EntryKey, fields: Definition) -> Definition:
    """The body's keys, with the identity that the URL gives."""
    identity = {"name": key.name} | ({"project": key.scope} if key.scope else {})
    if any(fields.get(name, value) != value for name, value in identity.items()):
        names = " and ".join(reversed(identity))
        raise InvalidRequestError(f"the {names} in the body differ from the URL's")
    if key.name != key.name.strip():
        raise InvalidRequestError("name: must not begin or end with a space")
    given = {name: value for name, value in fields.items() if name not in _READ_ONLY}
    return given | identity
