"""Routes that search, read and export stored traces and sessions."""

from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from spanjudge.api.paging import DEFAULT_LIMIT, Listing
from spanjudge.api.parameters import PROJECT
from spanjudge.features.search.criteria import Criteria
from spanjudge.features.search.exports import as_csv, as_json_lines
from spanjudge.features.search.reading import IdMatch, look_up, read_stored, stored_json
from spanjudge.features.search.search import CURSOR, MAX_TEXT, Count, Results, Search
from spanjudge.runtime.context import Context
from spanjudge.selection import FilterError
from spanjudge.store.features.search import Whole

_FORMATS = {"csv": (as_csv, "text/csv"), "jsonl": (as_json_lines, "application/jsonl")}


class ResumedCriteria(Criteria):
    cursor: Annotated[str, Field(pattern=CURSOR)] = ""


class PagedCriteria(ResumedCriteria):
    limit: Annotated[int, Field(ge=1, le=1000)] = DEFAULT_LIMIT


def browsing_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Traces and sessions"])

    def search(project: str, kind: Whole, criteria: Criteria, max_text: int | None) -> Search:
        try:
            return Search(context, project, kind, criteria, max_text)
        except FilterError as error:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, f"filter: {error}") from None

    async def read(project: str, kind: Whole, own_id: str) -> Response:
        stored = await read_stored(context, project, kind, own_id)
        return StreamingResponse(stored_json(context, stored), media_type="application/json")

    def add_lists(kind: Whole) -> None:
        @router.get(f"{PROJECT}/{kind}s", name=f"search_{kind}s")
        async def search_page(project: str, asked: Annotated[PagedCriteria, Query()]) -> Results:
            """Goes through a bounded stretch of traffic, and says how far it got."""
            return await search(project, kind, asked, MAX_TEXT).page(asked.cursor, asked.limit)

        @router.get(f"{PROJECT}/{kind}s.count", name=f"count_{kind}s")
        async def count(project: str, asked: Annotated[ResumedCriteria, Query()]) -> Count:
            """How many the same search finds, in a bounded stretch of traffic."""
            return await search(project, kind, asked, 0).count(asked.cursor)

        @router.get(f"{PROJECT}/{kind}s.{{extension}}", name=f"export_{kind}s")
        async def export(
            project: str, extension: Literal["csv", "jsonl"], asked: Annotated[Criteria, Query()]
        ) -> StreamingResponse:
            """All that match, with their whole input and output."""
            write, media_type = _FORMATS[extension]
            headers = {"Content-Disposition": f'attachment; filename="{kind}s.{extension}"'}
            lines = write(search(project, kind, asked, None))
            return StreamingResponse(lines, headers=headers, media_type=media_type)

    add_lists("trace")
    add_lists("session")

    @router.get(PROJECT + "/sessions/{session_id:rest}")
    async def get_session(project: str, session_id: str) -> Response:
        """As in the list, with the whole `payload`, which is null once its spans have expired."""
        return await read(project, "session", session_id)

    @router.get(PROJECT + "/traces/{trace_id}")
    async def get_trace(project: str, trace_id: str) -> Response:
        """As in the list, with the whole `payload`, which is null once its spans have expired."""
        return await read(project, "trace", trace_id)

    @router.get("/search")
    async def find_by_id(q: str) -> Listing[IdMatch]:
        """The spans, traces and sessions that have this id, in any project."""
        return Listing(data=await look_up(context, q))

    return router
