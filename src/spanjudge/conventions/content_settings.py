"""The setting that makes each instrumentation library record prompts and replies."""

import re
from typing import NamedTuple

from spanjudge.conventions.normalized import NormalizedSpan


class ContentSetting(NamedTuple):
    library: str
    scope: str
    """A pattern for the start of the scope's name, a space and the scope's version."""
    advice: str
    may_use_logs: bool = False
    prefix: str | None = None
    """Its attributes begin so. They identify it where the application names the scope."""


_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_EXPORT_LOGS = (
    "export the app's logs to spanjudge too: to /v1/logs, or through the Collector's logs "
    "pipeline and kafka.logs_topic"
)
_UNHIDE = (
    "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other "
    "OPENINFERENCE_HIDE_ variables, and the same options of its TraceConfig"
)
_PYTHON = r"opentelemetry\.instrumentation\."

_SETTINGS = (
    # OpenLLMetry uses OpenTelemetry's namespace, and for Vertex AI even the same name.
    ContentSetting(
        "OpenLLMetry",
        rf"@?traceloop|{_PYTHON}(\S+ 0\.\d+\.\d+$"
        r"|(openai|anthropic|bedrock|langchain|llamaindex|crewai|google_generativeai)\b)",
        "Set TRACELOOP_TRACE_CONTENT=true. With use_legacy_attributes=False content goes out as "
        f"log records, so {_EXPORT_LOGS}",
        may_use_logs=True,
    ),
    ContentSetting(
        "OpenTelemetry's instrumentor",
        rf"{_PYTHON}botocore",
        f"Set {_CAPTURE}=true. Content then goes out as log records, so {_EXPORT_LOGS}",
        may_use_logs=True,
    ),
    ContentSetting(
        "OpenTelemetry's instrumentor",
        rf"{_PYTHON}(openai_v2|genai|google_genai|vertexai)|opentelemetry\.util\.genai",
        f"To put them on spans, set {_CAPTURE}=SPAN_ONLY and "
        "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental. With EVENT_ONLY, or with true "
        f"on the older conventions, they go out as log records, so {_EXPORT_LOGS}",
        may_use_logs=True,
    ),
    ContentSetting(
        "OpenInference",
        "(@arizeai/)?openinference.instrumentation.openai.agents",
        f"{_UNHIDE}. Leave the Agents SDK's trace_include_sensitive_data on, and unset "
        "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA",
    ),
    ContentSetting("OpenInference", "(@arizeai/)?openinference", _UNHIDE),
    ContentSetting(
        "the Vercel AI SDK",
        "(ai|gen_ai) ",
        "Set recordInputs and recordOutputs to true in each call's telemetry options",
        prefix="ai.",
    ),
    ContentSetting(
        "Pydantic AI",
        "pydantic-ai",
        "Pass include_content=True to InstrumentationSettings, or to "
        "logfire.instrument_pydantic_ai",
    ),
    ContentSetting(
        "Logfire",
        "logfire",
        "Pass include_content=True to logfire.instrument_pydantic_ai, and check that the "
        "scrubbing option of logfire.configure lets messages through",
    ),
    ContentSetting(
        "Google ADK",
        r"gcp\.vertex\.agent",
        "Set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
        may_use_logs=True,
    ),
    ContentSetting(
        "Strands",
        "strands",
        "Remove gen_ai_unredacted_attributes= from OTEL_SEMCONV_STABILITY_OPT_IN",
    ),
    ContentSetting(
        "Haystack",
        "haystack",
        "Set HAYSTACK_CONTENT_TRACING_ENABLED=true before haystack is imported",
        prefix="haystack.",
    ),
    ContentSetting(
        "LangSmith", "langsmith", "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS"
    ),
    ContentSetting(
        "Langfuse",
        "langfuse",
        "Set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true, leave capture_input and "
        "capture_output on in @observe, and give input and output to each generation made by hand",
    ),
    ContentSetting("OpenLIT", "openlit", "Pass capture_message_content=True to openlit.init"),
    ContentSetting(
        "Spring AI",
        r"org\.springframework",
        "No property puts them on spans, so add an ObservationFilter that sets gen_ai.prompt and "
        "gen_ai.completion",
    ),
    ContentSetting("Mastra", "@mastra/", "Remove hideInput and hideOutput from tracingOptions"),
    ContentSetting(
        "LiveKit Agents",
        "livekit",
        f"Set LIVEKIT_TELEMETRY_ALLOW_PII=1 and {_CAPTURE}=true, and turn off the LiveKit "
        "project's redaction",
    ),
    ContentSetting(
        "Claude Code",
        r"com\.anthropic\.claude_code",
        "Set OTEL_LOG_USER_PROMPTS=1, OTEL_LOG_ASSISTANT_RESPONSES=1 and OTEL_LOGS_EXPORTER=otlp. "
        f"Replies go out as log records, so {_EXPORT_LOGS}",
        may_use_logs=True,
    ),
    ContentSetting(
        "Braintrust",
        "@?braintrust",
        "It records them by default, so look for a masking function or a processor that removes "
        "braintrust.input_json and braintrust.output_json",
    ),
)
_UNKNOWN = ContentSetting(
    "the instrumentation library",
    "",
    f"Turn on its setting for recording content, which is often {_CAPTURE}=true. If content goes "
    f"out as log records, {_EXPORT_LOGS}",
    may_use_logs=True,
)


def content_setting(span: NormalizedSpan) -> ContentSetting:
    scope, has_prefix = span.raw.origin.scope, span.attributes.has_prefix
    found = [each for each in _SETTINGS if re.match(each.scope, f"{scope.name} {scope.version}")]
    found += [each for each in _SETTINGS if each.prefix and has_prefix(each.prefix)]
    return found[0] if found else _UNKNOWN
