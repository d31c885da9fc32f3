"""Parses and formats durations such as `1m30s`."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_TERM = re.compile(rf"({_NUMBER}) *([a-z]+) *")


def parse_duration(value: object) -> float:
    """Return the seconds in text with units, or in a bare number of seconds."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS for _, unit in terms):
        raise ValueError("expected a duration such as 500ms, 10s, 5m or 1h")
    return round(sum(float(number) * _UNITS[unit] for number, unit in terms), 9)


def format_duration(seconds: float) -> str:
    for unit in ("d", "h", "m"):
        if seconds and seconds % _UNITS[unit] == 0:
            return f"{seconds / _UNITS[unit]:.0f}{unit}"
    return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"


Duration = Annotated[
    float,
    Field(ge=0, le=365 * 86400, allow_inf_nan=False),
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, return_type=str),
    WithJsonSchema({"type": ["string", "number"], "examples": ["10s", "5m"]}),
]
