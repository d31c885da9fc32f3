"""How are records read from CSV, and written so that a spreadsheet runs nothing in them?

A cell is text. The heading `input.question` names a key of the input, and `output:json` says that
the column's cells are JSON. An empty cell is no value.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from spanjudge.evals.json_values import parse_json
from spanjudge.features.datasets.editing import MAX_DATASET_BYTES
from spanjudge.features.datasets.records import PARTS, Columns, Record, folded
from spanjudge.features.spreadsheets import UTF8_MARK, csv_lines, unescaped
from spanjudge.runtime.errors import InvalidRequestError

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADINGS = 20
_MAX_KEYS = 50
_JSON = ":json"
_TOTAL = re.compile(
    r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt(?:ergebnis)?|total général|totaal|totale) ?:?",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"\W*+\d[\d\W]*+")
_PLAIN_KEY = re.compile(r"[a-z_][a-z0-9_]*")

csv.field_size_limit(MAX_DATASET_BYTES)  # An example's own limit has the better message.


class _Heading(NamedTuple):
    name: str
    key: str | None
    is_json: bool

    @classmethod
    def of(cls, cell: str) -> "_Heading":
        name = cell.strip().removesuffix(_JSON)
        part, _, key = name.partition(".")
        is_json = name != cell.strip()
        if key and folded(part) in PARTS:
            return cls(folded(part), key, is_json)
        return cls(name, None, is_json)


def read_table(
    text: str, columns: Columns, on_total: Callable[[int], object]
) -> Iterator[tuple[int, Record]]:
    """Each record with its line, but for totals at the table's end. Raises InvalidRequestError."""
    delimiter, start = _find_headings(text, columns)
    rows = islice(_rows(text, delimiter), start, None)
    line, names = next(rows)
    headings = list(map(_Heading.of, names))
    uses = Counter((folded(x.name), x.key) for x in headings if x.name)
    for (name, key), count in uses.items():
        if count > 1 or (key and (name, None) in uses):
            raise InvalidRequestError(f"line {line}: two columns hold {name!r}; rename one")
    held: dict[int, list[str]] = {}
    for line, cells in chain(rows, [(0, names)]):
        if cells == names:  # A table has ended. Files that were joined repeat their headings.
            for each in held:
                on_total(each)
            held.clear()
        elif any(cells):
            held[line] = cells
            if not _is_total(cells):
                yield from ((n, _record(headings, row, n, delimiter)) for n, row in held.items())
                held.clear()


def _is_total(cells: Sequence[str]) -> bool:
    word, *figures = filter(None, cells)
    return bool(_TOTAL.fullmatch(word)) and all(map(_FIGURE.fullmatch, figures))


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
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


def _find_headings(text: str, columns: Columns) -> tuple[str, int]:
    """The delimiter, and the first row that names the wanted columns when it is split by that."""
    tried = []
    for delimiter in _DELIMITERS:
        with suppress(InvalidRequestError):
            for index, (_, cells) in enumerate(
                islice(_rows(text, delimiter), _ROWS_ABOVE_HEADINGS)
            ):
                names = dict.fromkeys(_Heading.of(cell).name for cell in cells if cell)
                tried.append((columns.lacking(names), index, len(names), delimiter))
    if fitting := [each for each in tried if each[0] is None]:
        _, index, _, delimiter = min(fitting, key=lambda each: (each[1], -each[2]))
        return delimiter, index
    likeliest = min(tried, key=lambda each: (each[2] < 2, each[1], -each[2]), default=None)
    raise InvalidRequestError(likeliest[0] if likeliest else "the file has no row of headings")


def _record(headings: Sequence[_Heading], cells: list[str], line: int, delimiter: str) -> Record:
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


def write_table(records: Sequence[Record]) -> str:
    columns: dict[str, dict[int, Any]] = {}
    for part in PARTS:
        values = {row: x[part] for row, x in enumerate(records) if x.get(part) is not None}
        if part == "metadata":
            values = {row: value for row, value in values.items() if value}
        if values or part in ("input", "output"):
            columns |= _spread(part, values)
    as_json = {name for name, values in columns.items() if not all(map(_is_plain, values.values()))}
    headings = [name + _JSON if name in as_json else name for name in columns]
    rows = (
        [_cell(own[row], name in as_json) if row in own else "" for name, own in columns.items()]
        for row in range(len(records))
    )
    return UTF8_MARK + csv_lines([headings, *rows])


def _spread(part: str, values: dict[int, Any]) -> dict[str, dict[int, Any]]:
    """A column for each key, if all the values are objects."""
    if values and all(value and isinstance(value, dict) for value in values.values()):
        keys = dict.fromkeys(key for value in values.values() for key in value)
        if len(keys) <= _MAX_KEYS and all(map(_PLAIN_KEY.fullmatch, keys)):
            return {
                f"{part}.{key}": {row: value[key] for row, value in values.items() if key in value}
                for key in keys
            }
    return {part: values}


def _is_plain(value: Any) -> bool:
    """Whether it would be read back from a cell as it is."""
    if not isinstance(value, str) or not value or value != value.strip():
        return False
    if value in PARTS or _TOTAL.fullmatch(value):
        return False
    return "\r" not in value and "\0" not in value


def _cell(value: Any, as_json: bool) -> str:
    return json.dumps(value, ensure_ascii=False) if as_json else str(value)
