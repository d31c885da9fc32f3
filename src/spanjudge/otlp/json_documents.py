"""Finds the JSON documents in a text: one a line, pretty-printed, or among a program's output."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from spanjudge.otlp.spans import UndecodableError

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_JSON_STRING = re.compile(_STRING)
_BOUNDARY = re.compile(r"([}\]])\s*\ufeff?(?=[{\[])")
"""Where one document ends and the next begins. Within a document, a comma would stand there."""
_STRING_OR_BOUNDARY = re.compile(f"{_STRING}|{_BOUNDARY.pattern}")
# An object may follow other text, such as a logger's prefix or an answer that was streamed.
_DOCUMENT_START = re.compile(r'^\s*(?:\[\s*){1,2}(?:\{\s*)?(?:"|$)|\{\s*(?:"|$)')
_REQUEST_START = re.compile(r'\s*\{\s*"resource_?(?:spans|logs|metrics)"', re.IGNORECASE)


class JsonText(NamedTuple):
    line: int
    text: bytes
    """A document, which may be invalid, or a line that starts none. It is cut past the limit."""


class BrokenStreamError(UndecodableError):
    def __init__(self, line: int, cause: UndecodableError) -> None:
        super().__init__(str(cause))
        self.line = line


def json_texts(text: io.TextIOWrapper, max_bytes: int) -> Iterator[JsonText]:
    """A document ends where its brackets balance or, if it is cut off, where the next one opens."""
    body, depth, first, last_character = bytearray(), 0, 0, ""
    try:
        for number, line, brackets in _lines(text, max_bytes):
            if body and _starts_another(line, body, last_character):
                yield JsonText(first, bytes(body))
                body.clear()
            if not body:
                first, depth = number, 0
                if not (start := _DOCUMENT_START.search(line)):
                    yield JsonText(number, line.encode())
                    continue
                if start.start():
                    line = line[start.start() :]
                    brackets = _left_open(_JSON_STRING.sub("", line))
            if len(body) <= max_bytes:
                body += line.encode()
            depth, last_character = depth + brackets, line.rstrip()[-1]
            if depth <= 0:
                yield JsonText(first, bytes(body))
                body.clear()
    except BrokenStreamError as error:
        error.line = first if body else error.line
        raise
    if body:
        yield JsonText(first, bytes(body))


def _starts_another(line: str, body: bytearray, last_character: str) -> bool:
    """Whether the line opens an object at a place where the document so far cannot have one."""
    if last_character in "[,:":
        return _REQUEST_START.match(line) is not None and body[:80].lstrip().startswith(b"{")
    return line.lstrip().startswith("{")


def _lines(text: io.TextIOWrapper, max_bytes: int) -> Iterator[tuple[int, str, int]]:
    """Yields each line that is not blank, with its number and the brackets that it leaves open.

    Files that were joined keep their byte order marks, and one may end where the next begins.
    """
    number = 1
    try:
        while line := _bounded_line(text, max_bytes):
            line = line.removeprefix("\ufeff")
            bare = _JSON_STRING.sub("", line)
            if _BOUNDARY.search(bare):
                apart = _STRING_OR_BOUNDARY.sub(lambda x: f"{x[1]}\n" if x[1] else x[0], line)
                for each in filter(str.strip, apart.split("\n")):
                    yield number, each, _left_open(_JSON_STRING.sub("", each))
            elif line.strip():
                yield number, line, _left_open(bare)
            number += 1
    except UndecodableError as error:
        raise BrokenStreamError(number, error) from None


def _bounded_line(text: io.TextIOWrapper, max_bytes: int) -> str:
    """Reads a line. One that is too long is cut just past the limit, and its rest is skipped."""
    line = rest = text.readline(max_bytes + 1)
    while rest and not rest.endswith("\n") and len(line) > max_bytes:
        rest = text.readline(2**20)
    return line


def _left_open(bare: str) -> int:
    return bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")
