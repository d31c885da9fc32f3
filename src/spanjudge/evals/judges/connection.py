"""A provider's address and credentials, and the HTTP client that calls it."""

import asyncio
import json
import os
import re
from base64 import b64encode
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from spanjudge.evals.errors import OutageError
from spanjudge.evals.judges.chat import RequestFormat
from spanjudge.evals.judges.credential_scrubbing import Redactor
from spanjudge.evals.judges.provider_errors import ProviderResponse

ProviderKind = Literal["openai", "azure", "anthropic", "google", "compatible"]

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_CONNECT_TIMEOUT = 10.0


class _KindDefaults(NamedTuple):
    url: str | None
    url_variable: str | None
    key_variables: tuple[str, ...]


PROVIDER_KINDS: Mapping[str, _KindDefaults] = {
    "openai": _KindDefaults("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "azure": _KindDefaults(None, "AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY",)),
    "anthropic": _KindDefaults(
        "https://api.anthropic.com/v1", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",)
    ),
    "google": _KindDefaults(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        None,
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "compatible": _KindDefaults(None, None, ()),
}

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")


class ProviderEndpoint:
    """A provider's resolved settings. A ValueError quotes none of them, as they may be secret."""

    def __init__(
        self,
        kind: str,
        base_url: str | None,
        api_key: str | None,
        api_version: str | None,
        headers: Mapping[str, str],
    ) -> None:
        if kind not in PROVIDER_KINDS:
            raise ValueError(f"the kind of provider must be one of {', '.join(PROVIDER_KINDS)}")
        defaults = PROVIDER_KINDS[kind]
        default_url = os.environ.get(defaults.url_variable or "", "").strip() or defaults.url or ""
        if not (base_url or default_url):
            raise ValueError(f"a provider of kind {kind!r} needs a base_url")
        try:
            address = _parse_address(kind, base_url or default_url, api_version)
        except ValueError as error:
            setting = "base_url" if base_url else defaults.url_variable
            raise ValueError(f"{setting} {error}") from None
        self.kind = kind
        self.url = address.url
        """The URL holds no credentials, so it may be shown."""
        self.api_version = address.api_version
        self.key_variables = defaults.key_variables
        self.is_default = not base_url or _is_same_address(kind, default_url, address)
        """Whether this is the address that the environment's keys were meant for."""
        if api_key is None and self.is_default:
            api_key = next(filter(None, map(os.environ.get, self.key_variables)), None)

        api_key = (api_key or "").strip()
        sent = _key_headers(kind, api_key) if api_key else {}
        secrets = [api_key, *address.credentials, *map(unquote, address.credentials)]
        if any(address.credentials):
            pair = ":".join(map(unquote, address.credentials))
            sent["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        given = {name.lower(): value.strip() for name, value in headers.items()}
        for value in [sent.get("authorization", ""), *given.values()]:
            secrets += [value, value.partition(" ")[2]]
        self.headers = sent | given
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                problem = "the key or a header holds a character that HTTP does not allow there"
                raise ValueError(problem)
        self.redactor = Redactor(filter(None, secrets))

    @property
    def lacks_key(self) -> bool:
        """Whether a needed key is missing. Only the vendors' own URLs are known to need one."""
        return self.url == PROVIDER_KINDS[self.kind].url and "authorization" not in self.headers

    @property
    def first_format(self) -> RequestFormat:
        # Anthropic accepts a response schema, and ignores it. A server that does not know
        # `max_completion_tokens` may ignore that too, while one that needs it says so.
        is_openai = self.kind == "azure" or self.url == PROVIDER_KINDS["openai"].url
        return RequestFormat(
            "tool" if self.kind == "anthropic" else "schema",
            "max_completion_tokens" if is_openai else "max_tokens",
        )

    def path(self, model: str, operation: str) -> str:
        if self.kind == "azure" and self.api_version:
            return f"/deployments/{quote(model, safe='')}/{operation}"
        return f"/{operation}"


class _Address(NamedTuple):
    url: str
    api_version: str | None
    credentials: tuple[str, str]


def _parse_address(kind: str, url: str, api_version: str | None) -> _Address:
    """Normalize a base URL. The full URL of a request, as consoles show it, is accepted too."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"\S+", url.strip()) or "@" in parts.path + parts.fragment:
        raise ValueError("must look like https://host/v1, with signs in a password percent-encoded")
    query = parse_qs(parts.query)
    api_version = api_version or query.get("api-version", [None])[0]
    if query.keys() - {"api-version"}:
        raise ValueError("must have no query, as URLs get logged; use api_key or headers")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    if kind == "azure":
        api_version = None if api_version == "v1" else api_version
        path = re.sub(r"/openai(/v1|/deployments/[^/]+)?$", "", path)
        path += "/openai" if api_version else "/openai/v1"
    elif kind == "anthropic":
        path = path.removesuffix("/v1") + "/v1"
    host = parts.netloc.rpartition("@")[2].lower()
    credentials = (parts.username or "", parts.password or "")
    return _Address(f"{parts.scheme}://{host}{path}", api_version, credentials)


def _is_same_address(kind: str, url: str, address: _Address) -> bool:
    try:
        return _parse_address(kind, url, address.api_version).url == address.url
    except ValueError:
        return False


def _key_headers(kind: str, api_key: str) -> dict[str, str]:
    if kind == "azure":
        return {"api-key": api_key}
    headers = {"authorization": f"Bearer {api_key}"}
    if kind == "anthropic":  # Its list of models is part of its own API, which takes these.
        headers |= {"x-api-key": api_key, "anthropic-version": "2023-06-01"}
    return headers


class ProviderConnection:
    """Sends requests through the `openai` SDK, with its retries off.

    Sockets belong to an event loop, so each loop that calls gets its own client.
    """

    def __init__(self, name: str, endpoint: ProviderEndpoint, timeout: float) -> None:
        self._name = name
        self._endpoint = endpoint
        self._timeout = timeout
        self._clients: dict[asyncio.AbstractEventLoop, asyncio.Future[AsyncOpenAI]] = {}

    async def open(self) -> "AsyncOpenAI":
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients = {old: c for old, c in self._clients.items() if not old.is_closed()}
            # Importing the SDK takes a second, which must not block the loop.
            self._clients[loop] = loop.run_in_executor(None, self._new_client)
        return await asyncio.shield(self._clients[loop])

    async def request(
        self, path: str, body: Mapping[str, Any] | None, headers: Mapping[str, str]
    ) -> ProviderResponse:
        """Send a POST, or a GET if there is no body. Raises OutageError if nothing answers."""
        client = await self.open()
        import openai

        no_key = {} if "authorization" in self._endpoint.headers else {"Authorization": openai.omit}
        options: openai.RequestOptions = {"headers": {**headers, **no_key}}
        url = self._endpoint.url + path  # The SDK would parse three addresses to join these.
        try:
            async with asyncio.timeout(self._timeout):
                if body is None:
                    answer = await client.get(url, cast_to=bytes, options=options)
                else:
                    content = json.dumps(body, ensure_ascii=False).encode()
                    answer = await client.post(url, cast_to=bytes, content=content, options=options)
                return ProviderResponse(200, {}, answer.decode(errors="replace"))
        except openai.APIStatusError as error:
            return ProviderResponse(error.status_code, error.response.headers, error.response.text)
        except TimeoutError:
            problem, was_sent = f"did not answer in {self._timeout:g} s", True
        except openai.APIConnectionError as error:
            problem, was_sent = _describe_failure(error)
        # Raised out here, so that it carries no trace of the SDK's error, which holds the request.
        outage = OutageError(f"provider {self._name!r} {self._endpoint.redactor.redact(problem)}")
        outage.may_be_billed = outage.may_be_caused_by_input = was_sent
        raise outage

    async def aclose(self) -> None:
        clients, self._clients = self._clients, {}
        for loop, client in clients.items():
            if loop is asyncio.get_running_loop():
                await _close(client)
            elif loop.is_running():
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_close(client), loop))

    def _new_client(self) -> "AsyncOpenAI":
        import openai

        endpoint = self._endpoint
        is_openai = endpoint.kind == "openai" and endpoint.is_default

        class Client(openai.AsyncOpenAI):
            @property
            def default_headers(self) -> dict[str, Any]:
                # The SDK's headers come partly from OPENAI_* variables, which only OpenAI may see.
                types = {"accept": "application/json", "content-type": "application/json"}
                usual = super().default_headers if is_openai else {"user-agent": self.user_agent}
                lowered = {name.lower(): value for name, value in usual.items()}
                return {**lowered, **types, **endpoint.headers}

            @property
            def auth_headers(self) -> dict[str, str]:
                return {}

        return Client(
            api_key="unused",
            base_url=endpoint.url,
            default_query={"api-version": endpoint.api_version} if endpoint.api_version else None,
            max_retries=0,
            timeout=openai.Timeout(None, connect=min(_CONNECT_TIMEOUT, self._timeout * 0.9)),
            # aiohttp is used because the SDK's default pool scans every connection on every call.
            # A redirect would carry the key's header to wherever it points.
            http_client=openai.DefaultAioHttpClient(follow_redirects=False),
        )


async def _close(client: "asyncio.Future[AsyncOpenAI]") -> None:
    await (await client).close()


def _describe_failure(error: BaseException) -> tuple[str, bool]:
    """Return what went wrong with a connection, and whether the request was sent.

    The text has no address, since the API and the pages show it. It comes from aiohttp's own error,
    because the SDK reports a broken response as a failure to connect.
    """
    import aiohttp

    while error.__cause__ and not isinstance(error, aiohttp.ClientError):
        error = error.__cause__
    name = type(error).__name__
    if isinstance(error, aiohttp.ClientConnectorError):
        is_plain = error.errno and not isinstance(
            error, aiohttp.ClientSSLError | aiohttp.ClientConnectorDNSError
        )
        cause = os.strerror(error.errno or 0) if is_plain else name
        return f"cannot be reached ({cause})", False
    if isinstance(error, aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError):
        return f"cannot be reached ({name})", False
    return f"broke off its answer ({name})", True
