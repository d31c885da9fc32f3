"""Routes that test a judge against people's labels, and change the version that it follows."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, Field

from spanjudge.api.parameters import ATTACHMENT
from spanjudge.api.preconditions import Expected
from spanjudge.catalog import promotion
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.models import Name
from spanjudge.catalog.models.prompt import MessageSpec, ModelName
from spanjudge.config import StrictModel
from spanjudge.features.datasets.editing import AddedExamples
from spanjudge.features.experiments.planning import Forecast, forecast, start
from spanjudge.features.experiments.results import ExperimentSummary, read_summary
from spanjudge.features.experiments.specs import MAX_EVALUATORS, Version
from spanjudge.features.review import drawing, report, testing
from spanjudge.features.review.drawing import ReviewSample, SavedLabel
from spanjudge.features.review.report import Report
from spanjudge.runtime.context import Context

OneVersion = Annotated[Version, Body(embed=True)]
Versions = Annotated[list[Version], Body(embed=True, min_length=1, max_length=MAX_EVALUATORS)]
Compared = Annotated[list[Version] | None, Query(alias="version", max_length=2)]


class Label(StrictModel):
    run_id: Annotated[int, Field(ge=0, lt=2**63)]
    label: str
    reviewer: Annotated[str, Field(max_length=100)] = ""
    """Who gives it. A label replaces only the same reviewer's."""


class CandidatePrompt(StrictModel):
    """What is left out stays as in `based_on`, by default the version that the judge follows."""

    based_on: Version | None = None
    messages: Annotated[list[MessageSpec], Field(min_length=1, max_length=100)] | None = None
    model: ModelName | None = None


class PromptVersion(BaseModel):
    version: int | None


def review_routes(context: Context) -> APIRouter:
    router, editor = APIRouter(prefix="/v1", tags=["Judging the judge"]), context.editor

    async def followed_by(evaluator: str) -> PromptVersion:
        return PromptVersion(version=versions_of(evaluator, await editor.state())[1])

    @router.get(f"{ATTACHMENT}/review")
    async def draw_verdicts(
        project: str, name: str, limit: Annotated[int, Query(ge=1, le=100)] = 10
    ) -> ReviewSample:
        """At random, among the newest that have no label."""
        return await drawing.draw(context, project, name, limit)

    @router.post(f"{ATTACHMENT}/labels")
    async def label_verdict(project: str, name: str, body: Label, expected: Expected) -> SavedLabel:
        """Confirms or corrects a verdict that was drawn."""
        return await drawing.save_label(
            context, project, name, **body.model_dump(), expected=expected
        )

    @router.post(f"{ATTACHMENT}/labels/dataset")
    async def keep_labels(
        project: str, name: str, dataset: Annotated[Name | None, Body(embed=True)] = None
    ) -> AddedExamples:
        """Makes an example of each labelled verdict."""
        return await testing.keep_labels(context, project, name, dataset)

    @router.get(f"{ATTACHMENT}/agreement")
    async def get_agreement(
        project: str, name: str, compared: Compared = None, only_drawn: bool = False
    ) -> Report:
        return await report.report(context, project, name, compared or (), only_drawn=only_drawn)

    @router.post(f"{ATTACHMENT}/tests/estimate")
    async def estimate_test(project: str, name: str, versions: Versions) -> Forecast:
        """Brings the dataset of labels up to date, and calls no model."""
        return await forecast(context, await testing.plan_test(context, project, name, versions))

    @router.post(f"{ATTACHMENT}/tests", status_code=HTTPStatus.ACCEPTED)
    async def start_test(
        project: str, name: str, versions: Versions, expected: Expected
    ) -> ExperimentSummary:
        """An experiment in which these versions judge the labelled examples that they have not."""
        plan = await testing.plan_test(context, project, name, versions)
        await forecast(context, plan)
        return await read_summary(context.database, await start(context, plan, expected))

    @router.post(f"{ATTACHMENT}/shadow/start")
    async def start_shadow(
        project: str, name: str, version: OneVersion, expected: Expected
    ) -> PromptVersion:
        """It judges the same traffic, within the same budget, and its verdicts are hidden."""
        await promotion.start_shadow(editor, project, name, version, expected)
        return PromptVersion(version=version)

    @router.post(f"{ATTACHMENT}/shadow/end", status_code=HTTPStatus.NO_CONTENT)
    async def end_shadow(project: str, name: str, expected: Expected) -> None:
        await promotion.end_shadow(editor, project, name, expected)

    @router.post("/evaluators/{name}/candidates")
    async def save_candidate(name: str, body: CandidatePrompt) -> PromptVersion:
        """A version of its prompt that does not go live."""
        changes = body.model_dump(exclude_none=True, exclude={"based_on"})
        version = await promotion.save_candidate(editor, name, changes, body.based_on)
        return PromptVersion(version=version)

    @router.post("/evaluators/{name}/promote")
    async def promote(name: str, version: OneVersion, expected: Expected) -> PromptVersion:
        """`If-Match` names the version that is live."""
        await promotion.promote(editor, name, version, expected)
        return await followed_by(name)

    @router.post("/evaluators/{name}/move_back")
    async def move_back(name: str, expected: Expected) -> PromptVersion:
        """`If-Match` names the version that is live."""
        await promotion.move_back(editor, context.database, name, expected)
        return await followed_by(name)

    return router
