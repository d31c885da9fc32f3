"""Settings of the object store, to which settled segments are moved."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from spanjudge.config.durations import Duration
from spanjudge.config.services import CallTimeout
from spanjudge.config.validation import StrictModel

# There is no room for a login or a query in these, so both may be shown.
_URL = re.compile(r"(s3|gs|az)://[\w.-]+(/[\w.=+-]+)*|file://(/[^/?#%\x00-\x1f]+)+", re.ASCII)
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[\w.-]+)*", re.ASCII)


def _check_url(text: str) -> str:
    url = text.strip().removesuffix("/")
    if not _URL.fullmatch(url) or {".", ".."} & set(url.split("/")):
        raise ValueError(
            "expected s3://bucket/prefix, gs://bucket/prefix, az://container/prefix or "
            "file:///folder; an endpoint and credentials go under spans_store"
        )
    return url


def _check_endpoint(text: str) -> str:
    if not _ENDPOINT.fullmatch(url := text.strip().removesuffix("/")):
        raise ValueError("expected a URL such as https://s3.example.com:9000, with no login in it")
    return url


SpansUrl = Annotated[str, AfterValidator(_check_url)]


class SpansStoreSettings(StrictModel):
    endpoint: Annotated[str, AfterValidator(_check_endpoint)] | None = None
    """An S3 server other than Amazon's."""
    region: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """By default `AWS_REGION`."""
    access_key_id: SecretStr | None = None
    """By default, AWS's variables or the machine's role."""
    secret_access_key: SecretStr | None = None
    """That key's secret."""
    move_after: Duration = 600
    """How long spans first stay in the database."""
    timeout: CallTimeout = 10

    @model_validator(mode="after")
    def _check_keys_pair(self) -> Self:
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("give both access_key_id and secret_access_key, or neither")
        return self

    @property
    def s3_options(self) -> dict[str, str]:
        """What is left out comes from the AWS_* variables."""
        keys = ("endpoint", "region", "access_key_id", "secret_access_key")
        return {
            key: value.get_secret_value().strip() if isinstance(value, SecretStr) else value
            for key in keys
            if (value := getattr(self, key)) is not None
        }
