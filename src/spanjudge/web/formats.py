"""The template filters that format numbers, times and JSON."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal

from spanjudge.features.time_ranges import viewer_zone

MISSING = "\N{EN DASH}"

_OPENS_JSON = re.compile(r'\s*["{\[]')
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)("?)')


def number(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{share * 100:.3g}%"


def usd(value: float | None) -> str:
    if value is None:
        return MISSING
    rounded = Decimal(f"{value:.3g}")
    return f"${value:,.2f}" if value >= 0.1 or rounded == round(rounded, 2) else f"${rounded:f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 1), ("min", 60, 1), ("s", 1, 1)):
        if seconds >= size * least:
            return f"{number(round(seconds / size, 1))} {unit}"
    return f"{number(round(seconds * 1000, 1))} ms"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(value: datetime | float | str) -> datetime:
    """Reads seconds since 1970 or ISO 8601 text, as UTC."""
    if isinstance(value, int | float):
        return datetime.fromtimestamp(value, UTC)
    return (datetime.fromisoformat(value) if isinstance(value, str) else value).astimezone(UTC)


def wall_clock(value: datetime | float | str) -> str:
    """A time as the viewer would type it, such as `2026-03-14 09:00`."""
    local = moment(value).astimezone(viewer_zone.get())
    # The hour that comes twice when clocks go back needs its offset the second time.
    typed = local if local.fold else local.replace(tzinfo=None)
    return typed.isoformat(" ", "auto" if local.second or local.microsecond else "minutes")


def readable(value: object) -> str:
    """Text as it is, and anything else as indented JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, indent=2, ensure_ascii=False, default=str)


def unescaped(text: str, depth: int = 3) -> str:
    """JSON with its `\\u` escapes as letters, also where a string holds JSON in turn.

    Only strings are rewritten, so numbers keep their digits and JSON that was cut off still reads.
    """
    if not (depth and "\\u" in text and _OPENS_JSON.match(text)):
        return text

    def rewrite(found: re.Match[str]) -> str:
        if "\\u" not in found[1]:
            return found[0]
        try:
            value = unescaped(json.loads(f'"{found[1]}"'), depth - 1)
        except ValueError:
            return found[0]
        return json.dumps(value, ensure_ascii=False)[:-1] + found[2]

    return _JSON_STRING.sub(rewrite, text)


FILTERS = {
    each.__name__: each
    for each in (number, percent, usd, duration, plural, moment, wall_clock, readable, unescaped)
}
