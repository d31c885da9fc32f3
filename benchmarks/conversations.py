"""A workload of real-size agent spans, which mostly repeat one another.

A conversation is a session, and each user message with what follows it is a trace. As instrumentors
do, every LLM span repeats the history twice: as numbered attributes, and as JSON in `input.value`.
The text is made up. Its lengths and its repetition are set to match recorded support conversations.
"""

import itertools
import json
import random
import time
from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import firehose
from benchmarks.firehose import MS, Attributes

BATCH = 100
KEYWORD = "refund"
"""In about a fifth of the user's messages."""
_AT_ONCE = 20
_MODEL = "gpt-4o"
_SYSTEM_PROMPT_PHRASES = 225
_TOOLS = ("get_customer", "get_order", "search_stock", "update_order", "cancel_order")
_FIELDS = ("item_number", "warehouse", "destination", "status", "shipping_date", "price")
_RECORDS = 500

Message = dict[str, Any]


class _Script:
    """Writes conversations from stock phrases, and from records that the tools look up."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        letters = "eeeeetttaaaooiinnsshhrrdlcumwfgypbvk"
        words = ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in range(1500)]
        self._phrases = [" ".join(self._common(words, rng.randint(2, 7))) for _ in range(3000)]
        self._system_prompt = " ".join(rng.choices(self._phrases, k=_SYSTEM_PROMPT_PHRASES))
        self._records = [self._record(words[:30]) for _ in range(_RECORDS)]

    def turns(self) -> Iterator[list[Message]]:
        """The history at the end of each turn."""
        rng = self._rng
        history: list[Message] = [{"role": "system", "content": self._system_prompt}]
        for _ in range(1 + round(rng.gammavariate(3, 1.9))):
            question = self._text(rng.gammavariate(4, 21)) + f" {KEYWORD}?" * (rng.random() < 0.2)
            history.append({"role": "user", "content": question})
            for _ in range(1 + int(rng.expovariate(0.6)) if rng.random() < 0.39 else 0):
                history += self._tool_use()
            history.append({"role": "assistant", "content": self._text(rng.gammavariate(3, 85))})
            yield history

    def _tool_use(self) -> list[Message]:
        rng = self._rng
        name, call_id = rng.choice(_TOOLS), f"call_{rng.randbytes(12).hex()}"
        record = rng.choice(self._records)
        arguments = {"id": record["id"]} | (
            {"items": record["items"][:2]} if name == "update_order" else {}
        )
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "name": name, "content": json.dumps(record)},
        ]

    def _record(self, words: list[str]) -> dict[str, Any]:
        rng = self._rng
        items = [
            dict(zip(_FIELDS, (rng.randrange(300), *self._common(words, 4), price), strict=True))
            for price in rng.choices(range(50, 200), k=round(rng.gammavariate(2, 2.1)))
        ]
        return {"id": rng.randbytes(4).hex(), "items": items}

    def _text(self, length: float) -> str:
        text = ""
        while len(text) < length:
            text += self._common(self._phrases, 1)[0] + self._rng.choice("    ,.") + " "
        return text.replace("  ", " ").strip()

    def _common(self, choices: list[str], count: int) -> list[str]:
        """By Zipf's law: the earlier, the more often."""
        return [choices[int(len(choices) ** self._rng.random()) - 1] for _ in range(count)]


def _numbered(prefix: str, message: Message) -> Attributes:
    attributes: Attributes = {
        f"{prefix}.message.{key}": value for key, value in message.items() if isinstance(value, str)
    }
    for index, call in enumerate(message.get("tool_calls", ())):
        at = f"{prefix}.message.tool_calls.{index}.tool_call"
        attributes[f"{at}.id"] = call["id"]
        attributes |= {f"{at}.function.{key}": value for key, value in call["function"].items()}
    return attributes


def _step(history: list[Message], message: Message) -> tuple[str, Attributes]:
    """The name and attributes of the span that adds a message to the history."""
    if message["role"] == "tool":
        arguments = history[-1]["tool_calls"][0]["function"]["arguments"]
        attributes = firehose.input_and_output("TOOL", arguments, message["content"])
        return message["name"], attributes | {"tool.name": message["name"]}
    request = json.dumps({"model": _MODEL, "messages": history})
    reply = json.dumps({"choices": [{"index": 0, "message": message}]})
    attributes = firehose.input_and_output("LLM", request, reply) | {
        "input.mime_type": "application/json",
        "output.mime_type": "application/json",
        "llm.model_name": _MODEL,
        "llm.token_count.prompt": len(request) // 4,
        "llm.token_count.completion": len(reply) // 4,
    }
    for index, earlier in enumerate(history):
        attributes |= _numbered(f"llm.input_messages.{index}", earlier)
    return "ChatCompletion", attributes | _numbered("llm.output_messages.0", message)


def _traces(rng: random.Random, script: _Script, clock: Iterator[int]) -> Iterator[list[Span]]:
    """Of one conversation, each with its root last."""
    session, asked = f"chat-{rng.randbytes(6).hex()}", 1
    for history in script.turns():
        trace_id, times = rng.randbytes(16), list(itertools.islice(clock, len(history) - asked))
        own = firehose.input_and_output("AGENT", history[asked]["content"], history[-1]["content"])
        whole = (times[0], times[-1])
        root = firehose.span(rng, trace_id, None, "agent", whole, own | {"session.id": session})
        spans = []
        for index, window in enumerate(itertools.pairwise(times), asked + 1):
            name, attributes = _step(history[:index], history[index])
            spans.append(firehose.span(rng, trace_id, root, name, window, attributes))
        asked = len(history)
        yield [*spans, root]


def spans(conversations: int) -> Iterator[Span]:
    """Conversations overlap, and a turn's spans leave together."""
    rng = random.Random(0)
    script, clock = _Script(rng), itertools.count(time.time_ns() - conversations * 100 * MS, MS)
    waiting = (_traces(rng, script, clock) for _ in range(conversations))
    going = list(itertools.islice(waiting, _AT_ONCE))
    while going:
        conversation = rng.choice(going)
        if trace := next(conversation, None):
            yield from trace
        else:
            going.remove(conversation)
            going += itertools.islice(waiting, 1)


def requests(conversations: int) -> Iterator[bytes]:
    stream = spans(conversations)
    while chunk := list(itertools.islice(stream, BATCH)):
        yield firehose.export_request(chunk)
