"""Each type of message part and of tool, as its provider's schema spells it."""

import json

import pytest

from spanjudge.extraction import SpanPayload, TracePayload
from tests.extraction.traces import chat, io, span

TEXT = {"type": "text", "text": "A"}
CODE = {"code": "1+1"}
PAGE = {"type": "web_search_result", "url": "https://x.test", "title": "T"}
SEARCH = {"type": "search", "query": "q"}


def llm(attributes):
    return SpanPayload(span(1, None, "LLM", attributes))


def called(payload):
    return [(call["name"], call["arguments"], call["result"]) for call in payload["tool_calls"]]


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def genai(*parts):
    reply = [*parts, {"type": "text", "content": "A"}]
    return {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": reply}])}


def responses(*items):
    said = {"type": "message", "role": "assistant", "content": [TEXT | {"type": "output_text"}]}
    return io(returned={"object": "response", "output": [*items, said]})


def anthropic(*blocks):
    return io(returned={"type": "message", "role": "assistant", "content": [*blocks, TEXT]})


def gemini(*parts, **candidate):
    content = {"role": "model", "parts": [*parts, {"text": "A"}]}
    return io(returned={"candidates": [{"content": content} | candidate]})


def interaction(*steps):
    said = {"type": "model_output", "content": [TEXT]}
    return io(returned={"status": "completed", "steps": [*steps, said]})


def converse(*blocks):
    message = {"role": "assistant", "content": [*blocks, {"text": "A"}]}
    return io(returned={"output": {"message": message}, "stopReason": "end_turn"})


def item(kind, **fields):
    return {"type": kind, "id": "i", "status": "completed"} | fields


def server_call(name, **fields):
    return {"type": "server_tool_call", "name": name, "server_tool_call": {"type": name} | fields}


def server_response(**fields):
    return {"type": "server_tool_call_response", "server_tool_call_response": fields}


TOOLS = [
    (responses(item("web_search_call", action=SEARCH)), ("web_search_call", SEARCH, None)),
    (
        responses(item("web_search_call", action=SEARCH | {"sources": [{"url": "u"}]})),
        ("web_search_call", SEARCH, '[{"url":"u"}]'),
    ),
    (
        responses(item("file_search_call", queries=["q"], results=[{"score": 1, "text": "D"}])),
        ("file_search_call", {"queries": ["q"]}, '[{"score":1,"text":"D"}]'),
    ),
    (
        responses(item("code_interpreter_call", **CODE, outputs=[{"type": "logs", "logs": "2"}])),
        ("code_interpreter_call", CODE, '[{"type":"logs","logs":"2"}]'),
    ),
    (
        responses(item("image_generation_call", result="iVBORw0KGgo" + "A" * 3989)),
        ("image_generation_call", {}, "[image/png, 3.0 kB]"),
    ),
    (
        responses(item("mcp_call", name="ask", arguments='{"n": 1}', output="2", error=None)),
        ("ask", {"n": 1}, "2"),
    ),
    (responses(item("mcp_call", name="ask", arguments="{}", error="Down")), ("ask", {}, "Down")),
    (responses(item("mcp_approval_request", name="pay", arguments="{}")), ("pay", {}, None)),
    (
        responses(
            item("computer_call", call_id="c", action={"type": "screenshot"}),
            item("computer_call_output", call_id="c", output={"type": "computer_screenshot"}),
        ),
        ("computer_call", {"type": "screenshot"}, "[computer_screenshot]"),
    ),
    *(
        (
            responses(
                item(kind, call_id="c", **given), item(f"{kind}_output", call_id="c", output="ok")
            ),
            (given.get("name", kind), arguments, "ok"),
        )
        for kind, given, arguments in [
            ("shell_call", {"action": {"commands": ["ls"]}}, {"commands": ["ls"]}),
            ("local_shell_call", {"action": {"command": ["ls"]}}, {"command": ["ls"]}),
            ("apply_patch_call", {"operation": {"path": "a"}}, {"path": "a"}),
            ("custom_tool_call", {"name": "sql", "input": "SELECT 1"}, "SELECT 1"),
            ("clock_call", {}, {}),
            ("video_metadata_call", {"file_id": "f"}, {"file_id": "f"}),
            ("video_read_call", {"file_id": "f"}, {"file_id": "f"}),
            ("program", CODE, CODE),
        ]
    ),
    (
        responses(
            item("tool_search_call", call_id="c", arguments={"q": "x"}, execution="server"),
            item("tool_search_output", call_id="c", tools=[{"name": "add"}]),
        ),
        ("tool_search_call", {"q": "x"}, '[{"name":"add"}]'),
    ),
    *(
        (
            anthropic(
                {"type": "text", "text": "Let me look."},
                {"type": "server_tool_use", "id": "s", "name": name, "input": {"q": "x"}},
                {"type": f"{name}_tool_result", "tool_use_id": "s", "content": recorded},
            ),
            (name, {"q": "x"}, compact(result or recorded)),
        )
        for name, recorded, result in [
            ("web_search", [PAGE | {"encrypted_content": "Eq", "page_age": None}], [PAGE]),
            ("web_search", {"type": "web_search_tool_result_error", "error_code": "busy"}, None),
            ("web_fetch", {"type": "web_fetch_result", "url": "u"}, None),
            ("code_execution", {"type": "code_execution_result", "stdout": "2"}, None),
            ("bash_code_execution", {"type": "bash_code_execution_result", "stdout": "2"}, None),
            ("text_editor_code_execution", {"is_file_update": False}, None),
            ("tool_search", {"tool_references": [{"tool_name": "add"}]}, None),
            ("advisor", {"type": "advisor_result", "text": "Go on."}, None),
        ]
    ),
    (
        anthropic(
            {"type": "mcp_tool_use", "id": "m", "name": "ask", "input": {}, "server_name": "s"},
            {"type": "mcp_tool_result", "tool_use_id": "m", "content": [TEXT | {"text": "2"}]},
        ),
        ("ask", {}, "2"),
    ),
    *(
        (
            gemini({code: CODE}, {result: {"outcome": "OUTCOME_OK", "output": "2"}}),
            ("code_execution", CODE, "2"),
        )
        for code, result in [
            ("executable_code", "code_execution_result"),
            ("executableCode", "codeExecutionResult"),
        ]
    ),
    (
        gemini(
            {"toolCall": {"id": "t", "toolType": "GOOGLE_SEARCH_WEB", "args": {"q": "x"}}},
            {"toolResponse": {"id": "t", "response": {"n": 1}}},
            groundingMetadata={"webSearchQueries": ["x"]},
        ),
        ("google_search_web", {"q": "x"}, '{"n":1}'),
    ),
    (
        gemini(
            groundingMetadata={
                "webSearchQueries": ["q"],
                "groundingChunks": [{"web": {"uri": "u"}}],
            }
        ),
        ("google_search", {"queries": ["q"]}, '[{"uri":"u"}]'),
    ),
    (
        gemini(grounding_metadata={"grounding_chunks": [{"retrieved_context": {"text": "D"}}]}),
        ("retrieval", {}, '[{"text":"D"}]'),
    ),
    (
        gemini(url_context_metadata={"url_metadata": [{"retrieved_url": "u"}]}),
        ("url_context", {"urls": ["u"]}, '[{"retrieved_url":"u"}]'),
    ),
    *(
        (
            interaction(
                {"type": f"{tool}_call", "id": "g", "arguments": {"q": "x"}},
                {"type": f"{tool}_result", "call_id": "g", "result": "2"},
            ),
            (f"{tool}_call", {"q": "x"}, "2"),
        )
        for tool in (
            *("code_execution", "file_search", "google_maps", "google_search", "mcp_server_tool"),
            *("processing", "retrieval", "tool_search", "url_context"),
        )
    ),
    (
        converse(
            {"toolUse": {"toolUseId": "b", "name": "find", "input": {}, "type": "server_tool_use"}},
            {"toolResult": {"toolUseId": "b", "content": [{"json": {"n": 1}}, {"text": "ok"}]}},
        ),
        ("find", {}, '{"n":1}\nok'),
    ),
    (genai(server_call("web_search", action=SEARCH)), ("web_search", SEARCH, None)),
    (genai(server_call("mcp", arguments="{}", output="2")), ("mcp", {}, "2")),
    (
        genai(server_call("code_execution", **CODE), server_response(outcome="OK", output="2")),
        ("code_execution", CODE, "2"),
    ),
    (
        genai(
            {"type": "tool_call", "id": "p", "name": "find", "arguments": {}, "builtin": True},
            {"type": "tool_call_response", "id": "p", "result": "2", "builtin": True},
        ),
        ("find", {}, "2"),
    ),
]


@pytest.mark.parametrize(("attributes", "call"), TOOLS, ids=[call[0] for _, call in TOOLS])
def test_a_tool_in_a_reply_is_a_call_with_its_result_and_no_part_of_the_answer(attributes, call):
    for payload in (llm(attributes), TracePayload([span(1, None, "LLM", attributes)])):
        assert (payload["output"], called(payload)) == ("A", [call])


def test_a_providers_tool_is_found_in_the_raw_response_beside_the_messages():
    payload = llm(chat(reply="A") | responses(item("web_search_call", action=SEARCH)))
    assert called(payload) == [("web_search_call", SEARCH, None)]


def test_a_call_that_the_messages_do_not_name_is_read_from_the_raw_response():
    raw = responses(item("computer_call", call_id="c", action={"type": "wait"}))
    payload = llm(chat(calls=[("c", None, None)]) | raw)
    assert called(payload) == [("computer_call", {"type": "wait"}, None)]


def test_the_result_of_a_paused_turn_comes_from_the_next_reply():
    asks = anthropic({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}})
    goes_on = anthropic({"type": "web_search_tool_result", "tool_use_id": "s", "content": [PAGE]})
    trace = TracePayload([span(1), span(2, 1, "LLM", asks), span(3, 1, "LLM", goes_on)])
    assert called(trace) == [("web_search", {}, compact([PAGE]))]


