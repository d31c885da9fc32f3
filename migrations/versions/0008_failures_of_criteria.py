"""A failure may be that of one criterion, in a run that scored the others."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("failures", sa.Column("criterion", sa.Text(), nullable=True))
