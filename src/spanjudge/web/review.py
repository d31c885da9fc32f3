"""The pages on which a person reviews a judge's verdicts, and compares versions of its prompt."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from spanjudge.api.review import Compared
from spanjudge.catalog.attachments import unmapped_variables
from spanjudge.catalog.budgets import describe_budget
from spanjudge.features.experiments.results import summary_of
from spanjudge.features.review.drawing import POOL
from spanjudge.features.review.labels import dataset_of, judge_named
from spanjudge.features.review.report import report
from spanjudge.runtime.context import Context
from spanjudge.store.features import datasets, experiments
from spanjudge.web.rendering import render
from spanjudge.web.urls import PROJECT

_ATTACHMENT = PROJECT + "/attachments/{name:text}"


def review_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get(f"{_ATTACHMENT}/review")
    async def review_page(request: Request, project: str, name: str) -> Response:
        async with context.database.read() as tx:
            judge_named(await context.catalog.current(tx), project, name)
        return render(request, "review/review.html", project=project, name=name, pool=POOL)

    @router.get(f"{_ATTACHMENT}/agreement")
    async def agreement_page(
        request: Request,
        project: str,
        name: str,
        compared: Compared = None,
        only_drawn: bool = False,
        chosen_base: Annotated[int | None, Query(alias="from")] = None,
    ) -> Response:
        found = await report(context, project, name, compared or (), only_drawn=only_drawn)
        base = chosen_base if chosen_base in found.versions else max(found.versions)
        async with context.database.read() as tx:
            catalog = await context.catalog.current(tx)
            attachment = judge_named(catalog, project, name)
            tests = await experiments.newest(tx, 1, attachment_id=attachment.id)
            ids = (each.example_id for each in found.comparison.disagreements if each.example_id)
            return render(
                request,
                "review/agreement.html",
                project=project,
                name=name,
                report=found,
                only_drawn=only_drawn,
                prompt=catalog.state.prompt_versions[found.prompt, base],
                unmapped=unmapped_variables(attachment, catalog.state),
                base=base,
                is_base_chosen=base == chosen_base,
                budget=attachment.budget and describe_budget(attachment.budget),
                dataset=next(iter(await datasets.find(tx, dataset_of(attachment))), None),
                examples=await datasets.examples_by_id(tx, ids),
                test=await summary_of(tx, tests[0]) if tests else None,
            )

    return router
