"""Writes a condition as a filter, which a new attachment can use to judge the same targets."""

from spanjudge.features.insights import properties
from spanjudge.features.insights.conditions import Condition
from spanjudge.features.insights.properties import ListItem, Property, PropertySource, SpecialValue
from spanjudge.store.engine.series import FIELD_OF_DIMENSION
from spanjudge.store.engine.targets import TargetType

_MEASURES = {
    properties.INPUT_LENGTH: "len(input)",
    properties.LATENCY: "latency_ms",
    properties.TOKENS: "token_count_prompt",
    properties.TOOL_CALLS: "len(tool_calls)",
    properties.TURNS: "num_traces",
}
_DIMENSION_FIELDS = {"version": "version", "user": "user_id"}
_LITERALS = {SpecialValue.TRUE: "True", SpecialValue.FALSE: "False"}


def filter_of(condition: Condition, target: TargetType) -> str | None:
    """The result can be joined to another by `and` as it is.

    One of `metadata_keys` has none. It may be in several places, and an alias names the right one.
    """
    name, operator, value = condition.property, condition.operator, condition.value
    if name.source is PropertySource.DIMENSION and name.key not in FIELD_OF_DIMENSION:
        return None
    before, after = "", " is not None"
    if isinstance(value, ListItem):
        before, after = f"{value.text!r} in ", ""
    elif operator != "absent":
        literal = _LITERALS[value] if isinstance(value, SpecialValue) else repr(value)
        after = f" {'==' if operator == '!=' else operator} {literal}"
    text = _on_any_value(name, target, before, after)
    return f"not {text}" if operator in ("!=", "absent") else text


def _on_any_value(name: Property, target: TargetType, before: str, after: str) -> str:
    """Puts the two halves of a test around each place where the property may be."""

    def test(expression: str) -> str:
        return before + expression + after

    trace = "trace." if name.is_of_trace else ""
    span = "" if target == "span" and not trace else "s."

    def on_any_span(text: str) -> str:
        if span:
            return f"any({text} for s in {trace}spans)"
        return f"({text})" if " and " in text else text

    match name.source:
        case PropertySource.DIMENSION:
            return test(_DIMENSION_FIELDS.get(name.key, f"dimensions[{name.key!r}]"))
        case PropertySource.MEASURE if name == properties.LATENCY and target == "session":
            return test("duration_ms")
        case PropertySource.MEASURE:
            return test(_MEASURES[name])
        case PropertySource.TOOL:
            return f"any({test('call.name')} for call in {trace}tool_calls)"
        case PropertySource.METADATA:
            return test(f"{trace}metadata[{name.key!r}]")
        case PropertySource.ATTRIBUTE:
            return on_any_span(test(f"{span}attributes[{name.key!r}]"))
        case PropertySource.RESOURCE:
            return on_any_span(test(f"{span}resource[{name.key!r}]"))
        case PropertySource.SPAN_NAME:
            return on_any_span(test(f"{span}name"))
    if name.key == properties.EXCEPTION_TYPE.key:
        of_event = test(f"e.attributes[{name.key!r}]")
        return on_any_span(f"any({of_event} for e in {span}events)")
    has_failed = f"{span}status_code == 'ERROR'"
    if name.key == properties.FAILED_SPAN.key:
        has_failed += " and " + test(f"{span}name")
    return on_any_span(has_failed)
