"""What is not content never stands in for it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.extraction import SessionPayload, TracePayload
from tests.extraction.traces import chat, documents, io, span

ASKED = [("user", "Q")]
LONG = "and so on " * 30


def trace(*spans):
    return TracePayload(spans)


def said(payload):
    return payload["input"], payload["output"]


def cut(value, write=json.dumps):
    return write(value)[:-100]


class TestCutOff:
    @pytest.mark.parametrize("kind", ["CHAIN", "LLM"])
    @pytest.mark.parametrize(
        "text",
        [
            cut({"system": LONG}),
            cut({"system": LONG}, repr),
            cut({"notes": LONG}) + "...",
            cut([{"role": "user", "content": "Old"}, {"role": "assistant", "content": LONG}]),
            cut(json.dumps({"messages": LONG})),
            '{"messages": [{"role": "user", "content": "Old"}, ... [truncated]',
            "{'messages': [HumanMessage(content='Old'), AIMessage(content='It is",
            f"source='bot' content='{LONG}",
            "AgentResult(output='It is",
            '{"temperature": 0.2, "messages": [{"ro',
        ],
    )
    def test_a_record_that_was_cut_off_is_missing(self, kind, text):
        assert said(trace(span(1, None, kind, io(text, text)))) == (None, None)

    @pytest.mark.parametrize(
        "before", [{"messages": [["user", "Old"], ["ai", "A"]]}, {"text": "D"}]
    )
    def test_no_other_field_stands_in_for_the_one_that_was_cut(self, before):
        for query in (LONG, {"text": LONG}):
            root = span(1, None, "CHAIN", io(cut(before | {"query": query})))
            assert trace(root)["input"] is None

    @pytest.mark.parametrize("write", [json.dumps, repr, lambda x: json.dumps(x, indent=2)])
    def test_fields_before_the_cut_are_used(self, write):
        asked = cut({"kwargs": {"question": "Q", "notes": LONG}}, write)
        returned = cut({"answer": "A", "sources": [{"text": LONG}]}, write)
        assert said(trace(span(1, None, "CHAIN", io(asked, returned)))) == ("Q", "A")

    def test_the_model_tells_what_the_root_lost(self):
        root = span(1, None, "CHAIN", io(cut({"query": LONG}), cut({"answer": LONG})))
        assert said(trace(root, span(2, 1, "LLM", chat(ASKED, "A")))) == ("Q", "A")

    @settings(derandomize=True, database=None, deadline=None, max_examples=40)
    @given(
        st.lists(st.text("ab \"'\\{}[],:\né", min_size=1, max_size=6), min_size=4, max_size=4),
        st.sampled_from([json.dumps, repr]),
    )
    def test_a_cut_anywhere_gives_the_right_text_or_none(self, texts, write):
        old, reply, question, answer = (f"x{text}" for text in texts)
        turns = [("user", old), ("assistant", reply), ("user", question), ("assistant", answer)]
        chats = [{"role": role, "content": text} for role, text in turns]
        asked, returned = (write({"messages": chats[:end], "n": [1.5, None]}) for end in (3, 4))
        for end in range(len('{"messages":'), len(returned)):
            payload = trace(span(1, None, "CHAIN", io(asked[:end], returned[:end])))
            assert payload["input"] in (None, question)
            assert payload["output"] in (None, answer)

    @pytest.mark.parametrize(
        "text",
        [
            "[URGENT] " + LONG,
            "{name} isn't filled in, " + LONG,
            "[apples, pears, " + "plums, " * 30,
            '{"a": 1',
            '{"query": 1} is refused, why?',
            "Point(x=1) fails, why?",
            "x='a' fails",
            '{"a": 1, "b": 2}',
        ],
    )
    def test_what_a_user_typed_stays(self, text):
        assert said(trace(span(1, None, "CHAIN", io(text, text)))) == (text, text)

    @pytest.mark.parametrize("text", [cut({"query": LONG}), '{"query": "mugs"}', '{"a": "mugs"}'])
    def test_json_that_the_model_was_given_as_the_users_words_stays(self, text):
        root = span(1, None, "CHAIN", io(text, text) | {"input.mime_type": "text/plain"})
        assert said(trace(root, span(2, 1, "LLM", chat([("user", text)], text)))) == (text, text)

    def test_parts_and_instructions_that_were_cut_off_are_missing(self):
        parts = cut([{"type": "text", "text": LONG}])
        attributes = {"gen_ai.prompt.0.content": parts, "gen_ai.system_instructions": parts}
        assert trace(span(1, None, "LLM", attributes))["transcript"] is None

    @pytest.mark.parametrize("shown", [None, "Whole"])
    def test_a_tools_cut_result_gives_way_to_the_next_prompt(self, shown):
        payload = trace(
            span(1, None, "LLM", chat(ASKED, calls=[("c", "find", {"n": LONG})])),
            span(2, None, "TOOL", io(cut({"n": LONG}), cut({"content": LONG})), name="find"),
            span(3, None, "LLM", chat([*ASKED, ("tool", shown, "c")], "A")),
        )
        assert payload["tool_calls"] == [
            {"name": "find", "arguments": {"n": LONG}, "result": shown}
        ]

    @pytest.mark.parametrize("key", ["output.value", "gen_ai.retrieval.documents"])
    @pytest.mark.parametrize(("whole", "context"), [([], None), (["a", "b"], "a\n\nb")])
    def test_only_whole_documents_are_kept(self, key, whole, context):
        found = cut([{"content": text} for text in (*whole, LONG)])
        assert trace(span(1, None, "RETRIEVER", {key: found}))["context"] == context


class TestState:
    @pytest.mark.parametrize(
        "state",
        [
            {"agent": "id=UUID('1') role='Clerk' goal='Help'", "context": ""},
            {"messages": [], "remaining_steps": 25},
            {"args": [], "kwargs": {}},
            {"args": ["<app.Bot object at 0x7f3a>"], "kwargs": {}},
            {"config": {"thread_id": "t"}, "stream": False},
            "{'client': <app.Client object at 0x7f3a>, 'n': 1}",
            "StartEvent()",
            "[object Object]",
        ],
    )
    def test_a_frameworks_state_is_missing(self, state):
        payload = trace(span(1, None, "AGENT", io(state, state)))
        assert said(payload) == said(payload.root) == (None, None)

    def test_a_request_is_not_the_users_words(self):
        assert trace(span(1, None, "LLM", io({"model": "m", "stream": True})))["input"] is None

    @pytest.mark.parametrize("other", ["b'\\x89'", "datetime.date(2026, 1, 1)", "<Mode.A: 'a'>"])
    def test_printed_arguments_give_the_question_whatever_is_beside_it(self, other):
        assert trace(span(1, None, "CHAIN", io(f"{{'query': 'Q', 'x': {other}}}")))["input"] == "Q"

    def test_printed_state_gives_its_messages(self):
        asked = "{'messages': [HumanMessage(content='Q', id='1')]}"
        returned = "[HumanMessage(content='Q', id='1'), AIMessage(content='A', id='2')]"
        assert said(trace(span(1, None, "CHAIN", io(asked, returned)))) == ("Q", "A")


@pytest.mark.parametrize("key", ["gen_ai.input.messages", "input.value"])
@pytest.mark.parametrize("kind", ["LLM", "AGENT"])
@pytest.mark.parametrize(
    ("last", "question"),
    [
        ({"parts": []}, None),
        ({}, None),
        ({"parts": [{"type": "new", "n": 1}]}, None),
        ({"parts": [{"type": "blob", "modality": "image"}]}, "[image]"),
    ],
)
def test_a_turn_without_text_never_gets_the_previous_question(key, kind, last, question):
    earlier = [{"role": "user", "content": "Old"}, {"role": "assistant", "content": "Older"}]
    recorded = {key: json.dumps([*earlier, {"role": "user"} | last])}
    assert trace(span(1, None, kind, recorded))["input"] == question


class TestFinalTool:
    @pytest.mark.parametrize(
        ("name", "arguments", "answer"),
        [
            ("final_answer", {"answer": "A"}, "A"),
            ("final_result", {"response": ["A"]}, '["A"]'),
            ("final_result_City", {"city": "Oslo"}, '{"city":"Oslo"}'),
            ("set_model_response", {"city": "Oslo"}, '{"city":"Oslo"}'),
        ],
    )
    def test_its_arguments_are_the_answer(self, name, arguments, answer):
        payload = trace(span(1), span(2, 1, "LLM", chat(ASKED, "Done.", [("c", name, arguments)])))
        assert payload["output"] == payload["spans"][1]["output"] == answer

    def test_the_frameworks_acknowledgement_does_not_hide_it(self):
        call = {"name": "final_result", "args": {"n": 1}, "id": "c"}
        turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Done."}]
        assert trace(span(1, None, "AGENT", io("Q", {"messages": turn})))["output"] == '{"n":1}'

    def test_it_may_be_called_from_code_that_the_model_wrote(self):
        model = span(2, 1, "LLM", chat(ASKED, "<code>final_answer(x)</code>"))
        tool = span(3, 1, "TOOL", io({"args": ["A"], "kwargs": {}}), name="final_answer")
        assert trace(span(1), model, tool)["output"] == "A"

    @pytest.mark.parametrize(
        "returned", [{"city": "OSLO"}, {"messages": [], "structured_response": {"city": "OSLO"}}]
    )
    def test_what_the_application_made_of_a_call_is_the_answer(self, returned):
        model = span(2, 1, "LLM", chat(ASKED, calls=[("c", "City", {"city": "Oslo"})]))
        payload = trace(span(1, None, "AGENT", io("Q", returned)), model)
        assert json.loads(payload["output"]) == {"city": "OSLO"}

    @pytest.mark.parametrize(
        ("choice", "answer"), [({"function": {"name": "City"}}, '{"n":1}'), ("auto", None)]
    )
    def test_a_tool_that_the_model_had_to_call_gives_structured_output(self, choice, answer):
        attributes = io({"tool_choice": choice}) | chat(ASKED, calls=[("c", "City", {"n": 1})])
        assert trace(span(1, None, "LLM", attributes))["output"] == answer


class TestDocumentsWithoutText:
    def retriever(self, *found):
        found = found or [{"id": "a", "score": None}, {"id": "b", "score": 0.5}]
        return span(3, 2, "RETRIEVER", {"gen_ai.retrieval.documents": json.dumps(found)})

    @pytest.mark.parametrize(
        "found",
        [
            {"id": "a", "score": 0.5},
            {"id": "a", "page_content": "", "metadata": {"source": "faq.md", "lang": "en"}},
            {"id": None, "score": None},
            17,
        ],
    )
    def test_a_reference_is_no_context(self, found):
        payload = trace(self.retriever(found))
        assert [document["content"] for document in payload["documents"]] == [None]
        for each in (payload, payload.root, SessionPayload("s", [payload])):
            assert each["context"] is None

    def test_a_row_with_no_text_field_is_shown_whole(self):
        assert trace(self.retriever({"id": 1, "price": 3}))["context"] == '{"id":1,"price":3}'

    @pytest.mark.parametrize(
        ("result", "documents"),
        [
            ("One\n\nTwo", [("a", "One"), ("b", "Two")]),
            ([{"page_content": "One"}, {"page_content": "Two"}], [("a", "One"), ("b", "Two")]),
            ([{"id": "b", "text": "Two"}], [("b", "Two")]),
            ("One and two", [(None, "One and two")]),
            (None, [("a", None), ("b", None)]),
        ],
    )
    def test_the_text_comes_from_the_enclosing_tool(self, result, documents):
        payload = trace(span(2, None, "TOOL", io("q", result)), self.retriever())
        assert [(each["id"], each["content"]) for each in payload["documents"]] == documents

    def test_the_tools_result_may_be_only_in_the_next_prompt(self):
        payload = trace(
            span(1, None, "LLM", chat(ASKED, calls=[("c", "find", {})])),
            span(2, None, "TOOL", {"tool.id": "c"}),
            self.retriever(),
            span(4, None, "LLM", chat([*ASKED, ("tool", "One\n\nTwo", "c")], "A")),
        )
        assert payload["context"] == "One\n\nTwo"

    def test_a_models_summary_or_an_error_is_not_their_text(self):
        tool = span(2, None, "TOOL", io("q", "Summary"))
        failed = span(2, None, "TOOL", io("q", "Timeout"), status={"code": 2})
        model = span(4, 2, "LLM", chat(ASKED, "Summary"))
        assert trace(tool, self.retriever(), model)["context"] is None
        assert trace(failed, self.retriever())["context"] is None


@pytest.mark.parametrize("result", ["[]", "null", "kb-17", ["kb-17"], {"ids": ["kb-17"], "n": 1}])
def test_a_tools_result_without_text_is_no_context(result):
    found = span(2, 1, "RETRIEVER", {"retrieval.documents.0.document.id": "kb-17"})
    payload = trace(span(1, None, "TOOL", io("Q", result)), found)
    assert (payload["context"], payload["documents"][0]["id"]) == (None, "kb-17")


def test_a_document_that_the_instrumentation_hid_is_no_context():
    assert trace(span(1, None, "RETRIEVER", documents("__REDACTED__")))["context"] is None


@pytest.mark.parametrize(
    ("name", "has_run", "answer"),
    [("Reply", False, '{"text":"A"}'), ("Reply", True, None), ("send_mail", False, None)],
)
def test_a_langchain_agent_answers_through_the_class_of_its_response_format(name, has_run, answer):
    call = {"type": "tool_call", "id": "c1", "name": name, "arguments": {"text": "A"}}
    reply = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [call]}])}
    agent = span(1, None, "AGENT", reply, scope="opentelemetry.instrumentation.genai.langchain")
    tools = [span(3, 1, "TOOL", {"tool.name": name})] * has_run
    assert trace(agent, span(2, 1, "LLM", reply), *tools)["output"] == answer
