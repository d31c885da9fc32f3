"""Converts OTLP attribute values to plain Python values."""

import base64
from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue


def plain_value(value: AnyValue) -> Any:
    """Returns a str, number, bool, list, dict or None. Bytes become base64, as in OTLP JSON."""
    match value.WhichOneof("value"):
        case "string_value":
            return value.string_value
        case "int_value":
            return value.int_value
        case "double_value":
            return value.double_value
        case "bool_value":
            return value.bool_value
        case "array_value":
            return [plain_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return plain_attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return None


def plain_attributes(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    """Returns the attributes by their flat, dotted keys."""
    return {attribute.key: plain_value(attribute.value) for attribute in attributes}
