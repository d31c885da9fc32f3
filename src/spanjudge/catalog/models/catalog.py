"""A whole catalog: its model, the entries that it declares, and its YAML file."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from spanjudge.catalog.models.alert import AlertSpec
from spanjudge.catalog.models.attachment import AttachmentSpec
from spanjudge.catalog.models.dataset import DatasetSpec
from spanjudge.catalog.models.evaluator import (
    EvaluatorSpec,
    PromptSpec,
    TemplateSpec,
    evaluator_spec,
)
from spanjudge.config import StrictModel, YamlDocument, dump_yaml
from spanjudge.config.validation import Location
from spanjudge.store.catalog import Definition, EntryKey, Kind

SPECS: Mapping[Kind, Callable[[Any], BaseModel]] = {
    "prompt": PromptSpec.model_validate,
    "evaluator": evaluator_spec,
    "attachment": AttachmentSpec.model_validate,
    "alert": AlertSpec.model_validate,
    "dataset": DatasetSpec.model_validate,
}


class DeclaredEntry(NamedTuple):
    """One entry of a catalog, with its location in that catalog."""

    key: EntryKey
    definition: Definition
    location: Location
    tags: tuple[str, ...] = ()


class Catalog(StrictModel):
    prompts: list[PromptSpec] = []
    """The messages and models of judges. Repeat a name for several versions."""
    evaluators: list[EvaluatorSpec] = []
    """Judges and code. Built-ins need no entry."""
    attachments: list[AttachmentSpec] = []
    """Which evaluator judges which traffic."""
    alerts: list[AlertSpec] = []
    """What to be told about."""
    datasets: list[DatasetSpec] = []
    """Which evaluators score each dataset.

    Without this key, pruning leaves the evaluators of all datasets as they are.
    """

    def entries(self) -> Iterator[DeclaredEntry]:
        for index, prompt in enumerate(self.prompts):
            yield _prompt(prompt, ("prompts", index))
        for index, evaluator in enumerate(self.evaluators):
            place = ("evaluators", index)
            if isinstance(evaluator, TemplateSpec):
                prompt, evaluator = evaluator.expanded()
                yield _prompt(prompt, place)
            yield DeclaredEntry(EntryKey("evaluator", "", evaluator.name), _dump(evaluator), place)
        for index, each in enumerate(self.attachments):
            key = EntryKey("attachment", each.project, each.name)
            yield DeclaredEntry(key, _dump(each), ("attachments", index))
        for index, alert in enumerate(self.alerts):
            key = EntryKey("alert", alert.project, alert.name)
            yield DeclaredEntry(key, _dump(alert), ("alerts", index))
        for index, dataset in enumerate(self.datasets):
            key = EntryKey("dataset", "", dataset.name)
            yield DeclaredEntry(key, _dump(dataset), ("datasets", index))


def with_defaults(kind: Kind, definition: Definition) -> Definition:
    """Gives its default to each key that was added to the model after the definition was stored."""
    return _dump(SPECS[kind](definition)) if kind in SPECS else definition


def _prompt(spec: PromptSpec, location: Location) -> DeclaredEntry:
    key = EntryKey("prompt", "", spec.name)
    return DeclaredEntry(key, spec.definition(), location, tuple(spec.tags))


def _dump(spec: BaseModel) -> Definition:
    return spec.model_dump(mode="json")


@dataclass(frozen=True)
class CatalogFile:
    path: str
    """Absolute, with links kept: a mounted ConfigMap points somewhere new on each update."""
    catalog: Catalog
    document: YamlDocument


def is_in_alert_where(location: Location) -> bool:
    """There a number stays as it was typed, as the version 1.10 must."""
    return location[:3:2] == ("alerts", "where")


def read_catalog(path: Path) -> CatalogFile:
    """Validates the keys and values. What the entries refer to is checked when they are applied."""
    document = YamlDocument.read(path, is_text=is_in_alert_where)
    return CatalogFile(os.path.normpath(path.absolute()), document.validate(Catalog), document)


def dump_catalog(catalog: Catalog) -> str:
    """The catalog as YAML, without the keys that have their default values."""
    return dump_yaml(catalog.model_dump(mode="json", exclude_defaults=True) or {"attachments": []})
