"""Reads a browser's requests in the time zone in which its pages show times."""

from contextlib import suppress
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from spanjudge.features.time_ranges import viewer_zone

ZONE_COOKIE = "spanjudge_zone"
"""Set by `web/static/zone.js`. A program sends none, and so has UTC."""


class ViewerZoneMiddleware:
    """Reads a browser's requests in the time zone in which its pages show times."""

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
