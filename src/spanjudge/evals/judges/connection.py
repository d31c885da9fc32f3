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
    from openai import AsyncOpenAI

_CONNECT_TIMEOUT = 10.0


class ProviderConnection:
    """Sends requests through the `openai` SDK, with its retries off.

    Sockets belong to an event loop, so each loop that calls gets its own client.
    """

    def __init__(self, name: str, endpoint: ProviderEndpoint, timeout: float) -> None:
        self._name = name
        self._endpoint = endpoint
        self._timeout = timeout
        self._clients: dict[asyncio.AbstractEventLoop, asyncio.Future[AsyncOpenAI]] = {}
        fetch = endpoint.fetch_token
        self._credentials = CloudCredentials(name, endpoint.kind, fetch) if fetch else None

    async def open(self) -> None:
        """Raises SetupError or OutageError if the cloud gives no token."""
        await self._client()
        if self._credentials:
            await self._credentials.token(self._timeout)

    async def _client(self) -> "AsyncOpenAI":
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
        import openai

        has_key = "authorization" in headers or "authorization" in self._endpoint.headers
        no_key = {} if has_key else {"Authorization": openai.omit}
        options: openai.RequestOptions = {"headers": {**headers, **no_key}}
        try:
            async with asyncio.timeout(self._timeout):
                if not content:
                    answer = await client.get(url, cast_to=bytes, options=options)
                else:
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
