"""The tables that charts read. Their times are seconds since 1970, by the traffic's clock."""

from sqlalchemy import JSON, BigInteger, Column, Double, Index, Integer, Table, Text

from spanjudge.store.columns import AnyText, UtcTime
from spanjudge.store.schema.base import key, metadata, required

# Whoever holds a row here may change that day's rollups of that series.
series_days = Table(
    "series_days",
    metadata,
    key("series", BigInteger),  # A hash of the project, name and source.
    key("day", BigInteger),
    required("project", AnyText),
    required("name", AnyText),
    required("source", AnyText),
    required("admitted", JSON),  # By facet, checksums of the values that have rows of their own.
    Index("series_days_project", "project", "day"),
)

rollups = Table(
    "rollups",
    metadata,
    key("series", BigInteger),
    key("width", Integer),
    key("facet", AnyText),  # With `value`, empty for the whole series.
    key("start", BigInteger),
    key("value", AnyText),
    key("label", AnyText),  # Empty for the row that counts all annotations and sums their scores.
    *(required(name, BigInteger) for name in ("total", "failed", "scored", "graded")),
    *(required(name, Double) for name in ("all_w", "all_ww", "reach", "w", "ww", "y", "wy", "yy")),
    Column("blocked", BigInteger, nullable=False, server_default="0"),
    sqlite_with_rowid=False,
)

# The targets that the rollups count as failed, so that each can be taken out again.
failures = Table(
    "failures",
    metadata,
    key("verdict_key", Text),
    required("project", AnyText),
    required("attachment", AnyText),
    Column("trace_id", Text),
    Column("span_id", Text),
    Column("session_id", AnyText),
    required("reason", AnyText),
    required("facets", JSON),
    required("traffic_time", UtcTime),
    Index("failures_time", "project", "attachment", "traffic_time"),
    Index("failures_trace", "trace_id"),
)

# A large cluster's own part of the rollups, so that a change need not read all its annotations.
cluster_sums = Table(
    "cluster_sums",
    metadata,
    key("cluster", BigInteger),  # A hash of the series, the day and the trace or session.
    key("facet", AnyText),
    key("value", AnyText),
    key("width", Integer),
    key("start", BigInteger),
    key("label", AnyText),
    required("series", BigInteger),
    *(required(name, BigInteger) for name in ("total", "scored", "graded")),
    *(required(name, Double) for name in ("all_w", "w", "y")),
    Index("cluster_sums_series", "series", "start"),
    sqlite_with_rowid=False,
)
