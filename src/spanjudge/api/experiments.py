"""Routes that start experiments, follow them, and give their results."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body

from spanjudge.api.paging import DEFAULT_LIMIT, Limit, Listing, Page, RowCursor, page_of
from spanjudge.api.parameters import Expected, RowId
from spanjudge.catalog import BudgetSpec
from spanjudge.features.experiments import results
from spanjudge.features.experiments.planning import Forecast, forecast, plan_experiment, start
from spanjudge.features.experiments.results import ExampleResults, ExperimentSummary, read_summary
from spanjudge.features.experiments.specs import ExperimentSpec
from spanjudge.runtime.context import Context


def experiment_routes(context: Context) -> APIRouter:
    router, database = APIRouter(prefix="/v1", tags=["Experiments"]), context.database

    @router.post("/datasets/{name}/experiments/estimate")
    async def estimate_experiment(name: str, body: ExperimentSpec | None = None) -> Forecast:
        """Estimates an experiment's cost, and names its budget. No model is called."""
        plan = await plan_experiment(context, name, body or ExperimentSpec())
        return await forecast(context, plan)

    @router.post("/datasets/{name}/experiments", status_code=HTTPStatus.ACCEPTED)
    async def start_experiment(
        name: str, expected: Expected, body: ExperimentSpec | None = None
    ) -> ExperimentSummary:
        plan = await plan_experiment(context, name, body or ExperimentSpec())
        await forecast(context, plan)
        return await read_summary(database, await start(context, plan, expected))

    @router.get("/datasets/{name}/experiments")
    async def list_experiments(name: str) -> Listing[ExperimentSummary]:
        """Lists the dataset's newest 20 experiments."""
        return Listing(data=await results.read_summaries(database, name))

    @router.get("/experiments/{experiment_id}")
    async def get_experiment(experiment_id: RowId) -> ExperimentSummary:
        return await read_summary(database, experiment_id)

    @router.delete("/experiments/{experiment_id}", status_code=HTTPStatus.NO_CONTENT)
    async def delete_experiment(experiment_id: RowId) -> None:
        """Deletes an experiment and its results. A running one must be cancelled first."""
        await results.remove(database, experiment_id)

    @router.get("/experiments/{experiment_id}/results")
    async def list_results(
        experiment_id: RowId, limit: Limit = DEFAULT_LIMIT, cursor: RowCursor = None
    ) -> Page[ExampleResults]:
        found = await results.read_results(database, experiment_id, cursor or 0, limit + 1)
        return page_of(found, limit, lambda each: each.example.id)

    @router.post("/experiments/{experiment_id}/cancel")
    async def cancel_experiment(experiment_id: RowId) -> ExperimentSummary:
        return await results.cancel(context, experiment_id)

    @router.post("/experiments/{experiment_id}/resume")
    async def resume_experiment(
        experiment_id: RowId, budget: Annotated[BudgetSpec | None, Body(embed=True)] = None
    ) -> ExperimentSummary:
        """Runs the trials that are left, and retries those that failed."""
        return await results.resume(context, experiment_id, budget)

    return router
