"""Reads spans and log records from a file.

The content tells the format; the file's name is not consulted. It may be one protobuf request, JSON
documents in any format of `json_formats`, or the Collector's records, each behind a 4-byte
big-endian length. The whole file, or each record, may be gzip or zstd.
"""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple

from spanjudge.otlp.compression import decompressed
from spanjudge.otlp.decode import (
    HEAD_BYTES,
    DecodedRequest,
    UndecodableError,
    decode_json_or_protobuf,
    is_text,
)
from spanjudge.otlp.json_decoding import parse_json
from spanjudge.otlp.json_documents import BrokenStreamError, json_texts
from spanjudge.otlp.json_formats import (
    METRICS,
    OtherFormatError,
    decode_any_format,
    is_console_output,
    starts_as_readable_format,
)
from spanjudge.otlp.signals import WrongSignalError

MAX_REQUEST_BYTES = 64 * 2**20

_TOO_LARGE = "the request is larger than 64 MiB; export smaller batches"
_MAX_HELD_FAULTS = 100
_BINARY_FORMATS = {b"PAR1": "Parquet", b"PK\x03\x04": "a zip archive or a spreadsheet"}


@dataclass(frozen=True, slots=True)
class UnreadableRequest:
    where: str
    """The path, with the line or record number if the file holds several requests."""
    reason: str


class _Part(NamedTuple):
    """What became of a document, a line or a record."""

    place: str
    outcome: DecodedRequest | UndecodableError
    is_console_output: bool = False


def read_requests(path: Path) -> Iterator[DecodedRequest | UnreadableRequest]:
    """Yields each request, or the reason why it is unreadable, and goes on to the next.

    A file with nothing readable gets a single reason.
    """
    try:
        with path.open("rb") as file:
            yield from _with_faults_that_matter(_parts(file), path)
    except OSError as error:
        yield UnreadableRequest(str(path), error.strerror or str(error))
    except UndecodableError as error:
        yield UnreadableRequest(str(path), str(error))


def _parts(file: BinaryIO) -> Iterator[_Part]:
    head, content = decompressed(file, HEAD_BYTES)
    # Only a record's length starts with so low a byte; protobuf and text never do.
    if head and head[0] < 7:
        yield from _records(content)
    elif is_text(head):
        text = io.TextIOWrapper(content, json.detect_encoding(head), errors="replace")
        yield from _documents(text)
    elif head and not head.startswith(b"\n"):  # That is the tag of a request's only field.
        raise OtherFormatError(_BINARY_FORMATS.get(head[:4], "binary data"))
    elif body := content.read(MAX_REQUEST_BYTES + 1):
        yield _Part("", _try_decode(decode_json_or_protobuf, body))


def _with_faults_that_matter(
    parts: Iterator[_Part], path: Path
) -> Iterator[DecodedRequest | UnreadableRequest]:
    """Holds faults back until something is readable, since that tells what kind of file it is.

    Among spans, metrics are no fault. Nor is a program's own output among its console's spans.
    """
    held: list[_Part] = []
    is_readable = is_console = False
    for part in parts:
        is_console |= part.is_console_output
        is_readable |= isinstance(part.outcome, DecodedRequest)
        if not is_readable:
            if len(held) < _MAX_HELD_FAULTS or not isinstance(part.outcome, OtherFormatError):
                held.append(part)
            continue
        for place, outcome, _ in (*held, part):
            if isinstance(outcome, DecodedRequest):
                yield outcome
            elif not isinstance(outcome, OtherFormatError):
                yield UnreadableRequest(f"{path}{place}", str(outcome))
            elif not is_console and outcome.what != METRICS:
                yield UnreadableRequest(f"{path}{place}", f"skipped, since it is {outcome.what}")
        held.clear()
    if held:
        # A readable format that is broken says more than the lines around it.
        place, fault, _ = min(held, key=lambda each: isinstance(each.outcome, OtherFormatError))
        place = "" if isinstance(fault, OtherFormatError) else place
        yield UnreadableRequest(f"{path}{place}", str(fault))


def _try_decode(
    decode: Callable[[bytes], DecodedRequest], body: bytes
) -> DecodedRequest | UndecodableError:
    if len(body) > MAX_REQUEST_BYTES:
        return UndecodableError(_TOO_LARGE)
    try:
        return decode(body)
    except WrongSignalError:
        return OtherFormatError(METRICS)
    except UndecodableError as error:
        return error


def _records(content: BinaryIO) -> Iterator[_Part]:
    for number in count(1):
        place = f", record {number}"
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
            yield _Part(place, error)
            return
        yield _Part(place, _try_decode(_decode_record, body))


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


def _documents(text: io.TextIOWrapper) -> Iterator[_Part]:
    try:
        for line, body in json_texts(text, MAX_REQUEST_BYTES):
            place = f", line {line}"
            if len(body) > MAX_REQUEST_BYTES:
                yield _Part(place, UndecodableError(_TOO_LARGE))
                continue
            try:
                document = parse_json(body)
            except UndecodableError as error:
                is_broken = starts_as_readable_format(body)
                yield _Part(place, error if is_broken else OtherFormatError("text or CSV"))
                continue
            for outcome in decode_any_format(document):
                yield _Part(place, outcome, is_console_output(document))
    except BrokenStreamError as error:
        yield _Part(f", line {error.line}", error)
