"""The rate that a run had before a budget lowered it, so that it can be given back."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("runs", sa.Column("unpaced_rate", sa.Double(), nullable=True))
    paced = sa.text("unpaced_rate > sampling_rate")
    columns = ["attachment_id", "queued_at"]
    op.create_index("runs_paced", "runs", columns, sqlite_where=paced, postgresql_where=paced)
