"""Parses OTLP JSON into the protobuf request that it describes.

protobuf's own `ParseDict` cannot be used: it silently reads OTLP's hex ids as base64, and its
errors quote span content.
"""

import base64
import binascii
import json
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import Any

import orjson
from google.protobuf.descriptor import FieldDescriptor

from spanjudge.otlp.signals import SIGNALS, Signal, WrongSignalError
from spanjudge.otlp.spans import Rejection, UndecodableError

_ENCODING_ADVICE = "set the exporter's encoding to otlp_proto or otlp_json"

# protobuf parses no deeper, so a span beyond this could be stored but never read back.
MAX_MESSAGE_DEPTH = 100

_ID_FIELDS = frozenset({"trace_id", "span_id", "parent_span_id"})
_BASE64_ID = re.compile(r"[\w+/-]{22}(==)?|[\w+/-]{11}=?", re.ASCII)
_FORMER_NAMES = {"scope": ("instrumentationLibrary", "instrumentation_library")}

_Setter = Callable[[Any, Any, int], None]
"""Sets one field, given the message, the field's JSON value and the message's depth."""

# An escaped backslash and a whole pair are matched first, so that neither is taken for a half.
_SURROGATE_ESCAPE = re.compile(
    r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)


def parse_json(source: bytes | str) -> Any:
    """Parses JSON, allowing a byte order mark, NaN and Infinity. Bad characters become U+FFFD."""
    try:
        return orjson.loads(source)
    except orjson.JSONDecodeError:
        pass
    if isinstance(source, bytes):
        source = source.decode(json.detect_encoding(source), "replace")
    try:
        return json.loads(_SURROGATE_ESCAPE.sub(lambda found: found[1] or r"\ufffd", source))
    except json.JSONDecodeError as error:
        raise UndecodableError(
            f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
        ) from None
    except RecursionError:
        raise UndecodableError("the JSON is nested too deeply") from None
    except ValueError:
        raise UndecodableError("the JSON holds a number with too many digits") from None


def build_request(document: Any, signal: Signal) -> tuple[Any, list[Rejection]]:
    if not isinstance(document, dict) or (document and not has_any_key(document, signal.resources)):
        raise _wrong_format(document, signal)
    request = signal.request_class()
    rejections: list[Rejection] = []
    for resource_source in _groups(document, signal.resources):
        resource = getattr(request, signal.resources[0]).add()
        resource_fault = _fill_header(resource, resource_source, signal.scopes, depth=1)
        for scope_source in _groups(resource_source, signal.scopes):
            scope = getattr(resource, signal.scopes[0]).add()
            fault = resource_fault or _fill_header(scope, scope_source, signal.items, depth=2)
            items = getattr(scope, signal.items[0])
            for source in _members(scope_source, signal.items):
                if problem := fault or _add_item(items, source):
                    reason = f"the {signal.item_noun}{problem}"
                    rejections.append(Rejection(reason, _original_json(source)))
    return request, rejections


def has_any_key(document: Any, names: tuple[str, ...]) -> bool:
    """Whether it is an object with one of these keys."""
    return isinstance(document, dict) and not document.keys().isdisjoint(names)


