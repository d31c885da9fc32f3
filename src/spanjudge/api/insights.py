"""Routes that say why a series fails."""

from typing import Annotated

from fastapi import APIRouter, Query

from spanjudge.api.parameters import PROJECT
from spanjudge.features.insights import why
from spanjudge.features.insights.why import DriverReport, WhyQuery
from spanjudge.runtime.context import Context


def insight_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Why"])

    @router.get(f"{PROJECT}/series/drivers")
    async def get_drivers(project: str, query: Annotated[WhyQuery, Query()]) -> DriverReport:
        """The conditions under which a series fails more often, best first."""
        return await why.read_drivers(context, project, query)

    return router
