"""The tables of runs, backfills, pauses, spending, funnels and annotations."""

from typing import Any

from sqlalchemy import Column, Index, Table, UniqueConstraint, text
from sqlalchemy.types import JSON, BigInteger, Boolean, Double, Integer, LargeBinary, Text

from spanjudge.store.columns import AnyText, UtcTime
from spanjudge.store.schema.base import key, metadata, numbered, partial_index, required

_BACKFILLED = text("backfill_id > 0")
_PACED = text("unpaced_rate > sampling_rate")

runs = numbered(
    "runs",
    required("attachment_id", BigInteger),
    required("verdict_key", Text),  # The attachment and the target.
    required("project", AnyText),
    required("target_type", Text),
    Column("trace_id", Text),
    Column("span_id", Text),
    Column("session_id", AnyText),
    required("revision", Integer),
    required("parts", JSON),  # The fragments that were there when the target was ready.
    required("rho", Double),
    required("sampling_rate", Double),  # The rate at which it was drawn, after any thinning.
    Column("unpaced_rate", Double),  # What `sampling_rate` was, if the budget lowered it.
    required("backfill_id", BigInteger),  # Zero for live work.
    required("status", Text),
    required("counted", Boolean),  # Whether the funnel counts the target under this run.
    required("attempts", Integer),
    required("waits", Integer),  # The attempts that met an outage.
    Column("claimable_at", Double),  # End of the backoff or of the lease. Null once finished.
    Column("lease", Text),
    Column("reason", AnyText),
    Column("error", AnyText),
    required("reused", Boolean),
    required("attachment_version", Integer),
    Column("evaluator", AnyText),
    Column("evaluator_version", Integer),
    Column("prompt_version", Integer),
    Column("label", AnyText),  # With `score`, kept here since the annotation may be replaced.
    Column("score", Double),
    Column("calls", Integer),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cost", Double),
    Column("judge_trace_id", Text),
    required("traffic_time", UtcTime),
    required("queued_at", UtcTime),
    Column("finished_at", UtcTime),
    Index("runs_verdict", "verdict_key"),
    Index("runs_attachment", "attachment_id", "id"),
    partial_index(
        "runs_queue", "attachment_id", "backfill_id", "claimable_at", unless_null="claimable_at"
    ),
    Index("runs_backfill", "backfill_id", sqlite_where=_BACKFILLED, postgresql_where=_BACKFILLED),
    Index("runs_paced", "attachment_id", "queued_at", sqlite_where=_PACED, postgresql_where=_PACED),
)

backfills = numbered(
    "backfills",
    required("attachment_id", BigInteger),
    required("since_ns", BigInteger),
    required("until_ns", BigInteger),
    required("status", Text),
    required("reached_ns", BigInteger),  # With `reached_row`, the last trace that was scanned.
    required("reached_row", BigInteger),
    required("traces", BigInteger),
    required("scanned", BigInteger),
    required("created_at", UtcTime),
    Column("finished_at", UtcTime),
)

pauses = Table(
    "pauses",
    metadata,
    key("attachment_id", BigInteger),
    required("reason", AnyText),
    required("since", UtcTime),
    required("retry_at", Double),  # When one run is next let through, to see if the cause is fixed.
)

spending = Table(
    "spending",
    metadata,
    key("account", Text),
    key("day", Integer),  # Since 1970, in UTC.
    # Empty for what is settled, a name for a part of that, or else the process that reserved it.
    key("holder", Text),
    required("calls", BigInteger),
    required("tokens", BigInteger),
    required("usd", Double),
    required("demand", Double),  # Recent runs that asked to be judged, fading with time.
    required("updated_at", Double),
)

funnel_counts = Table(
    "funnel_counts",
    metadata,
    key("attachment_id", BigInteger),
    key("state", Text),
    key("reason", AnyText),
    required("count", BigInteger),
)


def _annotations(name: str, *id_columns: Column[Any]) -> Table:
    return numbered(
        name,
        required("project", AnyText),
        required("name", AnyText),
        *id_columns,
        required("target_key", Text),
        required("identifier", AnyText),
        Column("label", AnyText),
        Column("score", Double),
        Column("explanation", AnyText),
        required("annotator_kind", Text),
        required("metadata", JSON),
        required("stale", Boolean),
        required("shadow", Boolean),
        Column("model", AnyText),
        Column("service", AnyText),
        Column("environment", AnyText),
        required("dimensions", JSON),  # The project's declared metadata keys.
        Column("run_id", BigInteger),
        Column("verdict_key", Text),
        Column("fingerprint", LargeBinary),  # Of the evaluator's version and its arguments.
        required("traffic_time", UtcTime),
        required("created_at", UtcTime),
        required("updated_at", UtcTime),
        UniqueConstraint("target_key", "project", "name", "identifier"),
        Index(f"{name}_verdict", "verdict_key"),
        Index(f"{name}_newest", "project", "created_at", "id"),
        Index(f"{name}_named", "project", "name", "created_at", "id"),
        Index(f"{name}_worst", "project", "name", "traffic_time", "score", "id"),
    )


annotations = {
    "span": _annotations("span_annotations", required("trace_id", Text), required("span_id", Text)),
    "trace": _annotations("trace_annotations", required("trace_id", Text)),
    "session": _annotations("session_annotations", required("session_id", AnyText)),
}
Index("span_annotations_trace", annotations["span"].c.trace_id)
