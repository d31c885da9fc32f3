"""The time that charts and lists take on 5 M annotations, while spans keep coming.

One reader sends each kind of request to PostgreSQL, while Kafka delivers at half of capacity. The
slowest kind counts. One day is judged for real, and its annotations and rollups are copied to make
30 days. Traces and runs are not copied.
"""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from benchmarks import firehose, truth
from benchmarks.deployment import Deployment, evenly
from benchmarks.figures import Figure, percentile, plain, under
from benchmarks.history import DAY, repeat_the_day
from benchmarks.rig import Rig, database_name
from benchmarks.stream import Stream
from benchmarks.throughput import RATE, reference_mix

_TRACES_A_DAY = 51_300  # With 3.25 annotations each.
_LOAD_SECONDS = 40
_MILLISECOND = timedelta(milliseconds=1)
_PROJECT = f"/projects/{firehose.PROJECT}"
_REQUESTS = {
    "page of projects": "/",
    "dashboard, 24 hours": f"{_PROJECT}?last=24h",
    "dashboard, 30 days by model": f"{_PROJECT}?last=30d&split=model",
    "worst cases, 30 days": f"{_PROJECT}/cases?name=span&since=30d",
    "timeline, 30 days": f"/v1{_PROJECT}/series/timeline?name=span&since=30d",
    "annotations": f"/v1{_PROJECT}/annotations",
    "annotations of one name": f"/v1{_PROJECT}/annotations?name=session",
    "runs": f"/v1{_PROJECT}/attachments/span/runs",
    "status": "/v1/status",
    "page of traces": f"{_PROJECT}/traces",
    "page of sessions": f"{_PROJECT}/sessions",
    "page of an attachment": f"{_PROJECT}/attachments/span",
}


def reading_under_load(rig: Rig) -> Iterator[Figure]:
    pace = reference_mix(rig, "kafka").capacity / 2
    midnight = int(time.time()) // DAY * DAY
    yesterday = range(midnight - DAY + 60, midnight - 60)
    day = Stream(rig.scaled(_TRACES_A_DAY, least=64, quick=0.01), 0, yesterday)
    spans = day.traces * firehose.SPANS_PER_TRACE
    seconds = rig.scaled(_LOAD_SECONDS, least=1)
    traces = round(pace * seconds / firehose.SPANS_PER_TRACE)
    with rig.on_kafka() as topology:
        with rig.serve(topology, attachments=truth.attachments(1)) as server:
            server.send(day.requests())
            server.wait_until_done(spans)
            server.check(truth.expected_of(day.outlines(), 1), spans)
        count = repeat_the_day(rig.postgres, database_name(topology))
        with rig.serve(topology, attachments=truth.attachments(RATE)) as server:
            began = time.time()
            load = Stream(traces, 0, range(int(began) - seconds, int(began)), seed=1)
            times = _time_requests(server, list(load.requests()), pace)
            server.wait_until_done(spans := spans + traces * firehose.SPANS_PER_TRACE)
            server.check(truth.expected_of(load.outlines(), RATE), spans, since=began)
    p95 = {name: percentile(each, 95) for name, each in times.items()}
    yield under(f"Slowest read of {count:,} annotations, p95", max(p95.values()), 300, "ms")
    yield plain(f"  {len(times['status'])} reads of each kind, beside", pace, "spans/s")
    for name, value in p95.items():
        yield under(f"  {name}", value, 300, "ms")


def _time_requests(server: Deployment, load: list[bytes], pace: float) -> dict[str, list[float]]:
    """One reader makes each request in turn, for as long as the load lasts."""
    times: dict[str, list[float]] = {name: [] for name in _REQUESTS}
    with ThreadPoolExecutor(1) as sender:
        sending = sender.submit(server.send, load, times_due := evenly(len(load), pace))
        time.sleep(max(times_due[0] - time.time(), 0))
        for rounds in itertools.count(1):
            for name, path in _REQUESTS.items():
                times[name].append(
                    server.client.get(path).raise_for_status().elapsed / _MILLISECOND
                )
            if rounds > 1 and sending.done():
                break
        sending.result()
    return times
