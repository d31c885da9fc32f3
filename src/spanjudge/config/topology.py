"""The topology: where a process gets its spans and keeps its state, and which roles it runs."""

import os
import re
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from spanjudge.config.documents import YamlDocument
from spanjudge.config.durations import Duration
from spanjudge.config.hosts import is_loopback
from spanjudge.config.kafka import KafkaSettings
from spanjudge.config.listeners import GrpcSettings, HttpSettings
from spanjudge.config.login import LoginSettings
from spanjudge.config.projects import ProjectName, ProjectSettings, check_project_limits
from spanjudge.config.retention import RetentionSettings
from spanjudge.config.services import EndpointSettings, ProviderSettings
from spanjudge.config.sinks import SinkSettings, WebhookSettings, check_kafka_sinks
from spanjudge.config.spans_store import SpansStoreSettings, SpansUrl
from spanjudge.config.themes import ThemeSettings
from spanjudge.config.validation import (
    AnyCase,
    CommaSeparated,
    ConfigError,
    Location,
    Problem,
    StrictModel,
)

VARIABLES: Mapping[str, tuple[str, ...]] = {
    "SPANJUDGE_DATA_DIR": ("data_dir",),
    "SPANJUDGE_DATABASE_URL": ("database_url",),
    "SPANJUDGE_SPANS_URL": ("spans_url",),
    "SPANJUDGE_ROLES": ("roles",),
    "SPANJUDGE_LOG_FORMAT": ("logs", "format"),
    "SPANJUDGE_LOG_LEVEL": ("logs", "level"),
    "SPANJUDGE_HTTP_HOST": ("http", "host"),
    "SPANJUDGE_HTTP_PORT": ("http", "port"),
    "SPANJUDGE_TLS_CERT_FILE": ("http", "tls", "cert_file"),
    "SPANJUDGE_TLS_KEY_FILE": ("http", "tls", "key_file"),
    "SPANJUDGE_PUBLIC_URL": ("public_url",),
    "SPANJUDGE_ADMIN_KEY": ("admin_key",),
    "SPANJUDGE_LOGIN_CLIENT_SECRET": ("login", "client_secret"),
    "SPANJUDGE_OTLP_GRPC_HOST": ("grpc", "host"),
    "SPANJUDGE_OTLP_GRPC_PORT": ("grpc", "port"),
    "SPANJUDGE_KAFKA_BROKERS": ("kafka", "brokers"),
    "SPANJUDGE_KAFKA_TOPIC": ("kafka", "topic"),
    "SPANJUDGE_KAFKA_LOGS_TOPIC": ("kafka", "logs_topic"),
    "SPANJUDGE_KAFKA_GROUP": ("kafka", "group"),
    "SPANJUDGE_KAFKA_USERNAME": ("kafka", "sasl", "username"),
    "SPANJUDGE_KAFKA_PASSWORD": ("kafka", "sasl", "password"),
    "SPANJUDGE_KAFKA_MECHANISM": ("kafka", "sasl", "mechanism"),
    "SPANJUDGE_KAFKA_TOKEN_URL": ("kafka", "sasl", "token_url"),
    "SPANJUDGE_KAFKA_CLIENT_ID": ("kafka", "sasl", "client_id"),
    "SPANJUDGE_KAFKA_CLIENT_SECRET": ("kafka", "sasl", "client_secret"),
    "SPANJUDGE_KAFKA_SCOPE": ("kafka", "sasl", "scope"),
}

MIN_KEY_LENGTH = 16

_HOST = r"(\[[^\]@/]*\]|[^\[\]:@/?#,]*)(:\d{1,5})?"
_OPTION = r"\w+=[^@&#]*"
_POSTGRES_ADDRESS = re.compile(
    rf"([^\[\]@/?#]*@)?{_HOST}(,{_HOST})*(/[^@?#]*)?(\?({_OPTION}(&{_OPTION})*)?)?"
)


def _as_origin(text: str) -> str:
    """Normalize a URL as a browser writes an origin: in lower case, and with no default port."""
    try:
        url = HttpUrl(text)
    except ValueError:
        raise ValueError("expected a URL such as https://spanjudge.example.com") from None
    if url.path != "/" or url.query or url.fragment or url.username:
        raise ValueError("must end after the host and port: spanjudge needs a host of its own")
    return str(url).removesuffix("/")


