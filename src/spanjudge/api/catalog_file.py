"""Routes that give and take the whole catalog as the YAML of `export` and `apply`.

A caller's own YAML library would read some values, such as `no` and `1.10`, in another way.
"""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from spanjudge.access import Permission, needs
from spanjudge.api.catalog import AppliedCatalog, PrunedProjects
from spanjudge.catalog import Catalog, InvalidCatalogError, dump_catalog
from spanjudge.catalog.models.catalog import is_in_alert_where
from spanjudge.config import ConfigError, YamlDocument
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError


def catalog_file_routes(context: Context) -> APIRouter:
    router, editor = APIRouter(prefix="/v1/catalog.yaml", tags=["Catalog"]), context.editor

    @router.get("")
    @needs(Permission.READ, in_any_project=True)
    async def get_catalog_file() -> Response:
        """Returns the catalog as the YAML that `spanjudge export` writes."""
        text = await asyncio.to_thread(dump_catalog, (await editor.state()).as_catalog())
        return Response(text, media_type="application/yaml; charset=utf-8")

    @router.post("")
    @needs(Permission.EDIT, in_any_project=True)
    async def post_catalog_file(
        request: Request,
        projects: PrunedProjects,
        prune: bool = False,
        dry_run: bool = False,
        file: Annotated[str, Query(max_length=1000)] = "catalog.yaml",
    ) -> AppliedCatalog:
        """Applies the YAML in the body, with the parameters of `POST /v1/catalog`.

        Errors and warnings name `file` and a line.
        """
        document, catalog = await asyncio.to_thread(_parse, file, await request.body())
        try:
            applied = await editor.apply(catalog, prune=prune, projects=projects, dry_run=dry_run)
        except InvalidCatalogError as error:
            raise InvalidRequestError(str(document.error_for(error.problems))) from None
        warnings = list(map(document.describe, applied.warnings))
        return AppliedCatalog(changes=applied.changes, warnings=warnings, notes=applied.notes)

    return router


def _parse(name: str, content: bytes) -> tuple[YamlDocument, Catalog]:
    try:
        document = YamlDocument.parse(name, content, is_in_alert_where)
        return document, document.validate(Catalog)
    except ConfigError as error:
        raise InvalidRequestError(str(error)) from None
