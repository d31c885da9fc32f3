"""Routes that Arize Phoenix's client reads. Those that it posts to are in `annotations.py`."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse

from spanjudge.api.paging import Page
from spanjudge.api.parameters import PROJECT, Names
from spanjudge.features.search.annotations import SpanId, span_annotations
from spanjudge.runtime.context import Context
from spanjudge.store.engine.annotations import Annotation

_COMPATIBLE_VERSION = "12.0.0"
"""The oldest version of Phoenix that has all of these routes."""
_MAX_SPANS = 100


def phoenix_routes(context: Context) -> APIRouter:
    router = APIRouter(tags=["Annotations"])

    @router.get("/arize_phoenix_version", response_class=PlainTextResponse)
    async def phoenix_version() -> str:
        """Phoenix's client checks the server's version before it annotates a session."""
        return _COMPATIBLE_VERSION

    @router.get(f"/v1{PROJECT}/span_annotations")
    async def list_span_annotations(
        project: str,
        span_ids: Annotated[list[SpanId], Query(max_length=_MAX_SPANS)],
        include_annotation_names: Names = None,
        exclude_annotation_names: Names = None,
    ) -> Page[dict[str, Any]]:
        """In Phoenix's shape, newest first, and all on one page."""
        wanted = (
            each
            for each in await span_annotations(context.database, project, span_ids)
            if each.name in (include_annotation_names or [each.name])
            and each.name not in (exclude_annotation_names or ())
        )
        return Page(data=list(map(_in_phoenix_shape, wanted)), next_cursor=None)

    return router


def _in_phoenix_shape(annotation: Annotation) -> dict[str, Any]:
    def picked(names: str) -> dict[str, Any]:
        return {name: getattr(annotation, name) for name in names.split()}

    own = picked("id span_id name annotator_kind identifier metadata created_at updated_at")
    return own | {"result": picked("label score explanation"), "source": "API", "user_id": None}
