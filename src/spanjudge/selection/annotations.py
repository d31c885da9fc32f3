"""Compiles `annotations['name']` in a filter."""

import ast
from typing import Any

from spanjudge.selection.errors import NodeError
from spanjudge.selection.references import Key, follow
from spanjudge.selection.scope import Scope
from spanjudge.selection.terms import NUMBER, TEXT, Kind, Shape, Term

# The other spellings are Phoenix's.
_OF_A_LEVEL = {
    "span_annotations": Kind.SPAN,
    "trace_annotations": Kind.TRACE,
    "session_annotations": Kind.SESSION,
}
SPELLINGS = frozenset({"annotations", "evals", *_OF_A_LEVEL})

_LABEL = Shape(Kind.TEXT, ignores_case=True)
_ANNOTATION = Shape(Kind.DICT, keys={"label": _LABEL, "score": NUMBER, "explanation": TEXT})


def annotation(target: Shape, start: ast.Name, keys: list[Key]) -> tuple[Term, str]:
    """A reference to one of the target's annotations, and that annotation's name."""
    if _OF_A_LEVEL.get(start.id, target.kind) is not target.kind:
        problem = f"a filter on {target.kind} reads only that target's annotations"
        raise NodeError(start, problem, "write annotations['name']")
    name = _name_in(start, start.id, keys)
    term = Term(keys[0].node, _ANNOTATION, lambda scope: scope.annotations.get(name))
    return follow(term, keys[1:]), name


def annotation_of_part(part: Term, start: Key, keys: list[Key]) -> tuple[Term, str]:
    """The same for a span or trace within the target, as in `s.annotations['name']`."""
    if _OF_A_LEVEL.get(str(start.value), part.kind) is not part.kind:
        advice = f"write {part.text}.annotations['name']"
        raise NodeError(start.node, f"{part.text} is {part.kind}", advice)
    name, is_span = _name_in(start.node, ast.unparse(start.node), keys), part.kind is Kind.SPAN

    def read(scope: Scope) -> Any:
        if (subject := part.run(scope)) is None:
            return None
        ids = subject.payload["trace_id"], subject.payload["span_id"] if is_span else None
        return scope.part_annotations.get(ids, {}).get(name)

    return follow(Term(keys[0].node, _ANNOTATION, read), keys[1:]), name


def _name_in(start: ast.expr, spelling: str, keys: list[Key]) -> str:
    if not keys or not isinstance(name := keys[0].value, str):
        raise NodeError(start, "an annotation needs its name", f"write {spelling}['name'].label")
    return name
