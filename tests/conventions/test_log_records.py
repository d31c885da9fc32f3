"""The content of a model call, as each library writes it into log records."""

import json
from itertools import permutations

import pytest

from spanjudge.extraction import SpanPayload
from spanjudge.otlp.joining import join_spans
from spanjudge.otlp.spans import RawSpan, log_record_spans
from tests.extraction.traces import put, span
from tests.pieces import log

USER, ASSISTANT, CHOICE = "gen_ai.user.message", "gen_ai.assistant.message", "gen_ai.choice"
DETAILS = "gen_ai.client.inference.operation.details"
ASKED, ANSWERED = "Is the ferry late?", "No, it is on time."


def joined(*events, step=1, call=None):
    call = call or span(1, attributes={"gen_ai.operation.name": "chat"})
    logs = [log(call.proto, *event, after=n * step) for n, event in enumerate(events)]
    wrapped = [RawSpan(each, call.origin) for each in log_record_spans(logs)]
    (whole,) = join_spans([*wrapped, call, *wrapped]).values()
    return SpanPayload(whole)


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def gemini(role, text):
    return {"content": {"role": role, "parts": [{"text": text}]}}


WAYS = {
    "a record for each message": [
        ("gen_ai.developer.message", {"content": "Be brief."}),
        (USER, {"content": ASKED}),
        (CHOICE, {"index": 1, "message": {"content": "Another reply."}}),
        (CHOICE, {"index": 0, "message": {"content": ANSWERED}}),
    ],
    "Bedrock's blocks": [
        (USER, {"content": [{"text": ASKED}]}),
        (CHOICE, {"index": 0, "message": {"role": "assistant", "content": [{"text": ANSWERED}]}}),
    ],
    "Gemini's contents, all as the user's": [
        (USER, gemini("user", ASKED)),
        (USER, gemini("model", "Let me look.")),
        (CHOICE, gemini("model", ANSWERED) | {"index": 0}),
    ],
    "bodies as JSON text": [
        (USER, json.dumps({"role": "user", "content": ASKED})),
        (CHOICE, json.dumps({"message": {"role": "assistant", "content": ANSWERED}})),
    ],
    "bodies as plain text": [("gen_ai.prompt", ASKED), (CHOICE, ANSWERED)],
    "bodies in an attribute": [
        (USER, "", {"gen_ai.event.content": json.dumps({"content": ASKED})}),
        (CHOICE, None, {"gen_ai.event.content": json.dumps({"message": {"content": ANSWERED}})}),
    ],
    "LiteLLM's names": [
        ("gen_ai.content.prompt", {"role": "user", "content": ASKED}, {"gen_ai.prompt": ASKED}),
        ("gen_ai.content.prompt", {"role": "system", "content": "Hm"}, {"gen_ai.prompt": "Hm"}),
        ("gen_ai.content.completion", {"index": 0, "message": {"content": ANSWERED}}),
    ],
    "the whole prompt and the whole completion": [
        ("gen_ai.content.prompt", None, {"gen_ai.prompt": ASKED}),
        ("gen_ai.content.completion", None, {"gen_ai.completion": ANSWERED}),
    ],
    "one record, with structured attributes": [
        (
            DETAILS,
            None,
            {
                "gen_ai.input.messages": [said("user", ASKED)],
                "gen_ai.output.messages": [said("assistant", ANSWERED)],
            },
        )
    ],
    "one record, with them in its body": [
        (
            DETAILS,
            {
                "gen_ai.input.messages": json.dumps([said("user", ASKED)]),
                "gen_ai.output.messages": [said("assistant", ANSWERED)],
            },
        )
    ],
}


@pytest.mark.parametrize("way", WAYS)
def test_the_question_and_the_answer_are_read(way):
    payload = joined(*WAYS[way])

    assert (payload["input"], payload["output"]) == (ASKED, ANSWERED)


@pytest.mark.parametrize(
    "events",
    [
        [(USER, None, {"gen_ai.system": "openai"}), (CHOICE, {"message": {"role": "assistant"}})],
        [(USER, {}), (CHOICE, {"index": 0, "finish_reason": "stop", "message": {}})],
        [(USER, {"content": "<elided>"}), (CHOICE, {"content": "<elided>", "index": 0})],
        [(DETAILS, None, {"gen_ai.operation.name": "chat"})],
    ],
)
def test_records_with_their_content_switched_off_give_none(events):
    payload = joined(*events)

    assert (payload["input"], payload["output"]) == (None, None)


def test_a_question_with_no_body_does_not_get_the_words_of_the_one_before():
    assert joined((USER, ASKED), (ASSISTANT, ANSWERED), (USER, None))["input"] is None


def test_tool_calls_may_stand_beside_the_replys_message():
    requested = {"id": "c1", "function": {"name": "timetable", "arguments": '{"pier": 2}'}}

    (call,) = joined((CHOICE, {"message": {"content": ""}, "tool_calls": [requested]}))[
        "tool_calls"
    ]

    assert (call["name"], call["arguments"]) == ("timetable", {"pier": 2})


@pytest.mark.parametrize("step", [0, 1], ids=["a coarse clock", "a fine clock"])
def test_the_same_words_said_twice_are_two_messages(step):
    chat = [(USER, "yes"), (ASSISTANT, "Sure?"), (USER, "yes"), (CHOICE, "Done.")]

    payload = joined(*chat, step=step)

    assert [each["content"] for each in payload["messages"]] == ["yes", "Sure?", "yes", "Done."]


def test_a_call_that_is_repeated_within_one_request_is_read_once():
    chat = [("gen_ai.system.message", "Be brief."), (USER, ASKED), (CHOICE, ANSWERED)]

    assert len(joined(*chat, *chat, step=0)["messages"]) == 3


def test_messages_that_are_both_span_events_and_log_records_are_read_once():
    call = span(1, attributes={"gen_ai.operation.name": "chat"})
    put(call.proto.events.add(name=USER).attributes.add(key="content").value, ASKED)

    assert len(joined((USER, {"content": ASKED}), call=call)["messages"]) == 1


ROLES = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}


def at_one_time(roles, arrival):
    """Returns the places of a prompt's messages, as they are read after that order of arrival."""
    events = [(f"gen_ai.{ROLES[roles[at]]}.message", {"content": f"at {at}"}) for at in arrival]
    return [int(each["content"][3:]) for each in joined(*events, step=0)["messages"]]


@pytest.mark.parametrize("roles", ["suauau", "sauau", "suatuau", "suuattauat", "ssuau"])
def test_a_prompt_with_one_time_that_came_in_two_parts_is_read_in_either_order(roles):
    places = list(range(len(roles)))

    for cut in places:
        assert at_one_time(roles, places[cut:] + places[:cut]) == places


def test_a_single_turn_with_one_time_is_read_in_any_order():
    for arrival in permutations(range(4)):
        assert at_one_time("suat", arrival) == [0, 1, 2, 3]


@pytest.mark.parametrize("roles", ["suu", "uuau", "auauu", "auau", "sua", "suausu", "uaau"])
def test_an_unusual_prompt_with_one_time_keeps_its_order(roles):
    assert at_one_time(roles, range(len(roles))) == list(range(len(roles)))
