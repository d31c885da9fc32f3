"""Reads datasets together with their bound evaluators and their experiments."""

from spanjudge.features.experiments.bindings import (
    bindable_evaluators,
    bindings_by_dataset,
    list_bindings,
)
from spanjudge.features.experiments.results import read_dataset_overview, read_summary_and_results

__all__ = [
    "bindable_evaluators",
    "bindings_by_dataset",
    "list_bindings",
    "read_dataset_overview",
    "read_summary_and_results",
]
