"""Stores the spans and log records of files, in the same way as live traffic."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from pathlib import Path

from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.intake.intake import Intake
from spanjudge.otlp.files import UnreadableRequest, read_requests

_SPANS_PER_TRANSACTION = 2000
_FAULTS_PER_FILE = 3


async def store_files(
    intake: Intake, paths: Sequence[Path]
) -> AsyncIterator[Path | UnreadableRequest]:
    """Yields each path once it is read, its first faults, and at the end a count of the rest."""
    faults: Counter[Path] = Counter()
    async for path, fault in _store_all(intake, paths):
        faults[path] += fault is not None
        if fault is None or faults[path] <= _FAULTS_PER_FILE:
            yield fault or path
    for path, total in faults.items():
        if (more := total - _FAULTS_PER_FILE) > 0:
            yield UnreadableRequest(str(path), f"{more:,} more of its parts could not be used")


async def _store_all(
    intake: Intake, paths: Sequence[Path]
) -> AsyncIterator[tuple[Path, UnreadableRequest | None]]:
    """Yields each fault with its path, and None once that path is read."""
    waiting: list[tuple[Path, Delivery]] = []
    spans = 0
    for path in paths:
        deliveries = _deliveries(intake, path)
        while each := await intake.in_thread(partial(next, deliveries, None)):
            if isinstance(each, UnreadableRequest):
                yield path, each
                continue
            waiting.append((path, each))
            spans += sum(map(len, each.split.traces.values()))
            if spans >= _SPANS_PER_TRANSACTION:
                for refused in await _store(intake, waiting):
                    yield refused
                waiting, spans = [], 0
        yield path, None
    for refused in await _store(intake, waiting):
        yield refused


async def _store(
    intake: Intake, waiting: Sequence[tuple[Path, Delivery]]
) -> list[tuple[Path, UnreadableRequest]]:
    """Returns the spans that a limit rejected, which are known only after storing."""
    await intake.store([each for _, each in waiting])
    return [
        (path, UnreadableRequest(str(path), rejection.reason))
        for path, each in waiting
        for rejection in each.split.rejections
    ]


def _deliveries(intake: Intake, path: Path) -> Iterator[Delivery | UnreadableRequest]:
    for each in read_requests(path):
        yield each if isinstance(each, UnreadableRequest) else intake.split(each)
