"""Settings of the sinks that receive annotations, and of the webhooks that receive alerts."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from spanjudge.config.durations import Duration
from spanjudge.config.kafka import KafkaCluster, KafkaSettings, TopicName
from spanjudge.config.services import EndpointSettings, Headers, SecretUrl, read_secret
from spanjudge.config.validation import StrictModel

HttpKind = Literal["otlp", "phoenix"]
_DeliveryTimeout = Annotated[Duration, Field(gt=0, le=60, description="The limit for one call.")]


class KafkaSinkSettings(StrictModel):
    """A Kafka topic."""

    kind: Literal["kafka"]
    """The protocol."""
    topic: TopicName
    """An existing topic."""
    cluster: KafkaCluster | None = None
    """By default, that of `kafka`."""

    def resolved(self, default: KafkaCluster | None) -> KafkaSettings:
        cluster = self.cluster or default
        assert cluster is not None
        access: dict[str, Any] = {key: getattr(cluster, key) for key in KafkaCluster.model_fields}
        return KafkaSettings.model_construct(topic=self.topic, **access)


class HttpSinkSettings(EndpointSettings):
    """An OTLP endpoint, or Phoenix."""

    kind: HttpKind
    """The protocol."""
    timeout: _DeliveryTimeout = 10


class _Kind(StrictModel):
    """Validates the kind alone, so that a missing or unknown one is reported at its own line."""

    kind: Literal["kafka", HttpKind]


def _validate_by_kind(data: Any) -> Any:
    """Pick the model first, so that an error mentions only that kind's keys."""
    if isinstance(data, KafkaSinkSettings | HttpSinkSettings):
        return data
    kind = _Kind.model_validate({"kind": data.get("kind")} if isinstance(data, dict) else data).kind
    return (KafkaSinkSettings if kind == "kafka" else HttpSinkSettings).model_validate(data)


SinkSettings = Annotated[KafkaSinkSettings | HttpSinkSettings, BeforeValidator(_validate_by_kind)]


def check_kafka_sinks(sinks: Mapping[str, SinkSettings], source: KafkaSettings | None) -> None:
    for name, sink in sinks.items():
        if not isinstance(sink, KafkaSinkSettings):
            continue
        if source is None and sink.cluster is None:
            raise ValueError(f"sinks.{name} needs cluster.brokers, since kafka is not set")
        if source and sink.resolved(source).brokers == source.brokers:
            read = {source.logs_topic: "logs", source.topic: "spans"}.get(sink.topic)
            if read:
                raise ValueError(f"sinks.{name} would write to the topic that {read} are read from")


class WebhookSettings(StrictModel):
    url: SecretUrl | None = None
    """The address."""
    url_env: str | None = None
    """A variable that holds the address."""
    format: Literal["json", "slack"] = "json"
    """The message's format."""
    secret: SecretStr | None = None
    """Signs each request."""
    secret_env: str | None = None
    """A variable that holds the secret."""
    headers: Headers = {}
    timeout: _DeliveryTimeout = 10

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if bool(self.url) == bool(self.url_env):
            raise ValueError("give one of url and url_env")
        if self.secret and self.secret_env:
            raise ValueError("give secret or secret_env, not both")
        return self

    def value_of(self, key: Literal["url", "secret"]) -> str:
        """Return the URL or secret. It is empty if it is not given, or its variable is not set."""
        return read_secret(getattr(self, key), getattr(self, f"{key}_env"))
