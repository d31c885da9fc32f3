"""The route that explains why a span, trace or session has a score, or has none."""

from fastapi import APIRouter

from spanjudge.api.parameters import EXPLANATION
from spanjudge.features.explain.explain import Explanation, explain
from spanjudge.runtime.context import Context


def explain_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Explain, preview and backfill"])

    @router.get(EXPLANATION)
    async def explain_id(project: str, target_id: str) -> Explanation:
        """What each attachment decided about a span, a trace or a session, and why."""
        return (await explain(context, target_id, project))[0]

    return router
