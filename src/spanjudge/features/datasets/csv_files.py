"""Reads and writes the records of examples as CSV.

A cell is text, and an empty cell is no value. The heading `input.question` names a key of the
input, and `output:json` marks a column of JSON.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from spanjudge.evals.json_values import parse_json
from spanjudge.features.datasets.records import (
    EXAMPLE_FIELDS,
    ColumnMapping,
    Record,
    expected_keys_among,
    folded,
)
from spanjudge.features.datasets.storage import (
    MAX_DATASET_BYTES,
)
from spanjudge.features.spreadsheets import UTF8_MARK, csv_lines, unescaped
from spanjudge.runtime.errors import InvalidRequestError

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADINGS = 20
_JSON_SUFFIX = ":json"
_TOTAL_WORD = re.compile(
    r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt(?:ergebnis)?|total général|totaal|totale) ?:?",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"\W*+\d[\d\W]*+")
_MAX_KEY_COLUMNS = 50
_PLAIN_KEY = re.compile(r"[a-z_][a-z0-9_]*")

csv.field_size_limit(MAX_DATASET_BYTES)  # An example's own size limit has the better message.


class _Heading(NamedTuple):
    name: str
    key: str | None
    is_json: bool

    @classmethod
    def of(cls, cell: str) -> "_Heading":
        name = cell.strip().removesuffix(_JSON_SUFFIX)
        field, _, key = name.partition(".")
        is_json = name != cell.strip()
        if key and folded(field) in EXAMPLE_FIELDS:
            return cls(folded(field), key, is_json)
        return cls(name, None, is_json)


def read_csv(
    text: str, columns: ColumnMapping, total_lines: list[int]
) -> Iterator[tuple[int, Record]]:
    """Yields each record with its line. Totals at a table's end go to `total_lines` instead."""
    delimiter, start = _find_headings(text, columns)
    rows = islice(_csv_rows(text, delimiter), start, None)
    line, names = next(rows)
    headings = list(map(_Heading.of, names))
    uses = Counter((folded(x.name), x.key) for x in headings if x.name)
    for (name, key), count in uses.items():
        if count > 1 or (key and (name, None) in uses):
            raise InvalidRequestError(f"line {line}: two columns hold {name!r}; rename one")
    # An empty cell there says that there is no answer, so the output does not stand in.
    blank = dict.fromkeys(expected_keys_among([x.name for x in headings], columns))
    held: dict[int, list[str]] = {}  # Rows that look like totals, until an example follows them.
    for line, cells in chain(rows, [(0, names)]):
        if cells == names:  # A table has ended. Files that were joined repeat their headings.
            total_lines.extend(held)
            held.clear()
        elif any(cells):
            held[line] = cells
            if not _is_total_row(cells):
                for number, row in held.items():
                    yield number, blank | _record_from_row(headings, row, number, delimiter)
                held.clear()


def _find_headings(text: str, columns: ColumnMapping) -> tuple[str, int]:
    """Returns the delimiter and the index of the first row that names the wanted columns."""
    tried = []
    for delimiter in _DELIMITERS:
        with suppress(InvalidRequestError):
            first_rows = islice(_csv_rows(text, delimiter), _ROWS_ABOVE_HEADINGS)
            for index, (_, cells) in enumerate(first_rows):
                names = dict.fromkeys(_Heading.of(cell).name for cell in cells if cell)
                tried.append((columns.describe_missing(names), index, len(names), delimiter))
    if fitting := [each for each in tried if each[0] is None]:
        _, index, _, delimiter = min(fitting, key=lambda each: (each[1], -each[2]))
        return delimiter, index
    likeliest = min(tried, key=lambda each: (each[2] < 2, each[1], -each[2]), default=None)
    raise InvalidRequestError(likeliest[0] if likeliest else "the file has no row of headings")


def _csv_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error:
        raise InvalidRequestError(
            f"line {line}: a quoted cell does not end where it should; write a quote in it twice"
        ) from None


def _is_total_row(cells: Sequence[str]) -> bool:
    word, *figures = filter(None, cells)
    return bool(_TOTAL_WORD.fullmatch(word)) and all(map(_FIGURE.fullmatch, figures))


def _record_from_row(
    headings: Sequence[_Heading], cells: list[str], line: int, delimiter: str
) -> Record:
    record: Record = {}
    for index, cell in enumerate(cells):
        if not cell:
            continue
        if index >= len(headings):
            raise InvalidRequestError(
                f"line {line}: there are more cells than headings; "
                f"put quotes around text that has {delimiter!r} in it"
            )
        name, key, is_json = headings[index]
        value: Any = unescaped(cell)
        try:
            value = parse_json(value) if is_json else value
        except ValueError:
            raise InvalidRequestError(
                f"line {line}: the cell under {name!r} is not valid JSON"
            ) from None
        if key:
            record.setdefault(name, {})[key] = value
        else:
            record[name or f"column {index + 1}"] = value
    return record


def write_csv(records: Sequence[Record]) -> str:
    """Escapes the cells so that a spreadsheet runs none of them as a formula."""
    columns: dict[str, dict[int, Any]] = {}
    for field in EXAMPLE_FIELDS:
        values = {row: x[field] for row, x in enumerate(records) if x.get(field) is not None}
        if field == "metadata":
            values = {row: value for row, value in values.items() if value}
        if values or field in ("input", "output", "expected"):
            columns |= _columns_for(field, values)
    headings, cells = [], []
    for name, values in columns.items():
        if not all(map(_is_plain_text, values.values())):
            name += _JSON_SUFFIX
            values = {row: json.dumps(value, ensure_ascii=False) for row, value in values.items()}
        headings.append(name)
        cells.append([values.get(row, "") for row in range(len(records))])
    return UTF8_MARK + csv_lines([headings, *zip(*cells, strict=True)])


def _columns_for(field: str, values: dict[int, Any]) -> dict[str, dict[int, Any]]:
    """Gives each key a column of its own if all the values are objects with plain keys."""
    if values and all(value and isinstance(value, dict) for value in values.values()):
        keys = dict.fromkeys(key for value in values.values() for key in value)
        if len(keys) <= _MAX_KEY_COLUMNS and all(map(_PLAIN_KEY.fullmatch, keys)):
            return {
                f"{field}.{key}": {row: value[key] for row, value in values.items() if key in value}
                for key in keys
            }
    return {field: values}


def _is_plain_text(value: Any) -> bool:
    """Whether the value would be imported unchanged from a cell of plain text."""
    if not isinstance(value, str) or not value or value != value.strip():
        return False
    if value in EXAMPLE_FIELDS or _TOTAL_WORD.fullmatch(value):
        return False
    return "\r" not in value and "\0" not in value
