"""Parses a filter's text, and reports errors with their line, column and advice."""

import ast
import re
import sys
import warnings
from collections.abc import Callable

MAX_LENGTH = 10_000
MAX_DEPTH = 50

_TOO_DEEP = f"the filter is nested more than {MAX_DEPTH} levels deep"
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|#.*""")
# Python's own messages do not help someone who wrote SQL or JavaScript.
_FOREIGN_SYNTAX = [
    (r"(?<![=!<>:])=(?![=~])|===", "compare with =="),
    (r"<>|!==", "write !="),
    (r"&&|\bAND\b", "write 'and'"),
    (r"\|\||\bOR\b", "write 'or'"),
    (r"(?i)\bis (not )?null\b", "write 'is None' or 'is not None'"),
    (r"!(?!=)|\bNOT\b", "write 'not'"),
    (r"\bIN\b", "write 'in'"),
    (r"(?i)\b(i?like|contains)\b|=~", "search text with 'word' in output"),
    (r"\b\d{4}-\d\d-\d\d", "put a date in quotes"),
    (r"[\u2018\u2019\u201c\u201d]", "use straight quotes"),
]


class FilterError(ValueError):
    """An invalid filter. `line` and `column` count from 1, within the expression."""

    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class NodeError(Exception):
    """An error in one node of the syntax tree. `FilterText.locate` makes a FilterError of it."""

    def __init__(self, node: ast.expr, problem: str, advice: str | Callable[[], str]) -> None:
        super().__init__(problem)
        self.node = node
        self.problem = problem
        self.advice = advice
        """A function gives it on demand, since trying a suggestion may raise a NodeError too."""


class FilterText:
    """The text of a filter, which may run over several lines."""

    def __init__(self, text: str) -> None:
        self._text = re.sub(r"\r\n?", "\n", text).rstrip()
        self._lines = self._text.split("\n")

    def parse(self) -> ast.expr:
        """Raises FilterError for invalid syntax, and NodeError if the tree is too large."""
        if len(self._text) > MAX_LENGTH:
            problem = f"the filter is longer than {MAX_LENGTH:,} characters"
            raise self._error(problem, "shorten it", *self._position_of(MAX_LENGTH))
        try:
            with warnings.catch_warnings(action="ignore"):  # Such as the one for '\d'.
                # In brackets, line breaks and indentation mean nothing.
                tree = ast.parse(f"(\n{self._text}\n)", mode="eval").body
        except SyntaxError as error:
            raise self._syntax_error(error) from None
        except ValueError:
            raise self._error("the filter is not valid text", "type it again", 1, 1) from None
        except (RecursionError, MemoryError):
            raise self._error(_TOO_DEEP, "simplify it", 1, 1) from None
        _check_size(tree)
        return tree

    def text_of(self, node: ast.expr) -> str:
        return ast.get_source_segment(f"(\n{self._text}\n)", node) or ast.unparse(node)

    def locate(self, error: NodeError) -> FilterError:
        line = max(error.node.lineno - 1, 1)
        # The syntax tree counts bytes, and people count characters.
        before = self._lines[line - 1].encode()[: error.node.col_offset].decode(errors="ignore")
        advice = error.advice if isinstance(error.advice, str) else error.advice()
        return self._error(error.problem, advice, line, len(before) + 1)

    def _syntax_error(self, error: SyntaxError) -> FilterError:
        unquoted = _QUOTED.sub(lambda quoted: " " * len(quoted[0]), self._text)
        for pattern, advice in _FOREIGN_SYNTAX:
            if found := re.search(pattern, unquoted):
                line, column = self._position_of(found.start())
                return self._error(f"cannot read {found[0]!r}", advice, line, column)
        line, column = (error.lineno or 1) - 1, error.offset or 1
        if not 1 <= line <= len(self._lines):  # The parser blames one of our own brackets.
            line, column = self._position_of(len(self._text))
        problem = re.split(r"\. | \(detected| on line", error.msg)[0]
        advice = "a filter is a Python condition, such as span_kind == 'LLM'"
        return self._error(problem, advice, line, column)

    def _position_of(self, offset: int) -> tuple[int, int]:
        return self._text.count("\n", 0, offset) + 1, offset - self._text.rfind("\n", 0, offset)

    def _error(self, problem: str, advice: str, line: int, column: int) -> FilterError:
        place = f"line {line}, column {column}" if len(self._lines) > 1 else f"column {column}"
        return FilterError(f"{problem} at {place}; {advice}", line, column)


def _check_size(tree: ast.expr) -> None:
    waiting: list[tuple[ast.AST, int]] = [(tree, 1)]
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            depth += len(node.generators) - 1  # Each further `for` runs inside the one before.
        if isinstance(node, ast.expr) and depth > MAX_DEPTH:
            raise NodeError(node, _TOO_DEEP, "simplify it")
        match node:
            case ast.Constant(value=int(number) | float(number)) if number > sys.float_info.max:
                raise NodeError(node, "the number is too large", "stay below 1e308")
        waiting += [(child, depth + 1) for child in ast.iter_child_nodes(node)]