@pytest.mark.parametrize(
    "attributes",
    [
        *(
            responses(item(kind, content=[{"type": "reasoning_text", "text": "Hm"}], tools=[]))
            for kind in (
                *("reasoning", "reasoning_deadline", "current_time_reminder", "compaction"),
                *("mcp_list_tools", "mcp_approval_response", "configuration_update", "new_item"),
            )
        ),
        *(
            anthropic({"type": kind, "content": "Hm"})
            for kind in (
                *("thinking", "redacted_thinking", "incomplete_thinking", "compaction", "fallback"),
                *(
                    "tool_addition",
                    "tool_removal",
                    "mcp_tool_listing",
                    "incomplete_tool_use",
                    "new",
                ),
            )
        ),
        gemini({"text": "Hm", "thought": True}),
        gemini({"thought_signature": "c2ln", "text": None}),
        gemini({"newFlag": "on"}),
        gemini({"newPart": {"n": 1}, "partMetadata": {"n": 1}}),
        interaction({"type": "thought", "summary": [TEXT]}),
        converse({"reasoningContent": {"reasoningText": {"text": "Hm"}}}),
        *(converse({key: {"n": 1}}) for key in ("cachePoint", "toolAddition", "newBlock")),
        *(genai({"type": kind, "content": "Hm"}) for kind in ("reasoning", "compaction", "new")),
        genai(server_call("mcp_list_tools", tools=[])),
        io(returned=[{"type": "thinking", "thinking": "Hm"}, TEXT]),
    ],
)
def test_reasoning_and_unknown_parts_are_left_out(attributes):
    assert (llm(attributes)["output"], llm(attributes)["tool_calls"]) == ("A", [])


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ([{"guardContent": {"text": {"text": "Q"}}}, {"cachePoint": {"type": "default"}}], "Q"),
        ([{"guardContent": {"image": {"format": "png", "source": {}}}}], "[image]"),
        ([{"type": "container_upload", "file_id": "f"}], "[container_upload]"),
        ([{"type": "image-url", "url": "https://x.test"}], "[image: https://x.test]"),
        ([{"type": "binary", "media_type": "image/png"}], "[image/png]"),
        ([{"type": "input_file", "file_id": "f"}], "[file]"),
        (
            [{"fileData": {"fileUri": "gs://v"}, "videoMetadata": {"fps": 1}}, {"text": "Q"}],
            "[media: gs://v]\nQ",
        ),
    ],
)
def test_a_users_parts_are_text_or_markers(parts, said):
    assert llm(io([{"role": "user", "content": parts}]))["input"] == said


