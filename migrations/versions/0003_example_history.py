"""An example that is removed or refreshed stays for the experiments that used it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("examples", sa.Column("removed_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column("examples", sa.Column("origin_id", sa.BigInteger(), nullable=True))
