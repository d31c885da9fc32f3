"""Paths into a payload, such as `messages[-1].content`, in a subset of JSONPath.

jsonpath-ng only parses them. Its own lookup would take `[0]` of a string, find nothing for `.0` on
a list, and enter neither lazy payloads nor JSON held in a string.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from types import EllipsisType
from typing import Any

from jsonpath_ng import jsonpath
from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.parser import parse

from spanjudge.evals.json_values import parse_json

_INDEX = re.compile(r"-?[0-9]+")
_OPENS_A_STRUCTURE = re.compile(r"\s*[\[{]")

MAX_PATH_LENGTH = 500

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


class Path:
    """A compiled path. `leading_keys` are the keys before its first slice or wildcard."""

    def __init__(self, text: str, steps: Iterable[Step]) -> None:
        self.text = text
        self._steps: list[Step] = []
        written_ends: dict[int, int] = {}
        for step in steps:
            start = len(self._steps)
            self._steps += step.split(".") if isinstance(step, str) else [step]
            written_ends[start] = len(self._steps)
        self._keys_to_try = [
            _keys_to_try(self._steps, start, written_ends.get(start))
            for start in range(len(self._steps))
        ]
        self.leading_keys = list(map(str, takewhile(lambda x: isinstance(x, str), self._steps)))
        self.first_key = next(iter(self.leading_keys), None)
        self._only_key = self.first_key if len(self._steps) == 1 else None
        self._gives_list_from = max(
            (at for at, step in enumerate(self._steps) if not isinstance(step, str)), default=-1
        )

    def __repr__(self) -> str:
        return f"Path({self.text!r})"

    def find(self, value: Any) -> Any:
        """The value at this path, or None if it is missing."""
        if self._only_key is not None and isinstance(value, Mapping):
            return value.get(self._only_key)
        return self._walk(value, 0)

    def _walk(self, value: Any, at: int) -> Any:
        if value is None or at == len(self._steps):
            return value
        if isinstance(value, str):
            value = _parse_structure(value)
        step = self._steps[at]
        if isinstance(value, Mapping):
            if step is ...:
                return self._walk_each(value.values(), at + 1)
            for key, after in self._keys_to_try[at]:
                if (found := self._walk(value.get(key), after)) is not None:
                    return found
        elif isinstance(value, list | tuple):
            if not isinstance(step, str):
                return self._walk_each(value if step is ... else value[step], at + 1)
            if _INDEX.fullmatch(step) and -len(value) <= int(step) < len(value):
                return self._walk(value[int(step)], at + 1)
        return None

    def _walk_each(self, items: Iterable[Any], at: int) -> list[Any]:
        """Return one flat list, however many wildcards follow. Missing values are left out."""
        found = [value for item in items if (value := self._walk(item, at)) is not None]
        if at <= self._gives_list_from:
            return [value for values in found for value in values]
        return found


def _keys_to_try(steps: list[Step], start: int, written_end: int | None) -> list[tuple[str, int]]:
    """The keys to try at a step, each with the step that comes after it.

    `a.b` may be one flat key or two nested ones. The way it was written is tried first.
    """
    names: list[str] = []
    candidates = []
    for step in steps[start:]:
        if not isinstance(step, str):
            break
        names.append(step)
        candidates.append((".".join(names), start + len(names)))
    return sorted(candidates, key=lambda candidate: candidate[1] != written_end)


def _parse_structure(text: str) -> Any:
    if not _OPENS_A_STRUCTURE.match(text):
        return None
    try:
        return parse_json(text)
    except ValueError:
        return None


class PathError(ValueError):
    """A path is malformed, or outside the supported part of JSONPath."""


def compile_path(text: str) -> Path:
    """Parse a path once, to use it many times. `$` alone has no steps. Raises PathError."""
    if not text.strip():
        raise PathError("the path is empty; name a field, such as 'output'")
    if len(text) > MAX_PATH_LENGTH:
        raise PathError(f"the path is longer than {MAX_PATH_LENGTH} characters")
    try:
        nodes = list(_in_order(parse(_TOKEN.sub(_quote_key, text))))
    except JSONPathError:
        raise PathError(
            f"cannot read the path {text!r}; write it like messages[-1].content, "
            "and quote a key with spaces or signs in it, like metadata['user name']"
        ) from None
    if isinstance(nodes[0], jsonpath.Root):
        del nodes[0]
    return Path(text, [_step(node) for node in nodes])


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
