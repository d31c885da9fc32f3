"""Segments, shards, inline runs and criteria. No stored span is rewritten."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_KEYS = {
    "projects": ["name"],
    "watermarks": ["source", "partition"],
    "unkept_periods": ["project", "digest"],
    "funnel_counts": ["attachment_id", "state", "reason"],
    "rollups": ["series", "width", "facet", "start", "value", "label"],
}


def upgrade() -> None:
    _add_segments()
    _add_objects()
    _add_shards()
    _add_summaries()
    _add_criteria()
    for kind in ("span", "trace", "session"):
        _add_inline_runs(table := f"{kind}_annotations")
        _index(table, "score", ["project", "name", "score", "traffic_time"], "score IS NOT NULL")


def _add_segments() -> None:
    """Trace rows get pointers into them. Stored fragments stay where they are."""
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "segments",
        sa.Column("id", row_id, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("stored_at", sa.Double(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("is_settled", sa.Boolean(), nullable=False),
        sa.Column("is_stale", sa.Boolean(), nullable=False),
        sa.Column("leased_until", sa.Double(), nullable=True),
        sa.Column("trace_ids", sa.LargeBinary(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("segments_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index("segments_by_age", "segments", ["stored_at", "id"])
    _index("segments", "unsettled", ["project", "id"], "NOT is_settled")
    _index("segments", "stale", ["id"], "is_stale")
    op.add_column("traces", sa.Column("fragments", sa.LargeBinary(), nullable=True))
    if op.get_bind().dialect.name == "postgresql":
        _tune_postgres()


def _tune_postgres() -> None:
    """Bodies are compressed already. By default, a fifth of a table may be dead rows."""
    op.execute("ALTER TABLE segments ALTER COLUMN body SET STORAGE EXTERNAL")
    sooner = "autovacuum_vacuum_scale_factor = 0.05"
    op.execute(f"ALTER TABLE segments SET ({sooner}, toast.{sooner})")
    op.execute(f"ALTER TABLE traces SET ({sooner})")


def _add_objects() -> None:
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
    _index("segment_objects", "uploading", ["uploading_until"], "uploading_until IS NOT NULL")
    _index("segments", "movable", ["stored_at"], "is_settled AND NOT is_stale AND body IS NOT NULL")


def _add_shards() -> None:
    """Each table that every intake writes gets a shard in its key. Stored rows are in shard 0."""
    for table, keys in _KEYS.items():
        options = {"sqlite_with_rowid": table != "rollups"}
        with op.batch_alter_table(table, table_kwargs=options) as batch:
            batch.add_column(sa.Column("shard", sa.Integer(), nullable=False, server_default="0"))
            batch.drop_constraint(f"{table}_pk", type_="primary")
            batch.create_primary_key(f"{table}_pk", [*keys, "shard"])
    _index("rollups", "unmerged", ["shard"], "shard > 0")


def _add_summaries() -> None:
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


def _add_criteria() -> None:
    """A run keeps each criterion's result, and one criterion can fail alone."""
    op.add_column("runs", sa.Column("criteria", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("failures", sa.Column("criterion", sa.Text(), nullable=True))


def _add_inline_runs(table: str) -> None:
    op.add_column(table, sa.Column("inline_attachment_id", sa.BigInteger(), nullable=True))
    op.add_column(table, sa.Column("inline_revision", sa.Integer(), nullable=True))
    op.add_column(table, sa.Column("inline_session_id", sa.Text(), nullable=True))
    _index(table, "inline", ["inline_attachment_id", "run_id"], "inline_attachment_id IS NOT NULL")


def _index(table: str, name: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(f"{table}_{name}", table, columns, sqlite_where=where, postgresql_where=where)
