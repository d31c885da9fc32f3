"""Statements for the hot path, compiled once and given straight to the driver.

SQLAlchemy spends longer on building a statement, and on each row, than the database does.
"""

from spanjudge.store.compiled.bulk import Bulk
from spanjudge.store.compiled.prepared import Among, Prepared

__all__ = ["Among", "Bulk", "Prepared"]
