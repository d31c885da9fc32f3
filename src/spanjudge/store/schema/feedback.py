"""The tables of feedback that waits for its target, and of targets that wait for a trigger."""

from sqlalchemy import Column, Index, Table, UniqueConstraint
from sqlalchemy.types import BigInteger, Boolean, Double, Integer, LargeBinary, Text

from spanjudge.store.columns import AnyText
from spanjudge.store.schema.base import key, metadata, numbered, required

early_feedback = numbered(
    "early_feedback",
    required("subject", LargeBinary),  # A digest of the target, the name and the identifier.
    required("project", AnyText),  # Empty if it was not given, and so is `trace_id`.
    required("trace_id", Text),
    required("target_type", Text),
    required("target_id", AnyText),
    required("size", Integer),
    required("posted_at", Double),
    required("due_at", Double),  # When its target is next looked for.
    required("said", LargeBinary),  # JSON.
    UniqueConstraint("subject", "project", "trace_id"),
    Index("early_feedback_due", "due_at", "size"),
)

revisits = numbered(
    "revisits",
    required("attachment_id", BigInteger),
    required("project", AnyText),
    required("target_type", Text),
    Column("trace_id", Text),
    Column("span_id", Text),
    Column("session_id", AnyText),
    required("is_feedback", Boolean),
)

# Feedback whose target may still get spans that change its model, service or metadata.
feedback_checks = Table(
    "feedback_checks",
    metadata,
    key("target_type", Text),
    key("annotation_id", BigInteger),
    required("revision", Integer),  # Of the trace or session, when it was last read.
    required("due_at", Double),
    Index("feedback_checks_due", "due_at"),
)
