"""The program that a sandbox runs, its limits, and the errors that its author is shown."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from spanjudge.evals.errors import EvaluationError

Language = Literal["python", "typescript"]

MIB = 2**20

MAX_RESULT_BYTES = 64 * 1024
HEAP_BYTES = 256 * MIB
# The whole process, which also holds the runtime, and buffers that V8 keeps outside its heap.
PROCESS_BYTES = 640 * MIB
# Added to the timeout while a source is compiled and its top level runs.
LOADING_SECONDS = 2.0

_NO_SCORE = "the result was not a score"

_STOP_MESSAGES = {
    "time": ("the code timed out", "the code ran for more than {timeout:g} s"),
    "memory": ("the code ran out of memory", "the code ran out of memory"),
    "output": (_NO_SCORE, f"the result is larger than {MAX_RESULT_BYTES // 1024} KiB"),
    "crash": ("the code crashed", "the code ended its sandbox, by exiting or by recursing too far"),
    "number": (_NO_SCORE, "the result holds a number that is not finite"),
    "type": (_NO_SCORE, "the result is not made of booleans, numbers, text, lists and dicts"),
}


SandboxReply = dict[str, Any]
"""Has `result`; or `error`, with a `type`, `message` and `line`; or `stopped`, with a cause."""


class SourceError(ValueError):
    """The source code is not a valid evaluator. `line` counts from 1 within the source."""

    def __init__(self, problem: str, source: str = "", line: int | None = None) -> None:
        super().__init__(_with_source_line(problem, source, line))
        self.line = line


@dataclass(frozen=True, slots=True)
class Program:
    """One version of one evaluator. Programs that differ in anything never share a worker."""

    name: str
    version: int
    language: Language
    source: str
    timeout: float

    def failure_of(self, reply: SandboxReply) -> EvaluationError:
        """A failed call's error. An exception's text may quote the input, so it is only detail."""
        if reply.get("loading"):
            problem = str(self.source_error_of(reply))
            return EvaluationError(problem, reason="the code could not be loaded")
        if "error" not in reply:
            reason, problem = _STOP_MESSAGES.get(str(reply.get("stopped")), _STOP_MESSAGES["crash"])
            return EvaluationError(problem.format(timeout=self.timeout), reason=reason)
        kind, message, line = _error_in(reply)
        return EvaluationError(
            _with_source_line(f"the code raised {kind}", self.source, line),
            reason="the code raised an error",
            detail=f"{kind}: {message}",
        )

    def source_error_of(self, reply: SandboxReply) -> SourceError:
        """A failed load's error. The code has seen no input yet, so the whole text is shown."""
        if "error" not in reply:
            reason, _ = _STOP_MESSAGES.get(str(reply.get("stopped")), _STOP_MESSAGES["crash"])
            return SourceError(f"{reason} while loading, before evaluate was called")
        kind, message, line = _error_in(reply)
        return SourceError(f"{kind}: {message}", self.source, line)


def _with_source_line(problem: str, source: str, line: int | None) -> str:
    """The problem, followed by the line's number and text."""
    lines = source.split("\n")
    if line is None or not 1 <= line <= len(lines):
        return problem
    return f"{problem}, at line {line}: {lines[line - 1].strip()[:200]}"


def _error_in(reply: SandboxReply) -> tuple[str, str, int | None]:
    error = reply["error"] if isinstance(reply["error"], dict) else {}
    kind, line = str(error.get("type") or ""), error.get("line")
    return (
        kind if re.fullmatch(r"[\w.]{1,80}", kind) else "an error",
        str(error.get("message", ""))[:2000],
        line if isinstance(line, int) else None,
    )
