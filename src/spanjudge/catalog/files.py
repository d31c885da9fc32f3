"""A catalog as a YAML file."""

import os
from dataclasses import dataclass
from pathlib import Path

from spanjudge.catalog.models.catalog import Catalog
from spanjudge.config import YamlDocument, dump_yaml


@dataclass(frozen=True)
class CatalogFile:
    path: str
    """Absolute, with links kept: a mounted ConfigMap points somewhere new on each update."""
    catalog: Catalog
    document: YamlDocument


def read_catalog(path: Path) -> CatalogFile:
    """Validates the keys and values. What the entries refer to is checked when they are applied."""
    document = YamlDocument.read(path)
    return CatalogFile(os.path.normpath(path.absolute()), document.validate(Catalog), document)


def dump_catalog(catalog: Catalog) -> str:
    """The catalog as YAML, without the keys that have their default values."""
    return dump_yaml(catalog.model_dump(mode="json", exclude_defaults=True) or {"attachments": []})
