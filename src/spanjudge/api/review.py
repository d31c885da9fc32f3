"""Routes that review and test a judge against human labels, and promote its prompt versions."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, Field, FiniteFloat

from spanjudge.access import Permission, needs
from spanjudge.api.parameters import ATTACHMENT, Expected
from spanjudge.catalog import promotion
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.models import Name
from spanjudge.catalog.models.dataset import Version
from spanjudge.catalog.models.evaluator import MessageSpec, ModelName
from spanjudge.config import StrictModel
from spanjudge.features.datasets.storage import AddedExamples
from spanjudge.features.experiments.planning import Forecast, forecast, start
from spanjudge.features.experiments.results import ExperimentSummary, read_summary
from spanjudge.features.experiments.specs import MAX_EVALUATORS
from spanjudge.features.review import aligning, prompt_testing, sampling
from spanjudge.features.review.agreement_report import AgreementReport, read_report
from spanjudge.features.review.labels import SavedLabel, save_label
from spanjudge.features.review.sampling import ReviewSample
from spanjudge.runtime.context import Context
from spanjudge.store.engine.annotations import AnnotationResult

OneVersion = Annotated[Version, Body(embed=True)]
Versions = Annotated[list[Version], Body(embed=True, min_length=1, max_length=MAX_EVALUATORS)]
ComparedVersions = Annotated[list[Version] | None, Query(alias="version", max_length=2)]


class LabelRequest(StrictModel):
    run_id: Annotated[int, Field(ge=0, lt=2**63)]
    label: str | None = None
    score: FiniteFloat | None = None
    """In place of `label`, for a judge that gives a number."""
    explanation: Annotated[str | None, Field(max_length=10_000)] = None
    reviewer: Annotated[str, Field(max_length=100)] = ""
    """Tells apart people who share a key. A label replaces only the same reviewer's."""


class CandidatePrompt(StrictModel):
    """Omitted fields are copied from `based_on`, by default the version that the judge follows."""

    based_on: Version | None = None
    messages: Annotated[list[MessageSpec], Field(min_length=1, max_length=100)] | None = None
    model: ModelName | None = None


class PromptVersion(BaseModel):
    version: int | None


