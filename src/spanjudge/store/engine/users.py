"""The user of a trace, which the annotations on it and on its spans have too."""

from collections.abc import Iterable

from sqlalchemy import bindparam, select, update

from spanjudge.store.columns import AnyText
from spanjudge.store.compiled import Prepared
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.schema.engine import annotations, traces
from spanjudge.store.transaction import Transaction

_OF_TRACES = Prepared(
    lambda among: select(traces.c.project, traces.c.trace_id, traces.c.user_id).where(
        among(traces.c.trace_id)
    )
)
_ADD_USER = [
    update(table)
    .where(table.c[key] == bindparam("on"))
    # As an expression, so that SQLite does not choose the index of the whole project.
    .where(table.c.project.concat("") == bindparam("of", type_=AnyText))
    .values(user_id=bindparam("user"))
    for table, key in ((annotations["span"], "trace_id"), (annotations["trace"], "target_key"))
]


async def of_traces(tx: Transaction, trace_ids: Iterable[str]) -> dict[tuple[str, str], str]:
    """Returns the users by project and trace id. With no ids, it runs no statement."""
    rows = await _OF_TRACES.among(tx, map(bytes.fromhex, trace_ids))
    return {(row.project, row.trace_id.hex()): row.user_id for row in rows if row.user_id}


async def add_to_annotations(tx: Transaction, found: Iterable[TraceRow]) -> None:
    """Gives each trace's user to the annotations on it and on its spans.

    The rollups hold no users, so they stay as they are.
    """
    rows = [{"of": x.project, "on": x.public_id, "user": x.user_id} for x in found if x.user_id]
    for statement in _ADD_USER:
        await tx.execute_each(statement, rows)
