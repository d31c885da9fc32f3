"""How do examples come from CSV or JSON Lines, and go back? What is written reads back the same."""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from spanjudge.features.datasets.editing import MAX_DATASET_BYTES, MAX_EXAMPLES, too_much
from spanjudge.features.datasets.records import Columns, Record, example_of, record_of
from spanjudge.features.datasets.tables import read_table, write_table
from spanjudge.features.spreadsheets import UTF8_MARK
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.features.datasets import Example

Format = Literal["jsonl", "csv"]

DEFAULT_ENCODING = "UTF-8"
MAX_FILE_BYTES = 4 * MAX_DATASET_BYTES
"""Room for the sources and the quoting in the export of a full dataset."""

_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]+|(?://|#).*)*+")
_BEGINS_AS_JSON = re.compile(_BETWEEN_VALUES.pattern + r"(\[\s*)?\{")
_FENCED = re.compile(r"```\w*(\r?\n.*\n)```", re.DOTALL)
# Python has these codecs too. Some take quadratic time, and some give text that cannot be stored.
_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape", "utf-7")
_EXCELS_ENCODINGS = (
    'Excel\'s "CSV (Comma delimited)" is windows-1252 in Western languages, '
    'and its "Unicode Text" is utf-16'
)


def read_examples(
    body: bytes,
    columns: Columns,
    encoding: str = DEFAULT_ENCODING,
    on_total: Callable[[int], object] = lambda _: None,
) -> list[Example]:
    """A file that begins with an object is JSON; any other is CSV. Raises InvalidRequestError.

    `on_total` gets the line of each row of totals that is left out.
    """
    text = _decode(body, encoding).removeprefix(UTF8_MARK)
    if fenced := _FENCED.fullmatch(text.strip()):  # As pasted from a chat.
        text = fenced[1]
    read = _read_json if _BEGINS_AS_JSON.match(text) else partial(read_table, on_total=on_total)
    examples = []
    for line, record in read(text, columns) if text.strip() else ():
        try:
            examples.append(example_of(record, columns))
        except ValueError as error:
            raise InvalidRequestError(f"line {line}: {error}") from None
        if len(examples) > MAX_EXAMPLES:
            raise too_much()
    if not examples:
        raise InvalidRequestError("the file has no examples")
    return examples


def _decode(body: bytes, encoding: str) -> str:
    try:
        if codecs.lookup(encoding).name not in _NOT_FOR_FILES:
            return body.decode(encoding)
    except UnicodeDecodeError as error:
        line = body[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InvalidRequestError(
            f"line {line}: this is not {encoding} text; name the file's encoding on the page, "
            f"with --encoding or with ?encoding=. {_EXCELS_ENCODINGS}"
        ) from None
    except (LookupError, ValueError):
        pass
    raise InvalidRequestError(f"no encoding is named {encoding[:40]!r}. {_EXCELS_ENCODINGS}")


def _read_json(text: str, columns: Columns) -> Iterator[tuple[int, Record]]:
    keys: dict[str, None] = {}
    for line, value in _json_values(text):
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise InvalidRequestError(f"line {line}: an example must be a JSON object")
            keys |= dict.fromkeys(record)
            if cause := Columns(columns.input).lacking(keys):
                raise InvalidRequestError(f"line {line}: {cause}")
            yield line, record
    if cause := columns.lacking(keys):  # Some examples may have no output, but not all.
        raise InvalidRequestError(cause)


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """One after another, so that objects which were laid out over several lines are read too."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_no_number)
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise InvalidRequestError(f"{place}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise InvalidRequestError(f"line {line}: it is nested too deeply") from None
        except ValueError as error:
            raise InvalidRequestError(f"line {line}: {error}") from None
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    record: Record = {}
    for key, value in pairs:
        if record.setdefault(key, value) != value:
            raise ValueError(f"the key {key[:40]!r} is there twice, with different values")
    return record


def _no_number(_: str) -> None:
    """Python writes a data frame's empty cell as NaN."""


def write_examples(examples: Sequence[Example], file_format: Format) -> bytes:
    records = list(map(record_of, examples))
    if file_format == "csv":
        return write_table(records).encode()
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records).encode()
