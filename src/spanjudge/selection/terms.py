"""The types of the filter language, and `Term`, a compiled expression with its type."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from spanjudge.selection.scope import Closure
from spanjudge.selection.syntax import NodeError


class Kind(StrEnum):
    """The types of the language, as messages name them."""

    TEXT = "text"
    NUMBER = "a number"
    BOOLEAN = "a condition"
    TIME = "a time"
    LIST = "a list"
    DICT = "a dict"
    SPAN = "a span"
    TRACE = "a trace"
    SESSION = "a session"
    ANY = "a value"


SUBJECT_KINDS = (Kind.SPAN, Kind.TRACE, Kind.SESSION)


@dataclass(frozen=True, slots=True)
class Shape:
    """A static type, used to refuse mistakes. Span data may still hold something else."""

    kind: Kind
    item: "Shape | None" = None
    """For a list, the shape of its items."""
    keys: Mapping[str, "Shape"] | None = None
    """For a dict, all of its keys, if they are known."""
    ignores_case: bool = False


TEXT = Shape(Kind.TEXT)
NUMBER = Shape(Kind.NUMBER)
BOOLEAN = Shape(Kind.BOOLEAN)
TIME = Shape(Kind.TIME)
ANY = Shape(Kind.ANY)


def list_of(item: Shape) -> Shape:
    return Shape(Kind.LIST, item)


@dataclass(frozen=True, slots=True)
class Term:
    """A compiled node. `literal` is its value if that is written out, and otherwise None."""

    node: ast.expr
    shape: Shape
    run: Closure
    literal: Any = None

    @classmethod
    def of_literal(cls, node: ast.expr, shape: Shape, value: Any) -> "Term":
        return cls(node, shape, lambda scope: value, value)

    @property
    def kind(self) -> Kind:
        return self.shape.kind

    @property
    def text(self) -> str:
        text = ast.unparse(self.node)
        return text if len(text) <= 60 else f"{text[:57]}..."

    def require(self, *kinds: Kind, advice: str) -> "Term":
        """Returns this term. Raises NodeError if it is known to be of none of these kinds."""
        if self.kind not in (*kinds, Kind.ANY):
            raise NodeError(self.node, f"{self.text} is {self.kind}, not {kinds[0]},", advice)
        return self

    def as_condition(self) -> "Term":
        test = {Kind.NUMBER: "{} > 0", Kind.LIST: "len({}) > 0"}.get(self.kind, "{} is not None")
        return self.require(Kind.BOOLEAN, advice=f"write a test, such as {test.format(self.text)}")
