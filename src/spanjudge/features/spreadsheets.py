"""Writes untrusted text as CSV, escaped so that a spreadsheet runs none of it as a formula."""

import csv
import io
import re
from collections.abc import Iterable

UTF8_MARK = "\N{BYTE ORDER MARK}"
"""Excel takes a file for UTF-8 only if it begins with this."""

_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    # With every cell quoted, a spreadsheet that splits at semicolons finds no formula inside one.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_escaped, row) for row in rows)
    return text.getvalue()


def unescaped(cell: str) -> str:
    """Undoes the escaping that `csv_lines` applied to a cell."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _escaped(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
