"""The tables of what is sent onward: to sinks, and to webhooks."""

from sqlalchemy import BigInteger, Column, Double, Index, LargeBinary, Text, UniqueConstraint

from spanjudge.store.columns import AnyText, UtcTime
from spanjudge.store.schema.base import numbered, required

destinations = numbered(
    "destinations",
    required("kind", Text),  # `sink` or `webhook`.
    required("name", AnyText),
    required("heard_at", Double),  # When a process whose topology has it was last running.
    required("claimable_at", Double),  # End of the backoff or of the lease.
    Column("lease", Text),
    Column("failing_since", Double),
    Column("last_error", AnyText),
    UniqueConstraint("kind", "name"),
)

outbox = numbered(
    "outbox",
    required("destination_id", BigInteger),
    required("subject", LargeBinary),  # A digest of the annotation's or the alert's identity.
    required("queued_at", Double),
    Column("due_at", Double),  # Null once it is set aside.
    required("body", LargeBinary),  # JSON.
    Index("outbox_due", "destination_id", "due_at", "id"),
    Index("outbox_subject", "destination_id", "subject", "id"),
)

withdrawals = numbered(
    "withdrawals",
    required("subject", LargeBinary),  # As in the outbox.
    required("project", AnyText),
    Column("trace_id", Text),
    Column("session_id", AnyText),
    required("body", LargeBinary),  # JSON: the annotation's name and ids, and nothing that it said.
    required("created_at", UtcTime),
    UniqueConstraint("subject"),
    Index("withdrawals_trace", "trace_id"),
)
