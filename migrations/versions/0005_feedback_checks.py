"""The schedule of feedback checks. All stored feedback is due, and so gets its dimensions."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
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
