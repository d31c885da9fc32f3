"""Tables and columns that are only added: every stored row stays as it is."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _add_cluster_sums()
    _keep_removed_examples()
    _remember_erasures()
    _add_feedback_checks()
    _count_blocked_runs()
    _add_unkept_periods()
    _add_alert_firings()
    _add_unpaced_rate()


def _add_cluster_sums() -> None:
    """Running sums of large clusters. Those of stored annotations are made at their next change."""
    op.create_table(
        "cluster_sums",
        sa.Column("cluster", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("facet", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("width", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("series", sa.BigInteger(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.Column("scored", sa.BigInteger(), nullable=False),
        sa.Column("graded", sa.BigInteger(), nullable=False),
        sa.Column("all_w", sa.Double(), nullable=False),
        sa.Column("w", sa.Double(), nullable=False),
        sa.Column("y", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint(
            "cluster", "facet", "value", "width", "start", "label", name=op.f("cluster_sums_pk")
        ),
        sqlite_with_rowid=False,
    )
    op.create_index("cluster_sums_series", "cluster_sums", ["series", "start"])


def _keep_removed_examples() -> None:
    """An example that is removed or refreshed stays for the experiments that used it."""
    op.add_column("examples", sa.Column("removed_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column("examples", sa.Column("origin_id", sa.BigInteger(), nullable=True))


def _remember_erasures() -> None:
    """Digests of erased ids, withdrawn annotations, and the producers' time of each partition."""
    op.add_column(
        "watermarks", sa.Column("record_time", sa.Double(), nullable=False, server_default="0")
    )
    op.create_table(
        "erasures",
        sa.Column("digest", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("project_digest", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("erased_at", sa.Double(), nullable=False),
        sa.Column("trace_row", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("digest", "project_digest", name=op.f("erasures_pk")),
    )
    op.create_index("erasures_latest", "erasures", ["kind", "erased_at"])
    is_unfinished = sa.text("trace_row IS NOT NULL")
    op.create_index(
        "erasures_unfinished",
        "erasures",
        ["trace_row"],
        sqlite_where=is_unfinished,
        postgresql_where=is_unfinished,
    )
    op.create_table(
        "withdrawals",
        sa.Column("id", ROW_ID, nullable=False),
        sa.Column("subject", sa.LargeBinary(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=True),
        sa.Column("session_id", sa.Text(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("withdrawals_pk")),
        sa.UniqueConstraint("subject", name=op.f("withdrawals_unique")),
        sqlite_autoincrement=True,
    )
    op.create_index("withdrawals_trace", "withdrawals", ["trace_id"])


def _add_feedback_checks() -> None:
    """The schedule of feedback checks. All stored feedback is due, and so gets its dimensions."""
    op.create_table(
        "feedback_checks",
        sa.Column("target_type", sa.Text(), nullable=False),
        sa.Column("annotation_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("target_type", "annotation_id", name=op.f("feedback_checks_pk")),
    )
    op.create_index("feedback_checks_due", "feedback_checks", ["due_at"])
    for kind in ("span", "trace", "session"):
        op.execute(
            "INSERT INTO feedback_checks (target_type, annotation_id, revision, due_at) "
            f"SELECT '{kind}', id, 0, 0 FROM {kind}_annotations "
            "WHERE coalesce(verdict_key, '') = ''"
        )


def _count_blocked_runs() -> None:
    """The rollups count the failures that a provider's content filter caused."""
    blocked = sa.Column("blocked", sa.BigInteger(), nullable=False, server_default="0")
    op.add_column("rollups", blocked)


def _add_unkept_periods() -> None:
    """The periods in which `keep: sampled` let spans go."""
    op.create_table(
        "unkept_periods",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("sample", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("latest_ns", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("project", "digest", name=op.f("unkept_periods_pk")),
    )


def _add_alert_firings() -> None:
    """The times that alerts fired. One that is firing already is added when it resolves."""
    op.create_table(
        "alert_firings",
        sa.Column("alert_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("fired_at", sa.Double(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("resolved_at", sa.Double(), nullable=True),
        sa.Column("resolution", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("alert_id", "fired_at", name=op.f("alert_firings_pk")),
    )
    op.create_index("alert_firings_project", "alert_firings", ["project", "fired_at"])


def _add_unpaced_rate() -> None:
    """The rate that a run had before a budget lowered it, so that it can be given back."""
    op.add_column("runs", sa.Column("unpaced_rate", sa.Double(), nullable=True))
    paced = sa.text("unpaced_rate > sampling_rate")
    columns = ["attachment_id", "queued_at"]
    op.create_index("runs_paced", "runs", columns, sqlite_where=paced, postgresql_where=paced)
