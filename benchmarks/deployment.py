"""One running `spanjudge serve`: feeding it, waiting for it, and checking its answers.

It is asked whether it is done only once its CPU use has dropped, since asking costs CPU too.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import repeat, takewhile
from typing import Any

import httpx
from aiokafka import AIOKafkaProducer

from benchmarks import truth
from benchmarks.figures import BenchmarkError
from benchmarks.firehose import BATCH, PROJECT
from benchmarks.processes import cpu_seconds, polling

PROTOBUF = {"content-type": "application/x-protobuf"}
_CONNECTIONS = 10  # As many as a Collector's exporter uses by default.
_LOOK_SECONDS = 0.5
_BUSY_SHARE = 0.1


@dataclass
class Deployment:
    client: httpx.Client
    pid: int
    postgres_pid: int | None
    topology: dict[str, Any]
    seconds_to_ready: float

    def get(self, path: str, **parameters: Any) -> Any:
        return self.client.get(path, params=parameters).raise_for_status().json()

    def cpu_seconds(self) -> tuple[float, float]:
        """Of spanjudge, and of PostgreSQL."""
        return cpu_seconds(self.pid), cpu_seconds(self.postgres_pid) if self.postgres_pid else 0

    def send(self, bodies: Iterable[bytes], times: Iterable[float] | None = None) -> None:
        """Through Kafka if the server reads it, else over OTLP/HTTP. None goes before its time."""
        schedule = zip(bodies, times or repeat(0), strict=False)
        if kafka := self.topology.get("kafka"):
            asyncio.run(_produce(kafka["brokers"], kafka["topic"], schedule))
            return
        with ThreadPoolExecutor(_CONNECTIONS) as senders:
            under_way: deque[Future[httpx.Response]] = deque()
            for body, due in schedule:
                time.sleep(max(due - time.time(), 0))
                post = partial(self.client.post, "/v1/traces", content=body, headers=PROTOBUF)
                under_way.append(senders.submit(post))
                if len(under_way) == _CONNECTIONS:
                    under_way.popleft().result().raise_for_status()
            for last in under_way:
                last.result().raise_for_status()

    def stored_spans(self) -> int:
        return sum(
            x["span_count"] for x in self.get("/v1/projects")["data"] if x["name"] == PROJECT
        )

    def wait_until_done(self, spans: int | None, spare_cpu: bool = True) -> tuple[float, float]:
        """Gives `cpu_seconds` at the end. To `spare_cpu`, a busy server is asked nothing."""
        used = self.cpu_seconds()
        for _ in polling("the last annotation", every=0):
            time.sleep(_LOOK_SECONDS)
            before, used = used, self.cpu_seconds()
            busy = spare_cpu and sum(used) - sum(before) > _BUSY_SHARE * _LOOK_SECONDS
            if not busy and self.stored_spans() >= (spans or 0) and not self._has_pending():
                break
        return used

    def annotations(self) -> Iterator[dict[str, Any]]:
        cursor = ""
        while cursor is not None:
            page = self.get(f"/v1/projects/{PROJECT}/annotations", limit=1000, cursor=cursor)
            yield from page["data"]
            cursor = page["next_cursor"]

    def check(self, right: Sequence[truth.Verdict], spans: int | None, since: float = 0) -> None:
        """`spans` is None where not every span is meant to be stored."""
        recent = takewhile(lambda each: stored_at(each) >= since, self.annotations())
        given, stored = truth.found(recent), self.stored_spans()
        if spans not in (None, stored):
            raise BenchmarkError(f"Wrong: {stored:,} of {spans:,} spans are stored.")
        if given != right:
            raise BenchmarkError(
                f"Wrong: there are {len(given):,} annotations for {len(right):,}, "
                f"of which {len(set(given) - set(right)):,} are wrong."
            )

    def _has_pending(self) -> bool:
        attachments = self.get("/v1/status")["attachments"]
        return any(each["funnel"]["pending"] or each["open_runs"] for each in attachments)


def stored_at(annotation: dict[str, Any]) -> float:
    return datetime.fromisoformat(annotation["created_at"]).timestamp()


def evenly(requests: int, spans_a_second: float) -> list[float]:
    """Times for `send`, which leave the sender a second to connect."""
    first = time.time() + 1
    return [first + number * BATCH / spans_a_second for number in range(requests)]


async def _produce(brokers: str, topic: str, schedule: Iterable[tuple[bytes, float]]) -> None:
    async with AIOKafkaProducer(
        bootstrap_servers=brokers, max_request_size=2**24, max_batch_size=2**19
    ) as producer:
        await producer.partitions_for(topic)
        deliveries = []
        for body, due in schedule:
            await asyncio.sleep(due - time.time())
            deliveries.append(await producer.send(topic, body))
        await asyncio.gather(*deliveries)
