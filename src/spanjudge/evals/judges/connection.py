"""The HTTP client that calls a provider."""

import asyncio
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spanjudge.evals.errors import OutageError
from spanjudge.evals.judges.cloud_credentials import CloudCredentials, CloudToken
from spanjudge.evals.judges.endpoint import ProviderEndpoint
from spanjudge.evals.judges.provider_errors import ProviderResponse

if TYPE_CHECKING:
    from openai import DefaultAioHttpClient as HttpClient

_CONNECT_TIMEOUT = 10.0


class ProviderConnection:
    """Sends requests with the `openai` SDK's HTTP client, which knows proxies and certificates.

    The SDK's own layer above that is left out, as it would double the CPU time of a request.

    Sockets belong to an event loop, so each loop that calls gets its own client.
    """

    def __init__(self, name: str, endpoint: ProviderEndpoint, timeout: float) -> None:
        self._name = name
        self._endpoint = endpoint
        self._timeout = timeout
        self._clients: dict[asyncio.AbstractEventLoop, asyncio.Future[HttpClient]] = {}
        fetch = endpoint.fetch_token
        self._credentials = CloudCredentials(name, endpoint.kind, fetch) if fetch else None

    async def open(self) -> None:
        """Raises SetupError or OutageError if the cloud gives no token."""
        await self._client()
        if self._credentials:
            await self._credentials.token(self._timeout)

    async def _client(self) -> "HttpClient":
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients = {old: c for old, c in self._clients.items() if not old.is_closed()}
            # Importing the SDK takes a second, which must not block the loop.
            self._clients[loop] = loop.run_in_executor(None, self._new_client)
        return await asyncio.shield(self._clients[loop])

    async def request(
        self, url: str, body: Mapping[str, Any] | None, headers: Mapping[str, str]
    ) -> ProviderResponse:
        """Send a POST, or a GET if there is no body. Raises OutageError or SetupError."""
        content = b"" if body is None else json.dumps(body, ensure_ascii=False).encode()
        if not (credentials := self._credentials):
            return await self._send(url, content, headers)

        async def send_with(token: CloudToken) -> ProviderResponse:
            response = await self._send(
                url, content, {**headers, **token.headers_for(url, content)}
            )
            if response.status == 200:
                credentials.report_accepted()
            return response._replace(text=token.redactor.redact(response.text))

        token = await credentials.token(self._timeout)
        response = await send_with(token)
        if response.status == 401 or (response.status == 403 and "security token" in response.text):
            credentials.report_refused(token)
            if (renewed := await credentials.token(self._timeout)) is not token:
                return await send_with(renewed)
        return response

    async def _send(self, url: str, content: bytes, headers: Mapping[str, str]) -> ProviderResponse:
        client = await self._client()
        method = "POST" if content else "GET"
        try:
            async with asyncio.timeout(self._timeout):
                answer = await client.request(method, url, content=content, headers=headers)
            status = 200 if answer.is_success else answer.status_code
            return ProviderResponse(status, answer.headers, answer.content.decode(errors="replace"))
        except TimeoutError:
            problem, was_sent = f"did not answer in {self._timeout:g} s", True
        except Exception as error:  # The client wraps only some of aiohttp's errors.
            problem, was_sent = _describe_failure(error)
        # Raised out here, so that it carries no trace of that error, which holds the request.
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

    def _new_client(self) -> "HttpClient":
        import openai

        endpoint = self._endpoint
        # aiohttp is used because the SDK's default pool scans every connection on every call.
        # A redirect would carry the key's header to wherever it points.
        client = openai.DefaultAioHttpClient(
            follow_redirects=False,
            timeout=openai.Timeout(None, connect=min(_CONNECT_TIMEOUT, self._timeout * 0.9)),
        )
        sdk = openai.AsyncOpenAI(api_key="unused", base_url=endpoint.url, http_client=client)
        client.headers["user-agent"] = sdk.user_agent
        # The SDK's headers come partly from OPENAI_* variables, which only OpenAI may see.
        if endpoint.kind == "openai" and endpoint.is_default:
            client.headers.update(
                {
                    name: value
                    for name, value in sdk.default_headers.items()
                    if isinstance(value, str) and name.lower() != "authorization"
                }
            )
        client.headers.update({"accept": "application/json", "content-type": "application/json"})
        client.headers.update(endpoint.headers)
        return client


async def _close(client: "asyncio.Future[HttpClient]") -> None:
    await (await client).aclose()


def _describe_failure(error: BaseException) -> tuple[str, bool]:
    """Return what went wrong with a connection, and whether the request was sent.

    The text has no address, since the API and the pages show it. It comes from aiohttp's own error,
    because the client reports a broken response as a failure to connect.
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
