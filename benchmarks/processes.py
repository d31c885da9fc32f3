"""The CPU and memory of a process and all that it started, and its profile."""

import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.figures import BenchmarkError

PATIENCE_SECONDS = 600


def family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    """A child that has ended is in its parent's total, so one that ends midway forces a recount."""
    while True:
        with suppress(psutil.NoSuchProcess):
            members = family(pid)
            total = sum(sum(each.cpu_times()[:4]) for each in members)
            if all(each.is_running() for each in members):
                return total
        if not psutil.pid_exists(pid):
            raise BenchmarkError(f"Process {pid} has ended.")


def peak_megabytes(pid: int) -> float:
    """The most resident memory that any one process of the family has had."""
    peaks = []
    for each in family(pid):
        with suppress(FileNotFoundError):
            peaks += re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{each.pid}/status").read_text())
    return max(map(int, peaks)) * 1024 / 1e6


def reset_peak(pid: int) -> None:
    """From now on, `peak_megabytes` counts from the memory that is resident now."""
    for each in family(pid):
        Path(f"/proc/{each.pid}/clear_refs").write_text("5")


def polling(awaited: str, every: float) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(every)
    raise BenchmarkError(f"Gave up waiting for {awaited}.")


def profiling_arguments(profile: Path | None) -> list[str | Path]:
    """For Python itself, where there is no py-spy."""
    return ["-m", "cProfile", "-o", profile] if profile and not shutil.which("py-spy") else []


@contextmanager
def sampled_by_py_spy(pid: int, profile: Path | None) -> Iterator[None]:
    if not profile or not shutil.which("py-spy"):
        yield
        return
    style = {".svg": "flamegraph", ".json": "speedscope"}.get(profile.suffix, "raw")
    options = [f"--pid={pid}", f"--output={profile}", f"--format={style}"]
    command = ["py-spy", "record", "--subprocesses", "--nonblocking", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as spy:
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