def _check_admin_key(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if len(text) < MIN_KEY_LENGTH or not all("!" <= each <= "~" for each in text):
        raise ValueError(
            f"must be at least {MIN_KEY_LENGTH} ASCII characters with no space; "
            "`openssl rand -hex 32` makes one"
        )
    return SecretStr(text)


PublicUrl = Annotated[str, AfterValidator(_as_origin)]
AdminKey = Annotated[SecretStr, AfterValidator(_check_admin_key)]


class Role(StrEnum):
    INTAKE = "intake"
    READINESS = "readiness"
    RUNNER = "runner"
    WEB = "web"


_NO_SETTINGS = ProjectSettings()


class Limits(StrictModel):
    request_bytes: Annotated[ByteSize, Field(gt=0, lt=2**30)] = ByteSize(64 * 2**20)
    """One OTLP request or Kafka record, decompressed."""
    intake_bytes: Annotated[ByteSize, Field(gt=0)] = ByteSize(128 * 2**20)
    """All requests that one process handles at once."""
    payload_bytes: Annotated[ByteSize, Field(gt=0)] = ByteSize(64 * 2**20)
    """One payload's size. More is cut."""
    payload_spans: Annotated[int, Field(gt=0)] = 50_000
    """One payload's spans. More are cut."""
    trace_spans: Annotated[int, Field(gt=0)] = 100_000
    """One trace's spans. More become dead letters."""
    projects: Annotated[int, Field(gt=0)] = 1000
    """The spans of further projects become dead letters."""


class RunnerSettings(StrictModel):
    lease: Annotated[Duration, Field(ge=1)] = 15
    """How long a dead runner keeps its work."""
    max_attempts: Annotated[int, Field(ge=1, le=100)] = 5
    """Attempts at one run."""
    first_retry: Duration = 1
    """The first wait. It doubles each time."""
    stop_grace: Duration = 5
    """Time for calls to finish after SIGTERM."""
    max_backlog: Annotated[int, Field(ge=1)] = 10_000
    """Live runs that may wait per attachment. More are skipped."""


class EarlyFeedbackSettings(StrictModel):
    keep: Annotated[Duration, Field(gt=0)] = 86_400
    """After this, it becomes a dead letter."""
    max_entries: Annotated[int, Field(ge=0)] = 100_000
    """The most that may wait."""
    max_bytes: ByteSize = ByteSize(256 * 2**20)
    """Their total size."""


class LogSettings(StrictModel):
    format: Annotated[Literal["text", "json"], AnyCase] = "text"
    """How lines are written."""
    level: Annotated[Literal["info", "warning", "error"], AnyCase] = "info"
    """The lowest level shown."""


class Topology(StrictModel):
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("spanjudge"))
    """Holds the SQLite database. On Linux, `~/.local/share/spanjudge` by default."""
    database_url: SecretStr | None = None
    """`postgresql://user:password@host/name` or `sqlite:///file`."""
    spans_url: SpansUrl | None = None
    """An object store for spans: `s3://`, `gs://`, `az://` or `file://`."""
    spans_store: SpansStoreSettings = SpansStoreSettings()
    """Settings for `spans_url`."""
    roles: Annotated[list[Role], CommaSeparated, Field(min_length=1)] = list(Role)
    """What this process runs."""
    http: HttpSettings = HttpSettings()
    """The listener for pages, the API and OTLP/HTTP."""
    grpc: GrpcSettings | None = None
    """The OTLP/gRPC listener. It is off unless configured."""
    public_url: PublicUrl | None = None
    """The address behind a reverse proxy. It turns login on."""
    admin_key: AdminKey | None = None
    """A fixed admin key, of at least 16 characters."""
    login: LoginSettings | None = None
    """Single sign-on through OpenID Connect."""
    kafka: KafkaSettings | None = None
    """Reads spans from Kafka."""
    project_aliases: dict[str, ProjectName] = {}
    """`{gateway: shop}` stores `gateway`'s spans in the project `shop`."""
    projects: dict[str, ProjectSettings] = {}
    """Settings and limits, by project."""
    providers: dict[str, ProviderSettings] = {}
    """Model providers, by name. `openai` always exists."""
    endpoints: dict[str, EndpointSettings] = {}
    """HTTP endpoints that run code evaluators, by name."""
    judge_traces: EndpointSettings | None = None
    """An OTLP/HTTP endpoint that also gets the judges' own traces."""
    sinks: dict[str, SinkSettings] = {}
    """Where annotations are sent, by name."""
    webhooks: dict[str, WebhookSettings] = {}
    """Where alerts are sent, by name."""
    themes: ThemeSettings = ThemeSettings()
    """The models that group failures."""
    early_feedback: EarlyFeedbackSettings = EarlyFeedbackSettings()
    """Feedback that arrives before its target."""
    limits: Limits = Limits()
    """Limits on the size of input."""
    runner: RunnerSettings = RunnerSettings()
    """How runs are retried and queued."""
    logs: LogSettings = LogSettings()
    """The process's own logs."""
    retention: RetentionSettings = RetentionSettings()
    """How long data is kept: a duration, or `forever`."""

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.data_dir.expanduser().absolute() / 'spanjudge.db'}"

    @property
    def is_https(self) -> bool:
        return (self.public_url or "").startswith("https:")

    @property
    def exposure(self) -> str | None:
        """A phrase that says how other machines can reach this process, or None if they cannot."""
        hosts = [self.http.host]
        if self.grpc and "intake" in self.roles:
            hosts.append(self.grpc.host)
        if exposed := [host for host in hosts if not is_loopback(host)]:
            return f"spanjudge is set to listen on {exposed[0] or 'every address'}"
        return f"spanjudge has the public URL {self.public_url}" if self.public_url else None

    def needs_key(self, host: str) -> bool:
        """Whether callers of a listener on this host must present an API key, or log in."""
        return bool(self.public_url or self.login) or not is_loopback(host)

    def of_project(self, name: str) -> ProjectSettings:
        return self.projects.get(name, _NO_SETTINGS)

    @property
    def _provider_names(self) -> set[str]:
        return {"openai", *self.providers}

    @field_validator("database_url")
    @classmethod
    def _check_database_url(cls, url: SecretStr) -> SecretStr:
        scheme, _, rest = url.get_secret_value().partition("://")
        scheme = scheme.partition("+")[0]
        names_file = scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:")
        if not names_file and scheme not in ("postgres", "postgresql"):
            raise ValueError("expected postgresql://user:password@host/name or sqlite:///file")
        if not names_file and not _POSTGRES_ADDRESS.fullmatch(rest):
            # If the URL were misread, part of the password could be shown as a host or in an error.
            raise ValueError(
                "expected postgresql://user:password@host:port/name; in a name or password, "
                "write @ as %40, / as %2F, ? as %3F, # as %23, & as %26, [ as %5B and ] as %5D"
            )
        return SecretStr(f"{scheme}://{rest}")

    @model_validator(mode="after")
    def _check_sinks(self) -> Self:
        check_kafka_sinks(self.sinks, self.kafka)
        return self

    @model_validator(mode="after")
    def _check_spans_store(self) -> Self:
        if (options := self.spans_store.s3_options) and (self.spans_url or "s3:")[:3] != "s3:":
            raise ValueError(f"spans_store.{min(options)} is only for a spans_url with s3://")
        return self

    @model_validator(mode="after")
    def _check_themes(self) -> Self:
        for name, _ in self.themes.provider_models:
            if name not in self._provider_names:
                raise ValueError(f"themes: no provider is named '{name}'; add it under providers")
        return self

    @model_validator(mode="after")
    def _check_projects(self) -> Self:
        check_project_limits(
            self.projects,
            self.project_aliases,
            {
                "provider": self._provider_names,
                "endpoint": self.endpoints,
                "webhook": self.webhooks,
            },
        )
        return self

    @model_validator(mode="after")
    def _check_aliases(self) -> Self:
        for alias, project in self.project_aliases.items():
            if self.project_aliases.get(project, project) != project:
                raise ValueError(f"project_aliases: '{alias}' leads to '{project}', another alias")
        return self

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        for group, roles in self.login.groups.items() if self.login else ():
            for name in (x for each in roles if each.projects != "all" for x in each.projects):
                if (project := self.project_aliases.get(name, name)) != name:
                    raise ValueError(
                        f"login.groups.{group}: '{name}' is an alias; write '{project}'"
                    )
        return self


