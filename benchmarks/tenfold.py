"""Speed and peak memory with 10 M spans stored and 100,000 traces open.

It compares the first and last million spans in which as many traces close as open, each against its
own F.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

from benchmarks import firehose, truth
from benchmarks.figures import Figure, against_f, share, under
from benchmarks.firehose import BATCH
from benchmarks.processes import peak_megabytes
from benchmarks.rig import Rig
from benchmarks.stream import Stream
from benchmarks.throughput import RATE

_TRACES = 1_250_000
_OPEN_SHARE = 0.08
_STRETCH_SHARE = 0.1
_MEGABYTES = 400


def on_sqlite(rig: Rig) -> Iterator[Figure]:
    yield from _measure(rig, rig.on_sqlite())


def on_postgres(rig: Rig) -> Iterator[Figure]:
    yield from _measure(rig, rig.on_postgres())


def _measure(rig: Rig, place: AbstractContextManager[dict[str, Any]]) -> Iterator[Figure]:
    """Compares the first and the last stretch in which as many traces close as open."""
    traces = rig.scaled(_TRACES, least=1000, quick=0.005)
    spans, stream = traces * firehose.SPANS_PER_TRACE, Stream(traces, round(traces * _OPEN_SHARE))
    ramp = stream.open_traces * firehose.SPANS_PER_TRACE // 2 // BATCH + 1
    stretch = round(spans * _STRETCH_SHARE / BATCH)
    middle = spans // BATCH - 2 * (ramp + stretch)
    attachments, requests = truth.attachments(RATE), stream.requests()
    attachments[1]["root_wait"] = "1h"  # However slow the run, an open trace stays open.

    with place as topology, rig.serve(topology, attachments=attachments) as server:

        def speed_and_f() -> tuple[float, float]:
            yardstick, before = rig.yardstick(), sum(server.cpu_seconds())
            with yardstick.interleaved_with(server.pid):
                server.send(islice(requests, stretch))
            return stretch * BATCH / (sum(server.cpu_seconds()) - before), yardstick.f

        server.send(islice(requests, ramp))
        first, first_f = speed_and_f()
        server.send(islice(requests, middle))
        last, last_f = speed_and_f()
        server.send(requests)
        server.wait_until_done(spans)
        pids = {"spanjudge": server.pid, "PostgreSQL": server.postgres_pid}
        peaks = {name: peak_megabytes(pid) for name, pid in pids.items() if pid}
        server.check(truth.expected_of(stream.outlines(), RATE), spans)

    measure = f"{spans:,} spans, {stream.open_traces:,} traces open"
    part = (last / last_f) / (first / first_f)
    yield share(measure, f"{last:,.0f} spans/CPU-s", part, "the start", 0.8)
    yield against_f("  at the start", first, "spans", first_f)
    yield against_f("  at the end", last, "spans", last_f)
    for name, peak in peaks.items():
        yield under(f"  peak memory of a {name} process", peak, _MEGABYTES, "MB")
