"""A catalog as a YAML file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spanjudge.catalog.editing import Applied, Editor
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.models import Catalog
from spanjudge.config import YamlDocument, dump_yaml


@dataclass(frozen=True)
class CatalogFile:
    path: str
    """Absolute, with links kept: a mounted ConfigMap points somewhere new on each update."""
    catalog: Catalog
    document: YamlDocument

    async def apply(self, editor: Editor, **options: Any) -> Applied:
        """Raises ConfigError, with the file, line and cause of each problem."""
        try:
            return await editor.apply(self.catalog, file=self.path, **options)
        except InvalidCatalogError as error:
            raise self.document.error_for(error.problems) from None


def read_catalog(path: Path) -> CatalogFile:
    """Checks the form alone. What the entries refer to is checked when they are applied."""
    document = YamlDocument.read(path)
    return CatalogFile(os.path.normpath(path.absolute()), document.validate(Catalog), document)


def dump_catalog(catalog: Catalog) -> str:
    """Leaves out what is at its default."""
    return dump_yaml(catalog.model_dump(mode="json", exclude_defaults=True) or {"attachments": []})
