"""What these libraries' recordings do not show: older versions, other settings, long calls."""

import json
from datetime import UTC, datetime

import pytest

from spanjudge.extraction import SpanPayload, TracePayload
from spanjudge.prices import cost_of
from tests.extraction.traces import NOON, io, span

THEN = datetime.fromtimestamp(NOON / 1e9, UTC)


def tokens(prompt, completion):
    return {"gen_ai.usage.input_tokens": prompt, "gen_ai.usage.output_tokens": completion}


class TestSpringAI:
    CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gemini-2.5-pro"}

    def loop(self, counts, tool=None):
        spans = [span(1)]
        for step, each in enumerate(counts, 1):
            spans.append(span(2 * step, 1, None, self.CHAT | tokens(*each)))
            spans.append(
                span(2 * step + 1, 1, None, {"spring.ai.kind": "tool_call"} | (tool or {}))
            )
        return TracePayload(spans)

    def test_a_running_total_is_counted_once_and_priced_call_by_call(self):
        trace = self.loop([(90_000, 10), (190_000, 30), (300_000, 60)])
        assert trace.usage[:3] == (300_000, 60, 300_060)
        own = [(90_000, 10), (100_000, 20), (110_000, 30)]
        assert trace["total_cost"] == pytest.approx(
            sum(cost_of("gemini-2.5-pro", *x, at=THEN) for x in own)
        )

    @pytest.mark.parametrize(
        ("counts", "tool"),
        [([(40, 12), (70, 20)], {}), ([(40, 12), (500, 20)], {"spring.ai.tool.call.id": "c"})],
    )
    def test_counts_that_are_no_running_total_are_added(self, counts, tool):
        assert self.loop(counts, tool)["token_count_total"] == sum(map(sum, counts))

    @pytest.mark.parametrize("said", ["Hi", 'Is it "a", "b", "c"?', 'A 5" nail\nor two'])
    def test_texts_that_were_not_escaped_are_kept_whole(self, said):
        recorded = {"gen_ai.prompt": f'["Be kind.", "{said}"]', "gen_ai.completion": f'["{said}"]'}
        call = SpanPayload(
            span(1, None, None, self.CHAT | recorded, scope="org.springframework.boot")
        )
        assert (call["input"], call["output"]) == (said, said)

    def test_a_vector_stores_query_is_a_retrieval(self):
        query = {"spring.ai.kind": "vector_store", "db.operation.name": "query"}
        query["db.vector.query.response.documents"] = '["One.", "Two."]'
        assert TracePayload([span(1, None, None, query)])["context"] == "One.\n\nTwo."


class TestLiveKit:
    def turn(self, number, said, reply, history=()):
        chat = [*history, ("user", said)] if said else []
        items = [{"type": "message", "role": role, "content": [text]} for role, text in chat]
        replied = {"lk.response.text": reply}
        node = replied | {"lk.chat_ctx": json.dumps({"items": items})}
        speech = {"lk.tts.label": "voice", "gen_ai.request.model": "tts-1"}
        return [
            span(number, 1, None, replied | {"lk.user_input": said}, name="agent_turn"),
            span(number + 1, number, None, node, name="llm_node"),
            span(number + 2, number, None, speech, name="tts_node"),
        ]

    def test_a_call_is_read_as_its_last_answered_turn_after_the_others(self):
        earlier = [("assistant", "Hello!"), ("user", "Q1"), ("assistant", "A1")]
        trace = TracePayload(
            [
                span(1, None, None, {"lk.room_name": "call-3"}, name="agent_session"),
                *self.turn(10, None, "Hello!"),
                *self.turn(20, "Q1", "A1", earlier[:1]),
                *self.turn(30, "Q2", "A2", earlier),
                span(40, 1, None, {"lk.user_transcript": "Bye"}, name="user_turn"),
            ]
        )
        assert (trace["input"], trace["output"], trace["session_id"]) == ("Q2", "A2", "call-3")
        assert (trace["llm_call_count"], trace["llm_span_count"]) == (3, 3)
        assert trace["conversation"].splitlines() == [
            f"{role}: {text}" for role, text in (*earlier, ("user", "Q2"), ("assistant", "A2"))
        ]

    def test_a_realtime_models_answer_is_paired_with_its_own_question(self):
        spans = [span(1)]
        for n in (2, 4):
            spans.append(span(n, 1, None, {"lk.user_transcript": f"Q{n}"}, name="user_turn"))
            spans.append(span(n + 1, 1, None, {"lk.response.text": f"A{n}"}, name="agent_turn"))
        trace = TracePayload(spans)
        assert (trace["input"], trace["output"]) == ("Q4", "A4")


