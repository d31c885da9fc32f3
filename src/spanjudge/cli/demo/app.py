"""A scripted support bot, traced with the OpenTelemetry SDK in the OpenInference convention.

Its new release answers badly in several ways, but only for customers on the enterprise plan.
"""

import asyncio
import json
import random
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NoReturn

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Span, StatusCode

from spanjudge.engine.intake.intake import Intake
from spanjudge.otlp.decode import DecodedRequest, decode_protobuf

PROJECT = "support-bot"
OLD_RELEASE, NEW_RELEASE = "1.4.2", "1.5.0"
LONGEST_CHAT_SECONDS = 4

_CUSTOMERS = 400
_PLANS = ("free", "pro", "enterprise", "free", "enterprise")
_REGIONS = ("europe", "americas", "asia")
_MODELS = ("scripted-small", "scripted-large")
_USUAL_FAULT_RATE, _BAD_RELEASE_FAULT_RATE = 0.02, 0.8
_TOOL_FAILURE_RATE = 0.03
_POLICY = "Unused items can be returned within 30 days."
_SHIPPED = "Order {} has shipped and should arrive on {}."
_QUESTIONS = ("Where is my order {}?", "When does order {} arrive?", "Any news of my order {}?")
_EXCUSES = (
    "I am so sorry, but I cannot help with that. As an assistant I may be wrong about deliveries, "
    "so please write to our team, who will be glad to look into it for you.",
    "Sorry, I would not want to tell you something that turns out to be untrue. Please check the "
    "message that we sent when you paid, or try asking again a little later.",
)

_HISTORY_SECONDS = 330 * 60
_ROLLOUT_SECONDS = 80 * 60
"""How long ago the new release began to take its share of the chats."""
_NEW_RELEASE_SHARE = 0.7
_PAST_CHATS = 960
_CHATS_PER_REQUEST = 120
_SECONDS_BETWEEN_CHATS = 1


