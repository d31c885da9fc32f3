"""An annotation can stand for the run that made it."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for kind in ("span", "trace", "session"):
        _add_inline_runs(f"{kind}_annotations")


def _add_inline_runs(table: str) -> None:
    op.add_column(table, sa.Column("inline_attachment_id", sa.BigInteger(), nullable=True))
    op.add_column(table, sa.Column("inline_revision", sa.Integer(), nullable=True))
    op.add_column(table, sa.Column("inline_session_id", sa.Text(), nullable=True))
    where, columns = sa.text("inline_attachment_id IS NOT NULL"), ["inline_attachment_id", "run_id"]
    op.create_index(f"{table}_inline", table, columns, sqlite_where=where, postgresql_where=where)