def load_topology(
    path: Path | None = None,
    environment: Mapping[str, str] = os.environ,
    *,
    host: str | None = None,
    port: int | None = None,
) -> Topology:
    """Read the topology. Flags override environment variables, which override the file."""
    document = YamlDocument.read(path) if path else YamlDocument("the environment", {})
    overrides: list[tuple[str, tuple[str, ...], object]]
    overrides = [(name, keys, environment.get(name)) for name, keys in VARIABLES.items()]
    overrides += [("--host", ("http", "host"), host), ("--port", ("http", "port"), port)]
    origins: dict[Location, str] = {}
    for origin, keys, value in overrides:
        if value is not None and value != "":
            _override(document.data, keys, value)
            origins[keys] = origin
    try:
        return Topology.model_validate(document.data)
    except ValidationError as error:
        problems = map(Problem.from_pydantic, error.errors())
        lines = (_describe(problem, origins, document if path else None) for problem in problems)
        raise ConfigError("\n".join(lines)) from None


def _override(data: Any, keys: tuple[str, ...], value: object) -> None:
    if not isinstance(data, dict):
        return  # Validation names the section that is not a mapping.
    if len(keys) == 1:
        data[keys[0]] = value
        return
    if data.get(keys[0]) is None:
        data[keys[0]] = {}
    _override(data[keys[0]], keys[1:], value)


def _describe(
    problem: Problem, origins: Mapping[Location, str], document: YamlDocument | None
) -> str:
    keys = tuple(step for step in problem.location if isinstance(step, str))
    if keys in origins:
        return f"{origins[keys]}: {problem.message}"
    if document:
        return document.describe(problem)
    variable = next((name for name, known in VARIABLES.items() if known == keys), None)
    return f"{variable} {problem.message}" if variable else str(problem)
