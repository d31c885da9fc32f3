"""The catalog at one moment, as stored or as an edit would leave it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from spanjudge.access import Caller, Permission
from spanjudge.catalog.errors import UnknownEntryError
from spanjudge.catalog.examples import ExampleKey, ShownExample, read_examples
from spanjudge.catalog.models import Catalog
from spanjudge.catalog.models.fields import SHARED
from spanjudge.config.validation import Location
from spanjudge.store import Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import (
    KINDS,
    OWNED_KINDS,
    CatalogEntry,
    Definition,
    EntryKey,
    Kind,
    with_owner,
)
from spanjudge.store.columns import utc
from spanjudge.store.engine.projects import is_within
from spanjudge.store.features.datasets import DatasetOwnership, owners

BUILT_IN = "builtin"

_NEVER = utc(0)


def is_usable_in(project: str | None, owner: str | None) -> bool:
    """Whether an entry of `project` may use what `owner` has. None stands for what is shared."""
    return owner is None or is_within([owner], project)


@dataclass
class CatalogState:
    entries: dict[EntryKey, CatalogEntry] = field(default_factory=dict)
    """The newest version of each entry, including removed entries."""
    prompt_versions: dict[tuple[str, int], Definition] = field(default_factory=dict)
    mark: str = ""
    """A random id of this database, so that no user can pass their text off as a judge's call."""
    examples: dict[ExampleKey, ShownExample] = field(default_factory=dict)
    """Those that aligned prompts refer to, and that are still stored."""
    judge_versions: dict[tuple[str, int], Definition] = field(default_factory=dict)
    """The stored versions of LLM judges."""
    datasets: dict[str, DatasetOwnership] = field(default_factory=dict)
    """Each dataset, with or without an entry. These change without an edit of the catalog."""
    hidden: frozenset[EntryKey] = frozenset()
    """In a caller's view, the entries that were left out. Their names are still taken."""
    used_by_hidden: frozenset[EntryKey] = frozenset()
    """In a caller's view, the entries that those use."""

    @classmethod
    async def read(cls, tx: Transaction) -> "CatalogState":
        """Starts over if an edit commits meanwhile, since each statement sees the latest commit."""
        revision = await stored.revision(tx)
        entries = {each.key: each for kind in KINDS for each in await stored.current(tx, kind)}
        prompts = await stored.all_versions(tx, "prompt")
        evaluators = await stored.all_versions(tx, "evaluator")
        datasets = await owners(tx)
        if revision != await stored.revision(tx):
            return await cls.read(tx)
        for name, ownership in datasets.items():
            if (entry := entries.get(EntryKey("dataset", "", name))) and entry.definition:
                owned = with_owner(entry.definition, ownership.project)
                entries[entry.key] = replace(entry, definition=owned)
        versions = {(x.key.name, x.version): x.definition for x in prompts if x.definition}
        state = cls(entries, versions, await stored.mark(tx), datasets=datasets)
        state.judge_versions = {
            (x.key.name, x.version): x.definition
            for x in evaluators
            if x.definition and x.definition["kind"] == "llm"
        }
        attachments = (definition for _, definition in state.present("attachment"))
        state.examples = await read_examples(tx, versions.values(), attachments, datasets)
        return state

    def copy(self) -> "CatalogState":
        return replace(
            self,
            entries=dict(self.entries),
            prompt_versions=dict(self.prompt_versions),
            datasets=dict(self.datasets),
        )

    def visible_to(self, caller: Caller) -> "CatalogState":
        """The catalog as if the projects that the caller does not see had never existed."""
        if caller.may(Permission.READ, None):
            return self
        sees = caller.may_read
        view = self._limited_to(sees)
        view.datasets = {
            name: each for name, each in self.datasets.items() if all(map(sees, each.projects))
        }
        view.hidden = self.hidden.union(
            (EntryKey("dataset", "", name) for name in self.datasets.keys() - view.datasets.keys()),
            (key for key in self.entries if self.exists(key) and not sees(self.owner(key))),
        )
        # A removed entry stays, with nothing in it, since its name's versions go on from there.
        view.entries = {
            key: each
            for key, each in self.entries.items()
            if each.definition is None or key not in view.hidden
        }
        view.prompt_versions = {
            (name, version): each
            for (name, version), each in view.prompt_versions.items()
            if sees(each.get("project"))
            and sees(self.entries[EntryKey("prompt", "", name)].project)
        }
        for entry, definition in list(view.present("prompt")):
            shown = self.without_foreign_alignments(definition, sees)
            view.entries[entry.key] = replace(entry, definition=shown)
        used = {used for user, _, used in self.uses() if user in view.hidden}
        view.used_by_hidden = self.used_by_hidden | used
        return view

    def for_project(self, project: str | None) -> "CatalogState":
        """What a judge may be shown in that project: nothing learned from another's labels."""
        return self._limited_to(lambda owner: is_usable_in(project, owner))

    def for_evaluator(self, name: str, project: str) -> "CatalogState":
        """As `for_project`, but with no copy unless this evaluator's prompt was ever aligned."""
        prompt = (self.definition(EntryKey("evaluator", "", name)) or {}).get("prompt", "")
        is_aligned = any("alignments" in each for each in self.history_of(prompt).values())
        return self.for_project(project) if is_aligned else self

    def _limited_to(self, sees: Callable[[str | None], bool]) -> "CatalogState":
        return replace(
            self,
            prompt_versions={
                key: self.without_foreign_alignments(each, sees)
                for key, each in self.prompt_versions.items()
            },
            examples={key: x for key, x in self.examples.items() if all(map(sees, x.projects))},
        )

    def without_foreign_alignments(
        self, prompt: Definition, sees: Callable[[str | None], bool]
    ) -> Definition:
        if not prompt.get("alignments"):
            return prompt
        others = {key: value for key, value in prompt.items() if key != "alignments"}
        kept = [each for each in prompt["alignments"] if all(map(sees, self.sources_of(each)))]
        return prompt | {"alignments": kept} if kept else others

    def sources_of(self, alignment: Definition) -> frozenset[str]:
        """The project that the alignment names, or else those of its dataset."""
        if project := alignment.get("project"):
            return frozenset([project]) - {SHARED}
        dataset = self.datasets.get(alignment["dataset"])
        return dataset.projects if dataset else frozenset()

    def exists(self, key: EntryKey) -> bool:
        """A dataset exists, and has an owner, whether or not it has an entry."""
        is_dataset = key.kind == "dataset" and key.name in self.datasets
        return is_dataset or self.definition(key) is not None

    def definition(self, key: EntryKey) -> Definition | None:
        return self.entries[key].definition if key in self.entries else None

    def require(self, key: EntryKey) -> Definition:
        """Raises UnknownEntryError."""
        if (definition := self.definition(key)) is None:
            raise UnknownEntryError(key, self.names(key.kind, key.scope))
        return definition

    def owner(self, key: EntryKey) -> str | None:
        """The project that the entry belongs to, or None if it is shared or does not exist."""
        if key.kind in ("attachment", "alert"):
            return key.scope
        if key.kind == "dataset" and key.name in self.datasets:
            return self.datasets[key.name].project
        if key.kind == "tag":
            key = EntryKey("prompt", "", key.scope)
        return (self.definition(key) or {}).get("project")

    def version(self, key: EntryKey) -> int:
        return self.entries[key].version if key in self.entries else 0

    def current(self, key: EntryKey) -> int | None:
        """The version that an edit's precondition names. For a tag, the version that it is on."""
        if (definition := self.definition(key)) is None:
            return None
        return int(definition["version"]) if key.kind == "tag" else self.version(key)

    def present(self, kind: Kind) -> Iterator[tuple[CatalogEntry, Definition]]:
        """The entries of this kind that have not been removed, in order of key."""
        for key in sorted(self.entries):
            if key.kind == kind and (definition := self.entries[key].definition) is not None:
                yield self.entries[key], definition

    def names(self, kind: Kind, scope: str = "") -> list[str]:
        return [entry.key.name for entry, _ in self.present(kind) if entry.key.scope == scope]

    def tags_of(self, prompt: str) -> dict[str, int]:
        return {e.key.name: d["version"] for e, d in self.present("tag") if e.key.scope == prompt}

    def history_of(self, prompt: str) -> dict[int, Definition]:
        """The prompt's versions, oldest first, except another project's from before it."""
        if (entry := self.entries.get(EntryKey("prompt", "", prompt))) is None:
            return {}
        found = ((n, self.prompt_versions.get((prompt, n))) for n in range(1, entry.version + 1))
        return {
            n: each for n, each in found if each and each.get("project") in (None, entry.project)
        }

    def evaluator_of(self, attachment: EntryKey) -> Definition:
        """The definition of an attachment's evaluator. Empty if either does not exist."""
        name = (self.definition(attachment) or {}).get("evaluator", "")
        return self.definition(EntryKey("evaluator", "", name)) or {}

    def users_of(self, key: EntryKey) -> list[EntryKey]:
        """The evaluators of a prompt, or the attachments of an evaluator."""
        users = self.present("evaluator" if key.kind == "prompt" else "attachment")
        return [entry.key for entry, definition in users if definition.get(key.kind) == key.name]

    def uses(self) -> Iterator[tuple[EntryKey, Location, EntryKey]]:
        """Each entry that names another, where it does so, and the entry that it names."""
        for entry, judge in self.present("evaluator"):
            if prompt := judge.get("prompt"):
                yield entry.key, ("prompt",), EntryKey("prompt", "", prompt)
                if judge.get("tag"):
                    yield entry.key, ("tag",), EntryKey("tag", prompt, judge["tag"])
        for entry, attachment in self.present("attachment"):
            yield entry.key, ("evaluator",), EntryKey("evaluator", "", attachment["evaluator"])
        for entry, dataset in self.present("dataset"):
            for index, binding in enumerate(dataset["evaluators"]):
                location = ("evaluators", index, "evaluator")
                yield entry.key, location, EntryKey("evaluator", "", binding["evaluator"])

    def bindings_of(self, dataset: str) -> list[Definition]:
        return list((self.definition(EntryKey("dataset", "", dataset)) or {}).get("evaluators", ()))

    def datasets_by_evaluator(self) -> dict[str, list[str]]:
        """The names of the datasets that each evaluator is bound to."""
        found: dict[str, list[str]] = {}
        for entry, definition in self.present("dataset"):
            for evaluator in {each["evaluator"] for each in definition["evaluators"]}:
                found.setdefault(evaluator, []).append(entry.key.name)
        return found

    def with_prompt_version(self, evaluator: str, version: int) -> "CatalogState":
        """A copy in which the judge follows that version, and is otherwise the same."""
        state, key = self.copy(), EntryKey("evaluator", "", evaluator)
        judge = state.require(key)
        state.entries[key] = replace(state.entries[key], definition=judge | {"tag": "@"})
        state.add_version(EntryKey("tag", judge["prompt"], "@"), {"version": version})
        return state

    def is_built_in(self, key: EntryKey) -> bool:
        return key.kind == "evaluator" and (self.definition(key) or {}).get("kind") == BUILT_IN

    def add_version(self, key: EntryKey, definition: Definition | None) -> int:
        """Adds the version in memory only, and returns its number."""
        before = self.entries.get(key) or CatalogEntry(key, 0, 0, None, None, 0, _NEVER, _NEVER)
        self.entries[key] = replace(before, version=before.version + 1, definition=definition)
        if key.kind in OWNED_KINDS and definition is not None:
            self._set_owner(key, definition.get("project"))
        if key.kind == "prompt" and definition is not None:
            self.prompt_versions[key.name, before.version + 1] = definition
        return before.version + 1

    def move(self, key: EntryKey, project: str | None) -> None:
        """Gives the entry and its versions to the project, in memory only."""
        old = self.owner(key)
        for version, each in self.history_of(key.name).items() if key.kind == "prompt" else ():
            if each.get("project") == old:
                self.prompt_versions[key.name, version] = with_owner(each, project)
        moved = with_owner(self.require(key), project)
        self.entries[key] = replace(self.entries[key], definition=moved)
        self._set_owner(key, project)

    def _set_owner(self, key: EntryKey, project: str | None) -> None:
        if key.kind == "dataset":
            old = self.datasets.get(key.name)
            self.datasets[key.name] = DatasetOwnership(project, old.traffic if old else frozenset())
        else:
            self.entries[key] = replace(self.entries[key], project=project)

    def as_catalog(self) -> Catalog:
        """The catalog to export. Of a prompt it has the newest version and those with a tag.

        It has all versions of a prompt whose version a dataset names, so that they get the same
        numbers in a new database.
        """
        bindings = (x for dataset in self.names("dataset") for x in self.bindings_of(dataset))
        judges = (x["evaluator"] for x in bindings if x.get("prompt_version"))
        definitions = (self.definition(EntryKey("evaluator", "", name)) or {} for name in judges)
        prompts, numbered = [], {each.get("prompt") for each in definitions}
        for entry, _ in self.present("prompt"):
            name, tags = entry.key.name, self.tags_of(entry.key.name)
            earlier = self.history_of(name) if name in numbered else ()
            for version in sorted({entry.version, *tags.values(), *earlier}):
                own_tags = [tag for tag in tags if tags[tag] == version]
                prompts.append(self.prompt_versions[name, version] | {"tags": own_tags})
        sections = {
            f"{kind}s": [each for x, each in self.present(kind) if not self.is_built_in(x.key)]
            for kind in ("evaluator", "attachment", "alert", "dataset")
        }
        return Catalog.model_validate({"prompts": prompts} | sections)
