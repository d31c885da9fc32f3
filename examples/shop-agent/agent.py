"""A shop's agent with a fault, for the manual's tutorial. It calls no model."""

import sys

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Tracer

POLICIES = {
    "return": "You can return it within 30 days.",
    "delivery": "It arrives in two working days.",
}


def look_up(question: str) -> str:
    found = [policy for topic, policy in POLICIES.items() if topic in question]
    return found[0] if found else "Sorry, I cannot help with that."


def tracer_for(version: str) -> Tracer:
    provider = TracerProvider(resource=Resource.create({"service.version": version}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider.get_tracer("shop-agent")


tracer = tracer_for("1.1")


def answer(question: str) -> str:
    attributes = {"openinference.span.kind": "AGENT", "input.value": question}
    with tracer.start_as_current_span("answer", attributes=attributes) as span:
        reply = look_up(question)
        span.set_attribute("output.value", reply)
    return reply


if __name__ == "__main__":
    for question in sys.argv[1:]:
        print(answer(question))
