"""Routes that read and edit one entry of the catalog. They are the same for every kind."""

from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, HTTPException
from pydantic import BaseModel

from spanjudge.api.paging import Listing
from spanjudge.api.parameters import PROJECT, Expected
from spanjudge.catalog import CatalogState
from spanjudge.catalog.models import AlertSpec, AttachmentSpec
from spanjudge.runtime.context import Context
from spanjudge.store.catalog import Definition, EntryKey, Kind

Fields = Annotated[Definition, Body(description="The entry's keys, as in a catalog.")]

# A GET returns these keys. A write ignores them, so that what was read can be sent back.
_READ_ONLY = ("version", "used_by", "tag_versions")


class SavedAttachment(AttachmentSpec):
    version: int


class SavedAlert(AlertSpec):
    version: int


class EntryVersion(BaseModel):
    version: int
    created_at: datetime
    definition: Definition | None
    """Null for the version that removed it."""


def entry_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1")
    kinds: list[tuple[Kind, Any, str]] = [
        ("prompt", Definition, "Refused while an evaluator uses it."),
        ("evaluator", Definition, "Refused while it is attached."),
        ("attachment", SavedAttachment, "Its annotations, runs and versions stay."),
        ("alert", SavedAlert, "If the alert is firing, it resolves."),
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
    async def get(key: Annotated[EntryKey, Depends(key_of)]) -> Definition:
        """Returns the entry's newest version."""
        return entry_json(await editor.state(), key)

    @router.put("/{name}", name=f"put_{kind}", response_model=model)
    async def put(
        key: Annotated[EntryKey, Depends(key_of)], fields: Fields, expected: Expected
    ) -> Definition:
        """Creates the entry or adds a version, unless its newest version is identical."""
        await editor.save(kind, _with_identity(key, fields), expected)
        return await get(key)

    if in_project:

        @router.patch("/{name}", name=f"patch_{kind}", response_model=model)
        async def patch(
            key: Annotated[EntryKey, Depends(key_of)], fields: Fields, expected: Expected
        ) -> Definition:
            """Changes only the keys given, as in `{"enabled": false}`. Null restores a default."""
            await editor.change(key, _with_identity(key, fields), expected)
            return await get(key)

    @router.delete(
        "/{name}", name=f"delete_{kind}", description=on_removal, status_code=HTTPStatus.NO_CONTENT
    )
    async def delete(key: Annotated[EntryKey, Depends(key_of)], expected: Expected) -> None:
        await editor.remove(key, expected)

    @router.get("/{name}/versions", name=f"list_{kind}_versions")
    async def list_versions(key: Annotated[EntryKey, Depends(key_of)]) -> Listing[EntryVersion]:
        history = await editor.versions(key)
        return Listing(
            data=[
                EntryVersion(version=x.version, created_at=x.saved_at, definition=x.definition)
                for x in history
            ]
        )

    # Last, since its path would also take an attachment that is named `attachments`.
    @router.get("", name=f"list_{kind}s", response_model=Listing[model])
    async def list_all(scope: Annotated[str, Depends(scope_of)]) -> Any:
        state = await editor.state()
        return {
            "data": [entry_json(state, EntryKey(kind, scope, x)) for x in state.names(kind, scope)]
        }

    return router


async def _project(project: str) -> str:
    return project


async def _no_project() -> str:
    return ""


def entry_json(state: CatalogState, key: EntryKey) -> Definition:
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
        detail = f"the {' and '.join(reversed(identity))} in the body differ from the URL's"
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, detail)
    if key.name != key.name.strip():
        detail = "name: must not begin or end with a space"
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, detail)
    given = {name: value for name, value in fields.items() if name not in _READ_ONLY}
    return given | identity
