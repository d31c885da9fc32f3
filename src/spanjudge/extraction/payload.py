"""The base class of payloads, with the fields that spans, traces and sessions share."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar

from spanjudge.conventions import TokenUsage
from spanjudge.conventions.dimensions import TRACE_DIMENSIONS
from spanjudge.lazy import cached_property

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Payload(Mapping[str, Any]):
    """A read-only mapping whose fields are built when they are first read.

    Each name in `FIELDS` is a property of the class. Values are cached and shared between
    readers, so take a copy with `plain_copy` before changing one.
    """

    FIELDS: ClassVar[Mapping[str, type]]
    """Each field's type; `float` stands for any number. A field that is absent holds None."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.FIELDS:
            raise KeyError(name)
        return getattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.FIELDS else default  # Quicker than a KeyError.

    def __contains__(self, name: object) -> bool:
        return name in self.FIELDS

    def __iter__(self) -> Iterator[str]:
        return iter(self.FIELDS)

    def __len__(self) -> int:
        return len(self.FIELDS)

    @property
    @abstractmethod
    def start_ns(self) -> int:
        """The start time, or zero if none was recorded."""

    @property
    @abstractmethod
    def end_ns(self) -> int | None: ...

    @property
    @abstractmethod
    def model(self) -> str | None:
        """The model that gave the answer."""

    @property
    @abstractmethod
    def recorded_dimensions(self) -> dict[str, str]:
        """Those of the service, environment, version and user that were recorded."""

    @abstractmethod
    def attribute(self, key: str) -> Any:
        """Returns the attribute of a span or its resource, or None. The root's comes first."""

    @property
    @abstractmethod
    def usage(self) -> TokenUsage | None: ...

    @property
    @abstractmethod
    def dropped_attributes(self) -> int:
        """The number of attributes that the SDK dropped for exceeding its limit."""

    @property
    def dimensions(self) -> dict[str, str | None]:
        """The model, service, environment, version and user, by which charts are split."""
        return {"model": self.model, **dict.fromkeys(TRACE_DIMENSIONS), **self.recorded_dimensions}

    @property
    def version(self) -> str | None:
        return self.recorded_dimensions.get("version")

    @property
    def user_id(self) -> str | None:
        return self.recorded_dimensions.get("user")

    @cached_property
    def start_time(self) -> str | None:
        return iso_time(self.start_ns)

    @cached_property
    def end_time(self) -> str | None:
        return iso_time(self.end_ns)

    @property
    def latency_ms(self) -> float | None:
        end_ns = self.end_ns
        return None if end_ns is None else (end_ns - self.start_ns) / 1e6

    @property
    def token_count_prompt(self) -> int | None:
        return self.usage.prompt if self.usage else None

    @property
    def token_count_completion(self) -> int | None:
        return self.usage.completion if self.usage else None

    @property
    def token_count_total(self) -> int | None:
        return self.usage.total if self.usage else None


def first_attribute(payloads: Iterable[Payload], key: str) -> Any:
    found = (each.attribute(key) for each in payloads)
    return next((value for value in found if value is not None), None)


def plain_copy(value: Any) -> Any:
    """Returns a deep copy in which every payload is a dict with all of its fields."""
    if isinstance(value, dict | Payload):
        return {key: plain_copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_copy(item) for item in value]
    return value


def iso_time(time_ns: int | None) -> str | None:
    """Formats a time at a fixed width, so that times compare correctly as text."""
    if not time_ns:
        return None
    return (_EPOCH + timedelta(microseconds=time_ns // 1000)).isoformat(timespec="microseconds")
