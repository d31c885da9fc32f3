"""What does `annotations['name']` stand for?"""

import ast

from spanjudge.selection.errors import NodeError
from spanjudge.selection.references import Key, follow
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
    if not keys or not isinstance(name := keys[0].value, str):
        raise NodeError(start, "an annotation needs its name", f"write {start.id}['name'].label")
    term = Term(keys[0].node, _ANNOTATION, lambda scope: scope.annotations.get(name))
    return follow(term, keys[1:]), name
