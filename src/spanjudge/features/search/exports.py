"""Streams the results of a search as CSV or JSON Lines, and a payload as JSON."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict, fields
from datetime import datetime

from spanjudge.features.search.payload_json import payload_json
from spanjudge.features.search.reading import StoredTarget, TargetSummary
from spanjudge.features.search.search import Search
from spanjudge.features.spreadsheets import UTF8_MARK, csv_lines
from spanjudge.runtime.context import Context
from spanjudge.store.columns import to_json
from spanjudge.store.engine.annotations import AnnotationResult
from spanjudge.store.features.search import annotation_names

_PAGE_SIZE = 100
_SUMMARY_COLUMNS = [each.name for each in fields(TargetSummary) if each.name != "annotations"]
_RESULT_COLUMNS = AnnotationResult._fields
_MISSING = "\N{EN DASH}"


async def as_json_lines(search: Search) -> AsyncIterator[bytes]:
    async for page in _pages(search):
        yield "".join(to_json(asdict(each)) + "\n" for each in page).encode()


async def as_csv(search: Search) -> AsyncIterator[bytes]:
    """A row for each trace or session, and three columns for each annotation's name."""
    async with search.context.database.read() as tx:
        names = sorted(await annotation_names(tx, search.project, search.kind))
    prefixes = (name + " (human)" * is_human for name, is_human in names)
    titles = [f"{prefix}.{column}" for prefix in prefixes for column in _RESULT_COLUMNS]
    yield UTF8_MARK.encode() + _csv_bytes([_SUMMARY_COLUMNS + titles])
    async for page in _pages(search):
        yield _csv_bytes(_row(each, names) for each in page)


async def _pages(search: Search) -> AsyncIterator[list[TargetSummary]]:
    cursor: str | None = ""
    while cursor is not None:
        results = await search.page(cursor, _PAGE_SIZE)
        yield results.data
        cursor = results.next_cursor


def _row(summary: TargetSummary, names: list[tuple[str, bool]]) -> list[object]:
    row = [getattr(summary, name) for name in _SUMMARY_COLUMNS]
    for name in names:
        own = [x for x in summary.annotations if (x.name, x.annotator_kind == "HUMAN") == name]
        row += (_shared_cell([getattr(each, key) for each in own]) for key in _RESULT_COLUMNS)
    return row


def _shared_cell(values: list[object]) -> object:
    """Each annotation takes exactly one line, so that the lines of neighbouring cells match."""
    if all(each is None for each in values):
        return None
    if len(values) == 1:
        return values[0]
    lines = (_MISSING if each is None else " ".join(str(each).splitlines()) for each in values)
    return "\n".join(lines)


def _csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    return csv_lines(map(_cell, row) for row in rows).encode(errors="replace")


def _cell(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else value


async def stored_json(context: Context, stored: StoredTarget) -> AsyncIterator[str]:
    """One JSON object with the summary's fields, `cut` and the full `payload`."""
    summary = to_json(vars(stored.summary) | {"cut": stored.cut, "payload": None})
    if stored.located is None or stored.payload is None:
        yield summary
        return
    yield summary.removesuffix("null}")
    async for chunk in payload_json(
        context.database, context.topology, stored.located, stored.payload
    ):
        yield chunk
    yield "}"
