"""Reads all that a condition can test on a target, and leaves out its content."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, IntEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from spanjudge.conventions.registry import CONVENTIONS
from spanjudge.extraction import Payload, SessionPayload, SpanPayload, TracePayload
from spanjudge.otlp.spans import plain_value


class PropertySource(IntEnum):
    """Of conditions that pick out the same targets, the one from the first source is shown."""

    DIMENSION = auto()
    TOOL = auto()
    ERROR = auto()
    METADATA = auto()
    ATTRIBUTE = auto()
    RESOURCE = auto()
    SPAN_NAME = auto()
    MEASURE = auto()


class Property(NamedTuple):
    source: PropertySource
    key: str
    is_of_trace: bool = False
    """The target is a span, and this is a property of the trace that holds it."""


class SpecialValue(Enum):
    """Booleans are here because a set takes True for 1, which a filter does not."""

    TRUE = "true"
    FALSE = "false"
    FREE_TEXT = "free text"


class ListItem(NamedTuple):
    text: str


Value = str | float | SpecialValue | ListItem
Properties = dict[Property, set[Value]]
"""A property has a value for each span that has it. With none, it is merely present."""

TOOL = Property(PropertySource.TOOL, "tool")
SPAN_NAME = Property(PropertySource.SPAN_NAME, "span")
ERROR = Property(PropertySource.ERROR, "error")
FAILED_SPAN = Property(PropertySource.ERROR, "error.span")
EXCEPTION_TYPE = Property(PropertySource.ERROR, "exception.type")
INPUT_LENGTH, LATENCY, TOKENS, TOOL_CALLS, TURNS = (
    Property(PropertySource.MEASURE, key)
    for key in ("input_length", "latency_ms", "prompt_tokens", "tool_calls", "turns")
)

_LONGEST_TEXT = 100
_MOST_WORDS = 6
_LONGEST_JSON = 4000
_MOST_KEY_PARTS = 10
_MOST_ITEMS = 20
_MOST_PROPERTIES = 500

_NUMBERED = re.compile(r"\.\d+\.")
"""A field of an item in a flattened list, such as a message's role."""
_CONTENT_OR_ID = re.compile(
    r"(^|[._])((in|out)puts?([._]value)?|content|text|messages?|query|question|answer|arguments"
    r"|body|statement|stacktrace|description|instructions|documents|reasoning"
    r"|(session|conversation|thread|chat|trace|span|request|response|run|call|message)[._]?id)$",
    re.IGNORECASE,
)
_CONTENT_IN_A_CONVENTION = re.compile(
    r"[._](prompts?|completions?|response|request|results?|args|template|variables|events"
    r"|(tool|json)[._]?(calls|schema|definitions|parameters)|tools)$",
    re.IGNORECASE,
)
"""An app's own `cache.result` is no content, while `gen_ai.tool.call.result` is."""
_SIZE_OF_THE_ANSWER = re.compile(
    r"(completion|output|response|answer|reasoning|total)[._]?(token|length|chars|cost)"
    r"|(token_count|cost|usage)[._](completion|output|total)",
    re.IGNORECASE,
)
"""A symptom. Refusals are short, so it would hide the condition that leads to them."""
_CONVENTION_PREFIXES = tuple(prefix for each in CONVENTIONS for prefix in each.PREFIXES)


def read_properties(payload: Payload, container: Payload) -> Properties:
    """`container` is the trace of a span. The cause of a bad answer is often in another span."""
    found = _own_properties(payload)
    if isinstance(payload, SpanPayload):
        for name, values in _own_properties(container).items():
            if name.source is not PropertySource.MEASURE:
                found[name._replace(is_of_trace=True)] = values
    return found


