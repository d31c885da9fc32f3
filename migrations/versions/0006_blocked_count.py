"""The rollups count the failures that a provider's content filter caused."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    blocked = sa.Column("blocked", sa.BigInteger(), nullable=False, server_default="0")
    op.add_column("rollups", blocked)
