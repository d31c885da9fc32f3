"""A provider's address and credentials, and where each of its models is called."""

import os
import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

from spanjudge.evals.judges.cloud_credentials import (
    CloudToken,
    aws_token,
    entra_token,
    google_token,
)
from spanjudge.evals.judges.credential_scrubbing import Redactor

ProviderKind = Literal["openai", "azure", "anthropic", "google", "bedrock", "vertex", "compatible"]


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
    "bedrock": _KindDefaults(
        None, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ("AWS_BEARER_TOKEN_BEDROCK",)
    ),
    "vertex": _KindDefaults(None, None, ()),
    "compatible": _KindDefaults(None, None, ()),
}

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
_KEY_HEADERS = {"authorization", "x-api-key", "x-goog-api-key"}
_ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}

# The ARN of one's own inference profile does not name its model, which is taken to be Claude.
_CLAUDE = re.compile(r"claude|:application-inference-profile/|:provisioned-model/", re.IGNORECASE)


class CloudSettings(NamedTuple):
    region: str | None = None
    project: str | None = None
    profile: str | None = None
    entra_id: bool = False


CLOUD_SETTINGS = {
    "bedrock": ("region", "profile"),
    "vertex": ("region", "project"),
    "azure": ("entra_id",),
}


class Route(NamedTuple):
    url: str
    fields: Mapping[str, str]
    """What the body has besides the request itself: the model, unless the URL names it."""
    headers: Mapping[str, str] = {}


