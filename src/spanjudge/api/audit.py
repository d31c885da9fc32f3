"""The route that lists the audit log."""

from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, Query

from spanjudge.access import Permission, needs
from spanjudge.api.paging import DEFAULT_LIMIT, Limit, Page, RowCursor, page_of
from spanjudge.features.audit_log.entries import AuditFilter, list_entries
from spanjudge.runtime.context import Context
from spanjudge.store.audit import AuditEntry


class AuditQuery(AuditFilter):
    limit: Limit = DEFAULT_LIMIT
    cursor: RowCursor = None


async def audit_page(context: Context, query: AuditQuery) -> Page[AuditEntry]:
    found = await list_entries(context.database, query, query.cursor, query.limit + 1)
    return page_of(found, query.limit, attrgetter("id"))


def audit_routes(context: Context) -> APIRouter:
    router = APIRouter(tags=["Audit log"])

    @router.get("/v1/audit")
    @needs(Permission.EDIT, in_any_project=True)
    async def list_audit_entries(query: Annotated[AuditQuery, Query()]) -> Page[AuditEntry]:
        """Lists the audit log, newest first, by `project`, `author`, `action`, `since` and `until`.

        An admin of some projects gets only the entries of those.
        """
        return await audit_page(context, query)

    return router
