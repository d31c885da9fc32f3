"""What is erased during a trial, and the final check of the segments and the object store."""

import asyncio
import time
from collections import Counter

import zstandard
from obstore.store import from_url
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import firehose
from spanjudge.runtime.context import open_context
from spanjudge.store import ObjectStoreError
from spanjudge.store.engine import fragments, segments
from tests.chaos.traffic import digest_of
from tests.traffic import request

_PROJECT = "private"
_TRACES_PER_READ = 2000
_UNFINISHED = """
    SELECT (SELECT count(*) FROM segments WHERE body IS NOT NULL OR is_stale)
        + (SELECT count(*) FROM segment_objects WHERE segment IS NULL OR uploading_until > 0)
"""
_OBJECTS = """
    SELECT folder.name || '/' || objects.name FROM object_folder folder, segment_objects objects
    UNION SELECT name || '/generation' FROM object_folder
"""


class PrivateTraces:
    """A trickle of traces in a project of their own. Their segments are small, and get merged."""

    def __init__(self):
        self.digests = {}
        self.erased = []

    def next_request(self):
        """One trace that may be erased, between two that must outlive it."""
        numbers = range(len(self.digests) + 1, len(self.digests) + 4)
        spans = [Span(trace_id=x.to_bytes(16), span_id=x.to_bytes(8)) for x in numbers]
        for each in spans:
            each.name = self.secret_of(each.trace_id.hex())
            each.start_time_unix_nano = each.end_time_unix_nano = time.time_ns()
            self.digests[each.trace_id.hex()] = digest_of(each)
        return request(*spans, project=_PROJECT)

    async def choose(self, stage):
        """Waits until a trace that may be erased has been merged and moved, and returns its id."""
        moved = f"SELECT encode(trace_ids, 'hex') FROM segments WHERE project = '{_PROJECT}'"
        while True:
            packed = "".join(ids for (ids,) in await stage.rows(f"{moved} AND body IS NULL"))
            for trace in (packed[at : at + 32] for at in range(0, len(packed), 32)):
                if int(trace, 16) % 3 == 2 and trace not in self.erased:
                    self.erased.append(trace)
                    return trace
            await asyncio.sleep(1)

    @staticmethod
    def secret_of(trace):
        return f"secret-{trace}"


async def check_storage(stage, topology, sent, patience, report):
    """`sent` has a digest of each trace's spans. All must be in the store, and nothing else."""
    private, options = stage.private, topology.spans_store.s3_options
    bucket = from_url(topology.spans_url, config=options, client_options={"allow_http": True})

    async def listed():
        return {each["path"] for each in await bucket.list().collect_async()}

    if not await _until_zero(stage, _UNFINISHED, patience):
        report.failures.append("some segments were never merged, moved or deleted")
    recorded = {name for (name,) in await stage.rows(_OBJECTS)}
    report.figures |= {
        "objects": len(recorded) - 1,
        "traces erased": len(private.erased),
        "orphans left to the daily listing": len(await listed() - recorded),
    }
    await stage.rows("UPDATE object_folder SET listed_at = 0")  # As if a day had passed.
    await _until_zero(stage, "SELECT count(*) FROM object_folder WHERE listed_at = 0", patience)
    found = await listed()
    try:
        stored, texts = await _read_everything(stage, topology)
    except ObjectStoreError as error:
        report.failures.append(f"some spans cannot be read: {error}")
        return
    wanted = {k: x for k, x in (sent | private.digests).items() if k not in private.erased}
    faults = {
        "objects are orphans": found - recorded,
        "objects are missing": recorded - found,
        "traces do not read as they were sent": dict(wanted.items() ^ stored.items()),
        "erased traces are still stored": [
            each for each in private.erased if private.secret_of(each).encode() in texts
        ],
    }
    report.figures["traces read back"] = len(stored)
    report.failures += [f"{len(x):,} {kind}, as {min(x)}" for kind, x in faults.items() if x]


async def _until_zero(stage, query, patience):
    deadline = time.monotonic() + patience
    while await stage.rows(query) != [["0"]]:
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(1)
    return True


async def _read_everything(stage, topology):
    """Returns each trace's digest, and the bodies of the private project's segments."""
    query = "SELECT id, encode(trace_id, 'hex') FROM traces WHERE project IN "
    sent = await stage.rows(query + repr((firehose.PROJECT, _PROJECT)))  # Not the judge's own.
    traces = {int(row): trace for row, trace in sent}
    own = await stage.rows(f"SELECT id FROM segments WHERE project = '{_PROJECT}'")
    rows, digests = sorted(traces), Counter()
    async with open_context(topology) as context, context.database.read() as tx:
        for start in range(0, len(rows), _TRACES_PER_READ):
            stored = await fragments.of_traces(tx, rows[start : start + _TRACES_PER_READ])
            bodies = await fragments.bodies(tx, (x for own in stored.values() for x in own))
            for (row, _), body in bodies.items():
                resources = ExportTraceServiceRequest.FromString(body).resource_spans
                spans = (x for each in resources for scope in each.scope_spans for x in scope.spans)
                digests[traces[row]] += sum(map(digest_of, spans))
        packed = [await segments.bodies(tx, [int(each)]) for (each,) in own]
    return digests, b"".join(zstandard.decompress(x) for each in packed for x in each.values())
