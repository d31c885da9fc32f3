"""What does a name stand for, with the dots and brackets that follow it?"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import takewhile
from typing import Any

from spanjudge.selection import relatives, values
from spanjudge.selection.attribute_names import (
    NAMESPACES,
    WELL_KNOWN,
    probably_meant,
    read_attribute,
)
from spanjudge.selection.errors import NodeError
from spanjudge.selection.fields import FIELDS, Field
from spanjudge.selection.scope import Scope, Subject
from spanjudge.selection.suggestions import UnknownName
from spanjudge.selection.terms import ANY, DICT, SUBJECT_KINDS, Kind, Shape, Term

MAX_KEY_PARTS = 50

# The span whose attributes stand for those of a trace or a session.
_SPAN_WITH_ATTRIBUTES: dict[Kind, Callable[[Subject, Scope], Subject | None]] = {
    Kind.SPAN: lambda span, scope: span,
    Kind.TRACE: relatives.root,
    Kind.SESSION: relatives.first_root,
}


@dataclass(frozen=True, slots=True)
class Key:
    """One dot or pair of brackets. `node` is the reference up to and including it."""

    node: ast.expr
    value: str | int | slice

    @property
    def text(self) -> str:
        if isinstance(bounds := self.value, slice):
            return f"[{bounds.start or ''}:{'' if bounds.stop is None else bounds.stop}]"
        return f".{self.value}" if isinstance(self.node, ast.Attribute) else f"[{self.value!r}]"


def split(node: ast.expr) -> tuple[ast.expr, list[Key]]:
    """What a reference starts from, and its keys."""
    keys: list[Key] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Subscript):
            keys[:0] = [Key(node, value) for value in _bracketed(node.slice)]
        elif node.attr.startswith("__"):
            advice = f"if it is a key, write [{node.attr!r}]"
            raise NodeError(node, f"unknown name {node.attr!r}", advice)
        else:
            keys.insert(0, Key(node, node.attr))
        node = node.value
    if _dotted(keys).count(".") >= MAX_KEY_PARTS or len(keys) > MAX_KEY_PARTS:
        raise NodeError(node, f"a reference has more than {MAX_KEY_PARTS} keys", "shorten it")
    return node, keys


Intercept = Callable[[Term, list[Key]], Term | None]
"""Is offered the keys that follow a span, trace or session. None leaves them to its fields."""


def from_target(
    target: Shape,
    name: ast.Name,
    keys: list[Key],
    variables: Mapping[str, Term],
    intercept: Intercept | None = None,
) -> tuple[Term, bool]:
    """A reference that starts at the target, and whether it needs a span's trace."""
    field, last, rest = _field(target.kind, [Key(name, name.id), *keys], None, variables)
    read = field.read
    term = Term(last.node, field.shape, lambda scope: read(scope, scope))
    return follow(term, rest, intercept), field.needs_trace


def follow(term: Term, keys: list[Key], intercept: Intercept | None = None) -> Term:
    """Apply keys to a term. Whatever follows something missing is missing too."""
    while keys:
        if isinstance(keys[0].value, slice):
            field, last, keys = _slice(term, keys[0].value), keys[0], keys[1:]
        elif term.kind in SUBJECT_KINDS:
            if intercept and (taken := intercept(term, keys)):
                return taken
            field, last, keys = _field(term.kind, keys, term, {})
        elif term.kind is Kind.LIST:
            field, last, keys = _item(term, keys), keys[0], keys[1:]
        else:
            field, last, keys = _entry(term, keys)
        term = _read(term, field, last.node)
    return term


def _read(owner: Term, field: Field, node: ast.expr) -> Term:
    run_owner, read = owner.run, field.read

    def run(scope: Scope) -> Any:
        value = run_owner(scope)
        return None if value is None else read(value, scope)

    return Term(node, field.shape, run)


