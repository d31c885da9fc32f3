"""Kafka settings: the brokers, the topics and the credentials."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, SecretStr, model_validator

from spanjudge.config.durations import Duration
from spanjudge.config.hosts import is_secure_url
from spanjudge.config.services import SecretUrl, read_secret
from spanjudge.config.validation import CommaSeparated, StrictModel


def _check_topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError("must be one topic's name: up to 249 of A-Z, a-z, 0-9, '.', '_' and '-'")
    return name


def _check_addresses(brokers: list[str]) -> list[str]:
    for broker in brokers:
        host, _, port = broker.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
            raise ValueError("each broker is host:port, such as localhost:9092")
    return brokers


TopicName = Annotated[str, AfterValidator(_check_topic)]
Brokers = Annotated[list[str], CommaSeparated, Field(min_length=1)]


PasswordMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]

_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?:")


class PasswordLogin(StrictModel):
    """With a password."""

    mechanism: PasswordMechanism = "SCRAM-SHA-512"
    """The mechanism."""
    username: str
    """The user."""
    password: SecretStr
    """The user's password."""


def _check_extensions(extensions: dict[str, str]) -> dict[str, str]:
    for name, value in extensions.items():
        if name == "auth" or not re.fullmatch("[A-Za-z]+", name):
            raise ValueError("a name has only letters, as in logicalCluster, and is not 'auth'")
        if not re.fullmatch("[ -~]+", value):
            raise ValueError(f"{name} needs a value of printable ASCII characters")
    return extensions


class OAuthLogin(StrictModel):
    """With OAuth's client credentials."""

    mechanism: Literal["OAUTHBEARER"] = "OAUTHBEARER"
    """The mechanism."""
    token_url: SecretUrl
    """The token endpoint."""
    client_id: str
    """The client's id."""
    client_secret: SecretStr | None = None
    """Its secret."""
    client_secret_env: str | None = None
    """A variable that holds the secret."""
    scope: str | None = None
    """The scope to ask for."""
    extensions: Annotated[dict[str, str], AfterValidator(_check_extensions)] = {}
    """SASL extensions, such as `logicalCluster`."""

    @model_validator(mode="after")
    def _one_secret(self) -> Self:
        if bool(self.client_secret) == bool(self.client_secret_env):
            raise ValueError("give one of client_secret and client_secret_env")
        return self

    @property
    def secret(self) -> str:
        """It is empty if its variable is not set."""
        return read_secret(self.client_secret, self.client_secret_env).strip()


class MskIamLogin(StrictModel):
    """With Amazon MSK's IAM, and the AWS SDK's credentials."""

    mechanism: Literal["AWS_MSK_IAM"]
    """The mechanism."""
    region: Annotated[str, Field(pattern="^[a-z0-9-]+$")] | None = None
    """By default, read from the brokers' names."""


class _Mechanism(StrictModel):
    mechanism: Literal[PasswordMechanism, "OAUTHBEARER", "AWS_MSK_IAM"] | None = None


def _validate_by_mechanism(data: Any) -> Any:
    """Pick the model first, so that an error mentions only that mechanism's keys."""
    if isinstance(data, PasswordLogin | OAuthLogin | MskIamLogin):
        return data
    given = {"mechanism": data.get("mechanism")} if isinstance(data, dict) else data
    mechanism = _Mechanism.model_validate(given).mechanism
    if mechanism == "AWS_MSK_IAM":
        return MskIamLogin.model_validate(data)
    is_oauth = mechanism == "OAUTHBEARER" or (not mechanism and "token_url" in data)
    return (OAuthLogin if is_oauth else PasswordLogin).model_validate(data)


SaslSettings = Annotated[
    PasswordLogin | OAuthLogin | MskIamLogin, BeforeValidator(_validate_by_mechanism)
]


class TlsSettings(StrictModel):
    ca_file: FilePath | None = None
    """Authorities to trust. By default, the system's."""
    cert_file: FilePath | None = None
    """A client certificate."""
    key_file: FilePath | None = None
    """Its private key."""

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file is of no use without cert_file")
        return self


class KafkaCluster(StrictModel):
    brokers: Annotated[Brokers, AfterValidator(_check_addresses)]
    """A list of `host:port`."""
    sasl: SaslSettings | None = None
    """How to log in."""
    tls: TlsSettings | None = None
    """`true`, `false` or these files. It is on by default with `sasl`."""

    @model_validator(mode="before")
    @classmethod
    def _read_tls_switch(cls, data: Any) -> Any:
        """A password or token is sent over TLS unless the topology says `tls: false`."""
        if not isinstance(data, dict):
            return data
        tls = data.get("tls")
        if tls is None:
            tls = "tls" in data or bool(data.get("sasl"))
        if isinstance(tls, str):
            tls = {"yes": True, "on": True, "no": False, "off": False}.get(tls.lower(), tls)
        return data | {"tls": {} if tls is True else None if tls is False else tls}

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        url = self.sasl.token_url.get_secret_value() if isinstance(self.sasl, OAuthLogin) else None
        if url and self.tls and not is_secure_url(url):
            raise ValueError("sasl.token_url gets the secret, so it must begin with https://")
        if isinstance(self.sasl, MskIamLogin) and not self.msk_region:
            raise ValueError("give sasl.region, since the brokers' names do not show one")
        return self

    @property
    def msk_region(self) -> str:
        if isinstance(self.sasl, MskIamLogin) and self.sasl.region:
            return self.sasl.region
        found = _MSK_HOST.search(self.brokers[0].lower())
        return found[1] if found else ""


class KafkaSettings(KafkaCluster):
    topic: TopicName = "otlp_spans"
    """The topic of OTLP spans."""
    logs_topic: TopicName | None = None
    """A topic of OTLP logs."""
    group: Annotated[str, Field(min_length=1)] = "spanjudge"
    """The consumer group."""
    session_timeout: Annotated[Duration, Field(ge=1, le=300)] = 20
    """How long a dead consumer keeps its partitions."""

    @property
    def for_logs(self) -> Self | None:
        """The settings that read the logs topic. With a group of its own, it rebalances alone."""
        if self.logs_topic in (None, self.topic):  # The spans' topic may hold logs too.
            return None
        own = {"topic": self.logs_topic, "group": f"{self.group}-logs"}
        return self.model_copy(update=own)
