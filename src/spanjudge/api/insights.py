"""Routes that say why a series fails."""

from typing import Annotated

from fastapi import APIRouter, Query

from spanjudge.access import Permission, needs
from spanjudge.api.parameters import PROJECT
from spanjudge.features.insights import why
from spanjudge.features.insights.changes import LevelChange, read_changes
from spanjudge.features.insights.themes import TextSource, Themes
from spanjudge.features.insights.why import DriverReport, WhyQuery
from spanjudge.runtime.context import Context


class ThemesQuery(WhyQuery):
    by: TextSource = "explanation"
    """What is grouped. A failure with no explanation goes by its input."""


def insight_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Why"])

    @router.get(f"{PROJECT}/series/change")
    @needs(Permission.READ)
    async def get_change(project: str, query: Annotated[WhyQuery, Query()]) -> LevelChange | None:
        """Returns the latest change of a series' level in or just before the range, or null."""
        return (await read_changes(context, project, query)).level

    @router.get(f"{PROJECT}/series/drivers")
    @needs(Permission.READ)
    async def get_drivers(project: str, query: Annotated[WhyQuery, Query()]) -> DriverReport:
        """Lists up to five conditions under which a series fails more often, best first.

        `spanjudge why --json` prints this answer with four more keys. `change` is the answer of
        `series/change`. `themes`, `ungrouped` and `themes_note` are the `themes`, `ungrouped` and
        `note` of `series/themes`. A server with too many searches in hand answers 429.
        """
        return await why.read_drivers(context, project, query)

    @router.get(f"{PROJECT}/series/themes")
    @needs(Permission.READ)
    async def get_themes(project: str, query: Annotated[ThemesQuery, Query()]) -> Themes:
        """Lists up to 20 kinds of failure in a series, largest first."""
        return await why.read_themes(context, project, query, query.by)

    return router
