"""The history of an evaluator's choices, so that a label outlives an edit of them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

from pydantic import ValidationError

from spanjudge.catalog.models import OutputSpec
from spanjudge.evals import Choice, Output
from spanjudge.store import Transaction, catalog
from spanjudge.store.catalog import CatalogEntry, Definition, EntryKey


class OutputPeriod(NamedTuple):
    """The time from one edit of the output to the next."""

    start: datetime
    evaluator: str
    output: Output


class ChoiceHistory:
    """Labels are matched in any case, as a person may have typed them."""

    def __init__(self, periods: Sequence[OutputPeriod]) -> None:
        self._starts = [each.start for each in periods]
        self._ranges = [(each.output.min, each.output.max) for each in periods]
        # For each period, its choices with the names that they have now.
        self._names = [{x.label.casefold(): x.label for x in periods[-1].output.choices}]
        later = dict(self._names[0])
        for after, before in pairwise(reversed(periods)):
            renamed = _renames(before, after)
            names = {}
            for each in before.output.choices:
                next_name = renamed.get(each, each.label)
                names[each.label.casefold()] = later.get(next_name.casefold(), each.label)
            self._names.append(names)
            later |= names
        self._names.reverse()

    @property
    def choices(self) -> list[str]:
        return list(self._names[-1].values())

    @property
    def renamed(self) -> dict[str, str]:
        """Maps each earlier name, in lower case, to the choice that it is now."""
        latest = {old: new for names in self._names for old, new in names.items()}
        return {x: new for x, new in latest.items() if x != new.casefold() and new in self.choices}

    def name_now(self, label: str, given_at: datetime | None = None) -> str:
        """A label that was not renamed, or that never was a choice, stays as it is."""
        periods = self._periods_with(label, given_at)
        return periods[-1][label.strip().casefold()] if periods else label.strip()

    def had_present_range(self, at: datetime) -> bool:
        """A number means something else on another range."""
        return self._ranges[max(bisect_right(self._starts, at) - 1, 0)] == self._ranges[-1]

    def offered_with(self, label: str, given_at: datetime) -> set[str]:
        """The choices that a judge had when it gave the label, by the names that they have now."""
        return {name for names in self._periods_with(label, given_at) for name in names.values()}

    def _periods_with(self, label: str, at: datetime | None) -> list[dict[str, str]]:
        """The periods in force at that time, or else the nearest, as a call may span an edit."""
        key = label.strip().casefold()
        start = end = len(self._names)
        if at:
            start, end = max(bisect_left(self._starts, at) - 1, 0), bisect_right(self._starts, at)
        in_force = [names for names in self._names[start:end] if key in names]
        others = (*reversed(self._names[:start]), *self._names[end:])
        return in_force or [names for names in others if key in names][:1]


def _renames(before: OutputPeriod, after: OutputPeriod) -> dict[Choice, str]:
    """A choice was renamed if one edit replaced it, alone among those of its score, by another.

    If no choice kept its name, only a direction shows that the scores still mean the same.
    """
    old, new = before.output, after.output
    kept = {x.label.casefold() for x in old.choices} & {x.label.casefold() for x in new.choices}
    is_same_question = (before.evaluator, old.direction) == (after.evaluator, new.direction)
    if not is_same_question or not (kept or new.direction):
        return {}
    renamed: dict[Choice, str] = {}
    for score in {each.score for each in old.choices}:
        removed, added = (
            [x for x in output.choices if x.score == score and x.label.casefold() not in kept]
            for output in (old, new)
        )
        if len(removed) == len(added) == 1:
            renamed[removed[0]] = added[0].label
    return renamed


async def history_of_attachment(
    tx: Transaction, project: str, name: str, criterion: str | None = None
) -> ChoiceHistory:
    entries = await catalog.history(tx, EntryKey("attachment", project, name))
    for evaluator in {each.definition["evaluator"] for each in entries if each.definition}:
        entries += await catalog.history(tx, EntryKey("evaluator", "", evaluator))
    return ChoiceHistory(_periods(entries, {}, criterion))


async def renames_of_evaluator(
    tx: Transaction, name: str, override: OutputSpec | None, criterion: str | None = None
) -> dict[str, str]:
    entries = await catalog.history(tx, EntryKey("evaluator", "", name))
    periods = _periods(
        entries, {"evaluator": name, "output": override and override.model_dump()}, criterion
    )
    return ChoiceHistory(periods).renamed if periods else {}


def _periods(
    entries: Iterable[CatalogEntry], attachment: Definition, criterion: str | None
) -> list[OutputPeriod]:
    """Replays the edits. `attachment` names the evaluator and may override its output."""
    periods: list[OutputPeriod] = []
    outputs: dict[str, Definition] = {}
    revision = attrgetter("catalog_revision")
    for _, edit in groupby(sorted(entries, key=revision), revision):
        for entry in edit:
            if entry.definition and entry.key.kind == "attachment":
                attachment = entry.definition
            elif entry.definition:
                own = (entry.definition.get("criteria") or {}).get(criterion)
                given = (own if criterion else entry.definition.get("output")) or {}
                outputs[entry.key.name] = {x: given.get(x) for x in OutputSpec.model_fields}
        if (name := attachment.get("evaluator")) in outputs:
            with suppress(ValidationError):  # An override need not fit every earlier version.
                output = OutputSpec(**outputs[name])
                override = OutputSpec(**attachment.get("output") or {})
                period = OutputPeriod(
                    entry.saved_at, name, output.overridden_by(override).compiled()
                )
                if not periods or periods[-1][1:] != period[1:]:
                    periods.append(period)
    return periods
