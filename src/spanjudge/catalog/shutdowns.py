"""Warnings for catalog entries whose model has an announced shutdown."""

from collections.abc import Iterable, Iterator

from spanjudge.catalog.backends import Backends
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.models import DeclaredEntry
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem
from spanjudge.store.catalog import EntryKey


def shutdown_warnings(
    entries: Iterable[DeclaredEntry], state: CatalogState, backends: Backends
) -> Iterator[Problem]:
    """One for each prompt version, at the first of these valid entries that has or uses it."""
    seen: set[tuple[str, int]] = set()
    for each in entries:
        if not (used := _prompt_version(each.key, state)) or used in seen:
            continue
        seen.add(used)
        prompt = state.prompt_versions[used]
        if warning := backends.provider(prompt["provider"]).shutdown_warning(prompt["model"]):
            field = {"prompt": "model", "evaluator": "prompt"}.get(each.key.kind, "evaluator")
            advice = f"give the prompt '{used[0]}' a current model"
            yield Problem((*each.location, field), f"{warning}; {advice}")


def _prompt_version(key: EntryKey, state: CatalogState) -> tuple[str, int] | None:
    """The prompt's newest version, or the one that a judge or an attachment follows."""
    if key.kind == "prompt":
        return key.name, state.version(key)
    if key.kind == "attachment":
        key = EntryKey("evaluator", "", (state.definition(key) or {}).get("evaluator", ""))
    prompt = (state.definition(key) or {}).get("prompt") if key.kind == "evaluator" else None
    version = versions_of(key.name, state)[1] if prompt else None
    return (prompt, version) if prompt and version else None
