"""Annotations as OpenTelemetry events, which are log records, over OTLP/HTTP."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, LogRecord

from spanjudge.config.sinks import HttpSinkSettings
from spanjudge.sinks.http import HttpSink, expect_success, headers_of, url_of
from spanjudge.store.engine.outbox import ERASED, OutboxMessage

logger = logging.getLogger(__name__)

_RESULT = "gen_ai.evaluation.result"
# The conventions cannot take a result back. Under the result's name, these would count as scores.
_OTHER_EVENTS = {each: f"spanjudge.evaluation.{each}" for each in ("stale", "withdrawn", ERASED)}
_VALUE_FIELDS = {str: "string_value", float: "double_value", int: "int_value"}


class OtlpSink(HttpSink[HttpSinkSettings]):
    batch_size = 500

    async def check(self) -> None:
        await self.send([])

    async def send(self, messages: Sequence[OutboxMessage]) -> None:
        headers = headers_of(self._settings, "application/x-protobuf")
        body = _request(messages).SerializeToString()
        response = await self.post(url_of(self._settings, "/v1/logs"), body, headers)
        expect_success(response)
        with suppress(DecodeError):
            partial = ExportLogsServiceResponse.FromString(response.content).partial_success
            if partial.rejected_log_records:  # It does not say which, and OTLP forbids a retry.
                logger.warning("an OTLP sink dropped %d events", partial.rejected_log_records)


def _request(messages: Sequence[OutboxMessage]) -> ExportLogsServiceRequest:
    request = ExportLogsServiceRequest()
    resource_logs = request.resource_logs.add()
    resource_logs.resource.attributes.extend(_attributes({"service.name": "spanjudge"}))
    scope_logs = resource_logs.scope_logs.add()
    scope_logs.scope.name = "spanjudge"
    scope_logs.log_records.extend(map(_record, messages))
    return request


def _record(message: OutboxMessage) -> LogRecord:
    event, annotation = message.body["event"], message.body["annotation"]
    score = annotation["score"]
    sampling_rate = annotation["run_id"] and annotation["metadata"].get("sampling_rate")
    result = {
        "gen_ai.evaluation.score.value": None if score is None else float(score),
        "gen_ai.evaluation.score.label": annotation["label"],
        "gen_ai.evaluation.explanation": annotation["explanation"],
    }
    context = {
        "gen_ai.evaluation.name": annotation["name"],
        "gen_ai.conversation.id": annotation["session_id"],
        "spanjudge.event": event,
        "spanjudge.sequence": message.id,
        "spanjudge.annotation.key": message.subject.hex(),
        "spanjudge.project": annotation["project"],
        "spanjudge.target_type": annotation["target_type"],
        "spanjudge.annotator_kind": annotation["annotator_kind"],
        "spanjudge.traffic_time": annotation["traffic_time"],
        "spanjudge.model": annotation["model"],
        "spanjudge.service": annotation["service"],
        "spanjudge.environment": annotation["environment"],
        # A message that an earlier release queued lacks these two.
        "spanjudge.version": annotation.get("version"),
        "user.id": annotation.get("user_id"),
        "spanjudge.sampling_rate": sampling_rate,
    }
    time_ns = round(datetime.fromisoformat(message.body["time"]).timestamp() * 1e6) * 1000
    return LogRecord(
        event_name=_OTHER_EVENTS.get(event, _RESULT),
        time_unix_nano=time_ns,
        observed_time_unix_nano=time_ns,
        severity_number=SEVERITY_NUMBER_INFO,
        trace_id=bytes.fromhex(annotation["trace_id"] or ""),
        span_id=bytes.fromhex(annotation["span_id"] or ""),
        attributes=_attributes(context if event in _OTHER_EVENTS else context | result),
    )


def _attributes(values: dict[str, Any]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=AnyValue(**{_VALUE_FIELDS[type(value)]: value}))
        for key, value in values.items()
        if value is not None
    ]
