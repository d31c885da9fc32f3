"""Says which spans should wait a quiet period for log records, and for which attachments.

Both answers are quick guesses. A span that did not wait is decided again when a record comes.
"""

import re
from functools import lru_cache

from spanjudge.catalog import Attachment
from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.genai import KINDS_BY_OPERATION
from spanjudge.conventions.shapes import shape_of_span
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
    shape = shape_of_span(span)
    if (may_wait := shape.derived.get(awaits_logs)) is None:
        has_content = any(key.startswith(_CONTENT_PREFIXES) for key in shape.keys)
        may_wait = shape.derived[awaits_logs] = not has_content and "\ngen_ai." in shape.key_lines
    if not may_wait:
        return False
    attributes = Attributes(span.proto.attributes, shape)
    # Older versions name no operation.
    unnamed = "chat" if "gen_ai.request.model" in shape.positions else ""
    operation = attributes.text("gen_ai.operation.name") or unnamed
    is_model_call = KINDS_BY_OPERATION.get(operation) == "LLM"
    return is_model_call and not any(x.name.startswith("gen_ai.") for x in span.proto.events)
