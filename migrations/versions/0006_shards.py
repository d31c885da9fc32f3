"""Adds a shard to the key of each table that every intake writes. Stored rows are in shard 0."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_KEYS = {
    "projects": ["name"],
    "watermarks": ["source", "partition"],
    "unkept_periods": ["project", "digest"],
    "funnel_counts": ["attachment_id", "state", "reason"],
    "rollups": ["series", "width", "facet", "start", "value", "label"],
}


def upgrade() -> None:
    for table, keys in _KEYS.items():
        options = {"sqlite_with_rowid": table != "rollups"}
        with op.batch_alter_table(table, table_kwargs=options) as batch:
            batch.add_column(sa.Column("shard", sa.Integer(), nullable=False, server_default="0"))
            batch.drop_constraint(f"{table}_pk", type_="primary")
            batch.create_primary_key(f"{table}_pk", [*keys, "shard"])
    where = sa.text("shard > 0")
    op.create_index(
        "rollups_unmerged", "rollups", ["shard"], sqlite_where=where, postgresql_where=where
    )
