"""Kafka settings: the brokers, the topics and the credentials."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, SecretStr, model_validator

from spanjudge.config.durations import Duration
from spanjudge.config.validation import StrictModel, split_commas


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
Brokers = Annotated[list[str], BeforeValidator(split_commas), Field(min_length=1)]


class SaslSettings(StrictModel):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"
    username: str
    password: SecretStr


class TlsSettings(StrictModel):
    ca_file: FilePath | None = None
    """The certificate authorities to trust. By default, those of the system."""
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file is of no use without cert_file")
        return self


class KafkaCluster(StrictModel):
    brokers: Annotated[Brokers, AfterValidator(_check_addresses)]
    sasl: SaslSettings | None = None
    tls: TlsSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_tls_switch(cls, data: Any) -> Any:
        """A password is sent over TLS unless the topology says `tls: false`."""
        if not isinstance(data, dict):
            return data
        tls = data.get("tls")
        if tls is None:
            tls = "tls" in data or bool(data.get("sasl"))
        if isinstance(tls, str):
            tls = {"yes": True, "on": True, "no": False, "off": False}.get(tls.lower(), tls)
        return data | {"tls": {} if tls is True else None if tls is False else tls}


class KafkaSettings(KafkaCluster):
    topic: TopicName = "otlp_spans"
    logs_topic: TopicName | None = None
    """A topic of OTLP logs, for instrumentors that send prompts and replies as log records."""
    group: Annotated[str, Field(min_length=1)] = "spanjudge"
    session_timeout: Annotated[Duration, Field(ge=1, le=300)] = 20
    """How long after a consumer dies its partitions are given to another."""

    @property
    def for_logs(self) -> Self | None:
        """The settings that read the logs topic. With a group of its own, it rebalances alone."""
        if self.logs_topic in (None, self.topic):  # The spans' topic may hold logs too.
            return None
        own = {"topic": self.logs_topic, "group": f"{self.group}-logs"}
        return self.model_copy(update=own)
