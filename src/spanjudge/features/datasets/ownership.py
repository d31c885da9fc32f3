"""Who sees a dataset, who may change it, and whose a new dataset or experiment is."""

from collections.abc import Iterable
from itertools import count

from spanjudge.access import Permission, audit, current_caller
from spanjudge.catalog.models.fields import SHARED
from spanjudge.catalog.state import is_usable_in
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Transaction
from spanjudge.store.engine.projects import watched_project
from spanjudge.store.features import datasets
from spanjudge.store.features.datasets import DatasetOwnership


def is_visible(ownership: DatasetOwnership) -> bool:
    return all(map(current_caller().may_read, ownership.projects))


async def visible_names(tx: Transaction, name: str | None = None) -> set[str]:
    """Of all datasets that exist for the caller, or only of the one with this name."""
    return {key for key, each in (await datasets.owners(tx, name)).items() if is_visible(each)}


def owner_of_new(what: str, named: str | None) -> str | None:
    """The project that was named, or else the caller's only one. None for an admin of all."""
    caller = current_caller()
    if named is not None:
        owner = None if named == SHARED else named  # As in a catalog file.
        caller.require(Permission.EDIT, owner)
        return owner
    if (own := caller.projects(Permission.EDIT)) is None:
        return None
    caller.require_somewhere(Permission.EDIT)
    if len(own) > 1:
        raise InvalidRequestError(
            f"say which project {what} belongs to; give `project` as one of: "
            + ", ".join(sorted(own))
        )
    return min(own)


def owner_for_traffic(project: str) -> str | None:
    """Whose a new dataset of this project's traffic is. An admin of all makes a shared one."""
    caller = current_caller()
    if caller.may(Permission.EDIT, None):
        return None
    while (watched := watched_project(project)) and caller.may(Permission.EDIT, watched):
        project = watched
    return project


def check_traffic(name: str, owner: str | None, sources: Iterable[str]) -> None:
    if foreign := {each for each in sources if not is_usable_in(each, owner)}:
        raise InvalidRequestError(
            f"a dataset of the project {owner!r} holds only that project's traffic, "
            f"so '{name}' cannot have examples whose source is in {min(foreign)!r}"
        )


async def lock_for_adding(
    tx: Transaction, name: str, project: str | None, sources: Iterable[str]
) -> int:
    """Returns the id of the dataset, which is created if it is new.

    `project` is the owner that the caller named, and `sources` are the projects of the examples.
    """
    is_new = not await datasets.owners(tx, name)
    owner = owner_of_new("the new dataset", project) if is_new or project else None
    dataset_id = await datasets.lock_or_create(tx, name, owner)
    found = (await datasets.owners(tx, name))[name]  # Another request may have come first.
    if not is_visible(found):
        raise InvalidRequestError(f"the name '{name}' is taken; choose another for the dataset")
    current_caller().require_edit(f"the dataset '{name}'", found.project)
    if project and owner != found.project:
        whose = f"belongs to {found.project!r}" if found.project else "is shared"
        raise InvalidRequestError(
            f"the dataset '{name}' {whose}; choose another name for one of {project!r}"
        )
    check_traffic(name, found.project, sources)
    if is_new:
        await audit.record(tx, "dataset.create", name, found.project)
    return dataset_id


async def name_for_project(tx: Transaction, wanted: str, project: str) -> str:
    """Resolves the name of a dataset that spanjudge keeps for a project, such as that of labels.

    If another team holds the name, it gets a number. A shared dataset of that name is used.
    """
    found = await datasets.owners(tx)

    def is_numbered(name: str) -> bool:
        stem, _, number = name.rpartition("-")
        return stem == wanted and number.isdecimal()

    own = [x for x in found if found[x].project == project and (x == wanted or is_numbered(x))]
    if own:
        return min(own)
    if wanted not in found or (found[wanted].project is None and is_visible(found[wanted])):
        return wanted
    return next(name for number in count(2) if (name := f"{wanted}-{number}") not in found)
