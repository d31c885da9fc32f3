"""The base of the HTTP sinks. It turns failures and statuses into the errors of a sink."""

from collections.abc import Mapping
from functools import cached_property
from typing import Generic, TypeVar

import httpx

from spanjudge.config.sinks import HttpSinkSettings, WebhookSettings
from spanjudge.sinks.sink import MessagesRejectedError, SinkUnavailableError

Settings = TypeVar("Settings", HttpSinkSettings, WebhookSettings)

_REJECTION_STATUSES = (400, 413, 422)
"""Any other status is retried, more than OTLP allows, so a wrong key or address loses nothing."""


class HttpSink(Generic[Settings]):
    def __init__(self, settings: Settings) -> None:
        self._settings: Settings = settings
        self.timeout: float = settings.timeout

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(timeout=self.timeout, headers={"User-Agent": "spanjudge"})

    async def post(
        self, url: httpx.URL | str, body: bytes, headers: Mapping[str, str]
    ) -> httpx.Response:
        try:
            return await self._client.post(url, content=body, headers=headers)
        except httpx.TimeoutException:
            raise SinkUnavailableError("no answer in time") from None
        except httpx.ConnectError as error:  # A certificate's error quotes the host.
            cause = "its certificate was refused" if "CERTIFICATE" in str(error) else error
            raise SinkUnavailableError(f"cannot connect: {cause}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:  # Its text may quote a header.
            raise SinkUnavailableError(f"the request failed with {type(error).__name__}") from None

    async def aclose(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()


def expect_success(response: httpx.Response) -> None:
    """The error does not quote the body, which may repeat the address or what was sent."""
    code = response.status_code
    reason = f"it answered {code} {httpx.codes.get_reason_phrase(code)}".strip()
    if code in _REJECTION_STATUSES:
        raise MessagesRejectedError(reason)
    if not response.is_success:
        wait = response.headers.get("retry-after", "")
        raise SinkUnavailableError(reason, float(wait) if wait.isdecimal() else 0)


def headers_of(settings: HttpSinkSettings, content_type: str) -> dict[str, str]:
    if settings.api_key_env and not settings.key:
        raise SinkUnavailableError(f"the variable {settings.api_key_env} is not set")
    return settings.all_headers | {"Content-Type": content_type}


def url_of(settings: HttpSinkSettings, route: str) -> httpx.URL:
    """The URL may be the server's own, or the one that an exporter of traces or logs is given."""
    url = httpx.URL(settings.url.get_secret_value())
    base = url.path.rstrip("/").removesuffix("/v1/traces").removesuffix("/v1/logs")
    return url.copy_with(path=base + route)
