"""A run keeps the result of each criterion, as it keeps its one label and score."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("criteria", sa.JSON(none_as_null=True), nullable=True))
