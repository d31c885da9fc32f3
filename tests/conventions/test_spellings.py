"""One model call, as each convention records it."""

import json

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.extraction import SpanPayload, plain_copy
from tests.extraction.traces import chat, put, span, tokens

CALL = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"n": 1}'}}
PROMPT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Q"}]
REPLY = {"role": "assistant", "content": "A", "tool_calls": [CALL]}
GENAI = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 7,
    "gen_ai.usage.output_tokens": 3,
}
ASKS = {"type": "tool_call", "id": "c", "name": "add", "arguments": {"n": 1}}
THINKS = {"type": "reasoning", "content": "Hm."}
PARTS = {
    "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
    "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": "Q"}]}],
    "gen_ai.output.messages": [
        {"role": "assistant", "parts": [THINKS, {"type": "text", "content": "A"}, ASKS]}
    ],
}


def as_json(values):
    return {key: json.dumps(value) for key, value in values.items()}


def call(attributes, *events):
    recorded = [Span.Event(name=name) for name, _ in events]
    for event, (_, fields) in zip(recorded, events, strict=True):
        for key, value in fields.items():
            put(event.attributes.add(key=key).value, value)
    return SpanPayload(span(1, attributes=attributes, events=recorded))


SPELLINGS = {
    "GenAI as JSON": call(GENAI | as_json(PARTS)),
    "GenAI as structures": call(GENAI | PARTS),
    "GenAI with an operation of its own": call(
        GENAI | PARTS | {"gen_ai.operation.name": "responses", "gen_ai.response.model": "gpt-4o"}
    ),
    "GenAI numbered": call(
        GENAI
        | {f"gen_ai.prompt.{i}.{key}": each[key] for i, each in enumerate(PROMPT) for key in each}
        | {"gen_ai.completion.0.content": "A", "gen_ai.completion.0.tool_calls.0.id": "c"}
        | {
            f"gen_ai.completion.0.tool_calls.0.{key}": text
            for key, text in CALL["function"].items()
        }
    ),
    "GenAI events for messages": call(
        GENAI,
        ("gen_ai.system.message", {"content": "Be brief."}),
        ("gen_ai.user.message", {"content": "Q"}),
        ("gen_ai.choice", {"index": 0, "message": json.dumps(REPLY)}),
    ),
    "GenAI events with bodies": call(
        GENAI,
        *(
            (f"gen_ai.{each['role']}.message", as_json({"gen_ai.event.content": each}))
            for each in PROMPT
        ),
        ("gen_ai.choice", as_json({"gen_ai.event.content": {"message": REPLY}})),
    ),
    "GenAI events for content": call(
        GENAI,
        ("gen_ai.content.prompt", as_json({"gen_ai.prompt": PROMPT})),
        ("gen_ai.content.completion", as_json({"gen_ai.completion": [REPLY]})),
    ),
    "GenAI event for details": call(
        GENAI, ("gen_ai.client.inference.operation.details", as_json(PARTS))
    ),
    "Vercel": call(
        {"ai.operationId": "ai.streamText.doStream", "ai.model.id": "gpt-4o"}
        | {"ai.usage.promptTokens": 7, "ai.usage.completionTokens": 3, "ai.response.text": "A"}
        | as_json({"ai.prompt.messages": PROMPT})
        | as_json(
            {"ai.response.toolCalls": [{"toolCallId": "c", "toolName": "add", "args": {"n": 1}}]}
        )
    ),
    "Langfuse": call(
        {"langfuse.observation.type": "generation", "langfuse.observation.model.name": "gpt-4o"}
        | as_json({"langfuse.observation.input": PROMPT, "langfuse.observation.output": REPLY})
        | as_json(
            {"langfuse.observation.usage_details": {"input": 5, "input_audio": 2, "output": 3}}
        )
    ),
}


def meaning(payload):
    return {
        key: value
        for key, value in plain_copy(payload).items()
        if key not in ("attributes", "events")
    }


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_chat_gives_the_same_payload_in_every_convention(spelling):
    attributes = chat([("system", "Be brief."), ("user", "Q")], "A", [("c", "add", {"n": 1})])
    attributes |= tokens(7, 3) | {"llm.model_name": "gpt-4o"}
    openinference = SpanPayload(span(1, None, "LLM", attributes))

    assert (openinference["input"], openinference["output"]) == ("Q", "A")
    assert meaning(SPELLINGS[spelling]) == meaning(openinference)


@pytest.mark.parametrize(
    "apart",
    [
        {"gen_ai.tool.name": "add, add", "gen_ai.tool.args": '{"n": 1}, {"n": 2}'},
        {
            "gen_ai.output.messages": '[{"role": "assistant", "parts": []}]',
            **{f"gen_ai.completion.{n}.function_call.name": "add" for n in (1, 2)},
            **{f"gen_ai.completion.{n}.function_call.arguments": f'{{"n": {n}}}' for n in (1, 2)},
        },
    ],
)
def test_a_prompt_as_lines_and_calls_kept_apart_from_the_reply_are_read(apart):
    payload = call(GENAI | apart | {"gen_ai.prompt": "system: Be brief.\nuser: Two\nlines"})
    assert payload["input"] == "Two\nlines"
    assert [each["arguments"] for each in payload["tool_calls"]] == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize(
    ("part", "shown"),
    [
        (
            {"type": "uri", "modality": "image", "uri": "https://x.test/a"},
            "[image: https://x.test/a]",
        ),
        ({"type": "blob", "mime_type": "audio/wav", "content": "A" * 4000}, "[audio/wav, 3.0 kB]"),
        ({"inlineData": {"mimeType": "image/png", "data": "A" * 400}}, "[image/png, 0.3 kB]"),
        ({"image": {"format": "png", "source": {"bytes": "A" * 400}}}, "[image, 0.3 kB]"),
        ({"reasoning": "R", "source": "faq"}, '{"reasoning":"R","source":"faq"}'),
    ],
)
def test_media_is_a_marker_and_other_structures_stay_whole(part, shown):
    messages = json.dumps([{"role": "user", "parts": [part]}])
    assert call(GENAI | {"gen_ai.input.messages": messages})["input"] == shown
