"""Where do the traces of evaluations go? To a project of each attachment's own."""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from opentelemetry.trace import Status, StatusCode

from spanjudge.config.outside import EndpointSettings
from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.intake.intake import Intake
from spanjudge.engine.runner.tracer import context_of
from spanjudge.otlp.spans import RawSpan
from spanjudge.otlp.split import MAX_PROJECT_NAME, project_of
from spanjudge.otlp.values import plain_attributes
from spanjudge.store.engine.projects import JUDGE_PREFIX

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor


def judge_project(project: str, attachment: str) -> str:
    """Never the watched project's own name, so judging judges ends where attachments do."""
    name = f"{JUDGE_PREFIX}{project}:{attachment}"
    if len(name) <= MAX_PROJECT_NAME:
        return name
    return name[: MAX_PROJECT_NAME - 16] + hashlib.sha256(name.encode()).hexdigest()[:16]


def is_judge_project(project: str) -> bool:
    return project.startswith(JUDGE_PREFIX)


def trace_id_prefix(project: str, target_key: str) -> bytes:
    """Begins the id of each trace of a call on that trace, its spans or that session.

    So erasing finds them all, even those of attempts that no run remembers.
    """
    whole = target_key if target_key.startswith("session:") else target_key.partition(":")[0]
    return hashlib.sha256(f"{whole}/{project}".encode(errors="replace")).digest()[:8]


class JudgeTraces:
    def __init__(self, intake: Intake, export: EndpointSettings | None) -> None:
        self._intake = intake
        self._exporter = _exporter(export) if export else None

    async def store(self, spans: Sequence[RawSpan]) -> None:
        """As any other traffic, except that no alias can lead them into a watched project."""
        delivery = Delivery()
        for span in spans:
            key = project_of(span.origin), span.proto.trace_id
            delivery.split.traces.setdefault(key, []).append(span)
        await self._intake.store([delivery])
        if self._exporter:
            for span in spans:
                self._exporter.on_end(_for_export(span))

    async def aclose(self) -> None:
        if self._exporter:
            await asyncio.to_thread(self._exporter.shutdown)


def _for_export(span: RawSpan) -> "ReadableSpan":
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope

    proto = span.proto
    return ReadableSpan(
        proto.name,
        context_of(proto.trace_id, proto.span_id),
        context_of(proto.trace_id, proto.parent_span_id) if proto.parent_span_id else None,
        Resource(span.origin.attributes),
        plain_attributes(proto.attributes),
        status=Status(StatusCode(proto.status.code), proto.status.message or None),
        start_time=proto.start_time_unix_nano,
        end_time=proto.end_time_unix_nano,
        instrumentation_scope=InstrumentationScope(span.origin.scope.name),
    )


def _exporter(settings: EndpointSettings) -> "SpanProcessor":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    url, headers = settings.url.get_secret_value(), settings.all_headers
    exporter = OTLPSpanExporter(url, headers=headers or {"x-sender": "spanjudge"}, timeout=5)
    return BatchSpanProcessor(exporter, schedule_delay_millis=1000, max_export_batch_size=128)