@pytest.mark.parametrize(
    "source",
    [
        {"type": "search_result", "source": "u", "content": [{"type": "text", "text": "D"}]},
        {"searchResult": {"source": "u", "content": [{"text": "D"}]}},
        {"guardContent": {"text": {"text": "D", "qualifiers": ["grounding_source"]}}},
    ],
)
def test_a_source_beside_the_question_is_in_the_transcript_but_not_the_input(source):
    request = io([{"role": "user", "content": [source, {"text": "Q"}]}], "A")
    trace = TracePayload([span(1, None, "LLM", request)])
    assert (trace["input"], trace["transcript"]) == ("Q", "tool: D\nuser: Q\nassistant: A")


@pytest.mark.parametrize(
    "cited",
    [
        {"type": "text", "text": "at 09:40", "citations": [{"cited_text": "09:40"}]},
        {"citationsContent": {"content": [{"text": "at 09:40"}], "citations": []}},
    ],
)
def test_a_sentence_that_citations_split_is_whole_again(cited):
    reply = {"role": "assistant", "content": [{"text": "It leaves "}, cited, {"text": "."}]}
    assert llm(io(returned=reply))["output"] == "It leaves at 09:40."


@pytest.mark.parametrize(
    "reply",
    [
        {"refusal": "No."},
        {"content": "", "refusal": "No."},
        {"content": [{"type": "refusal", "refusal": "No."}]},
        {"parts": [{"type": "refusal", "content": "No."}]},
        {"content": None, "audio": {"id": "a", "transcript": "No."}},
    ],
)
def test_a_refusal_or_a_spoken_reply_is_the_answer(reply):
    assert llm(io(returned={"role": "assistant"} | reply))["output"] == "No."


