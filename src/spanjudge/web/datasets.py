"""The pages of datasets and of their experiments."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from spanjudge.api.paging import RowCursor, page_of
from spanjudge.api.parameters import RowId
from spanjudge.catalog import Backends, CatalogState, InvalidCatalogError
from spanjudge.catalog.evaluators import resolve_evaluator
from spanjudge.catalog.shadows import TAG_PREFIX
from spanjudge.engine.runner.judge_traces import is_judge_project
from spanjudge.features.datasets.editing import dataset_named
from spanjudge.features.experiments import results
from spanjudge.features.experiments.bindings import bindings_of
from spanjudge.features.experiments.steps import field_names
from spanjudge.runtime.context import Context
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine import projects
from spanjudge.store.features import datasets
from spanjudge.web.rendering import render

_ROWS = 50
_CODE_PAGES = {
    "windows-1252": "Western European",
    "windows-1250": "Central European",
    "windows-1251": "Cyrillic",
    "windows-1253": "Greek",
    "windows-1254": "Turkish",
    "windows-1255": "Hebrew",
    "windows-1256": "Arabic",
    "windows-1257": "Baltic",
    "windows-1258": "Vietnamese",
    "cp874": "Thai",
    "cp932": "Japanese",
    "cp936": "Simplified Chinese",
    "cp949": "Korean",
    "cp950": "Traditional Chinese",
    "mac-roman": "Western European, on a Mac",
}


def _parameters_by_evaluator(state: CatalogState, backends: Backends) -> dict[str, list[str]]:
    """Leaves out a shadow's copy, and what cannot run, such as a judge whose provider is gone."""
    found = {}
    for name in state.names("evaluator"):
        if (state.require(EntryKey("evaluator", "", name)).get("tag") or "").startswith(TAG_PREFIX):
            continue
        with suppress(InvalidCatalogError):
            own = resolve_evaluator(name, None, state, backends).evaluator.parameters.values()
            found[name] = [x.name if x.required else f"{x.name} (optional)" for x in own]
    return found


def dataset_pages(context: Context) -> APIRouter:
    router, database = APIRouter(), context.database

    @router.get("/datasets")
    async def list_page(request: Request) -> Response:
        async with database.read() as tx:
            found, known = await datasets.find(tx), await projects.read(tx)
        names = sorted((each.name for each in known), key=is_judge_project)
        return render(
            request, "datasets/list.html", datasets=found, projects=names, encodings=_CODE_PAGES
        )

    @router.get("/datasets/{name:text}")
    async def dataset_page(request: Request, name: str, cursor: RowCursor = None) -> Response:
        async with database.read() as tx:
            dataset = await dataset_named(tx, name)
            examples = await datasets.examples_of(tx, dataset.id, cursor or 0, _ROWS + 1)
            state = (await context.catalog.current(tx)).state
            return render(
                request,
                "datasets/dataset.html",
                dataset=dataset,
                examples=page_of(examples, _ROWS, lambda each: each.id),
                bindings=await bindings_of(tx, dataset.id),
                experiments=await results.summaries_of(tx, name),
                fields=field_names(examples),
                evaluators=_parameters_by_evaluator(state, context.backends),
                judges={x.key.name for x, own in state.present("evaluator") if "prompt" in own},
                prompts=state.names("prompt"),
            )

    @router.get("/experiments/{number}")
    async def experiment_page(
        request: Request, number: RowId, cursor: RowCursor = None
    ) -> Response:
        async with database.read() as tx:
            experiment = await results.experiment_numbered(tx, number)
            summary = await results.summary_of(tx, experiment)
            found = await results.results_of(tx, experiment, cursor or 0, _ROWS + 1)
        rows = page_of(found, _ROWS, lambda each: each.example.id)
        return render(request, "datasets/experiment.html", experiment=summary, rows=rows)

    return router
