"""Commands' output and questions. Span text is shown as text, never as markup or control codes."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import orjson
import typer
from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.columns import to_json

_UNWRAPPED = 1000


def console(*, stderr: bool = False) -> Console:
    """In a file or a pipe, lines are not wrapped."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNWRAPPED
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)


def warn(message: str, level: str = "warning") -> None:
    print(f"{level}: {printable(message)}", file=sys.stderr)


def print_json(value: Any) -> None:
    """One line of UTF-8, whatever the terminal's encoding."""
    try:
        line = orjson.dumps(value, _as_plain, option=orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:
        line = to_json(value, _as_plain).encode()
    sys.stdout.buffer.write(line + b"\n")


def _as_plain(value: Any) -> Any:
    if is_dataclass(value):  # One level only, since pydantic refuses some of what spans hold.
        return {each.name: getattr(value, each.name) for each in fields(value)}
    return to_jsonable_python(value)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> RenderableType:
    """Columns of whole numbers are aligned right."""
    rows = list(rows)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, heading in enumerate(headings):
        numeric = any(isinstance(row[index], int) for row in rows)
        result.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        cells = (f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row)
        result.add_row(*map(Text, cells))
    return result


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str) -> None:
    console().print(table(headings, rows) if rows else if_empty)


def confirm_removal(what: str, yes: bool) -> bool:
    if not yes and not sys.stdin.isatty():
        raise InvalidRequestError(f"add --yes to remove {what}")
    return yes or typer.confirm(f"Remove {what}?")


def progress_bars() -> Progress:
    """Shown on a terminal only, and gone when done."""
    return Progress(
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