def _members(source: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    members: Any = next((source[name] for name in names if source.get(name) not in (None, [])), [])
    if not isinstance(members, list):
        raise UndecodableError(f"not OTLP JSON: {names[-1]} must be a list")
    return members


def _groups(source: dict[str, Any], names: tuple[str, ...]) -> list[dict[str, Any]]:
    groups = _members(source, names)
    if not all(isinstance(group, dict) for group in groups):
        raise UndecodableError(f"not OTLP JSON: {names[-1]} must be a list of objects")
    return groups


def _fill_header(
    group: Any, source: dict[str, Any], members: tuple[str, ...], depth: int
) -> str | None:
    """Fills in a resource or scope. If it is invalid, returns what is wrong with its items."""
    try:
        _fill(group, {key: value for key, value in source.items() if key not in members}, depth)
    except _FieldError as error:
        group.Clear()
        return f"'s resource or scope is not valid OTLP JSON: {error}"
    return None


def _add_item(items: Any, source: Any) -> str | None:
    """Adds the span or log record, or returns what is wrong with it."""
    try:
        _fill(items.add(), source, depth=3)
    except _FieldError as error:
        del items[-1]
        return f" is not valid OTLP JSON: {error}"
    return None


def _original_json(source: Any) -> bytes:
    try:
        return json.dumps(source, ensure_ascii=False, separators=(",", ":")).encode()
    except RecursionError:
        raise UndecodableError("the JSON is nested too deeply") from None


def _wrong_format(document: Any, expected: Signal) -> UndecodableError:
    found = next((each for each in SIGNALS if has_any_key(document, each.resources)), None)
    if found or has_any_key(document, ("resourceMetrics", "resource_metrics")):
        return WrongSignalError(found, expected)
    match document:
        case [{"traceId": _, "id": _}, *_]:
            return UndecodableError(f"Zipkin JSON, not OTLP; {_ENCODING_ADVICE}")
        case {"operationName": _} | {"data": [{"traceID": _}, *_]} | {"process": _, "spans": _}:
            return UndecodableError(f"Jaeger JSON, not OTLP; {_ENCODING_ADVICE}")
    wanted = expected.resources[-1]
    return UndecodableError(f"JSON, but not an OTLP request: expected an object with {wanted}")


class _FieldError(Exception):
    """An invalid value in a field. The message names the field and never quotes the value."""

    def __init__(self, problem: str, field: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.field = field

    def __str__(self) -> str:
        return f"{self.field or 'it'} {self.problem}"


def _fill(message: Any, source: Any, depth: int) -> None:
    """Sets the fields of a message that is `depth` levels inside its request."""
    if type(source) is not dict:
        raise _FieldError("must be an object")
    if depth >= MAX_MESSAGE_DEPTH:
        raise _FieldError("is nested too deeply")
    setters = _setters_of(message.DESCRIPTOR)
    for key, value in source.items():
        if value is not None and (setter := setters.get(key)):
            try:
                setter(message, value, depth)
            except _FieldError as error:
                error.field = error.field or key
                raise
            except (TypeError, ValueError, ArithmeticError):
                raise _FieldError("has the wrong type or is out of range", key) from None


@cache
def _setters_of(descriptor: Any) -> dict[str, _Setter]:
    """Maps `camelCase` names, and the `snake_case` ones that the Collector accepts, to setters."""
    setters = {
        name: _setter_for(field)
        for field in descriptor.fields
        for name in (field.json_name, field.name, *_FORMER_NAMES.get(field.name, ()))
    }
    if descriptor.name == "AnyValue":
        # Go's encoding/json writes a value as {"Value": {"StringValue": ...}}.
        setters |= {name[0].upper() + name[1:]: each for name, each in setters.items()}
        setters["Value"] = lambda message, value, depth: _fill(message, value, depth + 1)
    return setters


def _setter_for(field: Any) -> _Setter:
    name = field.name
    repeated = field.default_value == []
    if field.message_type is None:
        convert = _converter_for(field)
        if repeated:
            return lambda message, value, _: getattr(message, name).extend(
                map(convert, _list(value))
            )
        return lambda message, value, _: setattr(message, name, convert(value))
    if not repeated:
        return partial(_set_message, name)
    return partial(_add_attributes if field.message_type.name == "KeyValue" else _add_each, name)


def _set_message(name: str, message: Any, value: Any, depth: int) -> None:
    inner = getattr(message, name)
    inner.SetInParent()
    _fill(inner, value, depth + 1)


def _add_each(name: str, message: Any, values: Any, depth: int) -> None:
    add = getattr(message, name).add
    for value in _list(values):
        _fill(add(), value, depth + 1)


def _add_attributes(name: str, message: Any, values: Any, depth: int) -> None:
    """Like `_add_each`, with a fast path for text attributes, which are most of a request."""
    add = getattr(message, name).add
    for attribute in _list(values):
        try:
            key, text = attribute["key"], attribute["value"]["stringValue"]
        except (KeyError, TypeError):
            key = text = None
        if type(key) is str and type(text) is str and depth + 2 < MAX_MESSAGE_DEPTH:
            added = add()
            added.key = key
            added.value.string_value = text
        else:
            _fill(add(), attribute, depth + 1)


def _converter_for(field: Any) -> Callable[[Any], Any]:
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return _text
        case FieldDescriptor.TYPE_BOOL:
            return _boolean
        case FieldDescriptor.TYPE_DOUBLE:
            return _double
        case FieldDescriptor.TYPE_BYTES:
            return _id if field.name in _ID_FIELDS else _base64
        case FieldDescriptor.TYPE_ENUM:
            numbers = {value.name: value.number for value in field.enum_type.values}
            numbers |= {name.rpartition("_")[2]: number for name, number in numbers.items()}
            return partial(_enum, numbers)
    return _integer


def _list(value: Any) -> list[Any]:
    if type(value) is not list:
        raise _FieldError("must be a list")
    return value


def _text(value: Any) -> str:
    if type(value) is not str:
        raise _FieldError("must be a string")
    return value


def _boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise _FieldError("must be true or false")
    return value


def _double(value: Any) -> float:
    if type(value) is bool:
        raise _FieldError("must be a number")
    return float(value)


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    if type(value) is str and value.isdecimal():
        return int(value)
    if type(value) is dict and type(value.get("low")) is type(value.get("high")) is int:
        # Some versions of the JavaScript SDK write a time as its two signed halves.
        return int(value["high"] << 32 | value["low"] & 0xFFFFFFFF)
    if type(value) in (str, float):
        number = Decimal(value)
        # Check the size first: converting "1e999999999" to an int would never finish.
        if number.adjusted() < 20 and number == int(number):
            return int(number)
    raise _FieldError("must be a whole number of at most 64 bits")


def _enum(numbers: dict[str, int], value: Any) -> int:
    name = value.upper() if type(value) is str else ""
    return numbers[name] if name in numbers else _integer(value)


def _id(value: Any) -> bytes:
    """OTLP says hexadecimal, but protobuf's own printers write base64. The lengths differ."""
    try:
        return binascii.unhexlify(_text(value).removeprefix("0x"))
    except ValueError:
        if _BASE64_ID.fullmatch(value):
            return _base64(value)
        raise _FieldError("must be hexadecimal or base64") from None


def _base64(value: Any) -> bytes:
    digits = _text(value).rstrip("=")
    return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)
