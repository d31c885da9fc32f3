"""Compiles an evaluator that is bound to a dataset, for the catalog's checks and experiments."""

from spanjudge.catalog.attachments import compile_mapping
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import ResolvedEvaluator, resolve_evaluator
from spanjudge.catalog.models import BindingSpec
from spanjudge.catalog.state import CatalogState
from spanjudge.config import did_you_mean
from spanjudge.evals import InputMapping, MappingError
from spanjudge.store.catalog import EntryKey


def compile_binding(
    binding: BindingSpec, state: CatalogState, backends: Backends
) -> tuple[ResolvedEvaluator, InputMapping]:
    """Raises InvalidCatalogError, with a location within the binding."""
    name = binding.evaluator
    definition = state.definition(EntryKey("evaluator", "", name))
    if binding.prompt_version and definition:
        if "prompt" not in definition:
            cause = f"'{name}' is no judge, so it has no prompt version"
            raise InvalidCatalogError.of(cause, "prompt_version")
        if cause := missing_prompt_version(binding, state):
            raise InvalidCatalogError.of(cause, "prompt_version")
        state = state.with_prompt_version(name, binding.prompt_version)
    resolved = resolve_evaluator(name, binding.output, state, backends)
    if binding.mask and resolved.is_blinded_by_masks:
        raise InvalidCatalogError.of("a mask would hide what pii looks for; remove it", "mask")
    criteria = resolved.evaluator.criteria
    if binding.criterion and binding.criterion not in criteria:
        hint = did_you_mean(binding.criterion, criteria) if criteria else "it has none"
        cause = f"'{name}' has no criterion '{binding.criterion}'; {hint}"
        raise InvalidCatalogError.of(cause, "criterion")
    try:
        return resolved, compile_mapping(resolved, binding.input_mapping)
    except MappingError as error:
        raise InvalidCatalogError.of(str(error), "input_mapping", *error.location) from None


def missing_prompt_version(binding: BindingSpec, state: CatalogState) -> str:
    """Says so if the binding names a version that its judge's prompt lacks."""
    prompt = (state.definition(EntryKey("evaluator", "", binding.evaluator)) or {}).get("prompt")
    version = binding.prompt_version
    is_missing = prompt and version and version not in state.history_of(prompt)
    return f"the prompt '{prompt}' has no version {version}" if is_missing else ""