def review_routes(context: Context) -> APIRouter:
    router, editor = APIRouter(prefix="/v1", tags=["Judging the judge"]), context.editor

    async def live_version(evaluator: str) -> PromptVersion:
        return PromptVersion(version=versions_of(evaluator, await editor.state())[1])

    @router.get(f"{ATTACHMENT}/review")
    @needs(Permission.READ)
    async def draw_verdicts(
        project: str, name: str, limit: Annotated[int, Query(ge=1, le=100)] = 10
    ) -> ReviewSample:
        """Draws a random sample of the newest verdicts that have no drawn label.

        Name a criterion as `ATTACHMENT.CRITERION`.
        """
        return await sampling.draw_sample(context, project, name, limit)

    @router.post(f"{ATTACHMENT}/labels")
    @needs(Permission.REVIEW)
    async def label_verdict(
        project: str, name: str, body: LabelRequest, expected: Expected
    ) -> SavedLabel:
        """Confirms or corrects the verdict of `run_id` with a `label` or a `score`.

        If the verdict was never drawn, the label counts as a correction. Name a criterion as
        `ATTACHMENT.CRITERION`.
        """
        result = AnnotationResult(body.label, body.score, body.explanation or None)
        return await save_label(
            context, project, name, body.run_id, result, body.reviewer, expected
        )

    @router.post(f"{ATTACHMENT}/labels/dataset")
    @needs(Permission.EDIT)
    async def keep_labels(
        project: str, name: str, dataset: Annotated[Name | None, Body(embed=True)] = None
    ) -> AddedExamples:
        """Saves each labelled verdict as an example in a dataset.

        Name a criterion as `ATTACHMENT.CRITERION`.
        """
        return await prompt_testing.save_labels_as_dataset(context, project, name, dataset)

    @router.get(f"{ATTACHMENT}/agreement")
    @needs(Permission.READ)
    async def get_agreement(
        project: str, name: str, compared: ComparedVersions = None, only_drawn: bool = False
    ) -> AgreementReport:
        """Returns the judge's agreement with people, with kappa, matrices and disagreements.

        Give `version` twice to compare two versions of the prompt. `only_drawn` counts only the
        labels of drawn verdicts. Name a criterion as `ATTACHMENT.CRITERION`.
        """
        return await read_report(context, project, name, compared or (), only_drawn)

    @router.post(f"{ATTACHMENT}/tests/estimate")
    @needs(Permission.EDIT)
    async def estimate_test(project: str, name: str, versions: Versions) -> Forecast:
        """Updates the dataset of labels and estimates a test's cost, without calling a model.

        Name a criterion as `ATTACHMENT.CRITERION`.
        """
        plan = await prompt_testing.plan_test(context, project, name, versions)
        return await forecast(context, plan)

    @router.post(f"{ATTACHMENT}/tests", status_code=HTTPStatus.ACCEPTED)
    @needs(Permission.EDIT)
    async def start_test(
        project: str, name: str, versions: Versions, expected: Expected
    ) -> ExperimentSummary:
        """Starts an experiment in which each of `versions` judges the labelled examples new to it.

        Name a criterion as `ATTACHMENT.CRITERION`.
        """
        plan = await prompt_testing.plan_test(context, project, name, versions)
        await forecast(context, plan)
        return await read_summary(context.database, await start(context, plan, expected))

    @router.post(f"{ATTACHMENT}/alignments/estimate")
    @needs(Permission.EDIT)
    async def estimate_alignment(project: str, name: str) -> Forecast:
        """Updates the dataset of labels and estimates aligning's cost, without calling a model.

        Name a criterion as `ATTACHMENT.CRITERION`.
        """
        plan = await aligning.plan_alignment(context, project, name)
        return await aligning.forecast_alignment(context, plan)

    @router.post(f"{ATTACHMENT}/alignments", status_code=HTTPStatus.ACCEPTED)
    @needs(Permission.EDIT)
    async def align(project: str, name: str, expected: Expected) -> aligning.AlignedVersion:
        """Makes a version of the prompt from people's labels, and tests it on held-out ones.

        The version is not live until it is promoted. Name a criterion as `ATTACHMENT.CRITERION`.
        """
        plan = await aligning.plan_alignment(context, project, name)
        await aligning.forecast_alignment(context, plan)
        return await aligning.align(context, plan, expected)

    @router.post(f"{ATTACHMENT}/shadow/start")
    @needs(Permission.EDIT)
    async def start_shadow(
        project: str, name: str, version: OneVersion, expected: Expected
    ) -> PromptVersion:
        """Runs `version` of the judge's prompt in shadow.

        The shadow judges the same traffic within the same budget. Its verdicts are hidden.
        """
        await promotion.start_shadow(editor, project, name, version, expected)
        return PromptVersion(version=version)

    @router.post(f"{ATTACHMENT}/shadow/end", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.EDIT)
    async def end_shadow(project: str, name: str, expected: Expected) -> None:
        """Stops the version that runs in shadow."""
        await promotion.end_shadow(editor, project, name, expected)

    @router.post("/evaluators/{name}/candidates")
    @needs(Permission.EDIT, in_any_project=True)
    async def save_candidate(name: str, body: CandidatePrompt) -> PromptVersion:
        """Saves `messages` and `model` as a version of the judge's prompt that is not live."""
        changes = body.model_dump(exclude_none=True, exclude={"based_on"})
        version = await promotion.save_candidate(editor, name, changes, body.based_on)
        return PromptVersion(version=version)

    @router.post("/evaluators/{name}/promote")
    @needs(Permission.EDIT, in_any_project=True)
    async def promote(name: str, version: OneVersion, expected: Expected) -> PromptVersion:
        """Makes `version` of the judge's prompt live. `If-Match` names the one that is live now."""
        await promotion.promote(editor, name, version, expected)
        return await live_version(name)

    @router.post("/evaluators/{name}/move_back")
    @needs(Permission.EDIT, in_any_project=True)
    async def move_back(name: str, expected: Expected) -> PromptVersion:
        """Goes back to the version that was live before. `If-Match` names the one that is now."""
        await promotion.move_back(editor, context.database, name, expected)
        return await live_version(name)

    return router
