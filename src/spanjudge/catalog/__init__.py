"""Prompts, evaluators and attachments as versioned data: read, checked, saved and kept current."""

from spanjudge.catalog.attachments import (
    Attachment,
    AttachmentHistory,
    TargetSelector,
    compile_attachment,
)
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.editing import Editor, EditResult, sync_built_ins
from spanjudge.catalog.errors import InvalidCatalogError, UnknownEntryError
from spanjudge.catalog.live import AttachmentGroup, CatalogSnapshot, LiveCatalog
from spanjudge.catalog.models import AttachmentSpec, BudgetSpec, Catalog
from spanjudge.catalog.models.catalog import CatalogFile, dump_catalog, read_catalog
from spanjudge.catalog.planning import Action, Change
from spanjudge.catalog.state import CatalogState

__all__ = [
    "Action",
    "Attachment",
    "AttachmentGroup",
    "AttachmentHistory",
    "AttachmentSpec",
    "Backends",
    "BudgetSpec",
    "Catalog",
    "CatalogFile",
    "CatalogSnapshot",
    "CatalogState",
    "Change",
    "EditResult",
    "Editor",
    "InvalidCatalogError",
    "LiveCatalog",
    "TargetSelector",
    "UnknownEntryError",
    "compile_attachment",
    "dump_catalog",
    "read_catalog",
    "sync_built_ins",
]
