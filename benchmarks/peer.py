"""For scale, the same spans per CPU-second in other programs, which only store them."""

import io
import json
import math
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import httpx
import zstandard

from benchmarks import truth
from benchmarks.deployment import PROTOBUF, Deployment
from benchmarks.figures import BenchmarkError, Figure, against_f, plain
from benchmarks.firehose import BATCH
from benchmarks.processes import PATIENCE_SECONDS, cpu_seconds, polling
from benchmarks.rig import Rig
from benchmarks.storage import conversation_requests
from devtools.collector import Collector
from devtools.phoenix import VERSION, Phoenix, fetch_phoenix
from devtools.tools import COLLECTOR_VERSION

_TICK_SECONDS = 0.01  # The least CPU time that the kernel reports.
_SPANS = 10_000  # Half of what its queue holds, so that it refuses none.


def collector(rig: Rig) -> Iterator[Figure]:
    """It keeps no index, judges nothing, and answers without waiting for the disk."""
    speed, f, size = _write_to_file(rig, rig.bodies)
    yield against_f(f"Collector {COLLECTOR_VERSION}, writing a zstd file", speed, "spans", f)
    yield plain("  the reference mix in that file", size, "B/span")
    size = _write_to_file(rig, conversation_requests(rig))[2]
    yield plain("  the conversations in that file", size, "B/span")


def _write_to_file(rig: Rig, bodies: list[bytes]) -> tuple[float, float, float]:
    """Gives spans per CPU-second, F, and bytes a span."""
    with tempfile.TemporaryDirectory(prefix="spanjudge-bench-") as folder:
        config, file = Path(folder, "config.yaml"), Path(folder, "spans.zst")
        pipeline = {"receivers": ["otlp"], "exporters": ["file"]}
        settings = {
            "receivers": {
                "otlp": {"protocols": {"http": {"endpoint": "${env:OTLP_HTTP_ADDRESS}"}}}
            },
            "exporters": {"file": {"path": str(file), "format": "proto", "compression": "zstd"}},
            "service": {"pipelines": {"traces": pipeline}},
        }
        config.write_text(json.dumps(settings))
        with (
            Collector(config) as server,
            httpx.Client(base_url=server.http_endpoint, timeout=60, trust_env=False) as client,
        ):
            yardstick, before = rig.yardstick(), cpu_seconds(server.pid)
            with yardstick.interleaved_with(server.pid):
                Deployment(client, server.pid, None, {}, 0).send(bodies)
            used = cpu_seconds(server.pid) - before
        written = file.read_bytes()
    sent = sorted(span.span_id for span in truth.spans_in(bodies))
    if sorted(span.span_id for span in truth.spans_in(_requests_in(written))) != sent:
        raise BenchmarkError("Wrong: the Collector's file does not have the spans that were sent.")
    return len(sent) / max(used, _TICK_SECONDS), yardstick.f, len(written) / len(sent)


def _requests_in(written: bytes) -> Iterator[bytes]:
    """Each is compressed alone, and follows its length."""
    file = io.BytesIO(written)
    while length := int.from_bytes(file.read(4)):
        yield zstandard.ZstdDecompressor().decompressobj().decompress(file.read(length))


def phoenix(rig: Rig) -> Iterator[Figure]:
    """It answers before it stores, so the end is read from its database. It judges nothing."""
    fetch_phoenix()
    bodies = rig.bodies[: math.ceil(min(rig.scaled(_SPANS, least=1), _SPANS) / BATCH)]
    spans = sum(1 for _ in truth.spans_in(bodies))
    with (
        Phoenix() as server,
        httpx.Client(base_url=server.url, timeout=PATIENCE_SECONDS, trust_env=False) as client,
        closing(sqlite3.connect(f"file:{server.database_file}?mode=ro", uri=True)) as database,
    ):
        yardstick, before = rig.yardstick(), cpu_seconds(server.pid)
        with yardstick.interleaved_with(server.pid):
            for body in bodies:
                client.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()
            for _ in polling("Phoenix to store the spans", every=0.25):
                if database.execute("SELECT count(*) FROM spans").fetchone() == (spans,):
                    break
        speed = spans / (cpu_seconds(server.pid) - before)
    yield against_f(f"Arize Phoenix {VERSION}, storing only", speed, "spans", yardstick.f)
