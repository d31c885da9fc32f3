"""The annotations that sinks were told to withdraw, kept so that erasing can reach them there."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import delete

from spanjudge.store.columns import to_json, utc
from spanjudge.store.schema.engine import withdrawals
from spanjudge.store.transaction import Transaction

column = withdrawals.c

AnnotationIdentity = Mapping[str, Any]
"""An annotation as sinks are sent it, without its score, label or explanation."""


async def add(tx: Transaction, withdrawn: Mapping[bytes, AnnotationIdentity]) -> None:
    """The keys of `withdrawn` are outbox subjects."""
    rows = [
        {name: each[name] for name in ("project", "trace_id", "session_id")}
        | {"subject": subject, "body": to_json(each).encode(), "created_at": utc(tx.now)}
        for subject, each in sorted(withdrawn.items())
    ]
    # A new row in the place of an old one, since retention expects ids to rise with time.
    await tx.execute_among(delete(withdrawals), column.subject, withdrawn)
    await tx.execute_each(tx.upsert(withdrawals).on_conflict_do_nothing(), rows)
