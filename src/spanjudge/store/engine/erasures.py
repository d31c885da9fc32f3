"""Digests of erased ids, which keep erased data from being stored again.

They never expire, since a topic may keep its records for ever.
"""

import hashlib
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from sqlalchemy import func, select, update

from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.schema.engine import erasures
from spanjudge.store.transaction import Transaction

Kind = Literal["trace", "trace_of_project", "session", "user", "project", "dead_letter"]

column = erasures.c

_ALL_PROJECTS = b""


class Erasure(NamedTuple):
    digest: bytes
    project_digest: bytes
    kind: Kind
    erased_at: float
    trace_row: int | None = None
    """A stored part of the erased trace, which has yet to be removed."""

    @classmethod
    def of(
        cls,
        kind: Kind,
        identity: bytes,
        project: str | None,
        now: float,
        trace_row: int | None = None,
    ) -> "Erasure":
        """With no project, the erasure applies to all projects."""
        return cls(digest_of(kind, identity), _project_digest(project), kind, now, trace_row)

    def applies_to(self, project: str | None) -> bool:
        return self.project_digest in (_ALL_PROJECTS, _project_digest(project))


_ROWS = Bulk(erasures, Erasure._fields)
_BY_DIGEST = Prepared(
    lambda among: select(*(column[x] for x in Erasure._fields)).where(among(column.digest))
)


def digest_of(kind: Kind, identity: bytes) -> bytes:
    return hashlib.sha256(kind.encode() + b"/" + identity).digest()[:16]


def _project_digest(project: str | None) -> bytes:
    return _ALL_PROJECTS if project is None else digest_of("project", name_bytes(project))


def name_bytes(name: str) -> bytes:
    """Returns the identity of a session, a user or a project."""
    return name.encode(errors="replace")


async def add(tx: Transaction, added: Iterable[Erasure]) -> None:
    """Intake notices a new kind, or a later time, only when the catalog's revision rises."""
    rows = {each[:2]: each for each in added}
    await _ROWS.upsert(tx, [rows[key] for key in sorted(rows)], Erasure._fields[:2])


async def latest_by_kind(tx: Transaction) -> dict[Kind, float]:
    """Returns the time of the latest erasure of each kind that has any."""
    kinds = get_args(Kind)
    latest = (select(func.max(column.erased_at)).where(column.kind == x) for x in kinds)
    (times,) = await tx.rows(select(*(each.scalar_subquery() for each in latest)))
    return {kind: time for kind, time in zip(kinds, times, strict=True) if time is not None}


async def find(tx: Transaction, digests: Iterable[bytes]) -> dict[bytes, list[Erasure]]:
    found: dict[bytes, list[Erasure]] = {}
    for row in await _BY_DIGEST.among(tx, digests):
        found.setdefault(row.digest, []).append(Erasure(*row))
    return found


async def unfinished(tx: Transaction, limit: int) -> list[int]:
    """Returns the rows of erased traces of which a part is still stored."""
    query = select(column.trace_row).where(column.trace_row.is_not(None)).limit(limit)
    return [row.trace_row for row in await tx.rows(query)]


async def finish(tx: Transaction, trace_rows: Iterable[int]) -> None:
    await tx.execute_among(update(erasures).values(trace_row=None), column.trace_row, trace_rows)
