"""Turns the properties of sampled targets into conditions, each with the targets that meet it.

A set of targets is an integer, in which bit N stands for target N.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from itertools import pairwise
from typing import Literal

from spanjudge.features.insights.properties import (
    ListItem,
    Properties,
    Property,
    PropertySource,
    SpecialValue,
    Value,
)
from spanjudge.store.engine.series import METADATA_PREFIX, NO_VALUE, USER

Operator = Literal["==", "!=", ">=", "<", "absent"]
BOUNDS = {">=", "<"}

MIN_TARGETS = 5
"""The fewest targets that must meet a condition, and the fewest that must not."""

_MOST_VALUES = 100
_MOST_NUMBERS = 12
_FREE_TEXT_SHARE = 0.1
_MEASURED = re.compile(r"(^|[._])(token_count|usage|cost|duration|latency)([._]|$)", re.IGNORECASE)
"""Such a number has only bands, even if it has few values. A setting has its values too."""
_FEWEST_BANDS = 4
_LARGEST_AMOUNT = 1e9
"""Larger numbers are times or ids."""


@dataclass(frozen=True, slots=True, eq=False)
class Condition:
    property: Property
    operator: Operator
    value: Value
    members: int
    known: int
    """The targets for which it can be told. Once the spans are gone, only dimensions can."""
    aliases: tuple["Condition", ...] = ()

    def key(self) -> str:
        source, key, _ = self.property
        return METADATA_PREFIX + key if source is PropertySource.METADATA else key

    def value_text(self) -> str:
        value = self.value.text if isinstance(self.value, ListItem) else self.value
        text = value.value if isinstance(value, SpecialValue) else str(value)
        prefixes = {"==": "", "!=": "not ", ">=": ">= ", "<": "< "}
        return NO_VALUE if self.operator == "absent" else prefixes[self.operator] + text


def find_conditions(targets: Sequence[Properties], read: int) -> list[Condition]:
    """`read` are the targets whose spans were read. The conditions come in order of preference."""
    holders: dict[Property, dict[Value | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, properties in enumerate(targets):
        for name, values in properties.items():
            own = holders[name]
            for value in (None, *values):
                own[value].append(index)
    found: list[Condition] = []
    for name in sorted(holders, key=_preference):
        known = (1 << len(targets)) - 1 if name.source is PropertySource.DIMENSION else read
        if len(holders[name][None]) >= MIN_TARGETS:
            found += (Condition(name, *x, known) for x in _tests_of(name, holders[name], known))
    # `plan = free` says more than that some other key is absent from the same targets.
    return sorted(found, key=lambda each: each.operator != "==")


def distinct(conditions: Sequence[Condition], scope: int) -> list[Condition]:
    """Leaves out what few or nearly all of `scope` meet, and joins what picks the same targets."""
    groups: dict[tuple[int, int], list[Condition]] = {}
    knowns = sorted({each.known & scope for each in conditions}, key=int.bit_count)
    for each in conditions:
        members, known = each.members & scope, each.known & scope
        if not MIN_TARGETS <= members.bit_count() <= known.bit_count() - MIN_TARGETS:
            continue
        group = groups.setdefault((members, known), [])
        for narrower in knowns[: knowns.index(known)]:  # An attribute may repeat a dimension.
            groups.setdefault((members & narrower, narrower), group)
        group.append(each)
    unique = {id(group): group for group in groups.values()}.values()
    return [replace(first, aliases=tuple(others)) for first, *others in unique]


def bits_of(indexes: Sequence[int]) -> int:
    return sum(1 << index for index in indexes)


def _preference(name: Property) -> tuple[object, ...]:
    """A release that changed the model too is named by its version."""
    return name.source, name.key != "version", name.key.startswith(METADATA_PREFIX), name


def _tests_of(
    name: Property, holders: Mapping[Value | None, list[int]], known: int
) -> Iterator[tuple[Operator, Value, int]]:
    """`holders` has the targets with each value, and under None all that have the property."""
    present = holders[None]
    yield "absent", "", known & ~bits_of(present)
    is_step = name.source in (PropertySource.SPAN_NAME, PropertySource.TOOL)
    free_text = holders.get(SpecialValue.FREE_TEXT, ())
    if len(free_text) > _FREE_TEXT_SHARE * len(present) and not is_step:
        return  # Its short values are content too.
    values = {x: own for x, own in holders.items() if x not in (None, SpecialValue.FREE_TEXT)}
    numbers = {x: own for x, own in values.items() if isinstance(x, int | float)}
    if not name.key.lower().endswith((".id", "_id")):
        yield from _bands(numbers)
        if (
            len(numbers) > _MOST_NUMBERS
            or name.source is PropertySource.MEASURE
            or _MEASURED.search(name.key)
        ):
            values = {x: own for x, own in values.items() if x not in numbers}
    commonest = sorted(values, key=lambda x: (-len(values[x]), repr(x)))[:_MOST_VALUES]
    covers_half = 2 * sum(len(values[x]) for x in commonest) >= len(present)
    if len(values) > _MOST_VALUES and not covers_half and name.key != USER:
        return
    for value in commonest:
        if value is not None and len(values[value]) >= MIN_TARGETS:
            yield "==", value, (members := bits_of(values[value]))
            if is_step:  # A step that was left out may be the cause.
                yield "!=", value, known & ~members


def _bands(numbers: Mapping[float, list[int]]) -> Iterator[tuple[Operator, Value, int]]:
    """Cuts at round numbers. A target is in a band if any of its values is."""
    if len(numbers) < 2 or max(map(abs, numbers)) > _LARGEST_AMOUNT:
        return
    for digits in (1, 2, 3):
        by_cut: dict[float, int] = defaultdict(int)
        rounding = Context(digits, ROUND_FLOOR)
        for number, own in numbers.items():
            by_cut[float(rounding.create_decimal(repr(number)))] |= bits_of(own)
        if len(by_cut) >= min(_FEWEST_BANDS, len(numbers)):
            break
    cuts, above, below = sorted(by_cut), 0, 0
    shown = {cut: int(cut) if cut == math.floor(cut) else cut for cut in cuts}
    for cut in reversed(cuts[1:]):
        yield ">=", shown[cut], (above := above | by_cut[cut])
    for lower, cut in pairwise(cuts):
        yield "<", shown[cut], (below := below | by_cut[lower])
