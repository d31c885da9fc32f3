"""Which targets does an attachment choose? That much can be known of its past versions too."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.config import Problem
from spanjudge.selection import Filter, FilterError, compile_filter
from spanjudge.store import Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import CatalogEntry, EntryKey
from spanjudge.store.engine.targets import TargetType


@dataclass(frozen=True, eq=False)
class Selector:
    version: int
    spec: AttachmentSpec
    filter: Filter | None

    @property
    def annotates(self) -> TargetType:
        return self.spec.annotate or self.spec.target

    @cached_property
    def reads(self) -> frozenset[str]:
        """The names of the annotations that its trigger and its filter look at."""
        names = self.filter.annotation_names if self.filter else frozenset()
        return names | {self.spec.trigger.annotation} if self.spec.trigger else names

    @cached_property
    def waits_for_trace(self) -> bool:
        """Whether its spans cannot be decided alone. The session id is often on the root only."""
        waits = self.needs_whole or self.reads or self.annotates == "session"
        return self.spec.target == "span" and bool(waits)

    @property
    def needs_whole(self) -> bool:
        """Whether a part of a trace or session could give a wrong verdict."""
        reads_others = self.spec.extraction or (self.filter and self.filter.needs_trace)
        return self.spec.target != "span" or bool(reads_others)

    def takes(self, target: TargetType) -> bool:
        return self.spec.enabled and self.spec.target == target


def filter_of(spec: AttachmentSpec) -> Filter | None:
    try:
        return compile_filter(spec.filter, spec.target) if spec.filter.strip() else None
    except FilterError as error:
        raise InvalidCatalogError(Problem(("filter",), str(error))) from None


class AttachmentHistory:
    """Every version of one attachment."""

    def __init__(self, versions: Sequence[CatalogEntry]) -> None:
        self._versions = sorted(versions, key=lambda each: each.version)
        self._compiled: dict[int, Selector] = {}

    @classmethod
    async def read(cls, tx: Transaction, project: str, name: str) -> "AttachmentHistory":
        return cls(await stored.history(tx, EntryKey("attachment", project, name)))

    def in_force(self, catalog_revision: int) -> Selector | None:
        """None before it was made, and while it was removed."""
        saved = [each for each in self._versions if each.catalog_revision <= catalog_revision]
        return self._selector(saved[-1]) if saved else None

    def since(self, catalog_revision: int) -> list[Selector]:
        """The version that was then in force, and all later ones."""
        later = (self._selector(x) for x in self._versions if x.catalog_revision > catalog_revision)
        return list(filter(None, (self.in_force(catalog_revision), *later)))

    def _selector(self, entry: CatalogEntry) -> Selector | None:
        if entry.definition and entry.version not in self._compiled:
            spec = AttachmentSpec(**entry.definition)
            self._compiled[entry.version] = Selector(entry.version, spec, filter_of(spec))
        return self._compiled.get(entry.version)
