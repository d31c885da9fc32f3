"""Traces of an application's releases, with the latency, tokens and errors that a test gives."""

from itertools import count

from spanjudge.otlp.decode import decode_protobuf
from tests.traffic import ExportTraceServiceRequest, request, span

_numbers = count(1)


def turn(app, *, ago=60, ms=100, tokens=100, model="gpt-4o-mini", user=None, **more):
    start = int((app.now - ago) * 1e9)
    times = {"start_time_unix_nano": start, "end_time_unix_nano": start + int(ms * 1e6)}
    attributes = {
        "llm.model_name": model,
        "llm.token_count.prompt": tokens and str(tokens),
        "llm.token_count.completion": tokens and "0",
        "user.id": user,
    }
    return span(next(_numbers), 1, kind="LLM", attributes=attributes, **times, **more)


async def release(app, version, spans):
    built = ExportTraceServiceRequest.FromString(request(*spans))
    attribute = built.resource_spans[0].resource.attributes.add(key="service.version")
    attribute.value.string_value = version
    await app.processors.intake.receive(lambda: decode_protobuf(built.SerializeToString()))
