import json

import pytest

from spanjudge.extraction import SpanPayload, plain_copy
from tests.extraction.traces import NOON, chat, documents, io, span, tokens

IMAGE = "iVBORw0KGgo" + "A" * 10_666_657


def payload(kind=None, attributes=None, **options):
    return SpanPayload(span(1, None, kind, attributes, **options))


def test_a_bare_span_has_every_field_and_invents_nothing():
    fields = plain_copy(payload(name="step"))
    assert fields.keys() == SpanPayload.FIELDS.keys()
    assert {name: value for name, value in fields.items() if value not in (None, [], {})} == {
        "trace_id": "0" * 31 + "1",
        "span_id": "0" * 15 + "1",
        "name": "step",
        "span_kind": "UNKNOWN",
        "status_code": "UNSET",
        "start_time": "2026-01-01T12:00:00.001000+00:00",
        "end_time": "2026-01-01T12:00:00.002000+00:00",
        "latency_ms": 1.0,
    }


def test_only_fields_can_be_looked_up():
    assert "flat_attributes" not in payload()
    with pytest.raises(KeyError):
        payload()["raw"]


def test_whole_seconds_keep_their_microseconds():
    assert payload(at=(0, 1))["start_time"] == "2026-01-01T12:00:00.000000+00:00"


@pytest.mark.parametrize("window", [(5, None), (5, 2)])
def test_a_span_without_a_usable_end_has_no_latency(window):
    assert (payload(at=window)["latency_ms"], payload(at=window)["end_time"]) == (None, None)


def test_kind_and_name_are_read_without_building_anything_else():
    llm = payload("llm", chat([("user", "Hi")], "Hello"), name="chat")
    assert (llm["span_kind"], llm["name"]) == ("LLM", "chat")
    assert {"attributes", "flat_attributes"}.isdisjoint(vars(llm))
    assert {"input_messages", "output_messages"}.isdisjoint(vars(llm.normalized))


def test_a_model_call_gives_the_last_question_and_the_reply():
    prompt = [("system", "Be brief"), ("user", "Hi"), ("assistant", "Hello"), ("user", "2+2?")]
    llm = payload("LLM", chat(prompt, "4") | tokens(10, 2))
    assert (llm["input"], llm["output"], llm["token_count_total"]) == ("2+2?", "4", 12)
    assert llm["conversation"] == "user: Hi\nassistant: Hello\nuser: 2+2?\nassistant: 4"


@pytest.mark.parametrize("reply", [None, ""])
def test_a_model_that_only_called_tools_has_no_output(reply):
    llm = payload("LLM", chat([], reply, [("c1", "add", {"a": 1})]) | io(returned="raw reply"))
    assert llm["output"] is None
    assert llm["tool_calls"] == [{"name": "add", "arguments": {"a": 1}, "result": None}]


def test_an_empty_string_is_a_value():
    assert (payload("CHAIN", io("", ""))["input"], payload("CHAIN", io("", ""))["output"]) == (
        "",
        "",
    )
    assert payload("LLM", chat(reply=""))["output"] == ""


def test_a_completion_model_has_a_prompt_and_a_text():
    llm = payload("LLM", {"llm.prompts": ["Once"], "llm.choices.0.completion.text": "upon"})
    assert (llm["input"], llm["output"]) == ("Once", "upon")


def test_a_tool_is_not_named_after_the_method_that_ran_it():
    assert payload("TOOL", name="web.search.__call__")["tool_calls"][0]["name"] == "web.search"


def test_a_tool_keeps_its_whole_input_and_result():
    tool = payload("TOOL", io({"query": "mugs"}, {"result": 3, "page": 1}), name="search")
    assert tool["input"] == '{"query": "mugs"}'
    assert tool["tool_calls"] == [
        {"name": "search", "arguments": {"query": "mugs"}, "result": '{"result": 3, "page": 1}'}
    ]


@pytest.mark.parametrize(
    "wrapped",
    [
        {"type": "tool", "data": {"content": "shipped", "tool_call_id": "c"}},
        {"tool_name": "track", "raw_input": {}, "raw_output": "shipped"},
        {"content": [{"type": "text", "text": "shipped"}], "isError": False},
    ],
)
def test_a_tools_result_comes_out_of_its_wrapper(wrapped):
    assert payload("TOOL", io(returned=wrapped))["output"] == "shipped"


def test_quotes_are_removed_only_from_text_that_is_marked_as_json():
    step = payload("CHAIN", io('"Hi"', '"caf\\u00e9"') | {"output.mime_type": "application/json"})
    assert (step["input"], step["output"]) == ('"Hi"', "café")