def _own_properties(payload: Payload) -> Properties:
    text = payload["input"]
    reader = _PropertyReader({text or None, payload["session_id"]})
    if isinstance(payload, SpanPayload):
        spans = [payload]
    else:
        traces = payload.traces if isinstance(payload, SessionPayload) else [payload]
        spans = [x for each in traces if isinstance(each, TracePayload) for x in each.spans]
    tools = [call["name"] for call in payload["tool_calls"]]
    reader.add(TOOL, tools)
    reader.add(INPUT_LENGTH, [None if text is None else len(text)])
    reader.add(LATENCY, [payload.latency_ms])
    reader.add(TOKENS, [payload.token_count_prompt])
    reader.add(TOOL_CALLS, [len(tools)])
    reader.add(TURNS, [payload.get("num_traces")])
    for key, value in payload["metadata"].items():
        reader.add_nested(PropertySource.METADATA, key, value)
    for span in spans:
        reader.add_span(span)
    for origin in dict.fromkeys(span.raw.origin for span in spans):
        for key, value in origin.attributes.items():
            reader.add_nested(PropertySource.RESOURCE, key, value)
    return reader.found


class _PropertyReader:
    def __init__(self, content: set[str | None]) -> None:
        self.found: Properties = {}
        self._content = content

    def add(self, name: Property, values: Iterable[Any]) -> None:
        for value in values:
            if value is not None and (name in self.found or len(self.found) < _MOST_PROPERTIES):
                self.found.setdefault(name, set()).update(self._values_in(value))

    def add_span(self, span: SpanPayload) -> None:
        self.add(SPAN_NAME, [span.name])
        for each in span.raw.proto.attributes:
            if _is_wanted(each.key):  # Most of a span's bytes are never decoded.
                self.add_nested(PropertySource.ATTRIBUTE, each.key, plain_value(each.value))
        if span.status_code == "ERROR":
            self.add(ERROR, [True])
            self.add(FAILED_SPAN, [span.name])
        for event in span.raw.proto.events:
            types = (x.value for x in event.attributes if x.key == EXCEPTION_TYPE.key)
            self.add(EXCEPTION_TYPE, map(plain_value, types))

    def add_nested(self, source: PropertySource, key: str, value: Any) -> None:
        """Adds a value, and the members of an object or of JSON text under dotted keys."""
        if not _is_wanted(key):
            return
        if isinstance(value, str) and value.startswith("{") and len(value) <= _LONGEST_JSON:
            with suppress(orjson.JSONDecodeError):
                value = orjson.loads(value)
        self.add(Property(source, key), [value])
        for name, inner in value.items() if isinstance(value, dict) else ():
            self.add_nested(source, f"{key}.{name}", inner)

    def _values_in(self, value: Any) -> Iterable[Value]:
        if isinstance(value, str):
            is_short = len(value) <= _LONGEST_TEXT and value.count(" ") < _MOST_WORDS
            is_name = is_short and "\n" not in value and value not in self._content
            return [value if is_name else SpecialValue.FREE_TEXT]
        if isinstance(value, bool):
            return [SpecialValue.TRUE if value else SpecialValue.FALSE]
        if isinstance(value, int | float):
            return [value] if abs(value) < math.inf else []
        texts = (
            (x for x in value[:_MOST_ITEMS] if isinstance(x, str)) if type(value) is list else ()
        )
        items = (item for text in texts for item in self._values_in(text))
        return [ListItem(each) if isinstance(each, str) else each for each in items]


@lru_cache(8192)
def _is_wanted(key: str) -> bool:
    if not 0 < len(key) <= _LONGEST_TEXT or key.count(".") >= _MOST_KEY_PARTS:
        return False
    key = re.sub(r"\.\d+$", "", key)  # `flag.7` is wanted, and `messages.0` is not.
    if key.startswith(_CONVENTION_PREFIXES) and _CONTENT_IN_A_CONVENTION.search(key):
        return False
    return not any(each.search(key) for each in (_NUMBERED, _CONTENT_OR_ID, _SIZE_OF_THE_ANSWER))
