"""Spans that are stored and scored for a second of CPU, and the disk that they take.

OTLP comes over ten connections, as a Collector opens, and Kafka has four uncompressed partitions.
Traces and sessions are ready after 1 s of quiet. Disk counts indexes, annotations, dead rows and
free pages, but not the write-ahead log.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from benchmarks import firehose, truth
from benchmarks.figures import Figure, against_f, plain, share, under
from benchmarks.rig import Rig
from benchmarks.stream import Stream

RATE = 0.1


@dataclass(frozen=True)
class Run:
    spans: int
    annotations: int
    own_cpu: float
    postgres_cpu: float
    sending_seconds: float
    stored_bytes: int
    f: float

    @property
    def cpu(self) -> float:
        return self.own_cpu + self.postgres_cpu

    @property
    def speed(self) -> float:
        return self.spans / self.cpu

    @property
    def capacity(self) -> float:
        """Spans a second: as fast as they were taken in, or as one core for the server allows."""
        return self.spans / max(self.sending_seconds, self.own_cpu)

    def figures(self, measure: str, goal: float) -> Iterator[Figure]:
        yield against_f(measure, self.speed, "spans", self.f, goal)
        if self.postgres_cpu:
            yield plain("  PostgreSQL's part of the CPU", 100 * self.postgres_cpu / self.cpu, "%")


def run(
    rig: Rig,
    place: AbstractContextManager[dict[str, Any]],
    attachments: list[dict[str, Any]],
    right: Sequence[truth.Verdict],
    bodies: Sequence[bytes] | None = None,
    keep_all: bool = True,
) -> Run:
    """From the first byte to the last annotation."""
    spans = rig.spans if keep_all else None
    with place as topology:
        if not keep_all:
            topology["projects"] = {firehose.PROJECT: {"keep": "sampled"}}
        yardstick = rig.yardstick()
        with rig.serve(topology, attachments=attachments) as server:
            empty = rig.stored_bytes(topology)
            before, began = server.cpu_seconds(), time.monotonic()
            with yardstick.interleaved_with(server.pid):
                server.send(bodies or rig.bodies)
                seconds = time.monotonic() - began - yardstick.paused_seconds
                after = server.wait_until_done(spans)
            stored = rig.stored_bytes(topology) - empty
            server.check(right, spans)
        own, postgres = after[0] - before[0], after[1] - before[1]
        return Run(rig.spans, len(right), own, postgres, seconds, stored, yardstick.f)


def reference_mix(rig: Rig, on: str) -> Run:
    """Several rows use it, so each of its runs is made once."""
    return _reference_mix(rig, on, rig.run)


@cache
def _reference_mix(rig: Rig, on: str, _run: int) -> Run:
    place = rig.on_kafka() if on == "kafka" else rig.on_sqlite()
    return run(rig, place, truth.attachments(RATE), rig.expected(RATE))


def embedded(rig: Rig) -> Iterator[Figure]:
    yield from reference_mix(rig, "sqlite").figures("Reference mix, embedded, OTLP/HTTP", 0.35)


def kafka(rig: Rig) -> Iterator[Figure]:
    yield from reference_mix(rig, "kafka").figures("Kafka and PostgreSQL, 500 a message", 0.25)


def one_trace_a_message(rig: Rig) -> Iterator[Figure]:
    traces = defaultdict(list)
    for span in truth.spans_in(rig.bodies):
        traces[span.trace_id].append(span)
    bodies = [firehose.export_request(spans) for spans in traces.values()]
    result = run(rig, rig.on_kafka(), truth.attachments(RATE), rig.expected(RATE), bodies)
    yield from result.figures("Kafka and PostgreSQL, one trace a message", 0.10)


def every_llm_span(rig: Rig) -> Iterator[Figure]:
    right = [each for each in rig.expected(1) if each.name == "span"]
    result = run(rig, rig.on_sqlite(), truth.attachments(1)[:1], right)
    speed = result.annotations / result.cpu
    yield against_f("Every LLM span judged by a built-in", speed, "annotations", result.f, 0.045)


def many_attachments(rig: Rig) -> Iterator[Figure]:
    """The reference mix, and 100 more over the three targets, each with a filter of its own."""
    reference, mix = reference_mix(rig, "sqlite"), truth.attachments(RATE)
    more = [
        mix[n % len(mix)] | {"name": f"unmatched-{n}", "filter": f"metadata['tier'] == 'tier-{n}'"}
        for n in range(100)
    ]
    result = run(rig, rig.on_sqlite(), mix + more, rig.expected(RATE))
    part = (result.speed / result.f) / (reference.speed / reference.f)
    measure = "100 more attachments that match nothing"
    yield share(measure, f"{result.speed:,.0f} spans/CPU-s", part, "the mix", 0.5)


def keep_sampled(rig: Rig) -> Iterator[Figure]:
    """Five times the spans, or the row would last two seconds and mostly measure warming up."""
    rate, stream = 0.01, Stream(rig.traces * 5, firehose.TRACES_IN_FLIGHT)
    right = [x for x in truth.expected_of(stream.outlines(), rate) if x.name != "session"]
    attachments, bodies = truth.attachments(rate)[:2], list(stream.requests())
    result = run(rig, rig.on_sqlite(), attachments, right, bodies, keep_all=False)
    yield from replace(result, spans=rig.spans * 5).figures("keep: sampled, at rate 0.01", 1.0)


def storage(rig: Rig) -> Iterator[Figure]:
    yield plain("Reference mix, sent", sum(map(len, rig.bodies)) / rig.spans, "B/span")
    for name, on in {"SQLite": "sqlite", "PostgreSQL": "kafka"}.items():
        stored = reference_mix(rig, on).stored_bytes
        yield under(f"As stored, {name}", stored / rig.spans, 400, "B/span")
