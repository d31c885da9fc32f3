"""Decodes the body of an OTLP trace request, in protobuf or JSON.

A span that cannot be read becomes a `Rejection`, and the rest of its request is kept. A body that
is not a trace request raises `UndecodableError`, so that it is never mistaken for an empty one.
"""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from spanjudge.otlp.json_decoding import build_request, parse_json
from spanjudge.otlp.spans import Rejection, UndecodableError

__all__ = [
    "DecodedRequest",
    "UndecodableError",
    "decode_json",
    "decode_json_or_protobuf",
    "decode_protobuf",
]

HEAD_BYTES = 1024
_JSON_PREFIXES = (b"{", b"[", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_NOT_OTLP = (
    "not an OTLP protobuf trace request: it is cut off, corrupt or in another encoding "
    "(the exporter's encoding must be otlp_proto or otlp_json)"
)


@dataclass(slots=True)
class DecodedRequest:
    request: ExportTraceServiceRequest
    rejections: list[Rejection]


def decode_protobuf(body: bytes) -> DecodedRequest:
    try:
        decoded = DecodedRequest(ExportTraceServiceRequest.FromString(body), [])
    except DecodeError:
        _refuse_other_signals(body)
        try:
            decoded = _decode_leniently(body)
        except DecodeError:
            raise UndecodableError(_NOT_OTLP) from None

    # protobuf skips what it does not know, so logs, metrics and some junk parse without complaint.
    # None of them can put a value where a span has its start time.
    first = _first_span(decoded.request)
    if first is None or not first.start_time_unix_nano:
        _refuse_other_signals(body)
    if first is None and not decoded.rejections and _drop_unknown_fields(decoded.request):
        raise UndecodableError(_NOT_OTLP)
    return decoded


def decode_json(body: bytes) -> DecodedRequest:
    return DecodedRequest(*build_request(parse_json(body)))


def decode_json_or_protobuf(body: bytes) -> DecodedRequest:
    """Detects the encoding, for files and Kafka records, where no header names it."""
    return decode_json(body) if is_text(body) else decode_protobuf(body)


def is_text(body: bytes) -> bool:
    """Tells JSON from protobuf, which may start with "\\n{" but soon has a control byte."""
    if body.startswith(_JSON_PREFIXES):
        return True
    return bool(body) and not _CONTROL_BYTE.search(body, 0, HEAD_BYTES)


def _first_span(request: ExportTraceServiceRequest) -> trace_pb2.Span | None:
    for resource_spans in request.resource_spans:
        for scope_spans in resource_spans.scope_spans:
            if scope_spans.spans:
                return scope_spans.spans[0]
    return None


def _drop_unknown_fields(request: ExportTraceServiceRequest) -> bool:
    """Returns True if the request had any."""
    size = request.ByteSize()
    request.DiscardUnknownFields()
    return request.ByteSize() < size


def _refuse_other_signals(body: bytes) -> None:
    with suppress(DecodeError):
        if any(
            record.time_unix_nano or record.observed_time_unix_nano or record.severity_number
            for resource in ExportLogsServiceRequest.FromString(body).resource_logs
            for scope in resource.scope_logs
            for record in scope.log_records
        ):
            raise UndecodableError("OTLP logs, not traces; send only the traces pipeline here")
    with suppress(DecodeError):
        if any(
            point.time_unix_nano
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if (shape := metric.WhichOneof("data"))
            for point in getattr(metric, shape).data_points
        ):
            raise UndecodableError("OTLP metrics, not traces; send only the traces pipeline here")


def _decode_leniently(body: bytes) -> DecodedRequest:
    """Keeps the usable spans of a request that the protobuf parser refuses.

    The parser refuses a whole request for one string that is not UTF-8, which a producer sends
    after cutting text at a byte limit. So the request is read again with a copy of the schema in
    which strings and spans are bytes. Raises DecodeError if the corruption is outside the spans.
    """
    request = _lenient(ExportTraceServiceRequest).FromString(body)
    rejections = []
    for resource_spans in request.resource_spans:
        for scope_spans in resource_spans.scope_spans:
            usable = []
            for span in scope_spans.spans:
                try:
                    usable.append(span if _parses(span) else _repaired_span(span))
                except DecodeError:
                    reason = "the span is corrupt protobuf, or its values are nested too deeply"
                    rejections.append(Rejection(reason, span))
            scope_spans.spans[:] = usable
    _repair_utf8(request, ExportTraceServiceRequest.DESCRIPTOR)
    repaired = ExportTraceServiceRequest.FromString(request.SerializeToString())
    return DecodedRequest(repaired, rejections)


def _parses(span: bytes) -> bool:
    # Tried inside a request, because the parser's limit on depth counts from there.
    request = _lenient(ExportTraceServiceRequest)()
    request.resource_spans.add().scope_spans.add().spans.append(span)
    try:
        ExportTraceServiceRequest.FromString(request.SerializeToString())
    except DecodeError:
        return False
    return True


def _repaired_span(span: bytes) -> bytes:
    lenient = _lenient(trace_pb2.Span).FromString(span)
    _repair_utf8(lenient, trace_pb2.Span.DESCRIPTOR)
    repaired: bytes = lenient.SerializeToString()
    if not _parses(repaired):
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
    for module in (common_pb2, resource_pb2, trace_pb2, trace_service_pb2):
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
