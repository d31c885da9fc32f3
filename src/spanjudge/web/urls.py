"""The addresses of pages and of API routes, with any text as one of their segments."""

import re
from urllib.parse import urlencode

from fastapi import Request

from spanjudge.api.parameters import escape_segment, route_path

PROJECT = "/projects/{project:text}"


def page_url(*parts: object, **query: object) -> str:
    """As in `page_url("projects", name, "traces", label="rude")`. Empty values are left out."""
    return "/" + "/".join(escape_segment(str(part)) for part in parts) + _query(query)


def target_url(
    project: str, trace_id: str | None, span_id: str | None = None, session_id: str | None = None
) -> str:
    """The page of a span within its trace, or of a trace, or else of a session."""
    if trace_id is None:
        return page_url("projects", project, "sessions", session_id)
    return page_url("projects", project, "traces", trace_id, span=span_id)


def api_url(*parts: object, **query: object) -> str:
    """As `page_url`, for a route under `/v1`."""
    return f"/v1/{route_path([str(part) for part in parts])}{_query(query)}"


def with_escaped_slashes(request: Request) -> str | None:
    """The correct address of a page that was requested with `%2F` in a name, if it was."""
    path, count = re.subn("%2[Ff]", "~2F", request.scope["raw_path"].decode("latin-1"))
    if not count or not path.startswith("/projects/"):
        return None
    query: str = request.scope["query_string"].decode("latin-1")
    return f"{path}?{query}" if query else path


def _query(values: dict[str, object]) -> str:
    given = {name: value for name, value in values.items() if value not in (None, "")}
    return f"?{urlencode(given, doseq=True)}" if given else ""