@pytest.mark.parametrize(
    "response",
    [
        {"object": "response", "output": [item("reasoning")], "text": {"format": {"type": "text"}}},
        {"role": "assistant", "content": [], "stop_reason": "refusal"},
        {"promptFeedback": {"blockReason": "SAFETY"}},
        {"candidates": [{"finishReason": "SAFETY"}]},
        {"candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}]},
        {"ResponseMetadata": {}, "body": "<botocore.response.StreamingBody object at 0x7f>"},
    ],
)
def test_a_response_with_no_text_has_no_output(response):
    assert llm(io(returned=response))["output"] is None


@pytest.mark.parametrize(
    ("body", "response"),
    [
        ({"inputText": "Q"}, {"results": [{"outputText": "A", "completionReason": "FINISH"}]}),
        ({"prompt": "Q"}, {"generation": "A", "stop_reason": "stop"}),
        ({"prompt": "Q"}, {"completion": "A", "stop_reason": "stop_sequence"}),
        ({"prompt": "Q"}, {"outputs": [{"text": "A", "stop_reason": "stop"}]}),
        ({"prompt": "Q"}, {"generations": [{"text": "A", "finish_reason": "COMPLETE"}]}),
        ({"prompt": "Q"}, {"choices": [{"text": "A", "stop_reason": "stop"}]}),
        ({"message": "Q", "chat_history": []}, {"text": "A", "finish_reason": "COMPLETE"}),
        (
            {"messages": [{"role": "user", "content": "Q"}]},
            {"role": "assistant", "content": [TEXT]},
        ),
    ],
)
def test_the_bodies_of_invoke_model_are_read(body, response):
    wrapped = io(
        {"modelId": "m", "body": json.dumps(body)},
        {"ResponseMetadata": {}, "body": json.dumps(response)},
    )
    for payload in (llm(io(body, response)), llm(wrapped)):
        assert (payload["input"], payload["output"]) == ("Q", "A")


@pytest.mark.parametrize(
    "given",
    [
        {"contents": "Q"},
        {"contents": [{"parts": [{"text": "Q"}]}]},
        {"input": [{"type": "text", "text": "Q"}]},
        {"input": [{"type": "user_input", "content": [{"type": "text", "text": "Q"}]}]},
    ],
)
def test_a_request_to_gemini_need_not_name_a_role(given):
    assert llm(io({"model": "m"} | given))["input"] == "Q"


def test_a_custom_tool_call_of_the_chat_api_has_its_name_and_input():
    call = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    payload = llm(io(returned={"role": "assistant", "tool_calls": [call]}))
    assert called(payload) == [("sql", "SELECT 1", None)]


@pytest.mark.parametrize(
    ("offered", "names"),
    [
        ({"tools": [{"type": "web_search"}, {"custom": {"name": "sql"}}]}, ["web_search", "sql"]),
        ({"tools": [{"type": "namespace", "name": "crm", "tools": [{"name": "add"}]}]}, ["add"]),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, ["web_search"]),
        (
            {"config": {"tools": [{"functionDeclarations": [{"name": "add"}], "urlContext": {}}]}},
            ["add", "urlContext"],
        ),
        (
            {
                "toolConfig": {
                    "tools": [
                        {"toolSpec": {"name": "add", "inputSchema": {"json": {}}}},
                        {"systemTool": {"name": "nova_grounding"}},
                        {"cachePoint": {"type": "default"}},
                    ]
                }
            },
            ["add", "nova_grounding"],
        ),
    ],
)
def test_each_kind_of_offered_tool_has_a_name(offered, names):
    assert [tool["name"] for tool in llm(io(offered))["available_tools"]] == names


