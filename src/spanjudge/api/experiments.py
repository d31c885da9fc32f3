"""Routes that start or upload experiments, follow them, and give their results."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body, Query
from pydantic import StringConstraints

from spanjudge.access import Permission, needs
from spanjudge.api.paging import DEFAULT_LIMIT, Limit, Page, RowCursor, page_of
from spanjudge.api.parameters import Expected, RowId
from spanjudge.catalog import BudgetSpec
from spanjudge.config import StrictModel
from spanjudge.features.experiments import results
from spanjudge.features.experiments.comparison import (
    ExperimentComparison,
    ExperimentComparisonQuery,
    compare_experiments,
)
from spanjudge.features.experiments.planning import Forecast, forecast, plan_experiment, start
from spanjudge.features.experiments.results import (
    ExampleResults,
    ExperimentSummary,
    read_summary,
)
from spanjudge.features.experiments.specs import ExperimentSpec
from spanjudge.features.experiments.uploading import (
    ResultBatch,
    UploadReceipt,
    UploadSpec,
    start_upload,
    upload_results,
)
from spanjudge.runtime.context import Context


class ExperimentRenaming(StrictModel):
    name: Annotated[str, StringConstraints(max_length=200)]
    """Empty for none."""


class ComparisonPageQuery(ExperimentComparisonQuery):
    limit: Limit = DEFAULT_LIMIT
    cursor: RowCursor = None


def experiment_routes(context: Context) -> APIRouter:
    router, database = APIRouter(prefix="/v1", tags=["Experiments"]), context.database

    @router.post("/datasets/{name}/experiments/estimate")
    @needs(Permission.EDIT, in_any_project=True)
    async def estimate_experiment(name: str, body: ExperimentSpec | None = None) -> Forecast:
        """Estimates an experiment's cost, and names its budget. No model is called."""
        plan = await plan_experiment(context, name, body or ExperimentSpec())
        return await forecast(context, plan)

    @router.post("/datasets/{name}/experiments", status_code=HTTPStatus.ACCEPTED)
    @needs(Permission.EDIT, in_any_project=True)
    async def start_experiment(
        name: str, expected: Expected, body: ExperimentSpec | None = None
    ) -> ExperimentSummary:
        """Starts an experiment on the dataset, with `name`, `task`, `evaluators` and `budget`."""
        plan = await plan_experiment(context, name, body or ExperimentSpec())
        await forecast(context, plan)
        return await read_summary(database, await start(context, plan, expected))

    @router.post("/datasets/{name}/experiments/uploads", status_code=HTTPStatus.CREATED)
    @needs(Permission.EDIT, in_any_project=True)
    async def start_uploaded_experiment(name: str, body: UploadSpec) -> ExperimentSummary:
        """Starts an experiment on the examples' `version_ids`, whose outputs your own code makes.

        Post those to the experiment's `results`.
        """
        return await read_summary(database, await start_upload(context, name, body))

    @router.get("/datasets/{name}/experiments")
    @needs(Permission.READ, in_any_project=True)
    async def list_experiments(
        name: str,
        named: Annotated[str | None, Query(max_length=200)] = None,
        limit: Limit = results.LISTED,
        cursor: RowCursor = None,
    ) -> Page[ExperimentSummary]:
        """Lists the dataset's experiments, or those that are `named` so, newest first."""
        found = await results.read_summaries(database, name, limit + 1, cursor, named)
        return page_of(found, limit, lambda each: each.id)

    @router.get("/experiments/{experiment_id}")
    @needs(Permission.READ, in_any_project=True)
    async def get_experiment(experiment_id: RowId) -> ExperimentSummary:
        """Returns an experiment's progress and scores."""
        return await read_summary(database, experiment_id)

    @router.patch("/experiments/{experiment_id}")
    @needs(Permission.EDIT, in_any_project=True)
    async def rename_experiment(
        experiment_id: RowId, body: ExperimentRenaming
    ) -> ExperimentSummary:
        """Renames an experiment."""
        return await results.rename(database, experiment_id, body.name.strip() or None)

    @router.delete("/experiments/{experiment_id}", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.EDIT, in_any_project=True)
    async def delete_experiment(experiment_id: RowId) -> None:
        """Deletes an experiment and its results. A running one must be cancelled first."""
        await results.remove(database, experiment_id)

    @router.get("/experiments/{experiment_id}/results")
    @needs(Permission.READ, in_any_project=True)
    async def list_results(
        experiment_id: RowId, limit: Limit = DEFAULT_LIMIT, cursor: RowCursor = None
    ) -> Page[ExampleResults]:
        """Lists each example's results, in pages."""
        found = await results.read_results(database, experiment_id, cursor or 0, limit + 1)
        return page_of(found, limit, lambda each: each.example.version_id)

    @router.post("/experiments/{experiment_id}/results")
    @needs(Permission.EDIT, in_any_project=True)
    async def add_results(experiment_id: RowId, body: ResultBatch) -> UploadReceipt:
        """Adds results to an uploaded experiment. Only an example's first result is kept.

        Each has its `output` and the fields that it `observed`. An empty batch shows that your code
        still runs.
        """
        return await upload_results(context, experiment_id, body)

    @router.get("/experiments/{experiment_id}/compare")
    @needs(Permission.READ, in_any_project=True)
    async def compare_with_baseline(
        experiment_id: RowId, query: Annotated[ComparisonPageQuery, Query()]
    ) -> ExperimentComparison:
        """Compares an experiment with a `baseline`, on the examples that both have.

        The examples come in pages, with regressions first.
        """
        offset = query.cursor or 0
        return await compare_experiments(database, experiment_id, query, offset, query.limit)

    @router.post("/experiments/{experiment_id}/cancel")
    @needs(Permission.EDIT, in_any_project=True)
    async def cancel_experiment(experiment_id: RowId) -> ExperimentSummary:
        """Stops an experiment. Calls that are under way finish, and their results are kept."""
        return await results.cancel(context, experiment_id)

    @router.post("/experiments/{experiment_id}/resume")
    @needs(Permission.EDIT, in_any_project=True)
    async def resume_experiment(
        experiment_id: RowId, budget: Annotated[BudgetSpec | None, Body(embed=True)] = None
    ) -> ExperimentSummary:
        """Runs the trials that are left, and retries those that failed."""
        return await results.resume(context, experiment_id, budget)

    return router
