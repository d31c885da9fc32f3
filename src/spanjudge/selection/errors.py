"""How can a filter go wrong?"""

import ast
from collections.abc import Callable


class FilterError(ValueError):
    """A filter is refused on saving. `line` and `column` count from 1, within the expression."""

    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class FilterWorkError(Exception):
    """A filter would take too long on one target. It would do so again, so do not retry."""


class NodeError(Exception):
    """A fault in one node of the syntax tree, before it is given a place in the text."""

    def __init__(self, node: ast.expr, problem: str, advice: str | Callable[[], str]) -> None:
        super().__init__(problem)
        self.node = node
        self.problem = problem
        self._advice = advice

    @property
    def advice(self) -> str:
        """Worked out on demand, since trying a suggestion may itself raise a NodeError."""
        return self._advice if isinstance(self._advice, str) else self._advice()
