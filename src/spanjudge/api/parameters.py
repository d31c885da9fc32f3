"""Parameters that routes share: names in paths, query strings, preconditions and the time zone.

Proxies may turn `%2F` back into a slash, and clients resolve `.` and `..` however they are encoded.
So a project's name or a session's id may also be written with `~2F`, `~2E` and `~7E`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, tzinfo
from http import HTTPStatus
from typing import Annotated, Any, get_args, get_origin
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo

from fastapi import Depends, Header, HTTPException, Path, Query, Request, params
from fastapi.dependencies.utils import get_flat_params
from starlette.convertors import CONVERTOR_TYPES, Convertor, register_url_convertor
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from spanjudge.config.validation import did_you_mean
from spanjudge.features.slices import Slice
from spanjudge.features.time_ranges import viewer_zone
from spanjudge.store.preconditions import Precondition

PROJECT = "/projects/{project:project}"
ATTACHMENT = PROJECT + "/attachments/{name}"
SESSION = PROJECT + "/sessions/{session_id:rest}"
USER = PROJECT + "/users/{user_id:text}"
EXPLANATION = PROJECT + "/explain/{target_id:rest}"

RowId = Annotated[int, Path(ge=0, lt=2**63)]
Names = Annotated[list[str] | None, Query()]

# Quotes may be left out, since they are easily lost in a shell.
_TAG = r'(\*|"[\w-]+"|[\w-]+)'
_TAGS = rf"^{_TAG}( *, *{_TAG})*$"
_IF_MATCH = "The version that this replaces. If another is stored, the answer is 412."
_IF_NONE_MATCH = "With `*`, the answer is 412 if it exists already."

ZONE_COOKIE = "spanjudge_zone"
"""Set by `web/static/zone.js`. A program sends none, and so has UTC."""


def escape_segment(text: str) -> str:
    """Any text as one segment of a path."""
    escaped = text.replace("~", "~7E").replace("/", "~2F")
    return quote(escaped.replace(".", "~2E") if text in (".", "..") else escaped, safe="")


class _EscapedText(Convertor[str]):
    def __init__(self, regex: str) -> None:
        self.regex = regex  # type: ignore[misc]

    def convert(self, value: str) -> str:
        return re.sub("~(2E|2F|7E)", lambda found: chr(int(found[1], 16)), value)

    def to_string(self, value: str) -> str:
        return escape_segment(value)


register_url_convertor("text", _EscapedText("[^/]+"))
register_url_convertor("rest", _EscapedText("(?s:.+)"))
# A name may hold bare slashes, but it ends where a route that takes the rest of the path begins.
register_url_convertor("project", _EscapedText("(?s:(?!/(?:sessions|explain)/).)+"))


def route_path(segments: Sequence[str]) -> str:
    """The path under `/v1` that has these segments, each written as its route will read it."""
    written = [quote(each, safe="") for each in segments]
    for template in (SESSION, USER, EXPLANATION):  # They have every converter of the API.
        parts = template.split("/")[1:]
        for index, (part, segment) in enumerate(zip(parts, segments, strict=False)):
            if converter := re.fullmatch(r"{\w+:(\w+)}", part):
                written[index] = CONVERTOR_TYPES[converter[1]].to_string(segment)
            elif part != segment:
                break
    return "/".join(written)


class KeepEncodedSlashes:
    """The server decodes `%2F` before routing, where it would pass for the end of a segment."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith("/v1/projects/"):
            scope = {**scope, "path": unquote(re.sub(b"%2[Ff]", b"~2F", scope["raw_path"]))}
        await self._app(scope, receive, send)


async def refuse_unknown_parameters(request: Request) -> None:
    """Answers 422, since ignoring a misspelt filter would return more than was asked for."""
    if not request.scope["query_string"]:
        return
    known = {
        field.alias: field.field_info.annotation
        for field in get_flat_params(request.scope["route"].dependant)
        if not isinstance(field.field_info, params.Path | params.Header | params.Cookie)
    }
    problems = []
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            hint = did_you_mean(name[:100], known) if known else "this route takes none"
            problems.append(f"{name[:100]}: unknown parameter; {hint}")
        elif count > 1 and not _takes_a_list(known[name]):
            problems.append(f"{name}: may be given only once")
    if problems:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, "\n".join(problems[:10]))


def _takes_a_list(annotation: Any) -> bool:
    is_list = annotation is Slice or get_origin(annotation) in (list, set, tuple)
    return is_list or any(map(_takes_a_list, get_args(annotation)))


async def _precondition(
    if_match: Annotated[str | None, Header(pattern=_TAGS, description=_IF_MATCH)] = None,
    if_none_match: Annotated[str | None, Header(pattern=_TAGS, description=_IF_NONE_MATCH)] = None,
) -> Precondition:
    return Precondition(_tags_of(if_match) or None, _tags_of(if_none_match))


def _tags_of(header: str | None) -> frozenset[str]:
    return frozenset(each.strip(' "') for each in header.split(",")) if header else frozenset()


Expected = Annotated[Precondition, Depends(_precondition)]


class ReadViewerZone:
    """Middleware that reads a browser's requests in the time zone in which its pages show times."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        token = viewer_zone.set(_zone_named(HTTPConnection(scope).cookies.get(ZONE_COOKIE)))
        try:
            return await self._app(scope, receive, send)
        finally:
            viewer_zone.reset(token)


def _zone_named(name: str | None) -> tzinfo:
    """UTC if the name is unknown. Pages name the zone that they used."""
    with suppress(KeyError, OSError, ValueError, TypeError):
        if name:
            return ZoneInfo(name)
    return UTC
