"""Compiles a filter's comparison, boolean and arithmetic operators, and checks their types."""

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from spanjudge.selection import values
from spanjudge.selection.scope import Closure, FilterScope
from spanjudge.selection.syntax import NodeError
from spanjudge.selection.terms import ANY, NUMBER, SUBJECT_KINDS, TEXT, TIME, Kind, Shape, Term

ARITHMETIC: dict[type, Callable[[Any, Any], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_NUMBERS_ONLY = "arithmetic takes numbers, such as latency_ms, len(...) or float(...)"

_ORDERINGS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_TIME_ADVICE = "write a time in quotes, as '2025-06-01' or '2025-06-01T12:00:00Z'"


def comparison(left: Term, op: ast.cmpop, right: Term) -> Closure:
    match op:
        case ast.Eq():
            return _equality(left, right)
        case ast.NotEq():
            return negation(_equality(left, right))
        case ast.In():
            return _membership(left, right)
        case ast.NotIn():
            return negation(_membership(left, right))
        case ast.Is():
            return _identity(left, right)
        case ast.IsNot():
            return negation(_identity(left, right))
    for side in (left, right):
        side.require(*values.ORDERED_KINDS, advice="only numbers, text and times have an order")
    left, right = _aligned(left, right)
    if right.kind is Kind.NUMBER and right.literal is not None:
        return _passes_threshold(left, _ORDERINGS[type(op)], right.literal)
    return _applied(partial(values.in_order, _ORDERINGS[type(op)]), left, right)


def negation(run: Closure) -> Closure:
    def negated(scope: FilterScope) -> bool | None:
        value = run(scope)
        return False if value is True else True if value is False else None

    return negated


def junction(conditions: list[Closure], decisive: bool) -> Closure:
    """Joins conditions with `or` if `decisive` is True, and with `and` if it is False."""
    opposite = not decisive

    def run(scope: FilterScope) -> bool | None:
        answer: bool | None = opposite
        for condition in conditions:
            value: object = condition(scope)
            if value is decisive:
                return decisive
            if value is not opposite:
                answer = None
        return answer

    return run


def arithmetic(
    node: ast.expr, operation: Callable[[Any, Any], float], left: Term, right: Term
) -> Term:
    run_left = left.require(Kind.NUMBER, advice=_NUMBERS_ONLY).run
    run_right = right.require(Kind.NUMBER, advice=_NUMBERS_ONLY).run
    return Term(
        node, NUMBER, lambda scope: values.calculate(operation, run_left(scope), run_right(scope))
    )


def _equality(left: Term, right: Term) -> Closure:
    if left.kind in (Kind.TEXT, Kind.ANY) and isinstance(right.literal, str):
        return _is_one_of(left, [right.literal])
    return _applied(values.equal, *_aligned(left, right))


def _is_one_of(term: Term, texts: list[str]) -> Closure:
    """The fast path for comparing with literal text, which is by far the commonest test."""
    run, ignores_case = term.run, term.shape.ignores_case
    expected = {text.upper() if ignores_case else text for text in texts}
    longest = max(map(len, expected), default=0)

    def is_one_of(scope: FilterScope) -> bool | None:
        value = run(scope)
        if type(value) is not str:
            return None
        # Checking the length avoids a pass over a huge text. Upper case is never shorter.
        return len(value) <= longest and (value.upper() if ignores_case else value) in expected

    return is_one_of


def _passes_threshold(term: Term, test: Callable[[Any, Any], bool], threshold: float) -> Closure:
    """The fast path for comparing with a literal number."""
    run = term.run

    def passes(scope: FilterScope) -> bool | None:
        value = run(scope)
        is_number = type(value) in (int, float) and value == value  # Excludes NaN.
        return test(value, threshold) if is_number else None

    return passes


def _identity(left: Term, right: Term) -> Closure:
    if not isinstance(right.literal, bool):
        raise NodeError(right.node, "'is' takes only None, True or False", "compare with ==")
    run, expected = left.as_condition().run, right.literal
    return lambda scope: run(scope) is expected


def _membership(member: Term, container: Term) -> Closure:
    container.require(Kind.LIST, Kind.TEXT, Kind.DICT, advice="'in' searches a list or a text")
    if container.kind is Kind.LIST:
        item = container.shape.item or ANY
        if member.kind in (Kind.TEXT, Kind.ANY) and item.kind is Kind.TEXT and container.literal:
            return _is_one_of(member, container.literal)
        _check_comparable(member, item, f"each item of {container.text}")
        return _applied(
            values.is_in, _converted(member, item), _converted_items(container, member.shape)
        )
    if container.kind is not Kind.ANY:
        member.require(Kind.TEXT, advice="convert it with str(...)")
    _refuse_subjects(member.node, member.shape)
    return _applied(values.is_in, member, container)


def _applied(
    test: Callable[[Any, Any, FilterScope], bool | None], left: Term, right: Term
) -> Closure:
    run_left, run_right = left.run, right.run
    return lambda scope: test(run_left(scope), run_right(scope), scope)


def _aligned(left: Term, right: Term) -> tuple[Term, Term]:
    _check_comparable(left, right.shape, right.text)
    if left.kind is Kind.LIST and right.kind is Kind.LIST:
        return (
            _converted_items(left, right.shape.item or ANY),
            _converted_items(right, left.shape.item or ANY),
        )
    return _converted(left, right.shape), _converted(right, left.shape)


def _check_comparable(left: Term, right: Shape, right_text: str) -> None:
    _refuse_subjects(left.node, left.shape, right)
    kinds = {left.kind, right.kind}
    if len(kinds) == 1 or Kind.ANY in kinds or kinds == {Kind.TIME, Kind.TEXT}:
        return
    if Kind.TIME in kinds:
        advice = _TIME_ADVICE
    elif kinds == {Kind.NUMBER, Kind.TEXT}:
        advice = "write numbers without quotes and text with them, or use float(...) or str(...)"
    elif kinds & {Kind.LIST, Kind.DICT}:
        advice = "look inside with a key, 'in', len(...) or any(... for item in ...)"
    else:
        advice = "compare values of one type"
    problem = f"{left.text} is {left.kind}, but {right_text} is {right.kind},"
    raise NodeError(left.node, problem, advice)


def _refuse_subjects(node: ast.expr, *shapes: Shape) -> None:
    for shape in shapes:
        if shape.kind in SUBJECT_KINDS:
            problem = f"cannot compare {shape.kind} as a whole"
            raise NodeError(node, problem, "compare one of its fields, or test it with 'is None'")
        if shape.item:
            _refuse_subjects(node, shape.item)


def _converted(term: Term, other: Shape) -> Term:
    """Converts a side that is compared with a time. If either side ignores case, both do."""
    if other.kind is Kind.TIME and term.kind is not Kind.TIME:
        if term.literal is not None:
            return Term.of_literal(term.node, TIME, _literal_time(term, term.literal))
        return Term(term.node, TIME, lambda scope: values.to_time(term.run(scope), scope))
    if other.ignores_case or term.shape.ignores_case:
        return Term(term.node, TEXT, lambda scope: values.to_upper_case(term.run(scope), scope))
    return term


def _converted_items(term: Term, other: Shape) -> Term:
    """Converts each item of a list as `_converted` does."""
    item = term.shape.item or ANY
    convert: Callable[[Any, FilterScope], Any]
    if other.kind is Kind.TIME and item.kind is not Kind.TIME:
        if term.literal is not None:
            times = [_literal_time(term, text) for text in term.literal]
            return Term.of_literal(term.node, term.shape, times)
        convert = values.to_time
    elif other.ignores_case or item.ignores_case:
        convert = values.to_upper_case
    else:
        return term

    def converted(scope: FilterScope) -> list[Any] | None:
        items = term.run(scope)
        if not isinstance(items, list):
            return None
        scope.spend(len(items))
        return [convert(value, scope) for value in items]

    return replace(term, run=converted, literal=None)


def _literal_time(term: Term, text: Any) -> Any:
    if (time := values.parse_time(text)) is None:
        raise NodeError(term.node, f"{text!r} is not a time", _TIME_ADVICE)
    return time
