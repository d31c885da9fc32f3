"""Checks a compiled attachment against its budget and the other attachments of its project."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from spanjudge.catalog.alignments import alignment_warnings
from spanjudge.catalog.attachments import (
    Attachment,
    TargetSelector,
    default_budget,
    describe_budget,
    filter_of,
    is_written_by,
    unused_mapping_warnings,
)
from spanjudge.catalog.errors import CheckResult, InvalidCatalogError
from spanjudge.catalog.models import (
    AttachmentSpec,
)
from spanjudge.catalog.shadows import shadow_name
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem
from spanjudge.store.catalog import EntryKey

_Selectors = dict[str, TargetSelector]
"""The attachments of one project, by name."""


def check_attachment(attachment: Attachment, state: CatalogState) -> CheckResult:
    checks, spec = CheckResult(), attachment.spec
    checks.warnings += [*attachment.warnings, *unused_mapping_warnings(attachment)]
    followed = (attachment.resolved.prompt, attachment.resolved.prompt_version)
    for warning in alignment_warnings(state, *followed, spec.project):
        checks.warnings.append(Problem(("evaluator",), warning))
    checks.problems += _criterion_clashes(spec, state)
    if attachment.annotations_read:
        others = _selectors_of(spec.project, state)
        checks.problems += _cycles_through(attachment, others)
        checks.warnings += _level_mismatches(attachment, others)
        checks.warnings += _unknown_criteria(attachment, others, state)
    elif attachment.passes_annotations:
        message = (
            "the evaluator reads `annotations`, but names none to wait for; "
            "add a trigger, or a path such as annotations.NAME.label"
        )
        checks.warnings.append(Problem(("input_mapping",), message))
    if spec.mask and attachment.sends_images:
        message = "a mask cannot reach into images, so the judge is sent them as they are"
        checks.warnings.append(Problem(("mask",), message))
    if unenforceable := attachment.budget_problem:
        checks.problems.append(Problem(("budget", "usd_per_day"), unenforceable))
    elif (judge := attachment.judge) and spec.budget is None and not _shares_a_budget(spec, state):
        is_priced = judge.price is not None
        checks.notes.append(
            f"{spec.project}/{spec.name} has no budget"
            f"{'' if is_priced else ' and its model has no known price'}, "
            f"so it gets {describe_budget(default_budget(is_priced))}, with at most "
            f"{judge.max_input_tokens:,} tokens in and {judge.max_output_tokens:,} out for a call."
        )
    return checks


def _criteria_written(project: str, name: str, state: CatalogState) -> list[str]:
    """The names of the annotations that an attachment's criteria give."""
    evaluator = state.evaluator_of(EntryKey("attachment", project, name))
    return [f"{name}.{each}" for each in evaluator.get("criteria") or ()]


def _criterion_clashes(spec: AttachmentSpec, state: CatalogState) -> Iterator[Problem]:
    owners = (spec.name, spec.name.rpartition(".")[0])
    for owner in owners:
        for name in _criteria_written(spec.project, owner, state):
            is_own = spec.name in (owner, name)
            if is_own and state.definition(EntryKey("attachment", spec.project, name)):
                cause = f"'{name}' is both an attachment and a criterion of '{owner}'; rename one"
                yield Problem(("name",), cause)


def _unknown_criteria(
    reader: TargetSelector, others: _Selectors, state: CatalogState
) -> Iterator[Problem]:
    """Warns of a name that no annotation will have, since its writer has criteria."""
    for writer in sorted(_writers(reader, others)):
        written = _criteria_written(reader.spec.project, writer, state)
        read = {x for x in reader.annotations_read if is_written_by(x, writer)}
        if written and read - {*written, *others.keys() - {writer}}:
            yield Problem((_key_reading(reader, writer),), name_a_criterion(writer, written))


def _shares_a_budget(spec: AttachmentSpec, state: CatalogState) -> bool:
    return spec.shadow and spec.name in map(shadow_name, state.names("attachment", spec.project))


def _cycles_through(attachment: TargetSelector, others: _Selectors) -> Iterator[Problem]:
    """Finds attachments that read each other's verdicts, which could undo each other for ever."""
    own = attachment.spec.name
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


def _level_mismatches(attachment: TargetSelector, others: _Selectors) -> Iterator[Problem]:
    """Warns of verdicts that the attachment reads, but which go to another kind of target."""
    target = attachment.spec.target
    for name in sorted(_writers(attachment, others)):
        if (level := others[name].annotation_level) != target:
            message = f"'{name}' annotates {level}s, and only annotations on the {target} are read"
            yield Problem((_key_reading(attachment, name),), message)


def _writers(reader: TargetSelector, others: _Selectors) -> set[str]:
    annotations = reader.annotations_read
    return {name for name in others if any(is_written_by(each, name) for each in annotations)}


def _key_reading(reader: TargetSelector, writer: str) -> str:
    trigger = reader.spec.trigger
    if trigger and is_written_by(trigger.annotation, writer):
        return "trigger"
    is_mapped = any(is_written_by(each, writer) for each in reader.annotations_mapped)
    return "input_mapping" if is_mapped else "filter"


def _selectors_of(project: str, state: CatalogState) -> _Selectors:
    selectors = {}
    for entry, definition in state.present("attachment"):
        if entry.key.scope == project:
            with suppress(InvalidCatalogError):  # Its own check reports that.
                spec = AttachmentSpec(**definition)
                selectors[spec.name] = TargetSelector(entry.version, spec, filter_of(spec))
    return selectors


def name_a_criterion(attachment: str, annotations: Iterable[str]) -> str:
    return f"'{attachment}' has criteria, so name one of: {', '.join(annotations)}"