class TestClaudeCode:
    def test_cached_tokens_are_added_to_the_prompt(self):
        counts = {"input_tokens": 3, "output_tokens": 20, "cache_read_tokens": 900}
        counts |= {"cache_creation_tokens": 97, "model": "claude-sonnet-4-5"}
        call = SpanPayload(span(1, None, None, counts, name="claude_code.llm_request"))
        assert call.usage[:3] == (1000, 20, 1020)
        assert call["total_cost"] == pytest.approx((3 * 3 + 20 * 15 + 900 * 0.3 + 97 * 3.75) / 1e6)

    def test_a_redacted_prompt_is_missing(self):
        root = span(1, None, None, {"user_prompt": "<REDACTED>"}, name="claude_code.interaction")
        assert TracePayload([root])["input"] is None

    def test_a_sub_agents_reply_is_not_the_answer(self):
        root = span(1, name="claude_code.interaction")
        for source, reply in (("repl_main_thread", "Done."), ("agent:builtin:Explore", "Found.")):
            event = root.proto.events.add(name="assistant_response")
            event.attributes.add(key="response").value.string_value = reply
            event.attributes.add(key="query_source").value.string_value = source
        assert TracePayload([root])["output"] == "Done."


def test_braintrusts_dotted_keys_read_as_its_json_does():
    dotted = {
        "span_attributes.type": "llm",
        "input.0.role": "user",
        "input.0.content": "Q",
        "output": "A",
        "metrics.prompt_tokens": 1000,
        "metrics.prompt_cached_tokens": 800,
        "metrics.completion_tokens": 10,
        "metadata.model": "gpt-4o",
        "metadata.user_id": "u-1",
    }
    trace = TracePayload([span(1, None, None, {f"braintrust.{k}": v for k, v in dotted.items()})])
    assert (trace["input"], trace["output"], trace["user_id"]) == ("Q", "A", "u-1")
    assert trace["total_cost"] == pytest.approx(
        cost_of("gpt-4o", 1000, 10, cached_tokens=800, at=THEN)
    )


def test_mastra_before_version_1_is_read():
    run = {"mastra.span.type": "agent_run", "input": "Q", "output": '{"text": "A", "files": []}'}
    tool = {"mastra.span.type": "tool_call", "gen_ai.tool.name": "f", "input": '{"n": 1}'}
    user = {"mastra.metadata.resourceId": "u-1"}
    trace = TracePayload(
        [span(1, None, None, run | user), span(2, 1, None, tool | {"output": "2"})]
    )
    assert (trace["input"], trace["output"], trace["user_id"]) == ("Q", "A", "u-1")
    assert trace["tool_calls"] == [{"name": "f", "arguments": {"n": 1}, "result": "2"}]


@pytest.mark.parametrize(
    ("result", "said"), [({"description": "Q", "raw": "A"}, "Q"), (None, None)]
)
def test_a_crews_task_has_its_description_as_input_and_never_its_agent(result, said):
    given = {"agent": {"role": "Clerk"}, "context": "An earlier task's result.", "tools": []}
    task = SpanPayload(span(1, None, "AGENT", io(given, result), name="Clerk._execute_core"))
    assert task["input"] == said


def test_springs_running_total_is_counted_once_even_if_its_tool_has_no_span():
    client = span(1, None, None, {"spring.ai.kind": "chat_client"})
    calls = span(2, 1, "LLM", tokens(40, 12)), span(3, 1, "LLM", tokens(110, 21))
    assert TracePayload([client, *calls])["token_count_total"] == 131


def test_springs_lists_of_texts_are_read_from_a_span_that_lost_its_scope():
    texts = {"gen_ai.prompt": '["Be brief.", "Q"]', "gen_ai.completion": '["A"]'}
    payload = SpanPayload(span(1, None, "LLM", texts, scope=""))
    assert (payload["input"], payload["output"]) == ("Q", "A")


@pytest.mark.parametrize(
    "attributes",
    [
        {"agent.generate.argument.0": '"Q"', "agent.generate.result": '{"text": "A"}'},
        {"mastra.span.type": "model_generation", "gen_ai.request.model": "gpt-4o"}
        | {"input": '[{"role": "user", "content": "Q"}]', "output": '{"text": "A"}'},
    ],
)
def test_mastras_earlier_spans_have_their_text(attributes):
    payload = SpanPayload(span(1, None, None, attributes, name="agent.generate"))
    assert (payload["input"], payload["output"]) == ("Q", "A")


def test_livekits_tool_is_known_by_its_keys_whatever_the_span_is_called():
    tool = span(1, None, None, {"lk.function_tool.name": "f", "lk.function_tool.output": "2"})
    assert TracePayload([tool])["tool_calls"] == [{"name": "f", "arguments": None, "result": "2"}]


def test_a_prompt_and_a_completion_may_be_arrays_of_texts():
    texts = {"gen_ai.prompt": ["Be brief.", "Q"], "gen_ai.completion": ["A"]}
    payload = SpanPayload(span(1, None, "LLM", texts))
    assert (payload["input"], payload["output"]) == ("Q", "A")
