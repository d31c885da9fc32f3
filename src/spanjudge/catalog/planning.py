"""What would a catalog change? Worked out in memory, for the editor to check and save."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from spanjudge.catalog.models import SPECS, DeclaredEntry
from spanjudge.catalog.state import CatalogState
from spanjudge.store.catalog import KINDS, Definition, EntryKey, Kind


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REMOVE = "remove"
    UNCHANGED = "unchanged"
    CONFLICT = "conflict"
    """The file and the database were both edited, and the database's version was kept."""


@dataclass(frozen=True)
class Change:
    kind: Kind
    scope: str
    """An attachment's project, or a tag's prompt."""
    name: str
    action: Action
    version: int
    """The entry's version once the change is made."""
    differences: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The old and the new value of each key that differs."""

    @property
    def key(self) -> EntryKey:
        return EntryKey(self.kind, self.scope, self.name)


class EditPlan:
    def __init__(
        self,
        before: CatalogState,
        applied: Mapping[EntryKey, Definition] | None = None,
        datasets: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """With `applied`, which is what a file said last time, only its own edits are taken."""
        self.datasets = datasets or {}
        """By evaluator, the datasets that it is bound to."""
        self.before = before
        self.after = before.copy()
        self._applied = applied
        self.changes: list[Change] = []
        self.writes: list[tuple[Change, Definition | None]] = []
        self.said: dict[EntryKey, Definition] = {}
        """What to remember of the file: all of it but the conflicts."""

    def take(self, entries: Sequence[DeclaredEntry]) -> None:
        newest = {each.key: each for each in entries}
        judges = (each.definition for each in entries if each.key.kind == "evaluator")
        followed_at_newest = {each.get("prompt") for each in judges if not each.get("tag")}
        for each in entries:
            version = self._tagged_version_of(each)
            if each is not newest[each.key]:
                version = version or self._version_of(each)
            elif version and each.key.name not in followed_at_newest:
                # A candidate that was saved since is no reason to add this text again.
                self.said[each.key] = each.definition
                self.changes.append(Change(*each.key, Action.UNCHANGED, version))
            else:
                version = None
            if version is None:
                self.set(each.key, each.definition)
                version = self._version_of(each)
            for tag in each.tags if version else ():
                self.set(EntryKey("tag", each.key.name, tag), {"version": version})

    def set(self, key: EntryKey, definition: Definition) -> None:
        current, version = self.after.definition(key), self.after.version(key)
        differences = differences_of(key.kind, current, definition) if current else {}
        action = Action.UPDATE if differences else Action.UNCHANGED if current else Action.CREATE
        if action is not Action.UNCHANGED:
            action = self._unless_edited_elsewhere(key, definition) or action
        if action is not Action.CONFLICT:
            self.said[key] = definition
        if action in (Action.CREATE, Action.UPDATE):
            self._write(key, action, definition, differences)
        else:
            shown = differences if action is Action.CONFLICT else {}
            self.changes.append(Change(*key, action, version, shown))

    def derive(self, key: EntryKey, definition: Definition) -> None:
        """For an entry that follows from others, whatever a file says of it."""
        current = self.after.definition(key)
        differences = differences_of(key.kind, current, definition) if current else {}
        if differences or not current:
            self._write(key, Action.UPDATE if current else Action.CREATE, definition, differences)

    def remove(self, keys: Iterable[EntryKey]) -> None:
        """A prompt takes its tags with it."""
        for key in keys:
            if key.kind == "prompt":
                self.remove(EntryKey("tag", key.name, tag) for tag in self.after.tags_of(key.name))
            if self.after.definition(key) is not None and not self.after.is_built_in(key):
                self._write(key, Action.REMOVE, None, {})

    def prune(self) -> None:
        """Tags stay while their prompt does, since they are moved outside the file too."""
        named = {change.key for change in self.changes}
        present = [e.key for kind in KINDS if kind != "tag" for e, _ in self.after.present(kind)]
        self.remove(key for key in present if key not in named)

    def _write(
        self,
        key: EntryKey,
        action: Action,
        definition: Definition | None,
        differences: dict[str, Any],
    ) -> None:
        change = Change(*key, action, self.after.add_version(key, definition), differences)
        self.changes.append(change)
        self.writes.append((change, definition))

    def _tagged_version_of(self, said: DeclaredEntry) -> int | None:
        """The version that one of its tags is on, if that says the same and the plan adds none."""
        if not said.tags or self.after.version(said.key) != self.before.version(said.key):
            return None
        name = said.key.name
        for version in filter(
            None, (self.after.current(EntryKey("tag", name, x)) for x in said.tags)
        ):
            stored = self.after.prompt_versions[name, version]
            if not differences_of("prompt", stored, said.definition):
                return version
        return None

    def _version_of(self, said: DeclaredEntry) -> int | None:
        """The newest version of a prompt that says the same."""
        same = (
            version
            for (name, version), definition in self.after.prompt_versions.items()
            if EntryKey("prompt", "", name) == said.key
            and not differences_of("prompt", definition, said.definition)
        )
        return max(same, default=None) if self.after.definition(said.key) else None

    def _unless_edited_elsewhere(self, key: EntryKey, definition: Definition) -> Action | None:
        existing = self.before.entries.get(key)
        if self._applied is None or existing is None or existing is not self.after.entries[key]:
            return None
        last = self._applied.get(key)
        if last is None:
            return Action.CONFLICT if existing.file is None else None
        if not differences_of(key.kind, last, definition):
            return Action.UNCHANGED
        is_as_applied = existing.definition and not differences_of(
            key.kind, last, existing.definition
        )
        return None if is_as_applied else Action.CONFLICT


def differences_of(kind: Kind, old: Definition, new: Definition) -> dict[str, tuple[Any, Any]]:
    old, new = _complete(kind, old), _complete(kind, new)
    pairs = {key: (old.get(key), new.get(key)) for key in old | new}
    return {key: pair for key, pair in pairs.items() if not _same(*pair, key == "input_mapping")}


def _complete(kind: Kind, definition: Definition) -> Definition:
    """Through the model, so that a key added since the definition was stored has its default."""
    return SPECS[kind](definition).model_dump(mode="json") if kind in SPECS else definition


def _same(old: Any, new: Any, is_literal: bool) -> bool:
    """As `==`, except that true is not 1. In a literal, which may be read as text, nor is 1.0."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(
            _same(old[key], new[key], is_literal) for key in old
        )
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(
            _same(x, y, is_literal) for x, y in zip(old, new, strict=True)
        )
    if is_literal and type(old) is not type(new):
        return False
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)
