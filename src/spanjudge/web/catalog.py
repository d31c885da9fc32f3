"""The pages of evaluators and prompts."""

from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from spanjudge.api.entries import find_versions
from spanjudge.catalog import CatalogState
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.shadows import TAG_PREFIX
from spanjudge.runtime.context import Context
from spanjudge.store.catalog import Definition, EntryKey, Kind
from spanjudge.store.features import datasets
from spanjudge.web.rendering import render
from spanjudge.web.versions import versions_page


class EvaluatorView(NamedTuple):
    name: str
    version: int
    definition: Definition
    prompt_version: int | None
    """The one that it follows just now."""
    prompt: Definition | None
    used_by: list[EntryKey]


class PromptView(NamedTuple):
    name: str
    version: int
    definition: Definition
    tags: dict[str, int]
    used_by: list[EvaluatorView]


def catalog_pages(context: Context) -> APIRouter:
    router = APIRouter()

    async def history(kind: Kind, name: str, version: int | None) -> dict[str, Any]:
        async with context.database.read() as tx:
            entries = await find_versions(tx, EntryKey(kind, "", name))
        return {"name": name, "versions": versions_page(entries, version)}

    async def bound() -> dict[str, list[str]]:
        async with context.database.read() as tx:
            return await datasets.by_evaluator(tx)

    @router.get("/evaluators")
    async def evaluators(request: Request) -> Response:
        state = await context.editor.state()
        found = [_evaluator(state, name) for name in state.names("evaluator")]
        return render(request, "catalog/evaluators.html", evaluators=found, datasets=await bound())

    @router.get("/evaluators/{name:text}")
    async def evaluator(request: Request, name: str, version: int | None = None) -> Response:
        shown, state = await history("evaluator", name, version), await context.editor.state()
        current = _evaluator(state, name) if name in state.names("evaluator") else None
        return render(
            request, "catalog/evaluator.html", evaluator=current, datasets=await bound(), **shown
        )

    @router.get("/prompts")
    async def prompts(request: Request) -> Response:
        state = await context.editor.state()
        found = [_prompt(state, name) for name in state.names("prompt")]
        return render(request, "catalog/prompts.html", prompts=found)

    @router.get("/prompts/{name:text}")
    async def prompt(request: Request, name: str, version: int | None = None) -> Response:
        shown, state = await history("prompt", name, version), await context.editor.state()
        current = _prompt(state, name) if name in state.names("prompt") else None
        numbers = sorted((n for own, n in state.prompt_versions if own == name), reverse=True)
        return render(
            request,
            "catalog/prompt.html",
            prompt=current,
            numbers=numbers,
            shadow_tag=TAG_PREFIX,
            **shown,
        )

    return router


def _evaluator(state: CatalogState, name: str) -> EvaluatorView:
    key = EntryKey("evaluator", "", name)
    definition, (version, followed) = state.definition(key) or {}, versions_of(name, state)
    prompt = state.prompt_versions[definition["prompt"], followed] if followed else None
    return EvaluatorView(name, version, definition, followed, prompt, state.users_of(key))


def _prompt(state: CatalogState, name: str) -> PromptView:
    key = EntryKey("prompt", "", name)
    users = [_evaluator(state, each.name) for each in state.users_of(key)]
    return PromptView(
        name, state.version(key), state.definition(key) or {}, state.tags_of(name), users
    )
