"""Settings for how long each kind of data is kept."""

import math
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema, model_validator

from spanjudge.config.durations import format_duration, parse_duration
from spanjudge.config.validation import StrictModel

_DAY = 86_400
_ORDER = (("annotations", "spans"), ("rollups", "annotations"))
"""The first of each pair is kept at least as long as the second."""


def _parse_period(value: object) -> float:
    text = str(value).strip().lower()
    if text == "forever" or value == math.inf:
        return math.inf
    if not text[-1:].isalpha():  # `spans: 30` would be half a minute, and delete everything.
        raise ValueError("needs a unit, such as 30d or 12h; or write forever")
    return parse_duration(text)


def _format_period(seconds: float) -> str:
    return "forever" if seconds == math.inf else format_duration(seconds)


Period = Annotated[
    float,
    Field(gt=0),
    BeforeValidator(_parse_period),
    PlainSerializer(_format_period, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["30d", "forever"]}),
]


class RetentionSettings(StrictModel):
    spans: Period = 7 * _DAY
    """Spans and log records."""
    runs: Period = 30 * _DAY
    """Runs, and summaries of traces and sessions."""
    annotations: Period = 90 * _DAY
    """Verdicts and feedback. At least `spans`."""
    rollups: Period = 400 * _DAY
    """What charts read. At least `annotations`."""
    dead_letters: Period = 14 * _DAY
    """Input that could not be used."""
    audit_log: Period = 400 * _DAY
    """Who changed what."""

    @model_validator(mode="before")
    @classmethod
    def _lengthen_defaults(cls, given: Any) -> Any:
        """Raise the defaults that must be longer, so that `spans: forever` is valid by itself."""
        for longer, shorter in _ORDER if isinstance(given, dict) else ():
            with suppress(ValueError):  # The field itself says what is wrong.
                exceeds = _parse_period(given.get(shorter)) > cls.model_fields[longer].default
                if exceeds and given.get(longer) is None:
                    given = given | {longer: given[shorter]}
        return given

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        for longer, shorter in _ORDER:
            if (kept := getattr(self, longer)) < getattr(self, shorter):
                raise ValueError(
                    f"{longer} ({format_duration(kept)}) must be kept at least as long as {shorter}"
                )
        return self
