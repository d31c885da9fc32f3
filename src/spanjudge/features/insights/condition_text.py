"""Writes conditions for people and for `where` and filters, with the masks applied."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from spanjudge.evals.masking import Mask
from spanjudge.features.insights.condition_filters import filter_of
from spanjudge.features.insights.conditions import Condition
from spanjudge.features.insights.properties import ERROR, SPAN_NAME, TOOL, PropertySource
from spanjudge.features.slices import Slice
from spanjudge.selection import FilterError, compile_filter
from spanjudge.store.engine.series import FIELD_OF_DIMENSION, NO_VALUE, USER
from spanjudge.store.engine.targets import TargetType

_MOST_ALIASES = 10
_INSTANCE_IDS = ("service.instance.id", "process.pid", "container.id", "k8s.pod.uid")
"""These change at each start, so as aliases they tell a reader nothing."""
_VERBS = {TOOL.key: ("was called", "was not called"), SPAN_NAME.key: ("ran", "did not run")}
_SECRETS = Mask(emails=False, cards=False)
_ALL_KINDS = Mask()
_ABOUT_THE_APP = (PropertySource.TOOL, PropertySource.ERROR, PropertySource.MEASURE)


@dataclass(frozen=True)
class KeyAndValue:
    key: str
    value: str
    """Also `(none)`, `not NAME` for a tool or span, or a band such as `>= 2000`."""

    def __str__(self) -> str:
        return " ".join(self.words())

    def words(self) -> tuple[str, str]:
        """An opening, and the words that a page stresses, as in `tokens is`, `at least 2000`."""
        if self.value == NO_VALUE:
            return "there is", f"no {self.key}"
        if (self.key, self.value) == (ERROR.key, "true"):
            return "there is", "an error"
        if verbs := _VERBS.get(self.key):
            name = self.value.removeprefix("not ")
            return self.key, f"{name} {verbs[name != self.value]}"
        return f"{self.key} is", re.sub("^< ", "under ", re.sub("^>= ", "at least ", self.value))


@dataclass(frozen=True)
class DriverCondition(KeyAndValue):
    aliases: list[KeyAndValue]
    """Other conditions that pick out the same targets."""

    def alias_sentence(self) -> str:
        others = ", and where ".join(map(str, self.aliases))
        return f"The cases where {self} are also those where {others}."


class ConditionWriter:
    def __init__(self, mask: Mask | None, target: TargetType) -> None:
        self._masks = [mask, _SECRETS] if mask else [_SECRETS]
        self._target = target

    def shown(self, condition: Condition) -> DriverCondition:
        own, *others = dict.fromkeys(map(self._masked, (condition, *condition.aliases)))
        others = [each for each in others if each.key not in _INSTANCE_IDS]
        if own.key in FIELD_OF_DIMENSION and own.value != NO_VALUE:
            # The attribute that a dimension was read from, such as `service.version`, adds nothing.
            others = [each for each in others if each.value != own.value]
        return DriverCondition(own.key, own.value, others[:_MOST_ALIASES])

    def anonymous(self, condition: Condition, is_personal: bool) -> str:
        """Leaves out a personal value, unless it is about the app, as a version is."""
        source, key, _ = condition.property
        is_general = source in _ABOUT_THE_APP or (key in FIELD_OF_DIMENSION and key != USER)
        shown = self._masked(condition, _ALL_KINDS)
        if condition.operator == "==" and is_personal and not is_general:
            return f"{shown.key} has one particular value"
        return str(shown)

    def where(self, conditions: Sequence[Condition]) -> list[str] | None:
        pairs = []
        for each in conditions:
            own = (x for x in self._unmasked(each) if x.property.source is PropertySource.DIMENSION)
            if (dimension := next(own, None)) is None:
                return None
            pairs.append((dimension.key(), dimension.value_text()))
        return Slice(pairs).parameters()

    def filter(self, conditions: Sequence[Condition]) -> str | None:
        parts = [self._filter_of(each) for each in conditions]
        return None if None in parts else " and ".join(filter(None, parts))

    def _filter_of(self, condition: Condition) -> str | None:
        for each in self._unmasked(condition):
            with suppress(FilterError):  # A well-known attribute may have had an unusual type.
                if (text := filter_of(each, self._target)) and compile_filter(text, self._target):
                    return text
        return None

    def _unmasked(self, condition: Condition) -> list[Condition]:
        """The condition and its aliases, without those of which a mask hides something."""
        same = (condition, *condition.aliases)
        return [x for x in same if self._masked(x) == KeyAndValue(x.key(), x.value_text())]

    def _masked(self, condition: Condition, *more: Mask) -> KeyAndValue:
        key, value = condition.key(), condition.value_text()
        for mask in (*self._masks, *more):
            # Under its key, since a mask knows a secret by its name too.
            name = key if condition.operator == "==" else ""
            ((key, _),) = mask.apply({"": {key: None}})[""].items()
            (value,) = mask.apply({"": {name: value}})[""].values()
        return KeyAndValue(key, value)
