"""One sandbox process: how it is started, sent requests and held to its limits.

A request is a line: a tag, a space, and JSON. The first holds the source and the others hold
arguments. The reply is the next line with the same tag, so whatever the code prints is ignored.
"""

import os
import secrets
import select
import time
from collections.abc import Iterable, Mapping, Sequence
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from threading import Event
from typing import Literal

import psutil

from spanjudge.evals.code.program import MAX_RESULT_BYTES, PROCESS_BYTES, SandboxReply
from spanjudge.evals.errors import OutageError
from spanjudge.evals.json_values import parse_json

POLL_SECONDS = 0.05

StopCause = Literal["time", "memory", "output", "crash"]

_STARTING_SECONDS = 60
_KEPT_OUTPUT = 8192
_READY = b"ready "


class SandboxesClosedError(OutageError):
    def __init__(self) -> None:
        super().__init__("the sandboxes were closed")


class ChildProcess:
    """A process that inherits no secret and cannot outlive this one. Its stderr goes to stdout."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str], closed: Event) -> None:
        self._closed = closed
        self.unsent = bytearray()
        # A session of its own keeps it from the terminal, and from a Ctrl-C meant for us.
        self._process = Popen(
            command,
            bufsize=0,
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            cwd="/",
            env=variables,
            start_new_session=True,
        )
        self.pid = self._process.pid
        # Code in an endless loop would not notice this process die. A shell reading a pipe does.
        self._watchdog = Popen(
            ["/bin/sh", "-c", f"read _; kill -9 {self.pid}"],
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._input, False)

    def poll_pipes(self) -> bytes:
        """Write some of `unsent` and read some output, within POLL_SECONDS. Raises EOFError."""
        if self._closed.is_set():
            raise SandboxesClosedError
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        if self.unsent:
            poll.register(self._input, select.POLLOUT)
        ready = dict(poll.poll(POLL_SECONDS * 1000))
        if self._input in ready:
            try:
                del self.unsent[: os.write(self._input, self.unsent)]
            except BrokenPipeError:
                self.unsent.clear()
        if self._output not in ready:
            return b""
        if output := os.read(self._output, 65536):
            return output
        raise EOFError

    def stop(self) -> None:
        # The watchdog goes first, so that it cannot kill a process that got the same id later.
        for process in (self._watchdog, self._process):
            with process:
                process.kill()


class WorkerStoppedError(Exception):
    """The worker crashed or exceeded a limit, and cannot be used again."""

    def __init__(self, cause: StopCause, output: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.output = output


class SandboxWorker:
    def __init__(self, child: ChildProcess) -> None:
        self._child = child
        self._prefix = secrets.token_hex(4).encode()
        self._sent = self.answered = 0
        self._unread = bytearray()
        try:
            self._process = psutil.Process(child.pid)
            self._await_line(_READY, _STARTING_SECONDS)
        except BaseException:
            child.stop()
            raise

    def send(self, requests: Iterable[bytes]) -> None:
        for request in requests:
            self._child.unsent += self._tag(self._sent) + request + b"\n"
            self._sent += 1

    def receive(self, timeout: float) -> SandboxReply:
        """Return the reply to the oldest unanswered request. Raises WorkerStoppedError."""
        line = self._await_line(self._tag(self.answered), timeout)
        try:
            reply = parse_json(line.decode())
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise WorkerStoppedError("crash")
        if reply.get("stopped") == "memory":
            raise WorkerStoppedError("memory")
        self.answered += 1
        return reply

    def stop(self) -> None:
        self._child.stop()

    def _tag(self, number: int) -> bytes:
        return b"%s%d " % (self._prefix, number)

    def _await_line(self, tag: bytes, timeout: float) -> bytearray:
        stopwatch = _Stopwatch(self._process)
        while True:
            start = self._unread.find(tag)
            if start < 0:
                del self._unread[:-_KEPT_OUTPUT]
            else:
                start += len(tag)
                end = self._unread.find(b"\n", start)
                if (len(self._unread) if end < 0 else end) - start > MAX_RESULT_BYTES:
                    raise WorkerStoppedError("output")
                if end >= 0:
                    line = self._unread[start:end]
                    del self._unread[:end]
                    return line
            if stopwatch.seconds > timeout:
                raise WorkerStoppedError("time")
            unsent = len(self._child.unsent)
            try:
                self._unread += self._child.poll_pipes()
            except EOFError:
                output = self._unread.decode(errors="replace")
                cause: StopCause = "memory" if "out of memory" in output.lower() else "crash"
                raise WorkerStoppedError(cause, output) from None
            stopwatch.update(was_fed=len(self._child.unsent) < unsent)


class _Stopwatch:
    """Measures the time that a process computes or sleeps, but not its wait for a processor."""

    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        self._sampled_at = time.monotonic()
        self._cpu: float | None = None
        self.seconds = 0.0

    def update(self, was_fed: bool) -> None:
        """Sample at most every POLL_SECONDS. Raises WorkerStoppedError for too much memory."""
        elapsed = time.monotonic() - self._sampled_at
        if elapsed < POLL_SECONDS:
            return
        self._sampled_at += elapsed
        try:
            with self._process.oneshot():
                cpu, status = sum(self._process.cpu_times()[:2]), self._process.status()
                memory = self._process.memory_info().rss
        except psutil.NoSuchProcess:
            return
        if memory > PROCESS_BYTES:
            raise WorkerStoppedError("memory")
        if self._cpu is not None:
            asleep = not was_fed and status not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
            # Count one interval of sleep: the rest may have been this thread's own wait.
            self.seconds += max(min(cpu - self._cpu, elapsed), POLL_SECONDS if asleep else 0)
        self._cpu = cpu
