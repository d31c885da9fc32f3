import pytest

from spanjudge.conventions import Convention, NormalizedSpan, registry
from tests.extraction.traces import io, span

ARGUMENTS = {"n": 1}
OPENAI = [
    {"role": "user", "content": "Q"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c", "function": {"name": "add", "arguments": '{"n": 1}'}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "2"},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": "Q"}]},
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"n": 1}'},
    {"type": "function_call_output", "call_id": "c", "output": "2"},
]
ANTHROPIC = [
    {"role": "user", "content": "Q"},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hmm"},
            {"type": "tool_use", "id": "c", "name": "add", "input": ARGUMENTS},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "2"}]},
]
GEMINI = [
    {"role": "user", "parts": [{"text": "Q"}]},
    {"role": "model", "parts": [{"function_call": {"name": "add", "args": ARGUMENTS}}]},
    {"role": "user", "parts": [{"function_response": {"name": "add", "response": 2}}]},
]
LANGCHAIN = [
    {"lc": 1, "type": "constructor", "id": ["HumanMessage"], "kwargs": {"content": "Q"}},
    {"type": "ai", "data": {"content": "", "tool_calls": [{"name": "add", "args": ARGUMENTS}]}},
    {"type": "tool", "content": "2"},
]


@pytest.mark.parametrize("messages", [OPENAI, RESPONSES, ANTHROPIC, GEMINI, LANGCHAIN])
def test_a_raw_request_reads_the_same_in_every_spelling(messages):
    llm = NormalizedSpan(span(1, None, "LLM", io({"model": "m", "messages": messages})))
    assert [
        (message.role, message.content, [(c.name, c.arguments) for c in message.tool_calls])
        for message in llm.input_messages
    ] == [("user", "Q", []), ("assistant", None, [("add", ARGUMENTS)]), ("tool", "2", [])]
    assert llm.input == "Q"


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"role": "assistant", "content": "A"}}]},
        {"output": [{"type": "message", "role": "assistant", "content": [{"text": "A"}]}]},
        {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "A"}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "A"}]}}]},
    ],
)
def test_a_raw_reply_gives_its_text(reply):
    assert NormalizedSpan(span(1, None, "LLM", io(returned=reply))).output == "A"


def test_an_image_part_of_a_raw_request_is_a_marker():
    source = {"type": "base64", "media_type": "image/avif", "data": "A" * 4000}
    request = [{"role": "user", "content": [{"type": "image", "source": source}]}]
    assert NormalizedSpan(span(1, None, "LLM", io(request))).input == "[image/avif, 3.0 kB]"


def test_messages_survive_the_loss_of_earlier_attributes():
    attributes = {
        f"llm.input_messages.{index}.message.content": text
        for index, text in [(100, "later"), (99, "earlier")]
    }
    llm = NormalizedSpan(span(1, None, "LLM", attributes))
    assert [message.content for message in llm.input_messages] == ["earlier", "later"]


def test_one_span_can_mix_conventions(monkeypatch):
    class Homemade(Convention):
        PREFIXES = ("home.",)

        def kind(self):
            return self.attributes.text("home.kind")

        def model(self):
            return self.attributes.text("home.model")

    monkeypatch.setattr(registry, "CONVENTIONS", (*registry.CONVENTIONS, Homemade))
    mixed = NormalizedSpan(span(1, None, "LLM", {"home.kind": "tool", "home.model": "small"}))
    assert (mixed.kind, mixed.model) == ("LLM", "small")
