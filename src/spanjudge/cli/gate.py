"""The gate as `eval` and `experiment` share it: its options, its output and its exit status."""

import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import typer

from spanjudge.cli.execution import FAILED, discard_stdout
from spanjudge.cli.terminal import console, printable, table, warn
from spanjudge.features.gate.baselines import Baseline, read_baseline
from spanjudge.features.gate.decision import GateRules, decide
from spanjudge.features.gate.formats import check_lines, junit_of, markdown_of
from spanjudge.features.gate.report import CHANGE_HEADINGS, SCORE_HEADINGS, GateReport, report_of
from spanjudge.features.gate.results import ScoreResults
from spanjudge.features.gate.stalls import GIVE_UP_SECONDS, Holdup, StallWatch
from spanjudge.runtime.errors import InvalidRequestError

_CAUSE_START = 60
_REPEAT_SECONDS = 300


@dataclass(frozen=True)
class GateOptions:
    require: Sequence[str] | None = None
    baseline: str | None = None
    allow_skipped: Sequence[str] | None = None
    junit: Path | None = None
    markdown: Path | None = None
    min_scored: int | None = None
    give_up_after: int | None = None

    @property
    def has_rules(self) -> bool:
        return bool(self.require) or self.baseline is not None

    @property
    def is_used(self) -> bool:
        return self.has_rules or bool(self.junit or self.markdown or self.min_scored)

    def stall_reporter(self, *, is_command: bool = False) -> "StallReporter":
        """A command's results are a gate's baseline, so a CI job makes those too."""
        default = GIVE_UP_SECONDS if self.is_used or is_command else math.inf
        return StallReporter(self.give_up_after or default)

    def rules(self, stored: Baseline | None = None) -> GateRules:
        """`stored` is the baseline if that is no file. Raises InvalidRequestError."""
        if self.baseline is not None and stored is None:
            if not self.baseline:
                raise InvalidRequestError("--baseline is empty; name a file, or leave it out")
            if _is_stdout(path := Path(self.baseline)):
                raise InvalidRequestError(
                    f"--baseline {path} is also where this command's output goes, so the shell "
                    "may have emptied it: restore it, and write to another file"
                )
            stored = read_baseline(path)
        return GateRules.parse(
            self.require or (), stored, self.allow_skipped or (), self.min_scored
        )

    def clear_reports(self, inputs: Sequence[Path | None] = ()) -> None:
        """Leaves no earlier run's report, and finds a path that cannot be written in good time."""
        taken = [*inputs, Path(self.baseline) if self.baseline else None]
        for path in filter(None, (self.junit, self.markdown)):
            if any(each and each.resolve() == path.resolve() for each in taken):
                raise InvalidRequestError(f"{path} is named twice, and a report would overwrite it")
            taken.append(path)
        for path in filter(None, (self.junit, self.markdown)):
            _write(path, "")

    def conclude(
        self,
        rules: GateRules,
        scores: Sequence[ScoreResults],
        faults: Sequence[str] = (),
        *,
        stderr: bool,
    ) -> int:
        """Writes and prints the reports, and returns the exit status."""
        decision = decide(rules, scores, faults)
        report = report_of(decision)
        for path, text_of in ((self.junit, junit_of), (self.markdown, markdown_of)):
            if path:
                _write(path, text_of(report))
        _print_report(report, with_checks=bool(rules), stderr=stderr)
        return decision.exit_status


class StallReporter:
    """Says on stderr which failing calls a command waits for, and when it stops waiting."""

    def __init__(self, give_up_after: float = math.inf) -> None:
        self._seconds, self._watch = give_up_after, StallWatch(give_up_after)
        self._said: dict[str, float] = {}

    def keeps_waiting(self, finished: int, holdup: Holdup) -> bool:
        now, limit = time.monotonic(), f"{self._seconds:,.0f} s"
        for cause in holdup.causes:
            # An error may have a new request id each time.
            if now >= self._said.get(start := cause[:_CAUSE_START], now):
                self._said[start] = now + _REPEAT_SECONDS
                until = f"; giving up after {limit} with no progress"
                warn(f"waiting: {cause}{until if math.isfinite(self._seconds) else ''}")
        if gives_up := self._watch.gives_up(finished, holdup, now):
            warn(f"gave up after {limit} with no progress: {'; '.join(holdup.causes)}", "error")
        return not gives_up


@contextmanager
def failing_if_stdout_closes(is_gate: bool) -> Iterator[None]:
    """Other commands end with 0 once `| head` has read enough, which would pass a gate."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        if not is_gate:
            raise
        discard_stdout()
        with suppress(BrokenPipeError):  # With `2>&1`, stderr is closed too.
            warn("stdout was closed before the gate had finished", "error")
        raise typer.Exit(FAILED) from None


def _print_report(report: GateReport, *, with_checks: bool, stderr: bool) -> None:
    output = console(stderr=stderr)
    for headings, rows in ((SCORE_HEADINGS, report.scores), (CHANGE_HEADINGS, report.changes)):
        if rows:
            output.print()
            output.print(table(headings, rows))
    if not with_checks:
        return
    for line in ("", *check_lines(report)):
        print(printable(line), file=output.file)


def _is_stdout(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False


def _write(path: Path, text: str) -> None:
    # Other commands of the same step of a GitHub workflow write to its summary too.
    is_shared = str(path) == str(Path(os.environ.get("GITHUB_STEP_SUMMARY", "")))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a" if is_shared else "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InvalidRequestError(f"cannot write a report to {path}: {error.strerror}") from None
