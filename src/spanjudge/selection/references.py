"""Compiles a filter's references: a name with the dots and brackets that follow it."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import takewhile
from typing import Any

from spanjudge.selection import fields, values
from spanjudge.selection.fields import FIELDS, WELL_KNOWN_ATTRIBUTES, FilterField
from spanjudge.selection.scope import FilterScope
from spanjudge.selection.suggestions import UnknownName
from spanjudge.selection.syntax import NodeError
from spanjudge.selection.terms import ANY, NUMBER, SUBJECT_KINDS, TEXT, Kind, Shape, Term

MAX_KEY_PARTS = 50

# Phoenix's names for `annotations`, each of which is valid on one kind of target.
_ANNOTATION_LEVELS = {
    "span_annotations": Kind.SPAN,
    "trace_annotations": Kind.TRACE,
    "session_annotations": Kind.SESSION,
}
ANNOTATION_NAMES = frozenset({"annotations", "evals", *_ANNOTATION_LEVELS})

_LABEL = Shape(Kind.TEXT, ignores_case=True)
_ANNOTATION = Shape(Kind.DICT, keys={"label": _LABEL, "score": NUMBER, "explanation": TEXT})


@dataclass(frozen=True, slots=True)
class Accessor:
    """One `.name`, `[key]` or slice. `node` is the reference up to and including it."""

    node: ast.expr
    value: str | int | slice

    @property
    def text(self) -> str:
        if isinstance(bounds := self.value, slice):
            return f"[{bounds.start or ''}:{'' if bounds.stop is None else bounds.stop}]"
        return f".{self.value}" if isinstance(self.node, ast.Attribute) else f"[{self.value!r}]"


def split(node: ast.expr) -> tuple[ast.expr, list[Accessor]]:
    """Splits a reference into the node that it starts from and its accessors."""
    keys: list[Accessor] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Subscript):
            keys[:0] = [Accessor(node, value) for value in _bracketed(node.slice)]
        elif node.attr.startswith("__"):
            advice = f"if it is a key, write [{node.attr!r}]"
            raise NodeError(node, f"unknown name {node.attr!r}", advice)
        else:
            keys.insert(0, Accessor(node, node.attr))
        node = node.value
    if _dotted(keys).count(".") >= MAX_KEY_PARTS or len(keys) > MAX_KEY_PARTS:
        raise NodeError(node, f"a reference has more than {MAX_KEY_PARTS} keys", "shorten it")
    return node, keys


Intercept = Callable[[Term, list[Accessor]], Term | None]
"""May compile the keys after a span, trace or session. If it returns None, they name a field."""


def annotation(target: Kind, start: ast.Name, keys: list[Accessor]) -> tuple[Term, str]:
    """Compiles `annotations['name']` on the target, and also returns the name."""
    if _ANNOTATION_LEVELS.get(start.id, target) is not target:
        problem = f"a filter on {target} reads only that target's annotations"
        raise NodeError(start, problem, "write annotations['name']")
    name = _annotation_name(start, start.id, keys)
    term = Term(keys[0].node, _ANNOTATION, lambda scope: scope.annotations.get(name))
    return follow(term, keys[1:]), name


def annotation_of_part(part: Term, start: Accessor, keys: list[Accessor]) -> tuple[Term, str]:
    """Compiles `s.annotations['name']` on a span or trace, and also returns the name."""
    if _ANNOTATION_LEVELS.get(str(start.value), part.kind) is not part.kind:
        advice = f"write {part.text}.annotations['name']"
        raise NodeError(start.node, f"{part.text} is {part.kind} and has no {start.value}", advice)
    name = _annotation_name(start.node, ast.unparse(start.node), keys)
    is_span = part.kind is Kind.SPAN

    def read(scope: FilterScope) -> Any:
        if (subject := part.run(scope)) is None:
            return None
        ids = subject.payload["trace_id"], subject.payload["span_id"] if is_span else None
        return scope.part_annotations.get(ids, {}).get(name)

    return follow(Term(keys[0].node, _ANNOTATION, read), keys[1:]), name


def follow(term: Term, keys: list[Accessor], intercept: Intercept | None = None) -> Term:
    """Applies keys to a term. Whatever follows a missing value is missing too."""
    while keys:
        if isinstance(keys[0].value, slice):
            field, last, keys = _slice(term, keys[0].value), keys[0], keys[1:]
        elif term.kind in SUBJECT_KINDS:
            if intercept and (taken := intercept(term, keys)):
                return taken
            field, last, keys = leading_field(term.kind, keys, term, {})
        elif term.kind is Kind.LIST:
            field, last, keys = _item(term, keys), keys[0], keys[1:]
        else:
            field, last, keys = _entry(term, keys)
        term = _read(term, field, last.node)
    return term


def _read(owner: Term, field: FilterField, node: ast.expr) -> Term:
    run_owner, read = owner.run, field.read

    def run(scope: FilterScope) -> Any:
        value = run_owner(scope)
        return None if value is None else read(value, scope)

    return Term(node, field.shape, run)


def leading_field(
    kind: Kind, keys: list[Accessor], owner: Term | None, variables: Mapping[str, Term]
) -> tuple[FilterField, Accessor, list[Accessor]]:
    """Returns the field or attribute that `keys` start with, its last key, and the other keys."""
    names = _before_slice(keys)
    first, pair, whole = str(keys[0].value), _dotted(names[:2]), _dotted(names)
    known = FIELDS[kind]
    if first == "attributes":
        return fields.attribute_field(kind, _dotted(names[1:])), names[-1], keys[len(names) :]
    if names[1:] and pair in known:
        return known[pair], keys[1], keys[2:]
    if names[1:] and first == kind.name.lower() and names[1].value in known:
        raise _unknown_name(kind, keys, owner, variables)
    if meant := fields.corrected_key(whole) if names[1:] else None:
        advice = f"did you mean {meant}? If not, write {_prefix(owner)}attributes[{whole!r}]"
        raise NodeError(names[-1].node, f"unknown name {whole!r}", advice)
    # `input` is a field, while `input.value` is an attribute.
    if first in known and pair not in WELL_KNOWN_ATTRIBUTES:
        return known[first], keys[0], keys[1:]
    is_namespaced = "." in whole and whole.split(".")[0] in fields.NAMESPACES
    if pair in WELL_KNOWN_ATTRIBUTES or is_namespaced:
        return fields.attribute_field(kind, whole), names[-1], keys[len(names) :]
    raise _unknown_name(kind, keys, owner, variables)


def _slice(term: Term, bounds: slice) -> FilterField:
    term.require(Kind.LIST, Kind.TEXT, advice="only lists and text can be sliced")

    def read(value: Any, scope: FilterScope) -> Any:
        if not isinstance(value, str | list):
            return None
        part = value[bounds]
        scope.spend(len(part) // 8)
        return part

    return FilterField(term.shape, read)


def _item(term: Term, keys: list[Accessor]) -> FilterField:
    key = keys[0]
    if not isinstance(key.value, int):

        def advice() -> str:
            items = ast.unparse(term.node)
            path = _text(keys) if _compiles(term.shape.item or ANY, _text(keys)) else ""
            return f"write {items}[0]{path}, or any(x{path} ... for x in {items})"

        raise NodeError(key.node, f"{term.text} is a list, and has no {key.value!r},", advice)
    return _nested_field(term.shape.item or ANY, (str(key.value),))


def _entry(term: Term, keys: list[Accessor]) -> tuple[FilterField, Accessor, list[Accessor]]:
    """Like `leading_field`, for a value inside a dict or inside text that holds JSON."""
    first, shape, names = keys[0], ANY, _before_slice(keys)
    # Text is read as JSON only with a quoted key. A dot or an index is more likely a mistake.
    is_quoted = isinstance(first.node, ast.Subscript) and isinstance(first.value, str)
    if not (term.kind is Kind.TEXT and is_quoted):
        advice = "write ['key'] to read JSON text, or a slice such as [:5] for part of a text"
        term.require(Kind.DICT, advice=advice)
    if term.shape.keys is not None:
        if first.value not in term.shape.keys:
            close = get_close_matches(str(first.value), term.shape.keys, cutoff=0.7)
            fitting = (x for x in close if _compiles(term.shape, f"[{x!r}]{_text(keys[1:])}"))
            meant = next(fitting, None)
            advice = f"did you mean {meant!r}?" if meant else f"it has {', '.join(term.shape.keys)}"
            raise NodeError(first.node, f"{term.text} has no {first.value!r}", advice)
        shape, names = term.shape.keys[str(first.value)], [first]
    return _nested_field(shape, tuple(_dotted(names).split("."))), names[-1], keys[len(names) :]


def _nested_field(shape: Shape, path: tuple[str, ...]) -> FilterField:
    return FilterField(shape, lambda value, scope: values.lookup(value, path, scope))


def _bracketed(node: ast.expr) -> list[str | int | slice]:
    match node:
        case ast.Slice(lower=lower, upper=upper, step=None):
            return [slice(*(bound and _whole_number(bound) for bound in (lower, upper)))]
        case ast.Constant(value=str(key)):
            return [key]
        case ast.List(elts=[_, *_] as parts):  # Phoenix's attributes[['llm', 'model_name']]
            return [key for part in parts for key in _bracketed(part)]
    return [_whole_number(node)]


def _whole_number(node: ast.expr) -> int:
    match node:
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_whole_number(operand)
        case ast.Constant(value=int(number)) if not isinstance(number, bool):
            return number
    advice = "write a quoted key, a whole number, or a slice such as [:5]"
    raise NodeError(node, "this cannot go in brackets", advice)


def _before_slice(keys: list[Accessor]) -> list[Accessor]:
    return list(takewhile(lambda key: not isinstance(key.value, slice), keys))


def _dotted(keys: list[Accessor]) -> str:
    return ".".join(str(key.value) for key in keys)


def _text(keys: list[Accessor]) -> str:
    return "".join(key.text for key in keys)


def _prefix(owner: Term | None) -> str:
    return f"{ast.unparse(owner.node)}." if owner else ""


def _compiles(shape: Shape, path: str) -> bool:
    """Tests whether a value of this shape can be followed by a path such as `.root['name']`."""
    try:
        start, keys = split(ast.parse(f"x{path}", mode="eval").body)
        follow(Term(start, shape, lambda scope: None), keys)
    except (NodeError, SyntaxError):
        return False
    return True


def _unknown_name(
    kind: Kind, keys: list[Accessor], owner: Term | None, variables: Mapping[str, Term]
) -> NodeError:
    names, name = _before_slice(keys), str(keys[0].value)

    def compiles(of: Kind, path: str) -> bool:
        variable = next((x for x in variables if re.match(rf"{x}\b", path)), None)
        if variable is None:
            return _compiles(Shape(of), f".{path}")
        return _compiles(variables[variable].shape, path.removeprefix(variable))

    unknown = UnknownName(
        kind,
        _prefix(owner),
        name,
        _text(keys[1:]),
        _dotted(names),
        _text(keys[len(names) :]),
        variables,
        compiles,
    )
    return NodeError(keys[0].node, f"unknown name {name!r}", unknown.advice)


def _annotation_name(start: ast.expr, spelling: str, keys: list[Accessor]) -> str:
    if not keys or not isinstance(name := keys[0].value, str):
        raise NodeError(start, "an annotation needs its name", f"write {spelling}['name'].label")
    return name
