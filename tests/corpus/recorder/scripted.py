"""A scripted model and an OTLP receiver on one port. What the model served is the truth."""

import gzip
import json
import re
from http.server import BaseHTTPRequestHandler

ORDERS = ["A-1042", "B-77"]
TURNS = [
    ("Where are my orders A-1042 and B-77?", "A-1042 has shipped. I cannot find B-77."),
    ("Merci! Can I return the café mugs? 返品 🙂", "Yes, within 30 days. 返品は30日以内です 📦"),
    ("And the teapot?", None),  # The model refuses the request.
]
THOUGHT = "The customer wants facts."
WAREHOUSE = "You run the warehouse."

truths, exports, log_exports = [], [], []


def next_reply(request):
    """The text, the tool calls as `(id, name, arguments)`, and the two token counts."""
    truth = truths[-1]
    truth["llm_calls"] += 1
    if truth["final_output"] is None:
        return None
    number = sum(each["llm_calls"] for each in truths)
    prompt, completion = 100 + 17 * number, 10 + 3 * number
    truth["prompt_tokens"] += prompt
    truth["completion_tokens"] += completion

    offered, text, calls = json.dumps(request.get("tools")), truth["final_output"], []
    looked_up = any("lookup_order" in call["name"] for call in truths[0]["tool_calls"])
    if "ask_warehouse" in offered and number == 1:
        text, calls = None, [("ask_warehouse", {"input": "Find both."})]
    elif (tool := re.search(r"\w*lookup_order", offered)) and not looked_up:
        text, calls = "Let me check.", [(tool[0], {"order_id": each}) for each in ORDERS]
    elif WAREHOUSE in json.dumps(request):
        text = "One shipped, one unknown."
    truth["tool_calls"] += [{"name": name, "arguments": given} for name, given in calls]
    return text, [(f"call_{number}{i}", *call) for i, call in enumerate(calls)], prompt, completion


def chat_completion(text, calls, prompt, completion, stream):
    message = {"role": "assistant", "content": text, "reasoning_content": THOUGHT}
    for index, (key, name, given) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(given)}
        call = {"index": index, "id": key, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    head = {"id": f"chatcmpl-{prompt}", "created": 1767225600, "model": "gpt-4o-mini-2024-07-18"}
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    usage["total_tokens"] = prompt + completion
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not stream:
        choices = [end | {"message": message}]
        return json.dumps(head | {"object": "chat.completion", "choices": choices, "usage": usage})
    chunks = [
        {"choices": [{"index": 0, "delta": message}]},
        {"choices": [end | {"delta": {}}]},
        {"choices": [], "usage": usage},
    ]
    events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])


def anthropic_message(text, calls, prompt, completion, stream):
    blocks = [
        {"type": "thinking", "thinking": THOUGHT, "signature": "c2ln"},
        {"type": "text", "text": text},
        *(
            {"type": "tool_use", "id": key, "name": name, "input": given}
            for key, name, given in calls
        ),
    ]
    head = {
        "id": f"msg_{prompt}",
        "type": "message",
        "role": "assistant",
        "model": "claude-haiku-4-5",
    }
    usage = {"input_tokens": prompt, "output_tokens": completion}
    reason = "tool_use" if calls else "end_turn"
    if not stream:
        return json.dumps(head | {"content": blocks, "stop_reason": reason, "usage": usage})
    usage |= {"input_tokens": prompt - 60, "cache_read_input_tokens": 40}
    usage |= {"cache_creation_input_tokens": 20}
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        field = block["type"]
        if field == "tool_use":
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            start = block | {"input": {}}
        else:
            delta, start = {"type": f"{field}_delta", field: block[field]}, block | {field: ""}
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)


def lookup_order(order_id: str) -> str:
    """Look up an order by its id."""
    return json.dumps({"status": "shipped" if order_id == "A-1042" else "unknown"})


def mcp_result(request):
    """Offers `lookup_order` to an application that takes its tools from an MCP server."""
    given = request.get("params", {})
    if request["method"] == "tools/call":
        return {"content": [{"type": "text", "text": lookup_order(**given["arguments"])}]}
    if request["method"] == "tools/list":
        schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
        return {"tools": [{"name": "lookup_order", "inputSchema": schema}]}
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
    return about | {"protocolVersion": given.get("protocolVersion", "2025-06-18")}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.read_body()
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        spell = {"completions": chat_completion, "messages": anthropic_message}.get(endpoint)
        if endpoint in ("traces", "logs"):
            received = exports if endpoint == "traces" else log_exports
            received.append(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
        if endpoint == "mcp" and "id" in (request := json.loads(body)):
            reply = {"jsonrpc": "2.0", "id": request["id"], "result": mcp_result(request)}
            return self.send(200, "application/json", json.dumps(reply))
        if spell is None:
            return self.send(200, "application/x-protobuf", "")
        request = json.loads(body)
        if (reply := next_reply(request)) is None:
            return self.send(400, "application/json", '{"error": {"message": "Refused."}}')
        stream = request.get("stream")
        media_type = "text/event-stream" if stream else "application/json"
        return self.send(200, media_type, spell(*reply, stream))

    def read_body(self):
        if length := self.headers["Content-Length"]:
            return self.rfile.read(int(length))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def send(self, status, media_type, text):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
