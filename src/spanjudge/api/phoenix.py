"""What Arize Phoenix's client calls, besides the routes that take annotations."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse

from spanjudge.api.annotations import SpanId
from spanjudge.api.paging import Page
from spanjudge.api.parameters import PROJECT, Names
from spanjudge.runtime.context import Context
from spanjudge.store.engine import annotations
from spanjudge.store.engine.annotations import Annotation, Position

_OLDEST_WITH_OUR_ROUTES = "12.0.0"
_MOST_SPANS = 100


def phoenix_routes(context: Context) -> APIRouter:
    router = APIRouter(tags=["Annotations"])

    @router.get("/arize_phoenix_version", response_class=PlainTextResponse)
    async def phoenix_version() -> str:
        """The client asks before it annotates a session, and refuses if it is older than this."""
        return _OLDEST_WITH_OUR_ROUTES

    @router.get(f"/v1{PROJECT}/span_annotations")
    async def list_span_annotations(
        project: str,
        span_ids: Annotated[list[SpanId], Query(max_length=_MOST_SPANS)],
        include_annotation_names: Names = None,
        exclude_annotation_names: Names = None,
    ) -> Page[dict[str, Any]]:
        """In Phoenix's shape, newest first, and all on one page."""
        async with context.database.read() as tx:
            found = await annotations.of_spans(tx, project, span_ids)
        wanted = (
            each
            for each in sorted(found, key=Position.of, reverse=True)
            if each.name in (include_annotation_names or [each.name])
            and each.name not in (exclude_annotation_names or ())
        )
        return Page(data=list(map(_in_their_shape, wanted)), next_cursor=None)

    return router


def _in_their_shape(annotation: Annotation) -> dict[str, Any]:
    def picked(names: str) -> dict[str, Any]:
        return {name: getattr(annotation, name) for name in names.split()}

    own = picked("id span_id name annotator_kind identifier metadata created_at updated_at")
    return own | {"result": picked("label score explanation"), "source": "API", "user_id": None}
