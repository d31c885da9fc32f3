"""Whatever spans hold, payloads are plain JSON of the declared types, in any order of arrival."""

import json

import orjson
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.conventions import session_id_of
from spanjudge.extraction import Payload, SessionPayload, TracePayload, plain_copy
from tests.extraction.traces import CORPUS, recorded, span

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

RECORDED = [
    spans
    for path in sorted(CORPUS.glob("*/expected.json"))
    for spans in recorded(path.parent.name).values()
]
KEYS = sorted(
    {item.key for spans in RECORDED for one in spans for item in one.proto.attributes}
    | {"llm.cost.total", "llm.prompts", "llm.tools", "llm.input_messages", "metadata.k", "", "."}
)
WORDS = (
    "role user assistant tool content messages type text data kwargs args tool_calls function name "
    "id lc choices message image url tool_use tool_result output input parts arguments mime_type "
    "toolUse toolResult usage replies meta documents page_content node blob event.name config "
    "server_tool_call web_search_call action guardContent citationsContent executableCode steps "
    "candidates groundingMetadata finish_reason final_answer call_id body modelId tools toolSpec"
)
words = st.sampled_from(WORDS.split())
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | words
structures = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=8,
)
printed = st.builds("Message({}={!r}, content={!r})".format, words, structures, structures)
written = structures.map(json.dumps) | structures.map(repr) | printed
cut_off = st.builds(lambda text, end: text[:-end], written, st.integers(1, 20))
values = structures | written | cut_off | st.text(max_size=5)
keys = st.sampled_from(KEYS) | st.sampled_from(["input.value", "output.value", "session.id"])


@st.composite
def traces(draw):
    return [
        span(
            number,
            draw(st.none() | st.integers(1, 6)),
            draw(st.sampled_from([None, "LLM", "LLM", "TOOL", "AGENT", "RETRIEVER"])),
            draw(st.dictionaries(keys, values, max_size=4)),
            at=(draw(st.integers(0, 2)), draw(st.none() | st.integers(0, 3))),
            flags=draw(st.sampled_from([0, 0x300])),
            scope=draw(st.sampled_from("ab")),
        )
        for number in range(1, draw(st.integers(2, 6)))
    ]


def check_types(payload):
    for name, declared in payload.FIELDS.items():
        allowed = {float: (int, float), dict: (dict, Payload)}.get(declared, declared)
        assert payload[name] is None or isinstance(payload[name], allowed), name


@seeded
@given(traces())
def test_any_attributes_give_plain_json_of_the_declared_types(spans):
    trace = TracePayload(spans)
    session = SessionPayload("s", [trace])
    for payload in (session, trace, *trace["spans"]):
        check_types(payload)
        assert payload.dimensions.keys() == {"model", "service", "environment", "version", "user"}
    assert orjson.loads(orjson.dumps(plain_copy(session))) == plain_copy(session)


@seeded
@given(traces() | st.sampled_from(RECORDED), st.randoms(use_true_random=False))
def test_the_order_of_arrival_changes_nothing(spans, random):
    shuffled = random.sample(spans, len(spans))
    assert orjson.dumps(plain_copy(TracePayload(shuffled))) == orjson.dumps(
        plain_copy(TracePayload(spans))
    )


@seeded
@given(traces(), st.integers(0, 5))
def test_the_session_of_a_trace_is_the_least_of_its_fragments(spans, cut):
    found = filter(None, [session_id_of(spans[:cut]), session_id_of(spans[cut:])])
    assert min(found, default=None) == session_id_of(reversed(spans))