class ProviderEndpoint:
    """A provider's resolved settings. A ValueError quotes none of them, as they may be secret."""

    def __init__(
        self,
        kind: str,
        base_url: str | None,
        api_key: str | None,
        api_version: str | None,
        headers: Mapping[str, str],
        cloud: CloudSettings,
    ) -> None:
        if kind not in PROVIDER_KINDS:
            raise ValueError(f"the kind of provider must be one of {', '.join(PROVIDER_KINDS)}")
        defaults = PROVIDER_KINDS[kind]
        cloud = _resolve_cloud(kind, cloud)
        default_url = _variable(defaults.url_variable or "") or defaults.url
        default_url = default_url or _regional_url(kind, cloud.region or "")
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
        self.cloud = cloud
        names_identity = cloud.entra_id or cloud.profile
        if names_identity and api_key is not None:
            raise ValueError(
                f"give a key or {'profile' if cloud.profile else 'entra_id'}, not both"
            )
        if api_key is None and self.is_default and not names_identity:
            api_key = _variable(*self.key_variables)

        has_no_key = api_key is None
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
        needs_token = cloud.entra_id or (has_no_key and not _KEY_HEADERS & self.headers.keys())
        self.fetch_token = self._token_source() if needs_token else None
        """Gets a token from the cloud's library. None if the provider is called with a key."""

    @property
    def lacks_key(self) -> bool:
        """Whether a needed key is missing. Only the vendors' own URLs are known to need one."""
        needs_key = self.url == PROVIDER_KINDS[self.kind].url or bool(self.cloud.region)
        return needs_key and not self.fetch_token and not _KEY_HEADERS & self.headers.keys()

    @property
    def models_route(self) -> Route | None:
        """Bedrock and Vertex list their models in another service, which takes other rights."""
        if self.kind == "anthropic":
            return Route(f"{self.url}/models?limit=1000", {}, _ANTHROPIC_VERSION)
        return None if self.cloud.region else Route(f"{self.url}/models{self._query}", {})

    def takes_messages(self, model: str) -> bool:
        """Whether the model is called over Anthropic's Messages API, not Chat Completions."""
        hosts_claude = self.kind in ("azure", "bedrock", "vertex")
        return self.kind == "anthropic" or (hosts_claude and bool(_CLAUDE.search(model)))

    def messages_route(self, model: str) -> Route:
        if self.kind == "bedrock":
            url = f"{self.url}/model/{quote(model, safe=':')}/invoke"
            return Route(url, {"anthropic_version": "bedrock-2023-05-31"})
        if self.kind == "vertex":
            name = quote(model.removeprefix("anthropic/"), safe="@")
            url = f"{self._vertex_url}/publishers/anthropic/models/{name}:rawPredict"
            return Route(url, {"anthropic_version": "vertex-2023-10-16"})
        if self.kind == "azure":
            url = f"{self.url.rpartition('/openai')[0]}/anthropic/v1/messages"
            key = {"x-api-key": self.headers["api-key"]} if "api-key" in self.headers else {}
            return Route(url, {"model": model}, _ANTHROPIC_VERSION | key)
        return Route(f"{self.url}/messages", {"model": model}, _ANTHROPIC_VERSION)

    def openai_route(self, model: str, operation: str) -> Route:
        url = self.url
        if self.kind == "azure" and self.api_version:
            url += f"/deployments/{quote(model, safe='')}"
        elif self.kind == "bedrock":
            url += "/openai/v1"
        elif self.kind == "vertex":
            url = f"{self._vertex_url}/endpoints/openapi"
            model = model if "/" in model else f"google/{model}"
        return Route(f"{url}/{operation}{self._query}", {"model": model})

    @property
    def _query(self) -> str:
        return f"?{urlencode({'api-version': self.api_version})}" if self.api_version else ""

    @property
    def _vertex_url(self) -> str:
        return f"{self.url}/projects/{self.cloud.project}/locations/{self.cloud.region}"

    def _token_source(self) -> Callable[[], CloudToken] | None:
        if self.kind == "bedrock":
            return partial(aws_token, self.cloud.region or "", self.cloud.profile)
        if self.cloud.entra_id:
            # The dated API, and the clouds of the US government and China, have their own scopes.
            sovereign = re.search(r"\.azure\.(us|cn)$", urlsplit(self.url).hostname or "")
            service = "cognitiveservices" if sovereign or self.api_version else "ai"
            scope = f"https://{service}.azure.{sovereign[1] if sovereign else 'com'}/.default"
            return partial(entra_token, scope)
        return google_token if self.kind == "vertex" else None


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _resolve_cloud(kind: str, cloud: CloudSettings) -> CloudSettings:
    """No region is assumed, since it decides where the judged text goes."""

    def required(setting: str, pattern: str, *variables: str) -> str:
        value = getattr(cloud, setting) or _variable(*variables)
        if not value:
            problem = f"needs a {setting}; give it one, or set {variables[0]}"
            raise ValueError(f"a provider of kind {kind!r} {problem}")
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{setting} is not the id of a {setting}")
        return value

    for setting, value in cloud._asdict().items():
        if value and setting not in CLOUD_SETTINGS.get(kind, ()):
            raise ValueError(f"a provider of kind {kind!r} takes no {setting}; set its kind")
    if kind == "bedrock":
        region = required("region", r"[a-z-]+-\d+", "AWS_REGION", "AWS_DEFAULT_REGION")
        return cloud._replace(region=region)
    if kind == "vertex":
        region = required("region", r"[a-z][a-z\d-]+", "GOOGLE_CLOUD_LOCATION")
        project = required("project", r"[a-z\d][a-z\d.:-]+", "GOOGLE_CLOUD_PROJECT")
        return cloud._replace(region=region, project=project)
    return cloud


def _regional_url(kind: str, region: str) -> str:
    if kind == "bedrock":
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    prefix = "" if region == "global" else f"{region}-"
    return f"https://{prefix}aiplatform.googleapis.com" if kind == "vertex" else ""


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
        path = re.sub(r"/(openai|anthropic)(/v1(/messages)?|/deployments/[^/]+)?$", "", path)
        path += "/openai" if api_version else "/openai/v1"
    elif kind == "anthropic":
        path = path.removesuffix("/v1/messages").removesuffix("/v1") + "/v1"
    elif kind == "bedrock":
        if (parts.hostname or "").startswith("bedrock-mantle."):
            raise ValueError("must be bedrock-runtime's; for Mantle, use the kind 'compatible'")
        path = re.sub(r"(/openai)?/v1$", "", path)
    elif kind == "vertex":
        path = re.sub(r"/v1(beta1)?(/projects/.*)?$", "", path) + "/v1"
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
    # Anthropic documents its own header, while some gateways to it read only the usual one.
    return headers | {"x-api-key": api_key} if kind == "anthropic" else headers
