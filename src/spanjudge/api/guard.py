"""The middleware that protects every route: it refuses other sites and callers without the right
key, limits the body's size, and adds security headers.

A new route needs no setup: GET and HEAD take the role `read`, and all other methods `admin`.
"""

from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote, urlencode

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from spanjudge.access import AccessDeniedError, Keyring, Permission, bearer_of, require
from spanjudge.config import Role, Topology
from spanjudge.config.topology import is_loopback
from spanjudge.sources.http import otlp_refusal
from spanjudge.store import DatabaseUnavailableError
from spanjudge.store.keys import AccessKey

MAX_BODY_BYTES = 4 * 2**20
LOGIN_COOKIE = "spanjudge_login"

_OTLP_PATHS = ("/v1/traces", "/v1/logs")
_PROBES = ("/healthz", "/readyz")
_ASSETS = "/static/"
_POST_PERMISSIONS = {
    **dict.fromkeys(_OTLP_PATHS, Permission.SEND_SPANS),
    "/v1/span_annotations": Permission.ANNOTATE,
    "/v1/trace_annotations": Permission.ANNOTATE,
    "/v1/session_annotations": Permission.ANNOTATE,
}

_SET_BY_PROXIES = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_PROXY_HINT = "behind a proxy, set public_url in the topology"

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_SECURITY_HEADERS = {
    "content-security-policy": _CONTENT_SECURITY_POLICY,
    "cross-origin-resource-policy": "same-origin",
    "permissions-policy": "camera=(), geolocation=(), microphone=()",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
# Browsers heed these only over HTTPS, and log an error for the first otherwise.
_HTTPS_HEADERS = {
    "cross-origin-opener-policy": "same-origin",
    "strict-transport-security": "max-age=31536000",
}


@dataclass(frozen=True)
class Viewer:
    """The caller. Routes and templates find it as `request.state.viewer`."""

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
        if not _is_otlp(request):  # OTLP has its own size limit.
            receive = _with_body_limit(receive)
            send = _with_security_headers(
                send, is_https=self._topology.is_https, is_private=not path.startswith(_ASSETS)
            )
        return await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        method, path = request.method, request.scope["path"]
        permission = _permission_for(method, path)
        is_otlp = permission is Permission.SEND_SPANS
        if foreign := _site_refusal(self._topology, method, request.headers, is_otlp=is_otlp):
            return _refuse(request, HTTPStatus.FORBIDDEN, foreign)
        if not self._needs_key or permission is None:
            return None
        try:
            key = require(await self._key_of(request), permission)
        except DatabaseUnavailableError:
            cause = "the database cannot be used just now; try again"
            return _refuse(request, HTTPStatus.SERVICE_UNAVAILABLE, cause, {"Retry-After": "2"})
        except AccessDeniedError as error:
            return self._denial_response(request, error)
        request.state.viewer = Viewer(key.role == "admin", key)
        return None

    async def _key_of(self, request: Request) -> AccessKey | None:
        # A proxy with a password of its own passes that on, beside our cookie.
        header = request.headers.get("authorization", "")
        if header and not header.lower().startswith("basic "):
            return await self._keyring.key_of(bearer_of(header))
        return await self._keyring.key_of_login(request.cookies.get(LOGIN_COOKIE, ""))

    def _denial_response(self, request: Request, error: AccessDeniedError) -> Response:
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
    return _POST_PERMISSIONS.get(path, Permission.EDIT) if method == "POST" else Permission.EDIT


def _site_refusal(
    topology: Topology, method: str, headers: Headers, *, is_otlp: bool
) -> str | None:
    """The reason to refuse a request from another site's page, or to a name that is not ours."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    public_url = topology.public_url
    is_foreign = origin not in (None, public_url, f"http://{host}", f"https://{host}")
    if is_foreign or _is_embedded_elsewhere(method, headers):
        return f"requests from another site's pages are refused; {_PROXY_HINT}"
    if is_otlp and origin is None:
        return None  # Not a browser. An exporter in a container uses another name for us.
    if not is_loopback(topology.http.host):
        return None  # A public server has many names, and needs a key under each.
    is_public = public_url and _without_port(host) == _without_port(public_url.partition("://")[2])
    if not is_public and not is_loopback(_without_port(host)):
        return (
            f"spanjudge listens on loopback, so address it as localhost or 127.0.0.1; {_PROXY_HINT}"
        )
    if not public_url and any(name in headers for name in _SET_BY_PROXIES):
        return f"with no login, spanjudge answers only this machine; {_PROXY_HINT}"
    return None


def _is_embedded_elsewhere(method: str, headers: Headers) -> bool:
    """An image or a script has no Origin. A link that someone follows is allowed."""
    is_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link


def _without_port(host: str) -> str:
    return host if host.endswith("]") else host.rsplit(":", 1)[0]


def _is_otlp(request: Request) -> bool:
    return request.method == "POST" and request.scope["path"] in _OTLP_PATHS


def _refuse(
    request: Request, status: HTTPStatus, cause: str, headers: dict[str, str] | None = None
) -> Response:
    if not _is_otlp(request):
        return JSONResponse({"detail": cause}, status, headers)
    response = otlp_refusal(request, status, cause)
    response.headers.update(headers or {})
    return response


def _with_body_limit(receive: Receive) -> Receive:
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


def _with_security_headers(send: Send, *, is_https: bool, is_private: bool) -> Send:
    added = _SECURITY_HEADERS | (_HTTPS_HEADERS if is_https else {})
    if is_private:
        added["cache-control"] = "no-store"

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in added.items():
                headers.setdefault(name, value)
        await send(message)

    return send_with_headers
