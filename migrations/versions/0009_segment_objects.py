"""Segments whose bodies are in an object store."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "object_folder",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("database_identity", sa.Text(), nullable=False),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("advanced_at", sa.Double(), nullable=False),
        sa.Column("listed_at", sa.Double(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("failing_since", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("object_folder_pk")),
    )
    op.create_table(
        "segment_objects",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("segment", sa.BigInteger(), nullable=True),
        sa.Column("uploading_until", sa.Double(), nullable=True),
        sa.Column("checksum", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(
            ["segment"],
            ["segments.id"],
            name=op.f("segment_objects_segment_fk"),
            ondelete="SET NULL",
        ),
        sa.PrimaryKeyConstraint("name", name=op.f("segment_objects_pk")),
        sa.UniqueConstraint("segment", name=op.f("segment_objects_unique")),
    )
    _index("segment_objects", "uploading", "uploading_until", "uploading_until IS NOT NULL")
    _index("segments", "movable", "stored_at", "is_settled AND NOT is_stale AND body IS NOT NULL")


def _index(table: str, name: str, column: str, condition: str) -> None:
    where = sa.text(condition)
    op.create_index(f"{table}_{name}", table, [column], sqlite_where=where, postgresql_where=where)
