"""Stores the spans of OTLP files, in the same way as live traffic."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from pathlib import Path

from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.intake.intake import Intake
from spanjudge.otlp.files import UnreadableRequest, read_requests

_SPANS_PER_TRANSACTION = 2000


async def store_files(
    intake: Intake, paths: Sequence[Path]
) -> AsyncIterator[Path | UnreadableRequest]:
    """Yields each path once it is read, and each request in it that could not be used."""
    waiting: list[tuple[Path, Delivery]] = []
    spans = 0
    for path in paths:
        deliveries = _deliveries(intake, path)
        while each := await intake.in_thread(partial(next, deliveries, None)):
            if isinstance(each, UnreadableRequest):
                yield each
                continue
            waiting.append((path, each))
            spans += sum(map(len, each.split.traces.values()))
            if spans >= _SPANS_PER_TRANSACTION:
                for refused in await _store(intake, waiting):
                    yield refused
                waiting, spans = [], 0
        yield path
    for refused in await _store(intake, waiting):
        yield refused


async def _store(
    intake: Intake, waiting: Sequence[tuple[Path, Delivery]]
) -> list[UnreadableRequest]:
    """Returns the spans that a limit rejected, which are known only after storing."""
    await intake.store([each for _, each in waiting])
    return [
        UnreadableRequest(str(at), x.reason) for at, each in waiting for x in each.split.rejections
    ]


def _deliveries(intake: Intake, path: Path) -> Iterator[Delivery | UnreadableRequest]:
    for each in read_requests(path):
        yield each if isinstance(each, UnreadableRequest) else intake.split(each)
