"""Reads datasets together with their bound evaluators and their experiments."""

from contextlib import suppress
from typing import NamedTuple

from spanjudge.catalog import Backends, CatalogState, InvalidCatalogError
from spanjudge.catalog.evaluators import resolve_evaluator
from spanjudge.catalog.shadows import SHADOW_TAG_PREFIX
from spanjudge.evals import Parameter
from spanjudge.features.datasets.storage import dataset_named
from spanjudge.features.experiments import results
from spanjudge.features.experiments.bindings import bindings_of
from spanjudge.features.experiments.specs import BindingSpec
from spanjudge.runtime.context import Context
from spanjudge.store import Database
from spanjudge.store.catalog import EntryKey
from spanjudge.store.features import datasets
from spanjudge.store.features.datasets import Dataset, Example


class DatasetOverview(NamedTuple):
    dataset: Dataset
    examples: list[Example]
    bindings: list[BindingSpec]
    experiments: list[results.ExperimentSummary]
    state: CatalogState


async def read_dataset_overview(
    context: Context, name: str, after_id: int, limit: int
) -> DatasetOverview:
    async with context.database.read() as tx:
        dataset = await dataset_named(tx, name)
        return DatasetOverview(
            dataset,
            await datasets.examples_of(tx, dataset.id, after_id, limit),
            await bindings_of(tx, dataset.id),
            await results.summaries_of(tx, name),
            (await context.catalog.current(tx)).state,
        )


async def list_bindings(database: Database, dataset: str) -> list[BindingSpec]:
    async with database.read() as tx:
        return await bindings_of(tx, (await dataset_named(tx, dataset)).id)


async def bindings_by_dataset(database: Database) -> dict[Dataset, list[BindingSpec]]:
    async with database.read() as tx:
        return {each: await bindings_of(tx, each.id) for each in await datasets.find(tx)}


async def read_summary_and_results(
    database: Database, experiment_id: int, after_id: int, limit: int
) -> tuple[results.ExperimentSummary, list[results.ExampleResults]]:
    async with database.read() as tx:
        experiment = await results.require_experiment(tx, experiment_id)
        summary = await results.summary_of(tx, experiment)
        return summary, await results.results_of(tx, experiment, after_id, limit)


def bindable_evaluators(state: CatalogState, backends: Backends) -> dict[str, list[Parameter]]:
    """Returns the parameters of each evaluator that can run, except the copies for shadows."""
    found = {}
    for name in state.names("evaluator"):
        if (state.require(EntryKey("evaluator", "", name)).get("tag") or "").startswith(
            SHADOW_TAG_PREFIX
        ):
            continue
        with suppress(InvalidCatalogError):  # Such as a judge whose provider is gone.
            evaluator = resolve_evaluator(name, None, state, backends).evaluator
            found[name] = list(evaluator.parameters.values())
    return found
