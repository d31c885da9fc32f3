"""Sends an experiment's results to a server while it runs, and fetches the server's own scores.

The client's datasets fit the protocols here, so neither package imports the other. Each method
may be sync or async.
"""

import asyncio
import inspect
import json
import logging
import time
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from spanjudge.evals import upload_limits as limits
from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.evaluator import Evaluator
from spanjudge.evals.example_result import ExampleResult
from spanjudge.evals.score import Direction, Score
from spanjudge.evals.upload_records import Record, error_record, result_record, score_description

logger = logging.getLogger(__name__)

_SEND_SECONDS = 1
_HEARTBEAT_SECONDS = 10
_LAST_SEND_SECONDS = 5
_BATCH_BYTES = 2**20
"""A request may pass this by one result, and still be within the server's limit."""


@runtime_checkable
class UploadableDataset(Protocol):
    """It is also an iterable or async iterable of examples, each with its `version_id`."""

    def start_upload(self, spec: Mapping[str, Any]) -> Any:
        """Returns an `UploadTarget`."""


class UploadTarget(Protocol):
    id: int
    url: str

    def upload(self, batch: Mapping[str, Any]) -> Any:
        """Returns a dict with the experiment's `status`. A batch may be sent twice."""

    def summary(self) -> Any: ...

    def results(self) -> Any:
        """Returns an iterable or async iterable. This method is always sync."""


class UploadError(Exception):
    """The server does not have all of an experiment's results, or has not scored them all."""


async def call_sync_or_async(method: Callable[..., Any], *arguments: Any) -> Any:
    answer = await asyncio.to_thread(method, *arguments)
    return await answer if inspect.isawaitable(answer) else answer


async def read_all(records: Any) -> list[Any]:
    if isinstance(records, AsyncIterable):
        return [each async for each in records]
    return await asyncio.to_thread(list, records)


class ExperimentUpload:
    def __init__(
        self,
        target: UploadTarget,
        results: Sequence[ExampleResult],
        evaluators: Mapping[str, Evaluator],
        score_timeout: float,
    ) -> None:
        self.target = target
        self.error: Exception | None = None
        self.is_cancelled = False
        self._results, self._evaluators, self._score_timeout = results, evaluators, score_timeout
        self._left = len(results)
        self._unsent: dict[int, tuple[Record, Mapping[str, Exception]]] = {}
        self._scores: dict[str, dict[str, Record]] = {name: {} for name in evaluators}
        """The description of each score, by evaluator. Some are known only once they are given."""
        for name, evaluator in evaluators.items():
            for key, criterion in evaluator.criteria.items():
                self._scores[name][f"{name}.{key}"] = score_description(evaluator, criterion, None)

    def note_score(self, evaluator_name: str, name: str, direction: Direction | None) -> None:
        if name not in (known := self._scores[evaluator_name]):
            evaluator = self._evaluators[evaluator_name]
            known[name] = score_description(evaluator, evaluator.output, direction)

    def add(self, result: ExampleResult) -> None:
        record = result_record(result)
        self._unsent[record["version_id"]] = record, dict(result.failures)
        self._left -= 1
        if not self._left:
            self._name_remaining_scores()

    def _name_remaining_scores(self) -> None:
        for name in (name for name, known in self._scores.items() if not known):
            self.note_score(name, name, None)

    async def keep_sending(self) -> None:
        """Runs until it is cancelled. What fails to go is kept for the next try."""
        sent_at = time.monotonic()
        while True:
            await asyncio.sleep(_SEND_SECONDS)
            if self._unsent or time.monotonic() - sent_at > _HEARTBEAT_SECONDS:
                try:
                    await self._send()
                except Exception as error:
                    logger.info("Experiment %s will upload again: %s", self.target.id, error)
                    await asyncio.sleep(_HEARTBEAT_SECONDS)
                sent_at = time.monotonic()

    async def interrupt(self) -> None:
        """Sends what there is, if that is quick. Otherwise the server notices the silence."""
        self._name_remaining_scores()
        with suppress(Exception):
            await asyncio.wait_for(self._send(is_last=True), _LAST_SEND_SECONDS)

    async def finish(self) -> None:
        """Sends the rest, and adds the server's scores to the results. It sets `error`."""
        self.error = None
        try:
            await self._send(is_last=True)
            await self._add_server_scores(await self._wait_for_scores())
        except Exception as error:
            self.error = error

    async def _send(self, *, is_last: bool = False) -> None:
        waiting = list(self._unsent)[::-1]
        while True:
            data = self._next_batch(waiting)
            scores = {name: x for known in self._scores.values() for name, x in known.items()}
            batch = {"data": data, "scores": scores, "is_last": is_last and not waiting}
            receipt = await call_sync_or_async(self.target.upload, batch)
            self.is_cancelled = receipt["status"] == "cancelled"
            for record in data:
                self._unsent.pop(record["version_id"], None)
            if not waiting:
                return

    def _next_batch(self, waiting: list[int]) -> list[Record]:
        """A failure counts for each of its evaluator's scores, so it waits until they are known."""
        batch, size = list[Record](), 0
        while waiting and len(batch) < limits.MAX_RESULTS and size < _BATCH_BYTES:
            record, failures = self._unsent[waiting.pop()]
            names = {owner: self._scores.get(owner, [owner]) for owner in failures}
            if all(names.values()):
                failed = {x: error_record(failures[owner]) for owner in names for x in names[owner]}
                batch.append(record | {"scores": failed | record["scores"]})
                size += len(json.dumps(batch[-1]))
        return batch

    async def _wait_for_scores(self) -> Record:
        """Returns the summary of the finished experiment. Raises UploadError."""
        pending, moved_at, pause, warned = None, time.monotonic(), 0.1, None
        while (summary := await call_sync_or_async(self.target.summary))["status"] == "running":
            if summary["pending"] != pending:
                pending, moved_at = summary["pending"], time.monotonic()
            if time.monotonic() - moved_at >= self._score_timeout:
                cause = summary["waiting_for"] or "it may be slow, or have no runner"
                raise UploadError(f"the server has {pending:,} scores still to give: {cause}")
            if summary["waiting_for"] not in (None, warned):
                warned = summary["waiting_for"]
                logger.warning("Experiment %s is waiting: %s", self.target.id, warned)
            await asyncio.sleep(pause := min(pause * 1.5, 2))
        if summary["status"] != "done":
            raise UploadError(f"the experiment is {summary['status']}")
        return dict(summary)

    async def _add_server_scores(self, summary: Record) -> None:
        if not (steps := [step for step in summary["steps"] if not step["is_uploaded"]]):
            return
        stored = await read_all(self.target.results())
        by_version = {each["example"]["version_id"]: each["evaluators"] for each in stored}
        for result in self._results:
            for step in steps:
                trial = by_version.get(result.example["version_id"], {}).get(name := step["name"])
                result.failures.pop(name, None)
                if trial and trial["status"] == "succeeded":
                    values = {key: trial[key] for key in ("label", "score", "explanation")}
                    result.scores[name] = Score(
                        name,
                        **values,
                        kind="llm" if step["prompt"] else "code",
                        direction=step["direction"],
                    )
                elif trial and trial["status"] == "failed":
                    cause, reason = trial["error"] or trial["reason"], trial["reason"]
                    result.failures[name] = EvaluationError(cause, reason=reason)
