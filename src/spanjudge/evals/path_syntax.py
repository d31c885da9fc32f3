"""Parses the text of a path into steps."""

import re
from collections.abc import Iterator
from types import EllipsisType

from jsonpath_ng import jsonpath
from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.parser import parse

MAX_LENGTH = 500

# A key or an index (both as text), a slice, or `...` for the wildcard.
Step = str | slice | EllipsisType

_TOKEN = re.compile(
    r"""
      (?P<quoted>  '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" )
    | (?P<numbers> \[ [-0-9:\s]+ \] )
    | (?P<key>     (?:[\w@-]|[^\x00-\x7f])+ )
    | (?P<refused> \.\. | [?,|&`] )
    """,
    re.VERBOSE,
)
_UNION = "unions are not supported; map each value to a parameter of its own, or use a slice"
_REFUSALS = {
    "..": "recursive descent (..) is not supported; name each step, or use [*]",
    "?": "filters are not supported; use an index, a slice or [*]",
    ",": _UNION,
    "|": _UNION,
    "&": "intersections are not supported",
    "`": "named operators are not supported",
}


class PathError(ValueError):
    """A path is malformed, or outside the supported part of JSONPath."""


def parse_steps(text: str) -> list[Step]:
    """Parse a path into its steps. `$` alone has none."""
    if not text.strip():
        raise PathError("the path is empty; name a field, such as 'output'")
    if len(text) > MAX_LENGTH:
        raise PathError(f"the path is longer than {MAX_LENGTH} characters")
    try:
        nodes = list(_in_order(parse(_TOKEN.sub(_quote_key, text))))
    except JSONPathError:
        raise PathError(
            f"cannot read the path {text!r}; write it like messages[-1].content, "
            "and quote a key with spaces or signs in it, like metadata['user name']"
        ) from None
    if isinstance(nodes[0], jsonpath.Root):
        del nodes[0]
    return [_step(node) for node in nodes]


def _quote_key(token: re.Match[str]) -> str:
    """Quote a key, because jsonpath-ng fails on bare keys such as `größe`, `where` and `007`."""
    if token.lastgroup == "refused":
        raise PathError(f"in the path {token.string!r}, {_REFUSALS[token[0]]}")
    return f"'{token[0]}'" if token.lastgroup == "key" else token[0]


def _in_order(node: jsonpath.JSONPath) -> Iterator[jsonpath.JSONPath]:
    if isinstance(node, jsonpath.Child):
        yield from _in_order(node.left)
        yield from _in_order(node.right)
    else:
        yield node


def _step(node: jsonpath.JSONPath) -> Step:
    match node:
        case jsonpath.Fields(fields=[key]) | jsonpath.Index(indices=[key]):
            return str(key)
        case jsonpath.Wildcard():
            return ...
        case jsonpath.Slice(step=0):
            raise PathError("the step of a slice cannot be 0")
        case jsonpath.Slice():
            return slice(node.start, node.end, node.step)
    raise PathError("$ may only begin a path; quote it in a key, like schema['$ref']")
