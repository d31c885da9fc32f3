"""Imports examples from CSV and JSON Lines, and exports them so that they import unchanged."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from spanjudge.features.datasets.csv_files import read_csv, write_csv
from spanjudge.features.datasets.records import (
    ColumnMapping,
    Record,
    example_from_record,
    record_from_example,
)
from spanjudge.features.datasets.storage import (
    MAX_DATASET_BYTES,
    MAX_EXAMPLES,
    AddedExamples,
    add_examples,
    dataset_too_large,
)
from spanjudge.features.spreadsheets import UTF8_MARK
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Database
from spanjudge.store.features.datasets import Example

FileFormat = Literal["jsonl", "csv"]

DEFAULT_ENCODING = "UTF-8"
MAX_FILE_BYTES = 4 * MAX_DATASET_BYTES
"""Leaves room for the sources and the quoting in the export of a full dataset."""

# Python has these codecs too. Some take quadratic time, and some give text that cannot be stored.
_UNSAFE_CODECS = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape", "utf-7")
_ENCODING_HINT = (
    'Excel\'s "CSV (Comma delimited)" is windows-1252 in Western languages, '
    'and its "Unicode Text" is utf-16'
)
_CODE_FENCE = re.compile(r"```\w*(\r?\n.*\n)```", re.DOTALL)
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]+|(?://|#).*)*+")
_BEGINS_AS_JSON = re.compile(_BETWEEN_VALUES.pattern + r"(\[\s*)?\{")


class ParsedFile(NamedTuple):
    examples: list[Example]
    total_lines: list[int]
    """The lines that were left out as a spreadsheet's totals."""


async def add_file(
    database: Database, dataset: str, file: ParsedFile, project: str | None = None
) -> AddedExamples:
    added = await add_examples(database, dataset, file.examples, project=project)
    return replace(added, total_lines=file.total_lines)


def parse_file(body: bytes, columns: ColumnMapping, encoding: str = DEFAULT_ENCODING) -> ParsedFile:
    """A file that begins with an object is JSON; any other is CSV. Raises InvalidRequestError."""
    text = _decode(body, encoding).removeprefix(UTF8_MARK)
    if fenced := _CODE_FENCE.fullmatch(text.strip()):  # As pasted from a chat.
        text = fenced[1]
    examples, total_lines = list[Example](), list[int]()
    is_json = _BEGINS_AS_JSON.match(text)
    records = _read_json(text, columns) if is_json else read_csv(text, columns, total_lines)
    for line, record in records if text.strip() else ():
        try:
            examples.append(example_from_record(record, columns))
        except ValueError as error:
            raise InvalidRequestError(f"line {line}: {error}") from None
        if len(examples) > MAX_EXAMPLES:
            raise dataset_too_large()
    if not examples:
        raise InvalidRequestError("the file has no examples")
    return ParsedFile(examples, total_lines)


def _decode(body: bytes, encoding: str) -> str:
    try:
        if codecs.lookup(encoding).name not in _UNSAFE_CODECS:
            return body.decode(encoding)
    except UnicodeDecodeError as error:
        line = body[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InvalidRequestError(
            f"line {line}: this is not {encoding} text; name the file's encoding on the page, "
            f"with --encoding or with ?encoding=. {_ENCODING_HINT}"
        ) from None
    except (LookupError, ValueError):
        pass
    raise InvalidRequestError(f"no encoding is named {encoding[:40]!r}. {_ENCODING_HINT}")


def _read_json(text: str, columns: ColumnMapping) -> Iterator[tuple[int, Record]]:
    keys: dict[str, None] = {}
    for line, value in _json_values(text):
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise InvalidRequestError(f"line {line}: an example must be a JSON object")
            keys |= dict.fromkeys(record)
            if problem := ColumnMapping(columns.input).describe_missing(keys):
                raise InvalidRequestError(f"line {line}: {problem}")
            yield line, record
    if problem := columns.describe_missing(keys):  # Some examples may have no output, but not all.
        raise InvalidRequestError(problem)


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Yields each JSON value with its first line. A value may span several lines."""
    # NaN and Infinity are read as no value: Python writes a data frame's empty cell as NaN.
    decoder = json.JSONDecoder(object_pairs_hook=_reject_repeats, parse_constant=lambda _: None)
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise InvalidRequestError(f"{place}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise InvalidRequestError(f"line {line}: the JSON is nested too deeply") from None
        except ValueError as error:
            raise InvalidRequestError(f"line {line}: {error}") from None
        yield line, value


def _reject_repeats(pairs: list[tuple[str, Any]]) -> Record:
    record: Record = {}
    for key, value in pairs:
        if record.setdefault(key, value) != value:
            raise ValueError(f"the key {key[:40]!r} is there twice, with different values")
    return record


def serialize_examples(examples: Sequence[Example], file_format: FileFormat) -> bytes:
    records = list(map(record_from_example, examples))
    if file_format == "csv":
        return write_csv(records).encode()
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records).encode()