def _field(
    kind: Kind, keys: list[Key], owner: Term | None, variables: Mapping[str, Term]
) -> tuple[Field, Key, list[Key]]:
    """The field or attribute that keys begin with, the last key that names it, and the rest."""
    names = _before_slice(keys)
    first, whole, fields = str(keys[0].value), _dotted(names), FIELDS[kind]
    if first == "attributes":
        return _attribute(kind, _dotted(names[1:])), names[-1], keys[len(names) :]
    if names[1:] and (pair := _dotted(names[:2])) in fields:
        return fields[pair], keys[1], keys[2:]
    if names[1:] and first == kind.name.lower() and names[1].value in fields:
        raise _unknown_name(kind, keys, owner, variables)
    if meant := probably_meant(whole) if names[1:] else None:
        advice = f"did you mean {meant}? If not, write {_prefix(owner)}attributes[{whole!r}]"
        raise NodeError(names[-1].node, f"unknown name {whole!r}", advice)
    # `input` is a field, while `input.value` is an attribute.
    if first in fields and _dotted(names[:2]) not in WELL_KNOWN:
        return fields[first], keys[0], keys[1:]
    if _dotted(names[:2]) in WELL_KNOWN or ("." in whole and whole.split(".")[0] in NAMESPACES):
        return _attribute(kind, whole), names[-1], keys[len(names) :]
    raise _unknown_name(kind, keys, owner, variables)


def _attribute(kind: Kind, key: str) -> Field:
    span_of = _SPAN_WITH_ATTRIBUTES[kind]

    def read(subject: Subject, scope: Scope) -> Any:
        if (span := span_of(subject, scope)) is None:
            return None
        return read_attribute(span, key, scope) if key else span.payload.get("attributes")

    return Field(WELL_KNOWN.get(key, ANY) if key else DICT, read)


def _slice(term: Term, bounds: slice) -> Field:
    term.require(Kind.LIST, Kind.TEXT, advice="only lists and text can be sliced")

    def read(value: Any, scope: Scope) -> Any:
        if not isinstance(value, str | list):
            return None
        part = value[bounds]
        scope.spend(len(part) // 8)
        return part

    return Field(term.shape, read)


def _item(term: Term, keys: list[Key]) -> Field:
    key = keys[0]
    if not isinstance(key.value, int):

        def advice() -> str:
            items = ast.unparse(term.node)
            path = _text(keys) if _compiles(term.shape.item or ANY, _text(keys)) else ""
            return f"write {items}[0]{path}, or any(x{path} ... for x in {items})"

        raise NodeError(key.node, f"{term.text} is a list, and has no {key.value!r},", advice)
    index = (str(key.value),)
    return Field(term.shape.item or ANY, lambda value, scope: values.dig(value, index, scope))


def _entry(term: Term, keys: list[Key]) -> tuple[Field, Key, list[Key]]:
    """A value inside a dict, or inside text that holds JSON."""
    first, shape, names = keys[0], ANY, _before_slice(keys)
    # With a dot, or with an index, text is more likely mistaken for something else.
    if not (term.kind is Kind.TEXT and _is_quoted(first)):
        advice = "for JSON in a text write ['key'], and for a part of it a slice such as [:5]"
        term.require(Kind.DICT, advice=advice)
    if term.shape.keys is not None:
        if first.value not in term.shape.keys:
            close = get_close_matches(str(first.value), term.shape.keys, cutoff=0.7)
            fitting = (x for x in close if _compiles(term.shape, f"[{x!r}]{_text(keys[1:])}"))
            advice = next(
                (f"did you mean {each!r}?" for each in fitting),
                f"it has {', '.join(term.shape.keys)}",
            )
            raise NodeError(first.node, f"{term.text} has no {first.value!r}", advice)
        shape, names = term.shape.keys[str(first.value)], [first]
    parts = tuple(_dotted(names).split("."))
    field = Field(shape, lambda value, scope: values.dig(value, parts, scope))
    return field, names[-1], keys[len(names) :]


def _is_quoted(key: Key) -> bool:
    return isinstance(key.node, ast.Subscript) and isinstance(key.value, str)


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


def _before_slice(keys: list[Key]) -> list[Key]:
    return list(takewhile(lambda key: not isinstance(key.value, slice), keys))


def _dotted(keys: list[Key]) -> str:
    return ".".join(str(key.value) for key in keys)


def _text(keys: list[Key]) -> str:
    return "".join(key.text for key in keys)


def _prefix(owner: Term | None) -> str:
    return f"{ast.unparse(owner.node)}." if owner else ""


def _compiles(shape: Shape, path: str) -> bool:
    """Whether a value of this shape can be followed by a path such as `.root['name']`."""
    try:
        start, keys = split(ast.parse(f"x{path}", mode="eval").body)
        follow(Term(start, shape, lambda scope: None), keys)
    except (NodeError, SyntaxError):
        return False
    return True


def _unknown_name(
    kind: Kind, keys: list[Key], owner: Term | None, variables: Mapping[str, Term]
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