def test_hidden_content_is_missing():
    hidden = "__REDACTED__"
    llm = payload("LLM", io(hidden, hidden) | chat([("user", hidden)], hidden))
    assert (llm["input"], llm["output"]) == (None, None)


def test_context_tells_an_empty_search_from_no_search():
    assert payload("RETRIEVER", documents("a", "b"))["context"] == "a\n\nb"
    assert payload("RETRIEVER")["context"] == ""
    assert payload("CHAIN")["context"] is None


@pytest.mark.parametrize(
    ("attributes", "cost"),
    [
        ({"llm.cost.total": 0.5, "llm.cost.prompt": 0.1}, 0.5),
        ({"llm.cost.prompt": 0.25, "llm.cost.completion": 0.5}, 0.75),
        ({"llm.cost.total": float("nan")}, None),
        (tokens(10, 10) | {"llm.model_name": "gpt-4o"}, 0.000125),
        (tokens(10, 10) | {"llm.model_name": "our-own"}, None),
    ],
)
def test_cost_is_what_was_recorded_or_else_the_list_price(attributes, cost):
    assert payload("LLM", attributes)["total_cost"] == cost


@pytest.mark.parametrize(
    ("attributes", "metadata"),
    [
        ({"metadata": '{"tier": "gold"}', "metadata.seat": 3}, {"tier": "gold", "seat": 3}),
        ({"metadata": "{'tier': 'gold'}"}, {"tier": "gold"}),
        ({"metadata": '{"ratio": NaN, "cut": "\\ud83d"}'}, {"ratio": None, "cut": "\ufffd"}),
        ({"metadata": {"tier": "gold"}}, {"tier": "gold"}),
        ({"metadata": "[1]"}, {}),
        ({"metadata": '{"tier": "go'}, {}),
    ],
)
def test_metadata_is_always_a_dict(attributes, metadata):
    assert payload(attributes=attributes)["metadata"] == metadata


def test_resource_events_and_dimensions():
    resource = {"service.name": "shop", "deployment.environment.name": "prod"}
    event = {"key": "exception.type", "value": {"string_value": "Timeout"}}
    llm = payload(
        "LLM",
        {"llm.model_name": "small"},
        resource=resource,
        events=[{"name": "exception", "time_unix_nano": NOON, "attributes": [event]}],
    )
    assert llm["resource"]["service"] == {"name": "shop"}
    assert llm["events"][0]["attributes"] == {"exception": {"type": "Timeout"}}
    assert llm.dimensions == {
        "model": "small",
        "service": "shop",
        "environment": "prod",
        "version": None,
        "user": None,
    }


def test_an_image_is_a_marker_except_among_the_attributes():
    part = "llm.input_messages.0.message.contents"
    url_key = f"{part}.1.message_content.image.image.url"
    llm = payload(
        "LLM",
        {
            "llm.input_messages.0.message.role": "user",
            f"{part}.0.message_content.type": "text",
            f"{part}.0.message_content.text": "What is this?",
            f"{part}.1.message_content.type": "image",
            url_key: f"data:image/png;base64,{IMAGE}",
        },
    )
    assert llm["input"] == llm["messages"][0]["content"] == "What is this?\n[image/png, 8.0 MB]"
    assert llm.flat_attributes[url_key].endswith(IMAGE)


@pytest.mark.parametrize(
    "recorded",
    [
        f"See data:image/png;base64,{IMAGE} please",
        json.dumps({"b64_json": IMAGE}),
        json.dumps({"url": f"data:image/png;base64,{IMAGE}"}).replace("/", "\\/"),
    ],
    ids=["data URL", "bare base64", "escaped slashes"],
)
def test_a_blob_inside_other_text_is_a_marker(recorded):
    output = payload("TOOL", io(returned=recorded))["output"]
    assert "[image/png, 8.0 MB]" in output
    assert len(output) < 50


def test_a_long_run_of_letters_is_not_taken_for_a_blob():
    assert payload("CHAIN", io("ACGT" * 5000))["input"] == "ACGT" * 5000


@pytest.mark.parametrize("depth", [70, 900, 100_000])
def test_json_that_is_too_deep_stays_text(depth):
    text = '{"input":' * depth + "1" + "}" * depth
    assert payload("TOOL", io(text))["tool_calls"][0]["arguments"] == text
    assert payload("CHAIN", io(text))["input"] == text
