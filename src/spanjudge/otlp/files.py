"""Reads OTLP trace requests from a file.

The content tells the format; the file's name is not consulted. It may be one protobuf request,
JSON requests one after another (a line each, or pretty-printed), or the Collector's records, each
behind a 4-byte big-endian length. The whole file, or each record, may be gzip or zstd.
"""

import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from spanjudge.otlp.compression import decompressed
from spanjudge.otlp.decode import (
    HEAD_BYTES,
    DecodedRequest,
    UndecodableError,
    decode_json,
    decode_json_or_protobuf,
    decode_protobuf,
    is_text,
)

MAX_REQUEST_BYTES = 64 * 2**20

_TOO_LARGE = "the request is larger than 64 MiB; export smaller batches"
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_REQUEST_START = re.compile(r'\s*\{\s*"resource_?(?:spans|logs|metrics)"', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class UnreadableRequest:
    where: str
    """The path, with the line or record number if the file holds several requests."""
    reason: str


def read_requests(path: Path) -> Iterator[DecodedRequest | UnreadableRequest]:
    """Yields each request, or the reason why it is unreadable, and goes on to the next."""
    try:
        with path.open("rb") as file:
            head, content = decompressed(file, HEAD_BYTES)
            # Only a record's length starts with so low a byte; protobuf and text never do.
            if head and head[0] < 8:
                yield from _records(content, path)
            elif is_text(head):
                text = io.TextIOWrapper(content, json.detect_encoding(head), errors="replace")
                yield from _json_documents(text, path)
            elif body := content.read(MAX_REQUEST_BYTES + 1):
                yield _try_decode(decode_protobuf, body, str(path))
    except OSError as error:
        yield UnreadableRequest(str(path), error.strerror or str(error))
    except UndecodableError as error:
        yield UnreadableRequest(str(path), str(error))


def _try_decode(
    decode: Callable[[bytes], DecodedRequest], body: bytes, where: str
) -> DecodedRequest | UnreadableRequest:
    if len(body) > MAX_REQUEST_BYTES:
        return UnreadableRequest(where, _TOO_LARGE)
    try:
        return decode(body)
    except UndecodableError as error:
        return UnreadableRequest(where, str(error))


def _records(content: BinaryIO, path: Path) -> Iterator[DecodedRequest | UnreadableRequest]:
    for number in count(1):
        where = f"{path}, record {number}"
        try:
            if not (prefix := content.read(4)):
                return
            size = int.from_bytes(prefix, "big")
            body = content.read(min(size, MAX_REQUEST_BYTES + 1))
            if len(prefix) < 4 or not _skip(content, size - len(body)):
                raise UndecodableError("the file ends in the middle of this record")
            if not size:
                # Padding, or no record file at all. The Collector writes no empty batches.
                raise UndecodableError("the record has no length; the rest of the file is skipped")
        except UndecodableError as error:
            yield UnreadableRequest(where, str(error))
            return
        yield _try_decode(_decode_record, body, where)


def _skip(content: BinaryIO, size: int) -> bool:
    """Returns False if the content ends first."""
    while size and (skipped := content.read(min(size, 2**20))):
        size -= len(skipped)
    return not size


def _decode_record(record: bytes) -> DecodedRequest:
    _, content = decompressed(io.BytesIO(record), head_bytes=0)
    body = content.read(MAX_REQUEST_BYTES + 1)
    if len(body) > MAX_REQUEST_BYTES:
        raise UndecodableError(_TOO_LARGE)
    return decode_json_or_protobuf(body)


def _json_documents(
    text: io.TextIOWrapper, path: Path
) -> Iterator[DecodedRequest | UnreadableRequest]:
    """A document ends where its brackets balance or, if it is cut off, where the next one opens."""
    body, depth, where = bytearray(), 0, ""
    for number in count(1):
        try:
            line = _bounded_line(text)
        except UndecodableError as error:
            yield UnreadableRequest(where if body else f"{path}, line {number}", str(error))
            return
        if body and (not line or _REQUEST_START.match(line)):
            yield _try_decode(decode_json, bytes(body), where)
            body.clear()
        if not line:
            return
        if not body:
            # Files that were joined together keep their byte order marks.
            line = line.removeprefix("\ufeff")
            if not line.strip():
                continue
            depth, where = 0, f"{path}, line {number}"
        if len(body) <= MAX_REQUEST_BYTES:
            body += line.encode()
        depth += _brackets_left_open(line)
        if depth <= 0:
            yield _try_decode(decode_json, bytes(body), where)
            body.clear()


def _bounded_line(text: io.TextIOWrapper) -> str:
    """Reads a line. One that is too long is cut just past the limit, and its rest is skipped."""
    line = rest = text.readline(MAX_REQUEST_BYTES + 1)
    while rest and not rest.endswith("\n") and len(line) > MAX_REQUEST_BYTES:
        rest = text.readline(2**20)
    return line


def _brackets_left_open(line: str) -> int:
    bare = _JSON_STRING.sub("", line)
    return bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")
