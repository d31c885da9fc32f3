"""Says which spans should wait a quiet period for log records, and for which attachments.

Both answers are quick guesses. A span that did not wait is decided again when a record comes.
"""

import re
from functools import lru_cache

from spanjudge.catalog import Attachment
from spanjudge.conventions.genai import KINDS_BY_OPERATION
from spanjudge.otlp.spans import RawSpan

_CONTENT_FIELD = re.compile(
    r"\b(input|output|messages|conversation|tool_calls|available_tools|events)\b"
)
_CONTENT_PREFIXES = (
    *("gen_ai.input.", "gen_ai.output.messages", "gen_ai.prompt", "gen_ai.completion"),
    *("input.", "output.", "llm.input_messages", "ai.prompt", "langfuse.", "logfire."),
)


@lru_cache(maxsize=256)
def reads_content(attachment: Attachment) -> bool:
    """Whether its filter or its mapping names a field that log records fill."""
    mapping = attachment.spec.input_mapping
    unbound = attachment.mapping.parameters.keys() - mapping.literal_mapping.keys()
    paths = (mapping.path_mapping.get(name, name) for name in unbound)
    return any(map(_CONTENT_FIELD.search, (attachment.spec.filter or "", *paths)))


def awaits_logs(span: RawSpan) -> bool:
    """Whether it is a model call in the GenAI convention that has neither prompt nor reply."""
    operation = ""
    for attribute in span.proto.attributes:
        if (key := attribute.key).startswith(_CONTENT_PREFIXES):
            return False
        if key == "gen_ai.operation.name":
            operation = attribute.value.string_value
        elif key == "gen_ai.request.model":
            operation = operation or "chat"  # Older versions name no operation.
    is_model_call = KINDS_BY_OPERATION.get(operation) == "LLM"
    return is_model_call and not any(x.name.startswith("gen_ai.") for x in span.proto.events)
