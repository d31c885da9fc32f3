"""When does the sample app chat? For some hours before the demo began, and then live."""

import asyncio
import time
from functools import partial
from typing import NoReturn

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from spanjudge.cli.demo.app import LONGEST_CHAT_SECONDS, SupportBot
from spanjudge.engine.intake.intake import Intake
from spanjudge.otlp.decode import DecodedRequest, decode_protobuf

_HISTORY_SECONDS = 330 * 60
_ROLLOUT_SECONDS = 80 * 60
"""How long ago the new model began to take its share of the chats."""
_NEW_MODEL_SHARE = 0.6
_PAST_CHATS = 720
_CHATS_PER_REQUEST = 120
_SECONDS_BETWEEN_CHATS = 1


async def send_history(intake: Intake) -> None:
    """Returns once it is stored. It is judged as any traffic is, when it has gone quiet."""
    now, exporter = time.time(), InMemorySpanExporter()
    bot = SupportBot(SimpleSpanProcessor(exporter), seed=1)

    def request(first: int) -> DecodedRequest:
        exporter.clear()
        for number in range(first, first + _CHATS_PER_REQUEST):
            ago = LONGEST_CHAT_SECONDS + _HISTORY_SECONDS * (1 - number / _PAST_CHATS)
            bot.chat(now - ago, _NEW_MODEL_SHARE if ago < _ROLLOUT_SECONDS else 0)
        return decode_protobuf(encode_spans(exporter.get_finished_spans()).SerializeToString())

    for first in range(0, _PAST_CHATS, _CHATS_PER_REQUEST):
        await intake.receive(partial(request, first))


async def send_live(url: str) -> NoReturn:
    exporter = OTLPSpanExporter(f"{url}/v1/traces", timeout=30)
    bot = SupportBot(BatchSpanProcessor(exporter, schedule_delay_millis=200))
    try:
        while True:
            bot.chat(time.time() - LONGEST_CHAT_SECONDS, _NEW_MODEL_SHARE)
            await asyncio.sleep(_SECONDS_BETWEEN_CHATS)
    finally:
        await asyncio.to_thread(bot.provider.shutdown)
