"""Which attachments wait on each other's verdicts, and does any such chain bite its own tail?"""

from collections.abc import Iterator
from contextlib import suppress

from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.catalog.selector import Selector, filter_of
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem


def cycles_through(attachment: Selector, state: CatalogState) -> Iterator[Problem]:
    """Each verdict in a cycle could undo the next, and every turn would be paid for."""
    if not attachment.reads:
        return
    own, others = attachment.spec.name, _of_project(attachment.spec.project, state)
    paths, reached = [[own]], set()
    for path in paths:
        for writer in sorted(_writers(others.get(path[-1], attachment), others)):
            if writer == own:
                chain = " reads ".join(f"'{name}'" for name in (*path, own))
                key = _key_reading(attachment, (*path, own)[1])
                yield Problem((key,), f"this makes a cycle: {chain}; break it at any link")
                return
            if writer not in reached:
                reached.add(writer)
                paths.append([*path, writer])


def missed_levels(attachment: Selector, state: CatalogState) -> Iterator[Problem]:
    """Verdicts that it waits for, but which land on another kind of target."""
    if not attachment.reads:
        return
    target, others = attachment.spec.target, _of_project(attachment.spec.project, state)
    for name in sorted(_writers(attachment, others)):
        if (level := others[name].annotates) != target:
            said = f"'{name}' annotates {level}s, and only annotations on the {target} are read"
            yield Problem((_key_reading(attachment, name),), said)


def is_written_by(annotation: str, attachment: str) -> bool:
    """An evaluator with several scores names them `attachment.score`."""
    return annotation == attachment or annotation.startswith(f"{attachment}.")


def _writers(reader: Selector, others: dict[str, Selector]) -> set[str]:
    return {name for name in others for read in reader.reads if is_written_by(read, name)}


def _key_reading(reader: Selector, writer: str) -> str:
    trigger = reader.spec.trigger
    return "trigger" if trigger and is_written_by(trigger.annotation, writer) else "filter"


def _of_project(project: str, state: CatalogState) -> dict[str, Selector]:
    selectors = {}
    for entry, definition in state.present("attachment"):
        if entry.key.scope == project:
            with suppress(InvalidCatalogError):  # Its own check reports that.
                spec = AttachmentSpec(**definition)
                selectors[spec.name] = Selector(entry.version, spec, filter_of(spec))
    return selectors
