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
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanjudge.otlp.spans import Rejection, UndecodableError

_RESOURCE_SPANS = ("resourceSpans", "resource_spans")
_SCOPE_SPANS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_SPANS = ("spans",)
_ENCODING_ADVICE = "set the exporter's encoding to otlp_proto or otlp_json"

# protobuf parses no deeper, so a span beyond this could be stored but never read back.
MAX_MESSAGE_DEPTH = 100

_ID_FIELDS = frozenset({"trace_id", "span_id", "parent_span_id"})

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


def build_request(document: Any) -> tuple[ExportTraceServiceRequest, list[Rejection]]:
    if not isinstance(document, dict) or (document and document.keys().isdisjoint(_RESOURCE_SPANS)):
        raise UndecodableError(_describe_wrong_format(document))
    request = ExportTraceServiceRequest()
    rejections: list[Rejection] = []
    for resource_source in _groups(document, _RESOURCE_SPANS):
        resource_spans = request.resource_spans.add()
        resource_fault = _fill_header(resource_spans, resource_source, _SCOPE_SPANS, depth=1)
        for scope_source in _groups(resource_source, _SCOPE_SPANS):
            scope_spans = resource_spans.scope_spans.add()
            fault = resource_fault or _fill_header(scope_spans, scope_source, _SPANS, depth=2)
            for source in _members(scope_source, _SPANS):
                if reason := fault or _add_span(scope_spans.spans, source):
                    rejections.append(Rejection(reason, _original_json(source)))
    return request, rejections


def _members(source: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    members: Any = next((source[name] for name in names if source.get(name) is not None), [])
    if not isinstance(members, list):
        raise UndecodableError(f"not OTLP JSON: {names[0]} must be a list")
    return members


def _groups(source: dict[str, Any], names: tuple[str, ...]) -> list[dict[str, Any]]:
    groups = _members(source, names)
    if not all(isinstance(group, dict) for group in groups):
        raise UndecodableError(f"not OTLP JSON: {names[0]} must be a list of objects")
    return groups


def _fill_header(
    group: Any, source: dict[str, Any], members: tuple[str, ...], depth: int
) -> str | None:
    """Fills in a resource or scope. If it is invalid, returns the reason to reject its spans."""
    try:
        _fill(group, {key: value for key, value in source.items() if key not in members}, depth)
    except _FieldError as error:
        group.Clear()
        return f"the span's resource or scope is not valid OTLP JSON: {error}"
    return None


def _add_span(spans: Any, source: Any) -> str | None:
    """Adds the span, or returns the reason to reject it."""
    try:
        _fill(spans.add(), source, depth=3)
    except _FieldError as error:
        del spans[-1]
        return f"the span is not valid OTLP JSON: {error}"
    return None


def _original_json(source: Any) -> bytes:
    try:
        return json.dumps(source, ensure_ascii=False, separators=(",", ":")).encode()
    except RecursionError:
        raise UndecodableError("the JSON is nested too deeply") from None


def _describe_wrong_format(document: Any) -> str:
    match document:
        case {"resourceLogs": _} | {"resource_logs": _}:
            return "OTLP logs, not traces; send only the traces pipeline here"
        case {"resourceMetrics": _} | {"resource_metrics": _}:
            return "OTLP metrics, not traces; send only the traces pipeline here"
        case [{"traceId": _, "id": _}, *_]:
            return f"Zipkin JSON, not OTLP; {_ENCODING_ADVICE}"
        case {"operationName": _} | {"data": [{"traceID": _}, *_]} | {"process": _, "spans": _}:
            return f"Jaeger JSON, not OTLP; {_ENCODING_ADVICE}"
    return "JSON, but not an OTLP trace request: expected an object with resourceSpans"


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
    return {
        name: _setter_for(field)
        for field in descriptor.fields
        for name in (field.json_name, field.name)
    }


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
            return _hex_id if field.name in _ID_FIELDS else _base64
        case FieldDescriptor.TYPE_ENUM:
            numbers = {value.name: value.number for value in field.enum_type.values}
            numbers |= {name.rpartition("_")[2]: number for name, number in numbers.items()}
            return lambda value: numbers[value] if value in numbers else _integer(value)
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
    if type(value) in (str, float):
        number = Decimal(value)
        # Check the size first: converting "1e999999999" to an int would never finish.
        if number.adjusted() < 20 and number == int(number):
            return int(number)
    raise _FieldError("must be a whole number of at most 64 bits")


def _hex_id(value: Any) -> bytes:
    try:
        return binascii.unhexlify(_text(value))
    except ValueError:
        hint = " (OTLP JSON does not use base64 for ids)" if value.endswith("=") else ""
        raise _FieldError(f"must be hexadecimal{hint}") from None


def _base64(value: Any) -> bytes:
    digits = _text(value).rstrip("=")
    return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)
