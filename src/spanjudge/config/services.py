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


class _ServiceSettings(StrictModel):
    headers: dict[str, SecretStr] = {}
    api_key: SecretStr | None = None
    api_key_env: str | None = None
    """The environment variable that holds the API key, to keep the key out of this file."""

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if self.api_key and self.api_key_env:
            raise ValueError("give api_key or api_key_env, not both")
        return self

    @property
    def key(self) -> str | None:
        if self.api_key_env:
            return os.environ.get(self.api_key_env, "").strip() or None
        return self.api_key.get_secret_value() if self.api_key else None

    @property
    def plain_headers(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.headers.items()}


class EndpointSettings(_ServiceSettings):
    url: SecretUrl
    timeout: Annotated[Duration, Field(gt=0, le=600)] = 30

    @property
    def all_headers(self) -> dict[str, str]:
        """The headers, with the API key as a bearer token if there is one."""
        return ({"Authorization": f"Bearer {self.key}"} if self.key else {}) | self.plain_headers


class PriceSettings(StrictModel):
    """A model's price, in dollars per million tokens."""

    input: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    output: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ProviderSettings(_ServiceSettings):
    kind: ProviderKind | None = None
    """The provider's API. By default the provider's name if that is a kind, else `compatible`."""
    base_url: SecretUrl | None = None
    api_version: str | None = None
    region: str | None = None
    """For `bedrock` and `vertex`."""
    project: str | None = None
    """For `vertex`: the Google Cloud project."""
    profile: str | None = None
    """For `bedrock`: a profile in the AWS configuration."""
    entra_id: bool = False
    """For `azure`: sign in with Microsoft Entra ID in place of a key."""
    timeout: Annotated[Duration, Field(gt=0, le=600)] = 60
    max_concurrency: Annotated[int, Field(ge=1, le=10_000)] = 200
    prices: dict[str, PriceSettings] = {}
    """Prices by model name, for models that have no list price or that cost you another price."""