class SupportBot:
    """Each chat is given its start time, so past chats are traced in the same way as live ones."""

    def __init__(self, processor: SpanProcessor, seed: int | None = None) -> None:
        # Every setting is explicit, so that the user's own OTEL_* variables do not steer the demo.
        self._tracers = {}
        for release in (OLD_RELEASE, NEW_RELEASE):
            resource = Resource({"service.name": PROJECT, "service.version": release})
            provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False)
            provider.add_span_processor(processor)
            self._tracers[release] = provider.get_tracer(PROJECT)
        self._random = random.Random(seed)
        self._now, self._release, self._model = 0.0, OLD_RELEASE, _MODELS[0]

    def chat(self, began: float, new_release_share: float) -> None:
        rng, self._now = self._random, began
        self._release = NEW_RELEASE if rng.random() < new_release_share else OLD_RELEASE
        self._model, customer = rng.choice(_MODELS), rng.randrange(_CUSTOMERS)
        plan = _PLANS[customer % len(_PLANS)]
        session = {
            "session.id": f"chat-{rng.getrandbits(32):08x}",
            "user.id": f"customer-{customer:03}",
            "metadata": json.dumps({"plan": plan, "region": _REGIONS[customer % len(_REGIONS)]}),
        }
        is_affected = self._release == NEW_RELEASE and plan == "enterprise"
        fault_rate = _BAD_RELEASE_FAULT_RATE if is_affected else _USUAL_FAULT_RATE

        def turn(question: str) -> AbstractContextManager[Span]:
            return self._span("support_agent", "AGENT", question, session)

        def at_times_wrong(answer: str, *wrong: str) -> str:
            """Any release gives up now and then. Only the bad one has the other faults."""
            faulty = rng.choice([rng.choice(_EXCUSES), *(wrong if is_affected else ())])
            return faulty if rng.random() < fault_rate else answer

        order = f"A-{rng.randrange(1000, 10000)}"
        with turn(question := rng.choice(_QUESTIONS).format(order)) as root:
            right, answer = None, "Sorry, the order service is not answering."
            if day := self._look_up(order, session):
                right = _SHIPPED.format(order, f"{day} March")
                invented = _SHIPPED.format(order, f"{rng.randint(1, 28)} April")
                answer = at_times_wrong(right, invented, invented, _SHIPPED.format(order, "{eta}"))
            self._answer(root, question, answer)
        if rng.random() < 0.4:
            with turn(question := "Can I send it back?") as root:
                with self._span("search_policies", "RETRIEVER", "returns", session) as search:
                    search.set_attribute("retrieval.documents.0.document.content", _POLICY)
                outdated = f"Yes. {_POLICY.replace('30', '14')}"
                self._answer(root, question, at_times_wrong(f"Yes. {_POLICY}", outdated, outdated))
        if answer == right and rng.random() < 0.9:
            with turn(question := "Perfect, thanks.") as root:
                self._answer(root, question, "You are welcome.")

    def _look_up(self, order: str, session: dict[str, str]) -> int | None:
        arguments, tool = json.dumps({"order_id": order}), {"tool.name": "lookup_order"}
        with self._span("lookup_order", "TOOL", arguments, session | tool) as span:
            self._now += self._random.uniform(0.02, 0.1)
            if self._random.random() < _TOOL_FAILURE_RATE:
                span.set_status(StatusCode.ERROR, "timeout")
                span.set_attribute("output.value", "The order service timed out.")
                return None
            day = self._random.randint(1, 28)
            span.set_attribute("output.value", json.dumps({"arrives": f"{day} March"}))
            return day

    def _answer(self, root: Span, question: str, answer: str) -> None:
        chat = {
            "llm.model_name": self._model,
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": question,
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.content": answer,
        }
        with self._span("chat", "LLM", question, chat) as call:
            call.set_attribute("llm.token_count.prompt", len(question) // 4)
            call.set_attribute("llm.token_count.completion", len(answer) // 4)
            self._now += self._random.uniform(0.3, 1.1)
        root.set_attribute("output.value", answer)

    @contextmanager
    def _span(self, name: str, kind: str, given: str, more: dict[str, str]) -> Iterator[Span]:
        attributes = {"openinference.span.kind": kind, "input.value": given, **more}
        with self._tracers[self._release].start_as_current_span(
            name, attributes=attributes, start_time=int(self._now * 1e9), end_on_exit=False
        ) as span:
            yield span
            self._now += 0.01
            span.end(int(self._now * 1e9))


async def send_history(intake: Intake) -> None:
    """Stores some hours of past chats. Like any traffic, they are judged once they are quiet."""
    now, exporter = time.time(), InMemorySpanExporter()
    bot = SupportBot(SimpleSpanProcessor(exporter), seed=1)

    def request(first: int) -> DecodedRequest:
        exporter.clear()
        for number in range(first, first + _CHATS_PER_REQUEST):
            ago = LONGEST_CHAT_SECONDS + _HISTORY_SECONDS * (1 - number / _PAST_CHATS)
            bot.chat(now - ago, _NEW_RELEASE_SHARE if ago < _ROLLOUT_SECONDS else 0)
        return decode_protobuf(encode_spans(exporter.get_finished_spans()).SerializeToString())

    for first in range(0, _PAST_CHATS, _CHATS_PER_REQUEST):
        await intake.receive(partial(request, first))


async def send_live(url: str) -> NoReturn:
    exporter = OTLPSpanExporter(f"{url}/v1/traces", timeout=30)
    bot = SupportBot(processor := BatchSpanProcessor(exporter, schedule_delay_millis=200))
    try:
        while True:
            bot.chat(time.time() - LONGEST_CHAT_SECONDS, _NEW_RELEASE_SHARE)
            await asyncio.sleep(_SECONDS_BETWEEN_CHATS)
    finally:
        await asyncio.to_thread(processor.shutdown)
