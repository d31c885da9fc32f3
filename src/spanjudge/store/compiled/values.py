"""What would SQLAlchemy have done to a column's values, on their way in and out?"""

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import orjson
from sqlalchemy import JSON, Boolean
from sqlalchemy.types import TypeEngine

from spanjudge.store.columns import AnyText, ExactJson, UtcTime, escaped, to_json, unescaped

Convert = Callable[[Any], Any] | None


def writer_of(kind: TypeEngine[Any], is_postgres: bool) -> Convert:
    if isinstance(kind, AnyText):
        return escaped
    if isinstance(kind, JSON | ExactJson):
        return to_json
    return _time_as_text if isinstance(kind, UtcTime) and not is_postgres else None


def reader_of(kind: TypeEngine[Any], is_postgres: bool) -> Convert:
    if isinstance(kind, AnyText):
        return unescaped
    readers: dict[type, Convert] = {ExactJson: json.loads}  # Both databases give it as text.
    if not is_postgres:
        readers |= {JSON: orjson.loads, UtcTime: _time_from_text, Boolean: bool}
    read = readers.get(type(kind))
    return read and (lambda value: None if value is None else read(value))


def by_column(rows: Iterable[Sequence[Any]], converts: Sequence[Convert]) -> list[Sequence[Any]]:
    columns = zip(converts, zip(*rows, strict=True), strict=True)
    return [tuple(map(convert, values)) if convert else values for convert, values in columns]


@lru_cache(maxsize=16)  # The rows of one transaction share its time.
def _time_as_text(value: datetime | None) -> str | None:
    return value.isoformat(" ", "microseconds")[:26] if value else None


def _time_from_text(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)
