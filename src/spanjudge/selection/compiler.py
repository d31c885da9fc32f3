"""Compiles a filter's syntax tree, and so defines which syntax is allowed.

Every node becomes a closure. Syntax with no case here is refused, and nothing reaches `eval`.
"""

import ast
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from spanjudge.selection import functions, references, values
from spanjudge.selection.functions import ForClause, LazyList, comprehension
from spanjudge.selection.operators import ARITHMETIC, arithmetic, comparison, junction, negation
from spanjudge.selection.scope import Closure, FilterScope
from spanjudge.selection.syntax import NodeError
from spanjudge.selection.terms import ANY, BOOLEAN, NUMBER, SUBJECT_KINDS, TEXT, Kind, Term, list_of

_LITERALS = {str: TEXT, int: NUMBER, float: NUMBER, bool: BOOLEAN}
_SHARED_FIELDS = {"trace", "root", "parent_span"}


class Compiler:
    """Compiles one filter for one kind of target."""

    def __init__(
        self,
        target: Kind,
        watch: Callable[[Term], Term] = lambda term: term,
        *,
        with_part_annotations: bool = False,
    ) -> None:
        """`watch` may wrap each name that the filter reads, to record its values."""
        self.needs_trace = False
        self.annotation_names: set[str] = set()
        self.reads_part_annotations = False
        self._intercept = self._part_annotation if with_part_annotations else None
        self._watch = watch
        self._target = target
        self._variables: dict[str, Term] = {}
        self._slots: Iterator[int] = count()
        self._reads: list[str] = []
        """The field or loop variable at which each reference so far begins."""

    def condition(self, node: ast.expr) -> Closure:
        return self._term(node).as_condition().run

    def _term(self, node: ast.expr) -> Term:
        earlier_reads, outer_variables = len(self._reads), set(map(_variable, self._variables))
        term = self._compile(node)
        reads = set(self._reads[earlier_reads:])
        if self._target is not Kind.SPAN or reads & outer_variables:
            return term
        return _memoized_on_trace(term, {x for x in reads if not x.startswith(_variable(""))})

    def _compile(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=None):
                raise NodeError(node, "None is not a value", "test for it with 'is None'")
            case ast.Constant(value=value) if type(value) in _LITERALS:
                return Term.of_literal(node, _LITERALS[type(value)], value)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._watch(self._reference(node))
            case ast.BoolOp(op=op, values=operands):
                conditions = [self.condition(operand) for operand in operands]
                return Term(node, BOOLEAN, junction(conditions, isinstance(op, ast.Or)))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return Term(node, BOOLEAN, negation(self.condition(operand)))
            case ast.Compare():
                return self._comparison(node)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                sign = Term.of_literal(node, NUMBER, -1 if isinstance(op, ast.USub) else 1)
                return arithmetic(node, operator.mul, sign, self._term(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
                return arithmetic(node, ARITHMETIC[type(op)], self._term(left), self._term(right))
            case ast.BinOp() | ast.UnaryOp():
                advice = "use and, or and not for conditions, and + - * / // % for numbers"
                raise NodeError(node, "this operator is not supported", advice)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return self._list(node, items)
            case ast.ListComp() | ast.GeneratorExp():
                return self._comprehension(node).as_list()
            case ast.Call():
                return self._call(node)
        advice = "use fields, literals, comparisons, arithmetic and comprehensions"
        raise NodeError(node, "this syntax is not supported", advice)

    def _reference(self, node: ast.expr) -> Term:
        start, keys = references.split(node)
        if not isinstance(start, ast.Name):
            term = self._term(start)
        elif variable := self._variables.get(start.id):
            self._reads.append(_variable(start.id))
            term = Term(start, variable.shape, variable.run)
        else:
            self._reads.append(start.id)
            if start.id in references.ANNOTATION_NAMES:
                term, name = references.annotation(self._target, start, keys)
                self.annotation_names.add(name)
                return term
            path = [references.Accessor(start, start.id), *keys]
            field, last, keys = references.leading_field(self._target, path, None, self._variables)
            self.needs_trace |= field.needs_trace
            read = field.read
            term = Term(last.node, field.shape, lambda scope: read(scope, scope))
        return references.follow(term, keys, self._intercept)

    def _part_annotation(self, part: Term, keys: list[references.Accessor]) -> Term | None:
        if keys[0].value not in references.ANNOTATION_NAMES:
            return None
        term, name = references.annotation_of_part(part, keys[0], keys[1:])
        self.annotation_names.add(name)
        self.reads_part_annotations = True
        return term

    def _comparison(self, node: ast.Compare) -> Term:
        """`a < b < c` is `a < b and b < c`."""
        if _is_none(node.left) and len(node.ops) == 1:
            node.left, node.comparators = node.comparators[0], [node.left]
        if _is_none(node.comparators[0]) and len(node.ops) == 1:
            run = self._term(node.left).run
            if isinstance(node.ops[0], ast.Is | ast.Eq):
                return Term(node, BOOLEAN, lambda scope: run(scope) is None)
            if isinstance(node.ops[0], ast.IsNot | ast.NotEq):
                return Term(node, BOOLEAN, lambda scope: run(scope) is not None)
        sides = [self._term(side) for side in (node.left, *node.comparators)]
        # A side between two operators runs twice, so chains within chains would double the work.
        for middle in sides[1:-1]:
            parts = ast.walk(middle.node)
            if any(isinstance(part, ast.Compare) and part.ops[1:] for part in parts):
                raise NodeError(middle.node, "chained comparisons cannot be nested", "use 'and'")
        links = list(map(comparison, sides, node.ops, sides[1:]))
        return Term(node, BOOLEAN, junction(links, decisive=False) if links[1:] else links[0])

    def _list(self, node: ast.expr, nodes: list[ast.expr]) -> Term:
        advice = "a list holds text, numbers, times or conditions"
        items = [
            self._term(item).require(*values.ORDERED_KINDS, Kind.BOOLEAN, advice=advice)
            for item in nodes
        ]
        known = [item for item in items if item.kind is not Kind.ANY]
        for item in known[1:]:
            item.require(known[0].kind, advice="the items of a list are all of one type")
        shape = list_of(known[0].shape if known else ANY)
        if all(item.literal is not None for item in items):
            return Term.of_literal(node, shape, [item.literal for item in items])
        return Term(node, shape, lambda scope: [item.run(scope) for item in items])

    def _call(self, node: ast.Call) -> Term:
        name = functions.name_of(node)
        if name in functions.CONVERSIONS:
            return functions.conversion(node, name, self._term(node.args[0]))
        match node.args:
            case [ast.ListComp() | ast.GeneratorExp() as argument]:
                sequence = self._comprehension(argument)
            case [argument]:
                sequence = LazyList.over(self._term(argument))
            case arguments:
                sequence = LazyList.over(self._list(node, arguments))
        return functions.reduction(node, name, sequence)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> LazyList:
        outer_variables = dict(self._variables)
        loops = [self._loop(clause) for clause in node.generators]
        item = self._term(node.elt)
        self._variables = outer_variables
        return comprehension(node, loops, item)

    def _loop(self, clause: ast.comprehension) -> ForClause:
        variable = clause.target
        if not isinstance(variable, ast.Name) or clause.is_async:
            raise NodeError(variable, "this loop is not supported", "write 'for name in list'")
        source = LazyList.over(self._term(clause.iter))
        slot = next(self._slots)
        term = Term(variable, source.item.shape, lambda scope: scope.variables[slot])
        self._variables[variable.id] = term
        conditions = [self.condition(test) for test in clause.ifs]
        return ForClause(slot, source, junction(conditions, decisive=False))


def _variable(name: str) -> str:
    """Returns a key for a loop variable that cannot equal the name of a field."""
    return f"for {name}"


def _memoized_on_trace(term: Term, fields: set[str]) -> Term:
    """A term that reads only a span's trace or parent is computed once for all that share it."""
    if not fields or not fields <= _SHARED_FIELDS or term.kind in (Kind.LIST, *SUBJECT_KINDS):
        return term
    run, by_parent = term.run, "parent_span" in fields

    def shared(scope: FilterScope) -> Any:
        if scope.trace is None:
            return run(scope)
        key = (run, by_parent and scope.payload["parent_id"])
        return scope.trace.memoized(key, lambda: run(scope))

    return replace(term, run=shared)


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None
