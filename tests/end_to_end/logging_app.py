"""An app whose instrumentor sends content as logs. OTEL_ and OPENAI_ variables set it up.

It asks the questions in its arguments, each in a trace of its own, and prints the traces' ids.
"""

import sys

from openai import OpenAI
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

traces, logs = TracerProvider(), LoggerProvider()
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
OpenAIInstrumentor().instrument(tracer_provider=traces, logger_provider=logs)

client = OpenAI()
for question in sys.argv[1:]:
    with traces.get_tracer("app").start_as_current_span("turn") as turn:
        logs.get_logger("app").emit(body="An ordinary line of the app's log.")
        system = {"role": "system", "content": "Answer briefly."}
        messages = [system, {"role": "user", "content": question}]
        client.chat.completions.create(model="fake-model", messages=messages)
        print(f"{turn.get_span_context().trace_id:032x}")
traces.shutdown()
logs.shutdown()
