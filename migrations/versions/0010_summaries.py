"""Stored summaries for lists, and an index that finds the worst scores."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "summaries",
        sa.Column("digest", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("lowest_trace_row", sa.BigInteger(), nullable=False),
        sa.Column("highest_trace_row", sa.BigInteger(), nullable=False),
        sa.Column("fields", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="summaries_pk"),
    )
    op.create_index("summaries_project", "summaries", ["project"])
    columns, where = ["project", "name", "score", "traffic_time"], sa.text("score IS NOT NULL")
    for kind in ("span", "trace", "session"):
        table = f"{kind}_annotations"
        op.create_index(
            f"{table}_score", table, columns, sqlite_where=where, postgresql_where=where
        )
