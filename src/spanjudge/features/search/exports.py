"""How does all that a search finds become a file, a page at a time?"""

from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict, fields
from datetime import datetime

from spanjudge.features.search.search import Search
from spanjudge.features.search.summaries import TargetSummary
from spanjudge.features.spreadsheets import UTF8_MARK, csv_lines
from spanjudge.store.columns import to_json
from spanjudge.store.features import search as browsing

_PAGE = 100
_OWN_COLUMNS = [each.name for each in fields(TargetSummary) if each.name != "annotations"]
_SAID = ("label", "score", "explanation")
_MISSING = "\N{EN DASH}"


async def as_json_lines(search: Search) -> AsyncIterator[bytes]:
    async for page in _pages(search):
        yield "".join(to_json(asdict(each)) + "\n" for each in page).encode()


async def as_csv(search: Search) -> AsyncIterator[bytes]:
    """A row for each trace or session, and three columns for each annotation's name."""
    async with search.context.database.read() as tx:
        names = sorted(await browsing.annotation_names(tx, search.project, search.kind))
    titles = [f"{name}{' (human)' * by_people}.{key}" for name, by_people in names for key in _SAID]
    yield UTF8_MARK.encode() + _lines([_OWN_COLUMNS + titles])
    async for page in _pages(search):
        yield _lines(_row(each, names) for each in page)


async def _pages(search: Search) -> AsyncIterator[list[TargetSummary]]:
    cursor: str | None = ""
    while cursor is not None:
        results = await search.page(cursor, _PAGE)
        yield results.data
        cursor = results.next_cursor


def _row(summary: TargetSummary, names: list[tuple[str, bool]]) -> list[object]:
    row = [getattr(summary, name) for name in _OWN_COLUMNS]
    for name in names:
        own = [x for x in summary.annotations if (x.name, x.annotator_kind == "HUMAN") == name]
        row += (_shared_cell([getattr(each, key) for each in own]) for key in _SAID)
    return row


def _shared_cell(values: list[object]) -> object:
    """Each annotation takes exactly one line, so that the lines of neighbouring cells match."""
    if all(each is None for each in values):
        return None
    if len(values) == 1:
        return values[0]
    lines = (_MISSING if each is None else " ".join(str(each).splitlines()) for each in values)
    return "\n".join(lines)


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    return csv_lines(map(_cell, row) for row in rows).encode(errors="replace")


def _cell(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else value
