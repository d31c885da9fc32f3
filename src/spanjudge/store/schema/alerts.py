"""The tables of each alert's state, and of the times that it fired."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Table

from spanjudge.store.columns import AnyText
from spanjudge.store.schema.base import key, metadata, required

alert_states = Table(
    "alert_states",
    metadata,
    key("alert_id", BigInteger),
    required("turn", BigInteger),  # Raised by each check, so that only one replica's is kept.
    required("checked_at", Double),
    required("version", Integer),
    required("is_firing", Boolean),
    Column("changed_at", Double),  # When it last fired or resolved.
    required("summary", AnyText),
    required("memo", JSON),  # What its condition needs in order to resolve it.
)

alert_firings = Table(
    "alert_firings",
    metadata,
    key("alert_id", BigInteger),
    key("fired_at", Double),
    required("project", AnyText),
    required("definition", JSON),  # As it was then, since the alert may be edited or removed.
    required("since", BigInteger),  # The start of the traffic or runs that were at fault.
    required("summary", AnyText),
    Column("resolved_at", Double),
    Column("resolution", AnyText),
    Index("alert_firings_project", "project", "fired_at"),
)
