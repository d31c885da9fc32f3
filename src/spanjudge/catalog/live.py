"""Keeps each process's compiled attachments current.

Each transaction of the engine reads the catalog's revision, and the catalog too if that has risen.
So an edit applies to everything that is stored after it, in every process, with no timer.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from spanjudge.access import current_caller
from spanjudge.catalog.attachments import Attachment, compile_attachment
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.errors import InvalidCatalogError, UnknownEntryError
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.examples import stored_examples
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.catalog.state import CatalogState
from spanjudge.store import Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import CatalogEntry, EntryKey
from spanjudge.store.engine import destinations
from spanjudge.store.engine.targets import TargetType

logger = logging.getLogger(__name__)

_EXAMPLES_CHECK_SECONDS = 5


@dataclass(eq=False)
class AttachmentGroup:
    """The attachments of one project on one kind of target."""

    attachments: list[Attachment] = field(default_factory=list)
    enabled_ids: list[int] = field(default_factory=list)
    highest_rates: dict[str, float] = field(default_factory=dict)
    """The highest enabled rate of each cohort, so that a target in no sample costs little."""

    def add(self, attachment: Attachment) -> None:
        spec, rates = attachment.spec, self.highest_rates
        self.attachments.append(attachment)
        if spec.enabled:
            self.enabled_ids.append(attachment.id)
            rates[spec.cohort] = max(rates.get(spec.cohort, 0), spec.sampling_rate)


_NO_ATTACHMENTS = AttachmentGroup()


@dataclass
class CatalogSnapshot:
    """The attachments at one revision of the catalog, disabled ones too."""

    revision: int = -1
    state: CatalogState = field(default_factory=CatalogState)
    by_id: dict[int, Attachment] = field(default_factory=dict)
    sink_ids: Sequence[int] = ()
    """Kept here because adding a sink raises the revision too, so they cost no query."""
    annotation_readers: dict[tuple[str, TargetType, str], list[int]] = field(default_factory=dict)
    """The ids of the attachments that read an annotation, by its project, level and name."""
    _by_target: dict[tuple[str, TargetType], AttachmentGroup] = field(default_factory=dict)

    def add(self, attachment: Attachment) -> None:
        self.by_id[attachment.id] = attachment
        spec = attachment.spec
        self._by_target.setdefault((spec.project, spec.target), AttachmentGroup()).add(attachment)
        for name in attachment.annotations_read if spec.enabled else ():
            self.annotation_readers.setdefault((spec.project, spec.target, name), []).append(
                attachment.id
            )

    def as_seen_in(self, project: str) -> "CatalogSnapshot":
        """For the caller's request about one project. Its attachments are not filtered."""
        return replace(self, state=self.state.visible_to(current_caller()).for_project(project))

    def attached_to(self, project: str, target: TargetType) -> AttachmentGroup:
        return self._by_target.get((project, target), _NO_ATTACHMENTS)

    def active(self, attachment_id: int, target: TargetType) -> Attachment | None:
        """None if it was removed, disabled or turned to another kind of target."""
        attachment = self.by_id.get(attachment_id)
        return attachment if attachment and attachment.is_enabled_for(target) else None

    def named(self, project: str, name: str) -> Attachment:
        """Raises UnknownEntryError."""
        entry = self.state.entries.get(key := EntryKey("attachment", project, name))
        if entry is None or entry.id not in self.by_id:
            raise UnknownEntryError(key, self.state.names("attachment", project))
        return self.by_id[entry.id]

    def writer_of(self, project: str, annotation: str) -> Attachment | None:
        """The attachment that writes annotations of this name, as a criterion or as its own."""
        return next((x for x in self.of_project(project) if annotation in x.outputs), None)

    def of_project(self, project: str) -> list[Attachment]:
        return [each for each in self.by_id.values() if each.spec.project == project]


class LiveCatalog:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self.latest = CatalogSnapshot()
        """The snapshot that this process last read, which may be out of date."""
        self._examples_checked_at = 0.0

    async def current(self, tx: Transaction) -> CatalogSnapshot:
        revision = await stored.revision(tx)
        if revision == self.latest.revision and not await self._examples_changed(tx):
            return self.latest
        state = await CatalogState.read(tx)
        snapshot = CatalogSnapshot(revision, state, sink_ids=await destinations.sink_ids(tx))
        last = self.latest.state  # These two decide what an aligned judge is shown.
        keeps_judges = state.examples == last.examples and state.datasets == last.datasets
        for entry, definition in state.present("attachment"):
            try:
                snapshot.add(
                    self._compile(entry, AttachmentSpec(**definition), state, keeps_judges)
                )
            except (ValidationError, InvalidCatalogError) as error:
                # A newer release saved it. Intake and the other attachments go on.
                logger.error("this process cannot run %s: %s", entry.key, error)
        self.latest = snapshot
        return snapshot

    async def _examples_changed(self, tx: Transaction) -> bool:
        """An aligned prompt's example can be removed, or expire, without an edit of the catalog."""
        state = self.latest.state
        if not state.examples or tx.now < self._examples_checked_at + _EXAMPLES_CHECK_SECONDS:
            return False
        rows = await stored_examples(tx, state.prompt_versions.values())
        if rows != {key: each.row_id for key, each in state.examples.items()}:
            return True
        self._examples_checked_at = tx.now
        return False

    def _compile(
        self, entry: CatalogEntry, spec: AttachmentSpec, state: CatalogState, keeps_judges: bool
    ) -> Attachment:
        compiled = self.latest.by_id.get(entry.id)
        versions = versions_of(spec.evaluator, state)
        if compiled and compiled.judge and not keeps_judges:
            compiled = None
        if compiled and (compiled.version, compiled.resolved.versions) == (entry.version, versions):
            return compiled
        return compile_attachment(spec, state, self._backends)
