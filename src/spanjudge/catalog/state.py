"""What does the catalog say at one moment: as stored, or as it would be after an edit?"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from spanjudge.catalog.errors import UnknownEntryError
from spanjudge.catalog.models import Catalog
from spanjudge.store import Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import KINDS, CatalogEntry, Definition, EntryKey, Kind
from spanjudge.store.columns import utc

BUILT_IN = "builtin"

_NEVER = utc(0)


@dataclass
class CatalogState:
    entries: dict[EntryKey, CatalogEntry] = field(default_factory=dict)
    """The newest version of each, removed ones too."""
    prompt_versions: dict[tuple[str, int], Definition] = field(default_factory=dict)
    mark: str = ""

    @classmethod
    async def read(cls, tx: Transaction) -> "CatalogState":
        """Each statement sees the latest commit, so it starts over if an edit comes between."""
        revision = await stored.revision(tx)
        entries = {each.key: each for kind in KINDS for each in await stored.current(tx, kind)}
        prompts = await stored.all_versions(tx, "prompt")
        if revision != await stored.revision(tx):
            return await cls.read(tx)
        versions = {(x.key.name, x.version): x.definition for x in prompts if x.definition}
        return cls(entries, versions, await stored.mark(tx))

    def copy(self) -> "CatalogState":
        return CatalogState(dict(self.entries), dict(self.prompt_versions), self.mark)

    def definition(self, key: EntryKey) -> Definition | None:
        return self.entries[key].definition if key in self.entries else None

    def require(self, key: EntryKey) -> Definition:
        """Raises UnknownEntryError."""
        if (definition := self.definition(key)) is None:
            raise UnknownEntryError(key, self.names(key.kind, key.scope))
        return definition

    def version(self, key: EntryKey) -> int:
        return self.entries[key].version if key in self.entries else 0

    def current(self, key: EntryKey) -> int | None:
        """What an edit names to replace it: its version, or for a tag the one that it is on."""
        if (definition := self.definition(key)) is None:
            return None
        return int(definition["version"]) if key.kind == "tag" else self.version(key)

    def present(self, kind: Kind) -> Iterator[tuple[CatalogEntry, Definition]]:
        for key in sorted(self.entries):
            if key.kind == kind and (definition := self.entries[key].definition) is not None:
                yield self.entries[key], definition

    def names(self, kind: Kind, scope: str = "") -> list[str]:
        return [entry.key.name for entry, _ in self.present(kind) if entry.key.scope == scope]

    def tags_of(self, prompt: str) -> dict[str, int]:
        return {e.key.name: d["version"] for e, d in self.present("tag") if e.key.scope == prompt}

    def history_of(self, prompt: str) -> dict[int, Definition]:
        """By version, oldest first."""
        numbers, known = (
            range(1, self.version(EntryKey("prompt", "", prompt)) + 1),
            self.prompt_versions,
        )
        return {each: known[prompt, each] for each in numbers if (prompt, each) in known}

    def users_of(self, key: EntryKey) -> list[EntryKey]:
        """The evaluators of a prompt, or the attachments of an evaluator."""
        users = self.present("evaluator" if key.kind == "prompt" else "attachment")
        return [entry.key for entry, definition in users if definition.get(key.kind) == key.name]

    def is_built_in(self, key: EntryKey) -> bool:
        return key.kind == "evaluator" and (self.definition(key) or {}).get("kind") == BUILT_IN

    def add_version(self, key: EntryKey, definition: Definition | None) -> int:
        """In memory alone. Gives the new version's number."""
        before = self.entries.get(key) or CatalogEntry(key, 0, 0, None, None, 0, _NEVER, _NEVER)
        self.entries[key] = replace(before, version=before.version + 1, definition=definition)
        if key.kind == "prompt" and definition is not None:
            self.prompt_versions[key.name, before.version + 1] = definition
        return before.version + 1

    def as_catalog(self) -> Catalog:
        """Has each prompt's newest version, and before it any older one that has a tag."""
        prompts = []
        for entry, _ in self.present("prompt"):
            name, tags = entry.key.name, self.tags_of(entry.key.name)
            for version in sorted({entry.version, *tags.values()}):
                own_tags = [tag for tag in tags if tags[tag] == version]
                prompts.append(self.prompt_versions[name, version] | {"tags": own_tags})
        evaluators = [
            d for entry, d in self.present("evaluator") if not self.is_built_in(entry.key)
        ]
        attachments = [definition for _, definition in self.present("attachment")]
        alerts = [definition for _, definition in self.present("alert")]
        return Catalog.model_validate(
            {
                "prompts": prompts,
                "evaluators": evaluators,
                "attachments": attachments,
                "alerts": alerts,
            }
        )
