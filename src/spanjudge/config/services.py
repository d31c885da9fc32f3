"""Settings of the external services that spanjudge calls: model providers and HTTP endpoints."""

import os
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from spanjudge.config.durations import Duration
from spanjudge.config.validation import StrictModel

ProviderKind = Literal["openai", "azure", "anthropic", "google", "bedrock", "vertex", "compatible"]


def _is_http(url: SecretStr) -> SecretStr:
    scheme, _, rest = url.get_secret_value().strip().partition("://")
    if scheme.lower() not in ("http", "https") or not rest or rest.startswith("/"):
        raise ValueError("expected a URL that begins with http:// or https://")
    return SecretStr(url.get_secret_value().strip())


SecretUrl = Annotated[SecretStr, AfterValidator(_is_http)]
"""A URL may hold a password or a token, so it is treated as a secret."""

CallTimeout = Annotated[Duration, Field(gt=0, le=600, description="The limit for one call.")]
Headers = Annotated[dict[str, SecretStr], Field(description="Sent with each request.")]


def read_secret(given: SecretStr | None, variable: str | None) -> str:
    """A secret from the topology, or from the variable that it names. It is empty if unset."""
    if variable:
        return os.environ.get(variable, "").strip()
    return given.get_secret_value() if given else ""


class _ServiceSettings(StrictModel):
    headers: Headers = {}
    api_key: SecretStr | None = None
    """The API key."""
    api_key_env: str | None = None
    """A variable that holds the key."""

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if self.api_key and self.api_key_env:
            raise ValueError("give api_key or api_key_env, not both")
        return self

    @property
    def key(self) -> str | None:
        return read_secret(self.api_key, self.api_key_env) or None

    @property
    def plain_headers(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.headers.items()}


class EndpointSettings(_ServiceSettings):
    url: SecretUrl
    """The address."""
    timeout: CallTimeout = 30

    @property
    def all_headers(self) -> dict[str, str]:
        """The headers, with the API key as a bearer token if there is one."""
        return ({"Authorization": f"Bearer {self.key}"} if self.key else {}) | self.plain_headers


class PriceSettings(StrictModel):
    """A model's price, in dollars per million tokens."""

    input: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """Dollars per million input tokens."""
    output: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """Dollars per million output tokens."""


class ProviderSettings(_ServiceSettings):
    kind: ProviderKind | None = None
    """The API. By default the provider's name, or else `compatible`."""
    base_url: SecretUrl | None = None
    """The API's address."""
    api_version: str | None = None
    """For `azure`'s dated API."""
    region: str | None = None
    """For `bedrock` and `vertex`."""
    project: str | None = None
    """For `vertex`: the Google Cloud project."""
    profile: str | None = None
    """For `bedrock`: an AWS profile."""
    entra_id: bool = False
    """For `azure`: sign in with Entra ID."""
    timeout: CallTimeout = 60
    max_concurrency: Annotated[int, Field(ge=1, le=10_000)] = 200
    """The most calls in flight per process."""
    prices: dict[str, PriceSettings] = {}
    """By model, in place of list prices."""
