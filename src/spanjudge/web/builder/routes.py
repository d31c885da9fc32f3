"""The builder's page, and the routes that its script calls. Of these, only a preview spends."""

import asyncio
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import AfterValidator

from spanjudge.catalog import CatalogState, InvalidCatalogError, dump_catalog
from spanjudge.catalog.budgets import describe_budget
from spanjudge.config import Problem, StrictModel
from spanjudge.engine.runner.budgets.accounts import BudgetAccounts
from spanjudge.engine.runner.judge_traces import is_judge_project
from spanjudge.evals import TEMPLATES
from spanjudge.runtime.context import Context
from spanjudge.store.columns import to_json
from spanjudge.store.engine import projects
from spanjudge.store.features import datasets
from spanjudge.web.builder.checks import Checked, located
from spanjudge.web.builder.draft import Draft
from spanjudge.web.builder.examples import Examples, check_with_examples, first_values, tryout_of
from spanjudge.web.builder.outline import require_outline
from spanjudge.web.builder.paths import paths_in
from spanjudge.web.builder.saving import save
from spanjudge.web.builder.starts import BuilderQuery, open_draft
from spanjudge.web.rendering import render, templates
from spanjudge.web.urls import page_url


class Form(StrictModel):
    draft: Annotated[Draft, AfterValidator(require_outline)]
    examples: Examples = Examples()


def builder_pages(context: Context, budgets: BudgetAccounts) -> APIRouter:
    router = APIRouter()

    @router.get("/builder")
    async def builder_page(request: Request, link: Annotated[BuilderQuery, Query()]) -> Response:
        if not request.state.viewer.may_edit:
            raise HTTPException(HTTPStatus.FORBIDDEN, "the builder takes a key with the role admin")
        async with context.database.read() as tx:
            state, stored = await CatalogState.read(tx), await projects.read(tx)
            kept = await datasets.find(tx)
        names = [each.name for each in sorted(stored, key=lambda each: -each.trace_count)]
        names.sort(key=is_judge_project)  # The first is the default.
        draft = open_draft(link, state, context.topology, names)
        if draft is None:
            evaluators = [definition for _, definition in state.present("evaluator")]
            offered: dict[str, Any] = {"judges": TEMPLATES.values(), "evaluators": evaluators}
            return render(request, "builder/start.html", project=link.project, **offered)
        built_in = context.backends.built_ins.get(draft.attachment["evaluator"])
        models = {each["model"] for _, each in state.present("prompt")}
        models |= {x for each in context.topology.providers.values() for x in each.prices}
        return render(
            request,
            "builder/form.html",
            draft=draft,
            about=built_in.description if built_in else "",
            draft_json=draft.model_dump_json(),
            projects=sorted({*names, draft.attachment["project"]}) if names else [],
            providers=sorted(context.backends.providers),
            models=sorted(models),
            datasets=kept,
        )

    @router.post("/v1/builder/check")
    async def check_draft(form: Form) -> Response:
        checked = await check_with_examples(context, form.draft, form.examples)
        variables = checked.variables
        return _reply(
            checked,
            variables=None if variables is None else [each.as_row() for each in variables],
            yaml=dump_catalog(checked.catalog) if checked.catalog else None,
            html=_part("summary", checked=checked, draft=form.draft),
        )

    @router.post("/v1/builder/estimate")
    async def estimate_draft(form: Form) -> Response:
        checked, tryout = await tryout_of(context, form.draft, form.examples)
        found = (
            await tryout.run(context, budgets, form.examples, evaluate=False) if tryout else None
        )
        budget = tryout and tryout.attachment.budget
        limit = describe_budget(budget) if budget else None
        return _reply(
            checked,
            isCurrent=found is not None,
            values=first_values(checked, found),
            html=_part("estimate", tryout=tryout, found=found, limit=limit)
            + _part("examples", tryout=tryout, found=found),
        )

    @router.post("/v1/builder/paths")
    async def list_paths(form: Form) -> Response:
        checked, tryout = await tryout_of(context, form.draft, form.examples)
        found = (
            await tryout.run(context, budgets, form.examples, evaluate=False) if tryout else None
        )
        payload = found.examples[0].payload if found and found.examples else {}
        return _reply(checked, paths=await asyncio.to_thread(paths_in, payload))

    @router.post("/v1/builder/preview")
    async def preview_draft(form: Form) -> Response:
        checked, tryout = await tryout_of(context, form.draft, form.examples)
        if tryout is None or not tryout.is_ready:
            return _reply(checked)
        found = await tryout.run(context, budgets, form.examples, evaluate=True)
        return _reply(checked, html=_part("examples", tryout=tryout, found=found))

    @router.post("/v1/builder/save")
    async def save_draft(form: Form) -> Response:
        draft = form.draft
        checked = await check_with_examples(context, draft, form.examples)
        if (catalog := checked.catalog) is None:
            return _reply(checked)
        try:
            opened = await save(context.editor, catalog, draft.opened)
        except InvalidCatalogError as error:
            checked.problems += located(error.problems)
            return _reply(checked)
        links = [{"project": x.project, "attachment": x.name} for x in catalog.attachments]
        links += [{"evaluator": each.name} for each in catalog.evaluators]
        address = page_url("builder", **next(iter(links), {}))
        return _reply(checked, opened=[each.model_dump(mode="json") for each in opened], at=address)

    return router


def _part(name: str, **context: object) -> str:
    return templates.get_template(f"builder/{name}.html").render(**context)


def _reply(checked: Checked, **more: Any) -> Response:
    def shown(found: list[Problem]) -> list[dict[str, Any]]:
        return [{"at": each.location, "message": each.message} for each in found]

    reply = {"problems": shown(checked.problems), "doubts": shown(checked.doubts)} | more
    return Response(to_json(reply), media_type="application/json")
