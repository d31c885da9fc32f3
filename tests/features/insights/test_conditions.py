"""Each condition is about something other than content, and its filter picks the same targets."""

import json
import random

import pytest

from spanjudge.extraction import SessionPayload, TracePayload
from spanjudge.features.insights.condition_filters import filter_of
from spanjudge.features.insights.conditions import bits_of, find_conditions
from spanjudge.features.insights.properties import Property, PropertySource, read_properties
from spanjudge.otlp.split import spans_of
from spanjudge.selection import compile_filter
from tests.traffic import ExportTraceServiceRequest, request, span

AWKWARD = [
    "it's",
    'say "hi"',
    "back\\slash",
    "ünï 日本",
    "a'] or True or ['",
    "tab\there",
    "",
    "\0",
]
TYPED = [True, False, 1, 0, -2.5, "1", ["red", "blue"], ["blue"], {"deep": "x"}, '{"deep": "y"}']


def put(attributes, key, value):
    fill(attributes.add(key=key).value, value)


def fill(place, value):
    if isinstance(value, list):
        for item in value:
            fill(place.array_value.values.add(), item)
    elif isinstance(value, dict):
        for key, item in value.items():
            put(place.kvlist_value.values, key, item)
    else:
        kind = {str: "string", bool: "bool", int: "int", float: "double"}[type(value)]
        setattr(place, f"{kind}_value", value)


def trace(rng, number):
    metadata = {
        rng.choice(AWKWARD[:3]): rng.choice(AWKWARD[:3]),
        "a.b": {"c": rng.choice(TYPED[:4])},
    }
    question = {"input.value": rng.choice(["yes", "no", "Where is my order? " * rng.randrange(9)])}
    root = span(number, 1, metadata=metadata, attributes=question, session=f"chat-{number // 2}")
    put(root.attributes, "user.id", rng.choice(AWKWARD[:4]))
    put(root.attributes, "app.last_said", question["input.value"])
    put(root.attributes, "app.note", rng.choice(["ok", "words " * 9]))
    put(root.attributes, "app.flag.7", number % 2)
    put(root.attributes, "app.messages.0", "ab"[number % 2])
    put(root.attributes, "app.order", f"{rng.getrandbits(32):x}")
    model = {"llm.model_name": rng.choice("ab"), "llm.input_messages.0.message.content": "hi"}
    model["llm.invocation_parameters"] = json.dumps({"temperature": rng.choice([0, 0.7])})
    spans = [root, span(number, 2, 1, kind="LLM", attributes=model)]
    put(spans[1].attributes, "llm.token_count.prompt", rng.randrange(5000))
    for step in range(3, 3 + rng.randrange(3)):
        tool = {"tool.name": rng.choice(AWKWARD[:3])}
        spans.append(span(number, step, 1, kind="TOOL", attributes=tool, error=rng.random() < 0.4))
        put(spans[-1].events.add(name="exception").attributes, "exception.type", rng.choice("XY"))
    for each in spans:
        each.end_time_unix_nano += rng.randrange(10**10)
        put(each.attributes, rng.choice(AWKWARD), rng.choice(AWKWARD))
        put(each.attributes, "app.typed", rng.choice(TYPED))
    built = ExportTraceServiceRequest.FromString(request(*spans, project=rng.choice("pq")))
    for key in ("service.version", "deployment.environment", rng.choice(AWKWARD[:2])):
        put(built.resource_spans[0].resource.attributes, key, rng.choice(AWKWARD[:3]))
    return TracePayload(spans_of(built))


def targets_of(kind):
    """Each payload, with its trace or session."""
    rng = random.Random(3)
    traces = [trace(rng, number) for number in range(2, 122 if kind != "span" else 52)]
    if kind == "span":
        return [(each, own) for own in traces for each in own.spans]
    if kind == "session":
        traces = [
            SessionPayload(x.session_id, [x, y])
            for x, y in zip(traces[::2], traces[1::2], strict=True)
        ]
    return [(each, each) for each in traces]


def conditions_of(targets):
    found = [read_properties(*each) for each in targets]
    for properties, (payload, _) in zip(found, targets, strict=True):
        dimensions = payload.dimensions.items()
        properties |= {Property(PropertySource.DIMENSION, k): {x} for k, x in dimensions if x}
    return find_conditions(found, read=(1 << len(found)) - 1)


@pytest.mark.parametrize("kind", ["span", "trace", "session"])
def test_each_conditions_filter_compiles_and_matches_the_same_targets(kind):
    targets = targets_of(kind)
    conditions = [x for x in conditions_of(targets) if 0 < x.members.bit_count() < len(targets)]
    assert {each.property.source for each in conditions} == set(PropertySource)
    for condition in conditions:
        compiled = compile_filter(text := filter_of(condition, kind), kind)
        matched = [
            index
            for index, (payload, container) in enumerate(targets)
            if compiled.matches(payload, trace=container if kind == "span" else None)
        ]
        assert bits_of(matched) == condition.members, text


def test_content_ids_and_free_text_are_no_conditions():
    keys = {each.key() for each in conditions_of(targets_of("trace")) if each.operator != "absent"}
    assert {"llm.invocation_parameters.temperature", "metadata.a.b.c", "input_length"} <= keys
    assert ("app.flag.7" in keys, "app.messages.0" in keys) == (True, False)
    content = {"input.value", "output.value", "llm.input_messages.0.message.content"}
    assert not keys & {*content, "session.id", "app.last_said", "app.note", "app.order"}
