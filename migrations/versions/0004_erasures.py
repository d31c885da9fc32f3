"""Digests of erased ids, withdrawn annotations, and the producers' time of each partition."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column(
        "watermarks", sa.Column("record_time", sa.Double(), nullable=False, server_default="0")
    )
    op.create_table(
        "erasures",
        sa.Column("digest", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("project_digest", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("erased_at", sa.Double(), nullable=False),
        sa.Column("trace_row", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("digest", "project_digest", name=op.f("erasures_pk")),
    )
    op.create_index("erasures_latest", "erasures", ["kind", "erased_at"])
    is_unfinished = sa.text("trace_row IS NOT NULL")
    op.create_index(
        "erasures_unfinished",
        "erasures",
        ["trace_row"],
        sqlite_where=is_unfinished,
        postgresql_where=is_unfinished,
    )
    op.create_table(
        "withdrawals",
        sa.Column("id", ROW_ID, nullable=False),
        sa.Column("subject", sa.LargeBinary(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=True),
        sa.Column("session_id", sa.Text(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("withdrawals_pk")),
        sa.UniqueConstraint("subject", name=op.f("withdrawals_unique")),
        sqlite_autoincrement=True,
    )
    op.create_index("withdrawals_trace", "withdrawals", ["trace_id"])
