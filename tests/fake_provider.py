"""An OpenAI-style server on loopback that answers as the test says, faults included.

    def test_outage(provider_server):
        provider_server.script(error(503), verdict("relevant"))
        ...  # Call provider_server.url.
        assert len(provider_server.requests) == 2

When the script has run out, `respond` answers. By default it picks the first label on offer.
"""

import asyncio
import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import pytest
from aiohttp import web


@dataclass(frozen=True)
class Received:
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    """Names are in lower case."""
    body: dict[str, Any]

    @property
    def text(self):
        """The content of all its messages."""
        return "\n".join(part["text"] for part in self._parts if part["type"] == "text")

    @property
    def images(self):
        return [part["image_url"]["url"] for part in self._parts if part["type"] == "image_url"]

    @property
    def _parts(self):
        contents = [message["content"] for message in self.body["messages"]]
        listed = ([{"type": "text", "text": x}] if isinstance(x, str) else x for x in contents)
        return [part for parts in listed for part in parts]

    @property
    def mode(self):
        """How it asks for JSON: `schema`, `tool` or `json`."""
        if "response_format" in self.body:
            return "schema"
        return "tool" if "tools" in self.body else "json"

    @property
    def labels(self):
        """The choices that a judge's instructions list."""
        return re.findall(r'^- "(.*?)"', self.text.rpartition("one of:")[2], re.MULTILINE)


@dataclass(frozen=True)
class Answer:
    body: Any = None
    """Sent as it is if it is text, else as JSON. None breaks the connection."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0

    def after(self, seconds):
        return replace(self, delay=seconds)


HANG = Answer(delay=3600)
DISCONNECT = Answer()


def completion(content, *, finish_reason="stop", usage=(100, 20), **message):
    """`usage` is the input and output tokens, or None for a server that reports none."""
    message = {"role": "assistant", "content": content, **message}
    body = {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}
    if usage:
        keys = ("prompt_tokens", "completion_tokens", "total_tokens")
        body["usage"] = dict(zip(keys, (*usage, sum(usage)), strict=True))
    return Answer(body)


def verdict(label, explanation="Because.", *, as_tool_call=False, **options):
    text = json.dumps({"explanation": explanation, "label": label})
    if not as_tool_call:
        return completion(text, **options)
    call = {"id": "call_1", "type": "function", "function": {"name": "verdict", "arguments": text}}
    return completion(None, finish_reason="tool_calls", tool_calls=[call], **options)


def error(status, message="Something went wrong.", *, headers=None, **fields):
    """`fields` are those of OpenAI's errors: `type`, `code` and `param`."""
    return Answer({"error": {"message": message, **fields}}, status, headers or {})


def first_label(request):
    if not request.labels:
        return completion("An answer.")
    return verdict(request.labels[0], as_tool_call=request.mode == "tool")


class FakeProvider:
    """It runs in a thread of its own, so blocking code and other processes can call it."""

    def __init__(self):
        self.requests = []
        self.respond = first_label
        """A function from a Received to an Answer."""
        self.delay = 0
        """Seconds added to every answer."""
        self.models = ["fake-model"]
        """What /models lists; or an Answer."""
        self.in_flight = self.most_in_flight = 0
        self._script = deque()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._open = asyncio.Event()
        self._open.set()

    def script(self, *answers):
        """The next answers, in order. Each is an Answer, or a function like `respond`."""
        self._script.extend(answers)

    def hold(self):
        """Keep every call waiting until `release`."""
        self._loop.call_soon_threadsafe(self._open.clear)

    def release(self):
        self._loop.call_soon_threadsafe(self._open.set)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_exception):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/{path:.*}chat/completions", self._chat)
        app.router.add_post("/{path:.*}embeddings", self._chat)
        app.router.add_get("/{path:.*}models", self._models)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _models(self, request):
        if isinstance(self.models, Answer):
            return _response(request, self.models)
        return web.json_response({"data": [{"id": name} for name in self.models]})

    async def _chat(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        received = Received(request.path, dict(request.query), headers, await request.json())
        self.requests.append(received)
        answer = self._script.popleft() if self._script else self.respond
        answer = answer(received) if callable(answer) else answer
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await self._open.wait()
            await asyncio.sleep(self.delay + answer.delay)
        finally:
            self.in_flight -= 1
        return _response(request, answer)


def _response(request, answer):
    if answer.body is None:
        request.transport.abort()
    if isinstance(answer.body, str):
        return web.Response(text=answer.body, status=answer.status, headers=answer.headers)
    return web.json_response(answer.body, status=answer.status, headers=answer.headers)


@pytest.fixture
def provider_server():
    with FakeProvider() as server:
        yield server
