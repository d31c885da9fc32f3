"""Reads the audit log, as far as the caller is an admin."""

from spanjudge.access import Permission, current_caller
from spanjudge.config import StrictModel
from spanjudge.features.time_ranges import Moment, nanoseconds_of
from spanjudge.store import Database, audit
from spanjudge.store.audit import AuditEntry
from spanjudge.store.columns import utc


class AuditFilter(StrictModel):
    project: str | None = None
    author: str | None = None
    action: str | None = None
    """Such as `key.create`, or `key` for all that begin with `key.`."""
    since: Moment | None = None
    until: Moment | None = None


async def list_entries(
    database: Database, wanted: AuditFilter, before_id: int | None, limit: int
) -> list[AuditEntry]:
    """Newest first. Raises UnknownProjectError or AccessDeniedError."""
    caller, projects = current_caller(), None
    since, until = (x and utc(nanoseconds_of(x) / 1e9) for x in (wanted.since, wanted.until))
    async with database.read() as tx:
        if wanted.project:
            caller.require(Permission.EDIT, wanted.project)
            projects = [wanted.project]
        elif not caller.may(Permission.EDIT, None):
            projects = [x for x in await audit.projects(tx) if caller.may(Permission.EDIT, x)]
        return await audit.newest(
            tx,
            limit,
            before_id=before_id,
            projects=projects,
            author=wanted.author,
            action=wanted.action,
            since=since,
            until=until,
        )
