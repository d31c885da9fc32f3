"""The definitions of all tables. `migrations/` builds them, and a test checks that the two agree.

Times that schedule work are seconds since 1970 on the database's clock. Times that people query
are timestamps.
"""

from spanjudge.store.schema import (  # noqa: F401 (each adds its tables to `metadata`)
    access,
    alerts,
    catalog,
    datasets,
    feedback,
    outbox,
    results,
    rollups,
    traffic,
)
from spanjudge.store.schema.base import metadata

__all__ = ["metadata"]
