"""Columns for versions, users and log records. Every stored value stays as it is."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_dimensions_of_traces()
    for kind in ("span", "trace", "session"):
        _add_dimensions_of_annotations(f"{kind}_annotations")
    _add_log_records()


def _add_log_records() -> None:
    """A trace knows its log records and unfinished spans, and a source counts the logs it drops."""
    op.add_column("traces", sa.Column("span_pieces", sa.LargeBinary(), nullable=True))
    dropped = sa.Column("dropped_logs", sa.BigInteger(), nullable=False, server_default="0")
    op.add_column("watermarks", dropped)


def _add_dimensions_of_traces() -> None:
    """Stored traces are marked, and a background pass reads their dimensions from their spans."""
    for name in ("service", "environment", "version", "user_id"):
        op.add_column("traces", sa.Column(name, sa.Text(), nullable=True))
    op.add_column("traces", sa.Column("dimension_ranks", sa.LargeBinary(), nullable=True))
    lacking = sa.Column("lacks_dimensions", sa.Boolean(), nullable=False, server_default=sa.true())
    op.add_column("traces", lacking)
    _index("traces_user", "traces", ["user_id", "project", "start_ns"], "user_id IS NOT NULL")
    _index("traces_lacking_dimensions", "traces", ["id"], "lacks_dimensions")


def _add_dimensions_of_annotations(table: str) -> None:
    for name in ("version", "user_id"):
        op.add_column(table, sa.Column(name, sa.Text(), nullable=True))
    _index(f"{table}_user", table, ["user_id", "project", "traffic_time"], "user_id IS NOT NULL")


def _index(name: str, table: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
