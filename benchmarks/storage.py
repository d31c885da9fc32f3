"""The bytes that a real-size agent span takes, when every trace is judged.

Requests go one at a time, so that no two are compressed together. The segments are then merged, and
moved to a folder. Those two figures are taken after a plain VACUUM, and leave out the pages that
are wholly free, since new spans reuse them.
"""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import conversations, truth
from benchmarks.deployment import PROTOBUF
from benchmarks.figures import BenchmarkError, Figure, plain, under
from benchmarks.firehose import PROJECT
from benchmarks.rig import Rig, database_file, database_name
from spanjudge.config import Topology
from spanjudge.features.retention.merging import merge_segments
from spanjudge.features.retention.moving import move_segments
from spanjudge.runtime.context import Context, open_context

_CONVERSATIONS = 1000
_TRACES_READ = 20
_PAGE_BYTES = 8192
_PROJECT_KEY = "openinference.project.name"
_ATTACHMENT = truth.attachments(1)[1] | {
    "input_mapping": {
        "path_mapping": {"text": "input"},
        "literal_mapping": {"words": [conversations.KEYWORD]},
    }
}


def agent_conversations(rig: Rig) -> Iterator[Figure]:
    bodies = conversation_requests(rig)
    right, spans = sorted(_verdicts(bodies)), sum(1 for _ in truth.spans_in(bodies))
    sent = sum(map(len, bodies))
    yield plain(f"Sent: {spans:,} spans in {len(right):,} traces", sent / spans, "B/span")
    for name, place in {"SQLite": rig.on_sqlite, "PostgreSQL": rig.on_postgres}.items():
        with place() as topology:
            yield from _measure(rig, topology, name, right, spans)


def _measure(
    rig: Rig, topology: dict[str, Any], name: str, right: list[truth.Verdict], spans: int
) -> Iterator[Figure]:
    def in_use(measure: str, limit: int) -> Figure:
        free, whole = _free_bytes(rig, topology), rig.stored_bytes(topology) - empty
        figure = under(measure, (whole - free) / spans, limit, "B/span")
        return replace(figure, ratio=f"{whole / spans:,.0f} with free pages")

    with rig.serve(topology, attachments=[_ATTACHMENT]) as server:
        empty = rig.stored_bytes(topology)
        # One at a time: requests that arrive together are compressed together.
        for body in conversation_requests(rig):
            server.client.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()
        server.wait_until_done(spans)
        stored = rig.stored_bytes(topology) - empty
    yield under(f"As stored, {name}", stored / spans, 1000, "B/span")
    asyncio.run(_repeat(topology, lambda x: merge_segments(x.database, at_once=True)))
    yield in_use("  once merged", 700)

    (objects := Path(topology["data_dir"], "objects")).mkdir()
    topology |= {"spans_url": objects.as_uri(), "spans_store": {"move_after": 0}}
    asyncio.run(_repeat(topology, move_segments))
    moved = sum(each.stat().st_size for each in objects.rglob("*") if each.is_file())
    left = in_use("  left in it with spans_url", 300)
    with rig.serve(topology) as server:
        server.check(right, spans)
        for each in right[:: len(right) // _TRACES_READ + 1]:
            server.get(f"/v1/projects/{PROJECT}/traces/{each.trace_id}")
    yield left
    yield plain("  in the object store", moved / spans, "B/span")


async def _repeat(topology: dict[str, Any], step: Callable[[Context], Awaitable[bool]]) -> None:
    """Does at once what a server does in the background after some minutes."""
    async with open_context(Topology(**topology)) as context:
        while await step(context):
            pass


def _free_bytes(rig: Rig, topology: dict[str, Any]) -> int:
    """In pages that are wholly empty once dead rows are gone, which new spans will fill.

    It is a plain VACUUM, as autovacuum would do. So gaps within pages count as used.
    """
    if "database_url" not in topology:
        with closing(sqlite3.connect(database_file(topology))) as database:
            query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            return database.execute(query).fetchone()[0]
    sql = partial(rig.postgres.execute, database=database_name(topology))
    sql("CREATE EXTENSION IF NOT EXISTS pg_freespacemap")
    sql("VACUUM")
    pages = "SELECT count(*) FROM pg_class, pg_freespace(oid) WHERE relkind IN ('r', 't', 'i')"
    return int(sql(f"{pages} AND avail > {_PAGE_BYTES - 200}")) * _PAGE_BYTES


@cache
def conversation_requests(rig: Rig) -> list[bytes]:
    if not rig.otlp:
        return list(conversations.requests(rig.scaled(_CONVERSATIONS, least=5)))
    if not (files := sorted(rig.otlp.glob("*.pb"))):
        raise BenchmarkError(f"{rig.otlp} has no .pb files.")
    return [_in_our_project(each) for each in files]


def _in_our_project(file: Path) -> bytes:
    try:
        request = ExportTraceServiceRequest.FromString(file.read_bytes())
    except DecodeError:
        raise BenchmarkError(f"{file} is not an OTLP export request in protobuf.") from None
    for each in request.resource_spans:
        attributes = each.resource.attributes
        given = next((x for x in attributes if x.key == _PROJECT_KEY), None)
        (given or attributes.add(key=_PROJECT_KEY)).value.string_value = PROJECT
    return request.SerializeToString()


def _verdicts(bodies: list[bytes]) -> Iterator[truth.Verdict]:
    for root in (each for each in truth.spans_in(bodies) if not each.parent_span_id):
        asked = "".join(x.value.string_value for x in root.attributes if x.key == "input.value")
        found = conversations.KEYWORD in asked.casefold()
        yield truth.Verdict("trace", root.trace_id.hex(), "", "", float(found))
