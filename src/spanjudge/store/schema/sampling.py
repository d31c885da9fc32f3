"""The table of the periods in which `keep: sampled` dropped spans."""

from sqlalchemy import BigInteger, Double, Table, Text

from spanjudge.store.columns import AnyText
from spanjudge.store.schema.base import key, metadata, required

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