@pytest.mark.parametrize(
    "printed",
    [
        "ResponseFunctionToolCall(arguments='{\"n\":1}', call_id='c', name='add', "
        "type='function_call')",
        "[ChatCompletionMessageFunctionToolCall(id='c', function=Function(arguments='{\"n\":1}', "
        "name='add'), type='function')]",
        "[ThinkingBlock(thinking='Hm', type='thinking'), "
        "ToolUseBlock(id='c', input={'n': 1}, name='add', type='tool_use')]",
        "Part(function_call=FunctionCall(args={'n': 1}, name='add'))",
        json.dumps({"type": "tool_use", "id": "c", "name": "add", "input": {"n": 1}}),
    ],
)
def test_a_tool_call_that_was_printed_as_text_is_a_call(printed):
    payload = llm(chat([("user", printed)], printed))
    assert (payload["output"], called(payload)) == (None, [("add", {"n": 1}, None)])
    assert payload["input"] == printed


@pytest.mark.parametrize(
    "reply",
    [
        "ToolUseBlock(id='c') is how the SDK prints it.",
        "ResponseModel(status=200, ok=True)",
        "Part(number=3, size=2)",
        '{"type": "function", "name": "add"}',
        '{"type": "sales_call", "id": 7}',
    ],
)
def test_a_reply_that_only_resembles_a_call_stays_the_answer(reply):
    assert (llm(chat(reply=reply))["output"], llm(chat(reply=reply))["tool_calls"]) == (reply, [])


def test_an_answer_stands_if_only_a_providers_tool_follows_it():
    parts = [{"type": "text", "content": "A"}, server_call("find"), server_response(output="2")]
    assert llm({"gen_ai.output.messages": [{"role": "assistant", "parts": parts}]})["output"] == "A"


def test_a_users_parts_may_be_recorded_as_json_text():
    assert llm(chat([("user", json.dumps([{"type": "text", "text": "Q"}]))]))["input"] == "Q"


@pytest.mark.parametrize(
    "returned",
    [
        {"role": "user"},
        {"tools": ["saw"]},
        [{"type": "critical_thinking", "score": 3}],
        [{"type": "image", "url": "https://x.test"}],
        {"status": "ok", "steps": [{"type": "assistant", "content": "Hm"}]},
    ],
)
def test_json_that_a_model_wrote_is_not_taken_for_parts(returned):
    assert llm(io(returned=returned))["output"] == json.dumps(returned)


@pytest.mark.parametrize(
    "texts",
    [
        [json.dumps([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "A"}])],
        [json.dumps({"type": "thinking", "thinking": "Hm.", "signature": "x"}), "A"],
        [json.dumps({"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}), "A"],
    ],
)
def test_reasoning_and_results_that_were_recorded_as_json_text_are_not_the_answer(texts):
    reply = [{"role": "assistant", "parts": [{"type": "text", "content": x} for x in texts]}]
    assert llm({"gen_ai.output.messages": json.dumps(reply)})["output"] == "A"
