"""The annotations that sinks were told to withdraw, kept so that erasing can reach them there."""

from collections.abc import Mapping
from typing import Any

import orjson
from sqlalchemy import delete, select

from spanjudge.store.columns import to_json, utc
from spanjudge.store.engine.annotations import UNIQUE
from spanjudge.store.engine.targets import Target
from spanjudge.store.features.erasing import ROWS_PER_STEP, ErasureScope
from spanjudge.store.schema.outbox import withdrawals
from spanjudge.store.schema.results import annotations
from spanjudge.store.transaction import Transaction

column = withdrawals.c

Identity = Mapping[str, Any]
"""An annotation as sinks are sent it, without anything that it said."""


async def add(tx: Transaction, withdrawn: Mapping[bytes, Identity]) -> None:
    """By outbox subject."""
    rows = [
        {name: each[name] for name in ("project", "trace_id", "session_id")}
        | {"subject": subject, "body": to_json(each).encode(), "created_at": utc(tx.now)}
        for subject, each in sorted(withdrawn.items())
    ]
    # A new row in the place of an old one, since retention expects ids to rise with time.
    await tx.execute_among(delete(withdrawals), column.subject, withdrawn)
    await tx.execute_each(tx.upsert(withdrawals).on_conflict_do_nothing(), rows)


async def take(tx: Transaction, scope: ErasureScope) -> dict[bytes, Identity]:
    """Removes and gives one step's worth, by outbox subject."""
    query = select(column.id, column.subject, column.body).where(scope.of(withdrawals))
    rows = await tx.rows(query.order_by(column.id).limit(ROWS_PER_STEP).with_for_update())
    await tx.execute_among(delete(withdrawals), column.id, (row.id for row in rows))
    return {row.subject: orjson.loads(row.body) for row in rows}


async def still_withdrawn(
    tx: Transaction, withdrawn: Mapping[bytes, Identity]
) -> dict[bytes, Identity]:
    """Leaves out those that have been written again since."""
    keys = {subject: _unique_key(each) for subject, each in withdrawn.items()}
    stored: set[tuple[Any, ...]] = set()
    for table in annotations.values():
        query = select(*(table.c[name] for name in UNIQUE))
        target_keys = (key[0] for key in keys.values())
        stored.update(map(tuple, await tx.rows_among(query, table.c.target_key, target_keys)))
    return {subject: each for subject, each in withdrawn.items() if keys[subject] not in stored}


def _unique_key(each: Identity) -> tuple[str, ...]:
    place = ("project", "target_type", "trace_id", "span_id", "session_id")
    target = Target(*(each[name] for name in place))
    return target.key, each["project"], each["name"], each["identifier"]
