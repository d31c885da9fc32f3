"""Which requests are turned away before any route sees them?

A route is guarded without doing anything: to read takes the role `read`, and all else `admin`.
"""

from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote, urlencode

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from spanjudge.access import AccessDeniedError, Keyring, Permission, bearer_of, require
from spanjudge.api.headers import with_security_headers
from spanjudge.api.sites import site_refusal
from spanjudge.config import Role, Topology
from spanjudge.sources.http import otlp_refusal
from spanjudge.store import DatabaseUnavailableError
from spanjudge.store.keys import AccessKey

MAX_BODY_BYTES = 4 * 2**20
LOGIN_COOKIE = "spanjudge_login"

_OTLP_PATH = "/v1/traces"
_PROBES = ("/healthz", "/readyz")
_ASSETS = "/static/"
_POSTS = {
    _OTLP_PATH: Permission.SEND_SPANS,
    "/v1/span_annotations": Permission.ANNOTATE,
    "/v1/trace_annotations": Permission.ANNOTATE,
    "/v1/session_annotations": Permission.ANNOTATE,
}


@dataclass(frozen=True)
class Viewer:
    """Who is asking. Routes and templates find it as `request.state.viewer`."""

    may_edit: bool
    key: AccessKey | None = None
    """None where no key is needed."""


class Guard:
    def __init__(self, app: ASGIApp, topology: Topology, keyring: Keyring) -> None:
        self._app = app
        self._topology = topology
        self._keyring = keyring
        self._needs_key = topology.needs_key(topology.http.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await WebSocketClose()(scope, receive, send)
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, path = Request(scope), scope["path"]
        request.state.viewer = Viewer(may_edit=not self._needs_key)
        if request.method in ("GET", "HEAD") and path in _PROBES:
            return await self._app(scope, receive, send)
        refusal = await self._refusal(request)
        if (request.method, path) != ("POST", _OTLP_PATH):  # It has a limit of its own.
            receive = _limited(receive)
            send = with_security_headers(
                send, is_https=self._topology.is_https, is_private=not path.startswith(_ASSETS)
            )
        return await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        method, path = request.method, request.scope["path"]
        permission = _permission_for(method, path)
        is_otlp = permission is Permission.SEND_SPANS
        if foreign := site_refusal(self._topology, method, request.headers, is_otlp=is_otlp):
            return _refuse(request, HTTPStatus.FORBIDDEN, foreign)
        if not self._needs_key or permission is None:
            return None
        try:
            key = require(await self._key_of(request), permission)
        except DatabaseUnavailableError:
            cause = "the database cannot be used just now; try again"
            return _refuse(request, HTTPStatus.SERVICE_UNAVAILABLE, cause, {"Retry-After": "2"})
        except AccessDeniedError as error:
            return self._answer_to(request, error)
        request.state.viewer = Viewer(key.role == "admin", key)
        return None

    async def _key_of(self, request: Request) -> AccessKey | None:
        # A proxy with a password of its own passes that on, beside our cookie.
        header = request.headers.get("authorization", "")
        if header and not header.lower().startswith("basic "):
            return await self._keyring.key_of(bearer_of(header))
        return await self._keyring.key_of_login(request.cookies.get(LOGIN_COOKIE, ""))

    def _answer_to(self, request: Request, error: AccessDeniedError) -> Response:
        if error.has_key:
            return _refuse(request, HTTPStatus.FORBIDDEN, str(error))
        wants_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
        if wants_page and Role.WEB in self._topology.roles:
            query = request.scope["query_string"].decode("latin-1")
            back = quote(request.scope["path"]) + (f"?{query}" if query else "")
            return RedirectResponse(f"/login?{urlencode({'next': back})}", HTTPStatus.SEE_OTHER)
        return _refuse(request, HTTPStatus.UNAUTHORIZED, str(error), {"WWW-Authenticate": "Bearer"})


def _permission_for(method: str, path: str) -> Permission | None:
    if path in ("/login", "/logout", "/arize_phoenix_version"):
        return None
    if method in ("GET", "HEAD"):
        return None if path.startswith(_ASSETS) else Permission.READ
    return _POSTS.get(path, Permission.EDIT) if method == "POST" else Permission.EDIT


def _refuse(
    request: Request, status: HTTPStatus, cause: str, headers: dict[str, str] | None = None
) -> Response:
    if (request.method, request.scope["path"]) != ("POST", _OTLP_PATH):
        return JSONResponse({"detail": cause}, status, headers)
    response = otlp_refusal(request, status, cause)
    response.headers.update(headers or {})
    return response


def _limited(receive: Receive) -> Receive:
    size = 0

    async def receive_within_limit() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            limit = f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB"
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, limit)
        return message

    return receive_within_limit
