"""Decodes the body of an OTLP request, in protobuf or JSON. Log records come out wrapped as spans.

A span that cannot be read becomes a `Rejection`, and the rest of its request is kept. A body that
is not such a request raises `UndecodableError`, so that it is never mistaken for an empty one.
"""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from spanjudge.otlp.json_decoding import build_request, parse_json
from spanjudge.otlp.logs import content_as_spans, may_hold_content
from spanjudge.otlp.signals import LOGS, TRACES, Signal, WrongSignalError
from spanjudge.otlp.spans import Rejection, UndecodableError

__all__ = [
    "DecodedRequest",
    "UndecodableError",
    "decode_document",
    "decode_json",
    "decode_json_or_protobuf",
    "decode_protobuf",
]

HEAD_BYTES = 1024
_JSON_PREFIXES = (b"{", b"[", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# A program's output may have a terminal's bell, backspace and escape.
_CONTROL_BYTE = re.compile(rb"[\x00-\x06\x0b\x0c\x0e-\x1a\x1c-\x1f]")
_NOT_OTLP = (
    "not an OTLP protobuf request: it is cut off, corrupt or in another encoding "
    "(the exporter's encoding must be otlp_proto or otlp_json)"
)
_VARINT, _FIXED64, _LENGTH_DELIMITED = 0, 1, 2
_SIGNAL_BY_FIELD = {
    (1, _FIXED64): LOGS,  # time_unix_nano
    (2, _VARINT): LOGS,  # severity_number
    (6, _LENGTH_DELIMITED): LOGS,  # attributes
    (11, _FIXED64): LOGS,  # observed_time_unix_nano
    (7, _FIXED64): TRACES,  # start_time_unix_nano
}
"""The field numbers and wire types that only a log record or only a span has."""


@dataclass(slots=True)
class DecodedRequest:
    request: ExportTraceServiceRequest
    rejections: list[Rejection]
    dropped_logs: int = 0
    """The log records that had no GenAI content, or named no span."""
    body: bytes | None = dataclass_field(default=None, compare=False, repr=False)
    """The bytes that were parsed, if `request` is all of them and unchanged."""

    def serialized_spans(self) -> list[bytes]:
        """Returns each span's bytes in the order of the request, or none if they are not known."""
        if self.body is None:
            return []
        request = _lenient(ExportTraceServiceRequest).FromString(self.body)
        scopes = (scope for each in request.resource_spans for scope in each.scope_spans)
        return [span for scope in scopes for span in scope.spans]


def decode_protobuf(body: bytes, signal: Signal = TRACES) -> DecodedRequest:
    parsed: bytes | None = body
    try:
        request, rejections = signal.request_class.FromString(body), list[Rejection]()
    except DecodeError:
        parsed = None
        _refuse_other_signals(body, signal)
        try:
            request, rejections = _decode_leniently(body, signal)
        except DecodeError:
            raise UndecodableError(_NOT_OTLP) from None

    # protobuf skips what it does not know, so other signals and some junk parse without complaint.
    # None of them can put a value where a span has its start time.
    first = _first_item(request, signal)
    if first is None or signal is LOGS or not first.start_time_unix_nano:
        _refuse_other_signals(body, signal)
    if first is None and not rejections and _drop_unknown_fields(request):
        raise UndecodableError(_NOT_OTLP)
    return _as_spans(request, rejections, parsed)


def decode_json(body: bytes, signal: Signal = TRACES) -> DecodedRequest:
    return decode_document(parse_json(body), signal)


def decode_document(document: Any, signal: Signal) -> DecodedRequest:
    """Takes OTLP JSON that is parsed already."""
    return _as_spans(*build_request(document, signal))


def decode_json_or_protobuf(body: bytes, likely: Signal = TRACES) -> DecodedRequest:
    """Detects the encoding and the signal, for files and Kafka records, which name neither."""
    decode = decode_json if is_text(body) else decode_protobuf
    try:
        return decode(body, likely)
    except WrongSignalError as error:
        if error.found is None:
            raise
        return decode(body, error.found)


def is_text(body: bytes) -> bool:
    """Tells JSON from protobuf, which may start with "\\n{" but soon has a control byte."""
    if body.startswith(_JSON_PREFIXES):
        return True
    return bool(body) and not _CONTROL_BYTE.search(body, 0, HEAD_BYTES)


def _as_spans(
    request: Any, rejections: list[Rejection], body: bytes | None = None
) -> DecodedRequest:
    if isinstance(request, ExportTraceServiceRequest):
        return DecodedRequest(request, rejections, body=body)
    wrapped, dropped = content_as_spans(request)
    # Wrapping nests a record's values deeper. This rejects those that could not be read back.
    decoded = decode_protobuf(wrapped.SerializeToString())
    with_content = [each for each in rejections if may_hold_content(each.body)]
    dropped += len(rejections) - len(with_content)
    return DecodedRequest(decoded.request, decoded.rejections + with_content, dropped, decoded.body)


def _first_item(request: Any, signal: Signal) -> Any:
    for resource in getattr(request, signal.resources[0]):
        for scope in getattr(resource, signal.scopes[0]):
            if items := getattr(scope, signal.items[0]):
                return items[0]
    return None


def _drop_unknown_fields(request: Message) -> bool:
    """Returns True if the request had any."""
    size = request.ByteSize()
    request.DiscardUnknownFields()
    return request.ByteSize() < size


def _refuse_other_signals(body: bytes, expected: Signal) -> None:
    with suppress(DecodeError):
        signals = (
            _SIGNAL_BY_FIELD.get((field.field_number, field.wire_type))
            for resource in _lenient(ExportTraceServiceRequest).FromString(body).resource_spans
            for scope in resource.scope_spans
            for item in scope.spans
            for field in _fields_of(item)
        )
        if (found := next(filter(None, signals), None)) is expected:
            return
        if found:
            raise WrongSignalError(found, expected)
    with suppress(DecodeError):
        if any(
            point.time_unix_nano
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if (shape := metric.WhichOneof("data"))
            for point in getattr(metric, shape).data_points
        ):
            raise WrongSignalError(None, expected)


def _fields_of(message: bytes) -> Any:
    """Returns the numbers and wire types of a message's own fields, whatever its schema."""
    return UnknownFieldSet(Empty.FromString(message))


def _decode_leniently(body: bytes, signal: Signal) -> tuple[Any, list[Rejection]]:
    """Keeps the usable spans of a request that the protobuf parser refuses.

    The parser refuses a whole request for one string that is not UTF-8, which a producer sends
    after cutting text at a byte limit. So the request is read again with a copy of the schema in
    which strings and spans are bytes. Raises DecodeError if the corruption is outside the spans.
    On the wire, log records stand just where spans do, so the same copy reads them.
    """
    request = _lenient(ExportTraceServiceRequest).FromString(body)
    rejections = []
    for resource_spans in request.resource_spans:
        for scope_spans in resource_spans.scope_spans:
            usable = []
            for item in scope_spans.spans:
                try:
                    usable.append(item if _parses(item, signal) else _repaired(item, signal))
                except DecodeError:
                    fault = "is corrupt protobuf, or its values are nested too deeply"
                    rejections.append(Rejection(f"the {signal.item_noun} {fault}", item))
            scope_spans.spans[:] = usable
    _repair_utf8(request, ExportTraceServiceRequest.DESCRIPTOR)
    return signal.request_class.FromString(request.SerializeToString()), rejections


def _parses(item: bytes, signal: Signal) -> bool:
    # Tried inside a request, because the parser's limit on depth counts from there.
    request = _lenient(ExportTraceServiceRequest)()
    request.resource_spans.add().scope_spans.add().spans.append(item)
    try:
        signal.request_class.FromString(request.SerializeToString())
    except DecodeError:
        return False
    return True


def _repaired(item: bytes, signal: Signal) -> bytes:
    lenient = _lenient(signal.item_class).FromString(item)
    _repair_utf8(lenient, signal.item_class.DESCRIPTOR)
    repaired: bytes = lenient.SerializeToString()
    if not _parses(repaired, signal):
        raise DecodeError
    return repaired


def _repair_utf8(lenient: Any, schema: Any) -> None:
    """Replaces invalid UTF-8 with U+FFFD in every field that is a string in the real schema."""
    for field, value in lenient.ListFields():
        real = schema.fields_by_number[field.number]
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                _repair_utf8(inner, real.message_type)
        elif real.type == real.TYPE_STRING and isinstance(value, bytes):
            setattr(lenient, field.name, _valid_utf8(value))
        elif real.type == real.TYPE_STRING:
            value[:] = [_valid_utf8(text) for text in value]


def _valid_utf8(text: bytes) -> bytes:
    return text.decode(errors="replace").encode()


@cache
def _lenient(message_class: Any) -> Any:
    descriptor = _lenient_schema().FindMessageTypeByName(message_class.DESCRIPTOR.full_name)
    return message_factory.GetMessageClass(descriptor)


@cache
def _lenient_schema() -> Any:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, logs_pb2, trace_pb2, trace_service_pb2):
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        messages = list(file.message_type)
        while messages:
            message = messages.pop()
            messages.extend(message.nested_type)
            for field in message.field:
                if field.type == FieldDescriptorProto.TYPE_STRING or field.name == "spans":
                    field.type = FieldDescriptorProto.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(file)
    return pool
