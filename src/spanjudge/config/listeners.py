"""Settings of the HTTP and gRPC listeners."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from spanjudge.config.validation import StrictModel

Port = Annotated[int, Field(ge=0, le=65535)]


class CertificateFiles(StrictModel):
    # Not FilePath: commands that share the topology may run where these files are not.
    cert_file: Path
    """The certificate chain, in PEM."""
    key_file: Path | None = None
    """Its unencrypted key, unless `cert_file` holds it."""


def _files_or_off(value: Any) -> Any:
    """Pick the type first, so that an error mentions only the keys."""
    if str(value).lower() in ("false", "no", "off"):
        return False
    return CertificateFiles.model_validate(value)


TlsChoice = Annotated[CertificateFiles | Literal[False], BeforeValidator(_files_or_off)]


class HttpSettings(StrictModel):
    host: str = "127.0.0.1"
    """The address."""
    port: Port = 4318
    """The port."""
    tls: TlsChoice = False
    """Turns HTTPS on."""

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"


class GrpcSettings(StrictModel):
    host: str = "127.0.0.1"
    """The address."""
    port: Port = 4317
    """The port."""
    tls: TlsChoice | None = None
    """By default `http.tls`. `false` turns it off."""
