"""Column types and conversions that make text, times and JSON behave alike in both databases."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Dialect, cast
from sqlalchemy.types import JSON, BigInteger, DateTime, Integer, Text, TypeDecorator

# SQLite numbers rows by itself only in a column declared INTEGER, which is 64 bits wide there.
RowId = BigInteger().with_variant(Integer(), "sqlite")

_ESCAPE = "\uffff"  # A noncharacter, so ordinary text is stored as it is.
_SURROGATES = re.compile("[\ud800-\udfff]")


class AnyText(TypeDecorator[str]):
    """Text that may hold NUL, which PostgreSQL refuses. It comes back unchanged.

    Half of a surrogate pair is no character at all, and becomes U+FFFD.
    """

    impl = Text
    cache_ok = True

    # `process_bind_param` and `process_result_value` would cost two more calls for each value.
    def bind_processor(self, dialect: Dialect) -> Any:
        return escaped

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        return _unescaped


def escaped(value: str | None) -> str | None:
    if value is None:
        return None
    if not value.isascii():
        value = _SURROGATES.sub("\ufffd", value).replace(_ESCAPE, _ESCAPE + "1")
    return value.replace("\0", _ESCAPE + "0")


def _unescaped(value: str | None) -> str | None:
    if value is None or _ESCAPE not in value:
        return value
    return value.replace(_ESCAPE + "0", "\0").replace(_ESCAPE + "1", _ESCAPE)


class UtcTime(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone, so it is put back on reading."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value and value.tzinfo is None else value


class ExactJson(TypeDecorator[Any]):
    """JSON that users wrote. The usual, faster reader makes a float of an integer past 64 bits."""

    impl = JSON
    cache_ok = True

    def column_expression(self, column: ColumnElement[Any]) -> ColumnElement[Any]:
        return cast(column, _JsonText())


class _JsonText(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


def to_json(value: Any, default: Callable[[Any], Any] | None = None) -> str:
    try:
        return orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS).decode()
    except orjson.JSONEncodeError:  # Half a surrogate pair, or an integer past 64 bits.
        # JSON has no NaN or infinity.
        finite = json.loads(json.dumps(value, default=default), parse_constant=lambda _: None)
        return _SURROGATES.sub("\ufffd", json.dumps(finite, ensure_ascii=False))


JSON_OPTIONS: dict[str, Any] = {"json_serializer": to_json, "json_deserializer": orjson.loads}


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def traffic_time(start_ns: int, arrived_by: datetime) -> datetime:
    """When a span or trace began, or when it arrived if its sender's clock was unset or ahead."""
    return min(utc(start_ns / 1e9), arrived_by) if start_ns else arrived_by
