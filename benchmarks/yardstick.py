"""F: spans per CPU-second to parse requests and put each span's attributes in a dict.

A machine's speed wanders within seconds, so F is timed in short passes between slices of the work.
"""

import itertools
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import psutil

from benchmarks import truth

_REQUESTS_A_PASS = 2
_SLICE_CPU_SECONDS = 0.15
_LOOK_SECONDS = 0.03


class Yardstick:
    def __init__(self, bodies: Sequence[bytes]) -> None:
        self._bodies = itertools.cycle(bodies)
        self._speeds: list[float] = []
        self.paused_seconds = 0.0

    @property
    def f(self) -> float:
        """Passes follow equal slices of CPU time, so their mean weighs each slice alike."""
        return statistics.fmean(self._speeds)

    def time_a_pass(self) -> float:
        """Gives the CPU time that it took."""
        began, count = time.thread_time(), 0
        for span in truth.spans_in(itertools.islice(self._bodies, _REQUESTS_A_PASS)):
            _ = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}
            count += 1
        self._speeds.append(count / (took := time.thread_time() - began))
        return took

    @contextmanager
    def interleaved_with(self, pid: int) -> Iterator[None]:
        """Takes turns with a process that the benchmark started."""
        ended = Event()
        with ThreadPoolExecutor(1) as thread:
            turns = thread.submit(self._take_turns, psutil.Process(pid), ended)
            try:
                yield
            finally:
                ended.set()
            turns.result()

    def _take_turns(self, server: psutil.Process, ended: Event) -> None:
        due = 0.0
        while not ended.is_set():
            if (used := sum(server.cpu_times()[:2])) >= due:
                self._time_a_pass_in_place_of(server)
                due = used + _SLICE_CPU_SECONDS
            ended.wait(_LOOK_SECONDS)

    def _time_a_pass_in_place_of(self, server: psutil.Process) -> None:
        """The server is paused, so the two never compete for a core.

        Beside a busy server a pass would be slower wherever cores share hardware, which would
        flatter the ratio. It runs where the server last ran, since cores differ in speed.
        """
        os.sched_setaffinity(0, {server.cpu_num()})  # Of this thread alone.
        began = time.monotonic()
        server.suspend()
        try:
            self.time_a_pass()
        finally:
            server.resume()
        self.paused_seconds += time.monotonic() - began
        os.sched_setaffinity(0, server.cpu_affinity())
