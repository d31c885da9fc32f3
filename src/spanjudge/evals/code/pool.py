"""Which program has a worker, and when?

Each program has a queue and at most one worker, which no other program ever uses. When more
programs have work than there may be workers, they take turns. Threads drive the workers, so
one pool serves any number of event loops, and callers that have none.
"""

import time
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Condition, Event, Thread, current_thread
from typing import NamedTuple

import orjson

from spanjudge.evals.code.program import LOADING_SECONDS, MIB, Program, Reply
from spanjudge.evals.code.runtimes import start_worker
from spanjudge.evals.code.worker import ClosedError, StoppedError, Worker

_BATCH_INPUTS = 256
_BATCH_BYTES = MIB
_TURN_SECONDS = 1.0


class _Job(NamedTuple):
    request: bytes
    future: Future[Reply]

    def finish(self, outcome: Reply | Exception) -> None:
        with suppress(InvalidStateError):  # It was cancelled.
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


@dataclass(slots=True)
class _Lane:
    program: Program
    queue: deque[_Job] = field(default_factory=deque)
    batch: deque[_Job] = field(default_factory=deque)
    """Sent to the worker, and not yet answered."""


class Pool:
    def __init__(self, size: int, idle_seconds: float, closed: Event) -> None:
        self._size = size
        self._idle_seconds = idle_seconds
        self._closed = closed
        self._changed = Condition()
        self._lanes: dict[Program, _Lane] = {}
        self._waiting: deque[_Lane] = deque()
        self._threads: set[Thread] = set()

    def submit(self, program: Program, request: bytes) -> Future[Reply]:
        """If the source fails to load, the reply is that of the loading, marked `loading`."""
        job = _Job(request, Future())
        with self._changed:
            if self._closed.is_set():
                raise ClosedError
            if (lane := self._lanes.get(program)) is None:
                lane = _Lane(program)
                if len(self._threads) < self._size:
                    thread = Thread(target=self._run, args=[lane], name="sandbox", daemon=True)
                    thread.start()
                    self._threads.add(thread)
                else:
                    self._waiting.append(lane)
                self._lanes[program] = lane
            if not lane.queue:
                self._changed.notify_all()
            lane.queue.append(job)
        return job.future

    def join(self) -> None:
        """Wait until every worker has ended, once `closed` is set."""
        with self._changed:
            self._changed.notify_all()
            threads = list(self._threads)
        for thread in threads:
            thread.join()

    def _run(self, lane: _Lane | None) -> None:
        while lane:
            successor = None
            try:
                successor = self._serve(lane)
            except Exception as error:
                self._finish_all(lane, error)
            with self._changed:
                lane.queue.extendleft(reversed(lane.batch))
                lane.batch.clear()
                if lane.queue:
                    self._waiting.append(lane)
                else:
                    del self._lanes[lane.program]
                lane = successor or self._next_lane()
                if lane is None:
                    self._threads.remove(current_thread())
                elif self._waiting:
                    self._changed.notify_all()

    def _serve(self, lane: _Lane) -> _Lane | None:
        """The life of one worker. Returns the lane that it made way for, if any."""
        if self._closed.is_set():
            raise ClosedError
        worker = start_worker(lane.program.language, self._closed)
        try:
            worker.send([orjson.dumps(lane.program.source)])
            try:
                loaded = worker.receive(lane.program.timeout + LOADING_SECONDS)
            except StoppedError as error:
                loaded = {"stopped": error.cause}
            if "result" in loaded:
                return self._answer(lane, worker)
            self._finish_all(lane, loaded | {"loading": True})
            return None
        finally:
            worker.stop()

    def _answer(self, lane: _Lane, worker: Worker) -> _Lane | None:
        turn_ends = time.monotonic() + _TURN_SECONDS
        while True:
            if not lane.batch:
                with self._changed:
                    self._changed.wait_for(
                        lambda: lane.queue or self._waiting or self._closed.is_set(),
                        self._idle_seconds,
                    )
                    if not lane.queue:
                        return self._next_lane()
                    self._fill_batch(lane)
                worker.send(job.request for job in lane.batch)
                continue
            try:
                reply = worker.receive(lane.program.timeout)
            except StoppedError as error:
                # What earlier inputs left behind may be to blame, so a used worker proves nothing.
                if worker.answered == 1 or error.cause in ("time", "output"):
                    lane.batch.popleft().finish({"stopped": error.cause})
                return None
            lane.batch.popleft().finish(reply)
            if self._waiting and time.monotonic() > turn_ends and (successor := self._next_lane()):
                return successor

    def _fill_batch(self, lane: _Lane) -> None:
        size = 0
        while lane.queue and len(lane.batch) < _BATCH_INPUTS and size < _BATCH_BYTES:
            if not (job := lane.queue.popleft()).future.cancelled():
                lane.batch.append(job)
                size += len(job.request)

    def _next_lane(self) -> _Lane | None:
        with self._changed:
            return self._waiting.popleft() if self._waiting else None

    def _finish_all(self, lane: _Lane, outcome: Reply | Exception) -> None:
        with self._changed:
            jobs = [*lane.batch, *lane.queue]
            lane.batch.clear()
            lane.queue.clear()
        for job in jobs:
            job.finish(outcome)
