"""The tables that intake writes: traces, sessions, their spans, and the progress of sources."""

from typing import Any

from sqlalchemy import Column, Index, Table, UniqueConstraint
from sqlalchemy.types import JSON, BigInteger, Boolean, Double, Integer, LargeBinary, Text

from spanjudge.store.columns import AnyText, UtcTime
from spanjudge.store.schema.base import key, metadata, numbered, partial_index, required


def _schedule(table: str) -> list[Any]:
    return [
        required("revision", Integer),  # Raised by each batch that brings new spans.
        required("source", Text),  # Whose watermark says when it is quiet.
        required("last_arrival", Double),
        required("stored_at", Double),  # When the row was made. Kafka's times may be far older.
        Column("expired_at", Double),  # When retention last removed spans of it.
        Column("due_at", Double),  # Null while no attachment waits for it.
        required("decisions", JSON),
        partial_index(f"{table}_due", "source", "due_at", unless_null="due_at"),
    ]


projects = Table(
    "projects",
    metadata,
    key("name", AnyText),
    required("span_count", BigInteger),
    required("trace_count", BigInteger),
    required("spans_let_go", BigInteger),
    required("last_stored_at", UtcTime),
)

traces = numbered(
    "traces",
    required("project", AnyText),
    required("trace_id", LargeBinary),
    *_schedule("traces"),
    required("has_parentless_span", Boolean),
    required("remote_parent_ids", LargeBinary),  # Those absent so far, 8 bytes each.
    Column("root_name", AnyText),
    required("start_ns", BigInteger),
    required("end_ns", BigInteger),
    required("error_count", Integer),
    Column("session_id", AnyText),
    Column("session_key", LargeBinary),
    Column("session_rank", BigInteger),
    required("span_ids", LargeBinary),  # 8 bytes each, in the order stored.
    UniqueConstraint("trace_id", "project"),
    Index("traces_by_time", "project", "start_ns"),
    partial_index("traces_session", "session_key", unless_null="session_key"),
)

fragments = numbered(
    "fragments",
    required("trace_row", BigInteger),
    required("revision", Integer),
    required("catalog_revision", BigInteger),  # Says which attachments saw its spans.
    required("span_count", Integer),
    required("size", Integer),  # Before compression.
    required("body", LargeBinary),
    UniqueConstraint("trace_row", "revision"),
)

span_blocks = Table(
    "span_blocks",
    metadata,
    key("bucket", Integer),
    key("trace_row", BigInteger),  # With `revision`, the first fragment in the block.
    key("revision", Integer),
    required("entries", LargeBinary),
    sqlite_with_rowid=False,
)

sessions = numbered(
    "sessions",
    required("project", AnyText),
    required("session_id", AnyText),
    required("session_key", LargeBinary),  # A digest, since an id can be too long to index.
    *_schedule("sessions"),
    UniqueConstraint("session_key", "project"),
)

watermarks = Table(
    "watermarks",
    metadata,
    key("source", Text),
    key("partition", Integer),
    required("time", Double),  # All that arrived before this is stored.
    required("next_offset", BigInteger),
    required("end_offset", BigInteger),
    required("outage_start", Double),
    required("outage_end", Double),
    required("lost", BigInteger),  # Offsets that Kafka removed before they were read.
    # The latest timestamp that a producer gave a stored record.
    Column("record_time", Double, nullable=False, server_default="0"),
)

dead_letters = numbered(
    "dead_letters",
    required("digest", LargeBinary),  # Of place and body, so that a redelivery adds no row.
    required("source", Text),
    Column("topic", Text),
    Column("partition", Integer),
    Column("offset", BigInteger),
    required("reason", AnyText),
    required("created_at", UtcTime),
    required("body", LargeBinary),
    UniqueConstraint("digest"),
)

erasures = Table(
    "erasures",
    metadata,
    key("digest", LargeBinary),  # Of the kind and the id.
    key("project_digest", LargeBinary),  # Empty if it was erased in every project.
    required("kind", Text),
    required("erased_at", Double),
    Column("trace_row", BigInteger),  # A stored part of the trace, until that is removed.
    Index("erasures_latest", "kind", "erased_at"),
    partial_index("erasures_unfinished", "trace_row", unless_null="trace_row"),
)

# One row for each set of sampling rates under which a project has dropped spans.
unkept_periods = Table(
    "unkept_periods",
    metadata,
    key("project", AnyText),
    key("digest", Text),  # Of `sample`, which can be too long to index.
    required("sample", Text),  # The rates, as JSON.
    required("since", Double),  # When the first span was dropped.
    required("latest_ns", BigInteger),  # The latest start among those spans, by their own clocks.
)
