"""The pool of sandbox workers.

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

from spanjudge.evals.code.program import LOADING_SECONDS, MIB, Program, SandboxReply
from spanjudge.evals.code.runtimes import start_worker
from spanjudge.evals.code.worker import SandboxesClosedError, SandboxWorker, WorkerStoppedError

_BATCH_INPUTS = 256
_BATCH_BYTES = MIB
_TURN_SECONDS = 1.0


class _Job(NamedTuple):
    request: bytes
    future: Future[SandboxReply]

    def finish(self, outcome: SandboxReply | Exception) -> None:
        with suppress(InvalidStateError):  # It was cancelled.
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


@dataclass(slots=True)
class _ProgramQueue:
    program: Program
    jobs: deque[_Job] = field(default_factory=deque)
    batch: deque[_Job] = field(default_factory=deque)
    """The jobs that were sent to the worker and are not yet answered."""


class WorkerPool:
    def __init__(self, size: int, idle_seconds: float, closed: Event) -> None:
        self._size = size
        self._idle_seconds = idle_seconds
        self._closed = closed
        self._changed = Condition()
        self._queues: dict[Program, _ProgramQueue] = {}
        self._waiting: deque[_ProgramQueue] = deque()
        self._threads: set[Thread] = set()

    def submit(self, program: Program, request: bytes) -> Future[SandboxReply]:
        """Queue a call. If the source fails to load, the reply says why and has `loading` set."""
        job = _Job(request, Future())
        with self._changed:
            if self._closed.is_set():
                raise SandboxesClosedError
            if (queue := self._queues.get(program)) is None:
                queue = _ProgramQueue(program)
                if len(self._threads) < self._size:
                    thread = Thread(target=self._run, args=[queue], name="sandbox", daemon=True)
                    thread.start()
                    self._threads.add(thread)
                else:
                    self._waiting.append(queue)
                self._queues[program] = queue
            if not queue.jobs:
                self._changed.notify_all()
            queue.jobs.append(job)
        return job.future

    def join(self) -> None:
        """Wait until every worker has ended, once `closed` is set."""
        with self._changed:
            self._changed.notify_all()
            threads = list(self._threads)
        for thread in threads:
            thread.join()

    def _run(self, queue: _ProgramQueue | None) -> None:
        while queue:
            successor = None
            try:
                successor = self._serve(queue)
            except Exception as error:
                self._finish_all(queue, error)
            with self._changed:
                queue.jobs.extendleft(reversed(queue.batch))
                queue.batch.clear()
                if queue.jobs:
                    self._waiting.append(queue)
                else:
                    del self._queues[queue.program]
                queue = successor or self._next_waiting()
                if queue is None:
                    self._threads.remove(current_thread())
                elif self._waiting:
                    self._changed.notify_all()

    def _serve(self, queue: _ProgramQueue) -> _ProgramQueue | None:
        """Run one worker until it stops. Return the queue that it made way for, if any."""
        if self._closed.is_set():
            raise SandboxesClosedError
        worker = start_worker(queue.program.language, self._closed)
        try:
            worker.send([orjson.dumps(queue.program.source)])
            try:
                loaded = worker.receive(queue.program.timeout + LOADING_SECONDS)
            except WorkerStoppedError as error:
                loaded = {"stopped": error.cause}
            if "result" in loaded:
                return self._answer(queue, worker)
            self._finish_all(queue, loaded | {"loading": True})
            return None
        finally:
            worker.stop()

    def _answer(self, queue: _ProgramQueue, worker: SandboxWorker) -> _ProgramQueue | None:
        turn_ends = time.monotonic() + _TURN_SECONDS
        while True:
            if not queue.batch:
                with self._changed:
                    self._changed.wait_for(
                        lambda: queue.jobs or self._waiting or self._closed.is_set(),
                        self._idle_seconds,
                    )
                    if not queue.jobs:
                        return self._next_waiting()
                    self._fill_batch(queue)
                worker.send(job.request for job in queue.batch)
                continue
            try:
                reply = worker.receive(queue.program.timeout)
            except WorkerStoppedError as error:
                # State left by earlier inputs may be the cause, so retry in a fresh worker.
                if worker.answered == 1 or error.cause in ("time", "output"):
                    queue.batch.popleft().finish({"stopped": error.cause})
                return None
            queue.batch.popleft().finish(reply)
            is_turn_over = self._waiting and time.monotonic() > turn_ends
            if is_turn_over and (successor := self._next_waiting()):
                return successor

    def _fill_batch(self, queue: _ProgramQueue) -> None:
        size = 0
        while queue.jobs and len(queue.batch) < _BATCH_INPUTS and size < _BATCH_BYTES:
            if not (job := queue.jobs.popleft()).future.cancelled():
                queue.batch.append(job)
                size += len(job.request)

    def _next_waiting(self) -> _ProgramQueue | None:
        with self._changed:
            return self._waiting.popleft() if self._waiting else None

    def _finish_all(self, queue: _ProgramQueue, outcome: SandboxReply | Exception) -> None:
        with self._changed:
            jobs = [*queue.batch, *queue.jobs]
            queue.batch.clear()
            queue.jobs.clear()
        for job in jobs:
            job.finish(outcome)
