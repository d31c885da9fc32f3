"""Segments, and the pointers into them. Stored fragments stay where they are."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "segments",
        sa.Column("id", row_id, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("stored_at", sa.Double(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("is_settled", sa.Boolean(), nullable=False),
        sa.Column("is_stale", sa.Boolean(), nullable=False),
        sa.Column("leased_until", sa.Double(), nullable=True),
        sa.Column("trace_ids", sa.LargeBinary(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("segments_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index("segments_by_age", "segments", ["stored_at", "id"])
    _index("segments_unsettled", ["project", "id"], "NOT is_settled")
    _index("segments_stale", ["id"], "is_stale")
    op.add_column("traces", sa.Column("fragments", sa.LargeBinary(), nullable=True))
    if op.get_bind().dialect.name == "postgresql":
        _tune_postgres()


def _tune_postgres() -> None:
    """Bodies are compressed already. By default, a fifth of a table may be dead rows."""
    op.execute("ALTER TABLE segments ALTER COLUMN body SET STORAGE EXTERNAL")
    sooner = "autovacuum_vacuum_scale_factor = 0.05"
    op.execute(f"ALTER TABLE segments SET ({sooner}, toast.{sooner})")
    op.execute(f"ALTER TABLE traces SET ({sooner})")


def _index(name: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, "segments", columns, sqlite_where=where, postgresql_where=where)
