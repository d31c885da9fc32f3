"""Compiles a filter's function calls and comprehensions."""

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from spanjudge.selection import values
from spanjudge.selection.scope import Closure, FilterScope
from spanjudge.selection.syntax import NodeError
from spanjudge.selection.terms import ANY, BOOLEAN, NUMBER, SUBJECT_KINDS, TEXT, Kind, Term, list_of

_NUMERIC = (Kind.NUMBER, Kind.TEXT, Kind.BOOLEAN)
# Each function's implementation, the kinds that it takes, and the shape that it returns.
CONVERSIONS = {
    "len": (values.length, (Kind.LIST, Kind.TEXT, Kind.DICT), NUMBER),
    "float": (values.to_float, _NUMERIC, NUMBER),
    "int": (values.to_int, _NUMERIC, NUMBER),
    "str": (values.to_text, (*_NUMERIC, Kind.TIME, Kind.LIST, Kind.DICT), TEXT),
}
_FUNCTIONS = ("any", "all", "min", "max", "sum", *CONVERSIONS)
_METHOD_ADVICE = {
    "get": "write metadata['key'], which is unknown if the key is missing",
    "startswith": "compare a slice, as in name[:5] == 'tool.'",
    "endswith": "compare a slice, as in name[-5:] == '.tool'",
}


@dataclass(frozen=True, slots=True)
class LazyList:
    """A list whose items are computed on demand, so that `any` can stop at the first."""

    node: ast.expr
    item: Term
    """Describes an item, for type checks and their messages."""
    run: Callable[[FilterScope], Iterable[Any] | None]
    """Returns None if the list is missing."""

    @classmethod
    def over(cls, term: Term) -> "LazyList":
        term.require(Kind.LIST, advice="go through a list, such as spans, messages or tool_calls")

        def items(scope: FilterScope) -> list[Any] | None:
            found = values.as_list(term.run(scope), scope)
            scope.spend(len(found or ()))
            return found

        first = ast.copy_location(ast.Subscript(term.node, ast.Constant(0)), term.node)
        return cls(term.node, Term(first, term.shape.item or ANY, term.run), items)

    def as_list(self) -> Term:
        def listed(scope: FilterScope) -> list[Any] | None:
            items = self.run(scope)
            return None if items is None else list(items)

        return Term(self.node, list_of(self.item.shape), listed)


@dataclass(frozen=True, slots=True)
class ForClause:
    """One `for` of a comprehension, with its `if`s. `slot` is where its variable is kept."""

    slot: int
    source: LazyList
    condition: Closure


def name_of(call: ast.Call) -> str:
    """Returns the function's name. Raises NodeError if the call is not allowed."""
    if isinstance(call.func, ast.Attribute):
        advice = _METHOD_ADVICE.get(call.func.attr, "to search text, write 'word' in text")
        raise NodeError(call, f"methods such as .{call.func.attr}() are not supported", advice)
    if not isinstance(call.func, ast.Name):
        raise NodeError(call, "this cannot be called", "is an 'and' or an 'or' missing?")
    name = call.func.id
    if name not in _FUNCTIONS:
        close = get_close_matches(name, _FUNCTIONS, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"use {', '.join(_FUNCTIONS)}"
        raise NodeError(call, f"unknown function {name!r}", advice)
    if call.keywords or not call.args or (call.args[1:] and name not in ("min", "max")):
        raise NodeError(call, f"wrong arguments for {name}()", "pass one value, with no keyword")
    return name


def conversion(call: ast.Call, name: str, argument: Term) -> Term:
    convert, kinds, shape = CONVERSIONS[name]
    run = argument.require(*kinds, advice=f"{name}() takes {' or '.join(kinds)}").run
    innermost = argument.shape
    while innermost.item:
        innermost = innermost.item
    if name == "str" and innermost.kind in SUBJECT_KINDS:
        raise NodeError(call, f"str() cannot take {innermost.kind}", "give it one of its fields")
    return Term(call, shape, lambda scope: convert(run(scope), scope))


def reduction(call: ast.Call, name: str, sequence: LazyList) -> Term:
    """Compiles any, all, sum, min or max. Like SQL's aggregates, they skip unknown items."""
    item = sequence.item
    reduce: Callable[[Iterable[Any], FilterScope], Any]
    if name in ("any", "all"):
        item.as_condition()
        test = any if name == "any" else all
        shape, reduce = BOOLEAN, lambda items, scope: test(each is True for each in items)
    elif name == "sum":
        item.require(Kind.NUMBER, Kind.BOOLEAN, advice="sum() adds numbers, or counts conditions")
        shape, reduce = NUMBER, lambda items, scope: values.total(items)
    else:
        item.require(*values.ORDERED_KINDS, advice=f"{name}() takes numbers, text or times")
        shape = NUMBER if item.kind is Kind.ANY else item.shape
        reduce = _extreme(min if name == "min" else max, shape.kind)

    def run(scope: FilterScope) -> Any:
        items = sequence.run(scope)
        return None if items is None else reduce(items, scope)

    return Term(call, shape, run)


def _extreme(pick: Callable[..., Any], kind: Kind) -> Callable[[Iterable[Any], FilterScope], Any]:
    def comparable(items: Iterable[Any], scope: FilterScope) -> Iterator[Any]:
        for item in items:
            if values.kind_of(item) is kind:
                if kind is Kind.TEXT:
                    scope.spend_on_text(item)
                yield item

    return lambda items, scope: pick(comparable(items, scope), default=None)


def comprehension(node: ast.expr, loops: list[ForClause], item: Term) -> LazyList:
    steps_per_item = sum(isinstance(part, ast.expr) for part in ast.walk(node))

    def iterate(scope: FilterScope, depth: int, members: Iterable[Any]) -> Iterator[Any]:
        loop = loops[depth]
        for member in members:
            scope.spend(steps_per_item)
            scope.variables[loop.slot] = member
            if not loop.condition(scope):
                continue
            if depth + 1 == len(loops):
                yield item.run(scope)
            else:
                # As in a join, an inner list that is missing adds nothing.
                yield from iterate(scope, depth + 1, loops[depth + 1].source.run(scope) or ())

    def items(scope: FilterScope) -> Iterator[Any] | None:
        members = loops[0].source.run(scope)
        return None if members is None else iterate(scope, 0, members)

    return LazyList(node, item, items)
