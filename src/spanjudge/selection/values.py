"""Operations that a running filter applies to values. None means unknown, like NULL in SQL."""

import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

import orjson

from spanjudge.selection.scope import FilterScope
from spanjudge.selection.terms import Kind

_KINDS = {
    str: Kind.TEXT,
    int: Kind.NUMBER,
    float: Kind.NUMBER,
    bool: Kind.BOOLEAN,
    datetime: Kind.TIME,
    list: Kind.LIST,
    dict: Kind.DICT,
}
ORDERED_KINDS = (Kind.NUMBER, Kind.TEXT, Kind.TIME)

_INDEX = re.compile(r"-?[0-9]{1,18}")
_STRUCTURE_START = re.compile(r"\s{0,64}[\[{]")


def kind_of(value: Any) -> Kind | None:
    """Returns a value's kind, or None if it is missing or NaN."""
    kind = _KINDS.get(type(value))
    return None if kind is Kind.NUMBER and value != value else kind


def equal(one: Any, other: Any, scope: FilterScope) -> bool | None:
    kind = kind_of(one)
    if kind is None or kind is not kind_of(other):
        return None
    if kind is Kind.LIST or kind is Kind.DICT:
        return _same_structure(one, other, scope)
    if kind is Kind.TEXT and len(one) == len(other):
        scope.spend_on_text(one)
    return bool(one == other)


def _same_structure(one: Any, other: Any, scope: FilterScope) -> bool:
    pairs = [(one, other)]
    while pairs:
        one, other = pairs.pop()
        if isinstance(one, dict) and isinstance(other, dict):
            scope.spend(len(one))
            if one.keys() != other.keys():
                return False
            pairs += [(value, other[key]) for key, value in one.items()]
        elif isinstance(one, list) and isinstance(other, list):
            scope.spend(len(one))
            if len(one) != len(other):
                return False
            pairs += zip(one, other, strict=True)
        elif one is not other and not equal(one, other, scope):
            return False
    return True


def in_order(
    test: Callable[[Any, Any], bool], one: Any, other: Any, scope: FilterScope
) -> bool | None:
    kind = kind_of(one)
    if kind not in ORDERED_KINDS or kind is not kind_of(other):
        return None
    if kind is Kind.TEXT:
        scope.spend_on_text(min(one, other, key=len))
    return test(one, other)


def is_in(member: Any, container: Any, scope: FilterScope) -> bool | None:
    """`member in container`: a part of a text in any case, an item of a list, or a dict's key."""
    if isinstance(container, list):
        return None if kind_of(member) is None else _is_in_list(member, container, scope)
    if not isinstance(member, str):
        return None
    scope.spend_on_text(member)
    if isinstance(container, str):
        scope.spend_on_text(container)
        return member.casefold() in container.casefold()
    if isinstance(container, dict):
        return member in container or _has_nested_key(container, member)
    return None


def _is_in_list(member: Any, items: list[Any], scope: FilterScope) -> bool | None:
    scope.spend(len(items))
    answer: bool | None = False
    # Missing items are left out, or one span without a model would make
    # `'x' not in [s.model for s in spans]` unknown.
    for item in items:
        if item is not None:
            if same := equal(member, item, scope):
                return True
            if same is None:
                answer = None
    return answer


def _has_nested_key(value: Any, dotted_key: str) -> bool:
    for key in dotted_key.split(".", 32):
        if not isinstance(value, dict) or key not in value:
            return False
        value = value[key]
    return True


def lookup(value: Any, keys: tuple[str, ...], scope: FilterScope) -> Any:
    """Follows keys and indices, also into JSON text. The keys `a`, `b` also find a key `a.b`."""
    if value is None or not keys:
        return value
    if isinstance(value, str):
        value = _structure_in(value, scope)
    if isinstance(value, dict):
        scope.spend(len(keys))
        for end in range(len(keys), 0, -1):
            if (found := lookup(value.get(".".join(keys[:end])), keys[end:], scope)) is not None:
                return found
    elif isinstance(value, list) and _INDEX.fullmatch(keys[0]):
        index = int(keys[0])
        if -len(value) <= index < len(value):
            return lookup(value[index], keys[1:], scope)
    return None


def as_list(value: Any, scope: FilterScope) -> list[Any] | None:
    if isinstance(value, str):
        value = _structure_in(value, scope)
    return value if isinstance(value, list) else None


def _structure_in(text: str, scope: FilterScope) -> Any:
    if not _STRUCTURE_START.match(text):
        return None
    scope.spend(len(text) // 8)  # Parsing is slower than searching.
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def calculate(operation: Callable[[Any, Any], float], one: Any, other: Any) -> float | None:
    if kind_of(one) is not Kind.NUMBER or kind_of(other) is not Kind.NUMBER:
        return None
    try:
        result = operation(one, other)
        # This also keeps integers from growing without end.
        return result if math.isfinite(result) else None
    except ArithmeticError:
        return None


def total(items: Iterable[Any]) -> float | None:
    """Adds up the numbers. A true condition counts as 1."""
    try:
        result = sum(item for item in items if kind_of(item) in (Kind.NUMBER, Kind.BOOLEAN))
        return result if math.isfinite(result) else None
    except OverflowError:
        return None


def length(value: Any, scope: FilterScope) -> int | None:
    return len(value) if isinstance(value, str | list | dict) else None


def to_float(value: Any, scope: FilterScope) -> float | None:
    if isinstance(value, str):
        scope.spend_on_text(value)
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def to_int(value: Any, scope: FilterScope) -> int | None:
    if (number := to_float(value, scope)) is None:
        return None
    try:
        return int(value)  # Exact, where a long id would lose digits as a float.
    except ValueError:
        return int(number)


def to_text(value: Any, scope: FilterScope) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, int | float):
        return str(value)
    try:
        text = orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return None
    scope.spend(len(text) // 8)
    return text


def to_time(value: Any, scope: FilterScope) -> datetime | None:
    return value if isinstance(value, datetime) else parse_time(value)


def parse_time(value: Any) -> datetime | None:
    """Parses ISO 8601 text. With no offset it is UTC, and a date is its midnight."""
    if not isinstance(value, str) or len(value) > 64:
        return None
    try:
        time = datetime.fromisoformat(value)
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def to_upper_case(value: Any, scope: FilterScope) -> Any:
    if not isinstance(value, str):
        return value
    scope.spend_on_text(value)
    return value.upper()
