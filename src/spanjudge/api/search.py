"""Routes that search, read and export stored traces and sessions."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from spanjudge.access import Permission, needs
from spanjudge.api.downloads import ColumnChoice, download
from spanjudge.api.paging import DEFAULT_LIMIT, Listing
from spanjudge.api.parameters import PROJECT, SESSION, USER
from spanjudge.features.search.export_formats import ExportFormat
from spanjudge.features.search.payload_json import stored_json
from spanjudge.features.search.search import (
    CURSOR,
    Search,
    SearchCount,
    SearchCriteria,
    SearchPage,
)
from spanjudge.features.search.summaries import MAX_TEXT
from spanjudge.features.search.target_export import export_targets
from spanjudge.features.search.targets import IdMatch, read_stored, search_by_id
from spanjudge.features.users.profile import UserProfile, read_user
from spanjudge.runtime.context import Context
from spanjudge.selection import FilterError
from spanjudge.store.features.search import TraceOrSession


class CriteriaWithCursor(SearchCriteria):
    cursor: Annotated[str, Field(pattern=CURSOR)] = ""


class PagedCriteria(CriteriaWithCursor):
    limit: Annotated[int, Field(ge=1, le=1000)] = DEFAULT_LIMIT


class TargetExportQuery(ColumnChoice, SearchCriteria):
    pass


def search_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Traces and sessions"])

    def search(
        project: str, kind: TraceOrSession, criteria: SearchCriteria, max_text: int
    ) -> Search:
        with _refusing_a_bad_filter():
            return Search(context, project, kind, criteria, max_text)

    async def read(project: str, kind: TraceOrSession, target_id: str) -> Response:
        stored = await read_stored(context, project, kind, target_id)
        return StreamingResponse(stored_json(context, stored), media_type="application/json")

    def add_list_routes(kind: TraceOrSession) -> None:
        @router.get(f"{PROJECT}/{kind}s", name=f"search_{kind}s")
        @needs(Permission.READ)
        async def search_page(project: str, query: Annotated[PagedCriteria, Query()]) -> SearchPage:
            """Searches a bounded range of the traffic, newest first.

            The reply has `scanned` and `reached`, and cuts `input` and `output` at 1,000
            characters. A page may be short or empty and still have a `next_cursor`.
            """
            return await search(project, kind, query, MAX_TEXT).page(query.cursor, query.limit)

        @router.get(f"{PROJECT}/{kind}s.count", name=f"count_{kind}s")
        @needs(Permission.READ)
        async def count(project: str, query: Annotated[CriteriaWithCursor, Query()]) -> SearchCount:
            """Returns the `total` that the same search finds in a bounded range of the traffic.

            While there is a `next_cursor`, ask again with it and add the totals.
            """
            return await search(project, kind, query, 0).count(query.cursor)

        @router.get(f"{PROJECT}/{kind}s.{{extension}}", name=f"export_{kind}s")
        @needs(Permission.READ)
        async def export(
            project: str, extension: ExportFormat, query: Annotated[TargetExportQuery, Query()]
        ) -> StreamingResponse:
            """Downloads all that the same search finds, as CSV or JSON Lines.

            A row has the search's fields, with the whole `input` and `output`. It also has `model`,
            `service`, `environment`, `end_time`, `token_count_prompt`, `token_count_completion`,
            `tools`, `tool_call_count`, `metadata.KEY` for each of the project's `metadata_keys`,
            and `cut`, which is set if only some spans were read. Only if `columns` names them, it
            has `conversation`, `transcript`, `context`, `tool_calls` and `metadata`. Once spans
            have expired, the columns that need them are empty.

            In CSV, `annotations` becomes `NAME.label`, `NAME.score` and `NAME.explanation`, with
            people's apart, as in `NAME (human).score`. `columns` can name these in either format.
            Several annotations of one name make a list in JSON Lines. In CSV they take a line each
            of one cell, with a dash for a missing value. Other lists and objects are JSON in their
            cells, and the file begins with a byte order mark.

            An export is no snapshot: each row is as it was when it was read.
            """
            chunks = export_targets(context, project, kind, query, extension, query.columns)
            with _refusing_a_bad_filter():
                return await download(f"{kind}s", extension, chunks)

    add_list_routes("trace")
    add_list_routes("session")

    @router.get(SESSION)
    @needs(Permission.READ)
    async def get_session(project: str, session_id: str) -> Response:
        """Streams a session with its annotations and `payload`, which is null once spans expire."""
        return await read(project, "session", session_id)

    @router.get(PROJECT + "/traces/{trace_id}")
    @needs(Permission.READ)
    async def get_trace(project: str, trace_id: str) -> Response:
        """Streams a trace with its annotations and `payload`, which is null once spans expire."""
        return await read(project, "trace", trace_id)

    @router.get(USER)
    @needs(Permission.READ)
    async def get_user(project: str, user_id: str) -> UserProfile:
        """Returns one user's totals, and their scores beside those of all users.

        For their traces, search with `user`.
        """
        return await read_user(context, project, user_id)

    @router.get("/search")
    @needs(Permission.READ, in_any_project=True)
    async def find_by_id(q: str) -> Listing[IdMatch]:
        """Lists the spans, traces, sessions and users with the id `q`, in the caller's projects."""
        return Listing(data=await search_by_id(context.database, q))

    return router


@contextmanager
def _refusing_a_bad_filter() -> Iterator[None]:
    try:
        yield
    except FilterError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, f"filter: {error}") from None
