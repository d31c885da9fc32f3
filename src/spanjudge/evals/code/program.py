"""What is sent to a sandbox, and how is a fault in it pointed out?"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from spanjudge.evals.errors import EvaluationError

Language = Literal["python", "typescript"]

MIB = 2**20

MAX_SOURCE_CHARACTERS = 100_000
MAX_TIMEOUT = 300.0
MAX_INPUT_BYTES = 16 * MIB
MAX_RESULT_BYTES = 64 * 1024
HEAP_BYTES = 256 * MIB
# The whole process, which also holds the runtime, and buffers that V8 keeps outside its heap.
PROCESS_BYTES = 640 * MIB
# Added to the timeout while a source is compiled and its top level runs.
LOADING_SECONDS = 2.0

_NO_SCORE = "the result was not a score"

_STOPS = {
    "time": ("the code timed out", "the code ran for more than {timeout:g} s"),
    "memory": ("the code ran out of memory", "the code ran out of memory"),
    "output": (_NO_SCORE, f"the result is larger than {MAX_RESULT_BYTES // 1024} KiB"),
    "crash": ("the code crashed", "the code ended its sandbox, by exiting or by recursing too far"),
    "number": (_NO_SCORE, "the result holds a number that is not finite"),
    "type": (_NO_SCORE, "the result is not made of booleans, numbers, text, lists and dicts"),
}


Reply = dict[str, Any]
"""Has `result`; or `error`, with a `type`, `message` and `line`; or `stopped`, with a Cause."""


@dataclass(frozen=True, slots=True)
class Program:
    """One version of one evaluator. Programs that differ in anything never share a worker."""

    name: str
    version: int
    language: Language
    source: str
    timeout: float


class SourceError(ValueError):
    """A source cannot be an evaluator. `line` counts from 1 within the source."""

    def __init__(self, problem: str, source: str = "", line: int | None = None) -> None:
        super().__init__(pointed(problem, source, line))
        self.line = line


def pointed(problem: str, source: str, line: int | None) -> str:
    """The problem, followed by the line's number and text."""
    lines = source.split("\n")
    if line is None or not 1 <= line <= len(lines):
        return problem
    return f"{problem}, at line {line}: {lines[line - 1].strip()[:200]}"


def failure_of(reply: Reply, program: Program) -> EvaluationError:
    """An exception's own message may quote the input, so it goes in the detail alone."""
    if reply.get("loading"):
        problem = str(source_error_of(reply, program))
        return EvaluationError(problem, reason="the code could not be loaded")
    if "error" not in reply:
        reason, problem = _STOPS.get(str(reply.get("stopped")), _STOPS["crash"])
        return EvaluationError(problem.format(timeout=program.timeout), reason=reason)
    kind, message, line = _error_in(reply)
    return EvaluationError(
        pointed(f"the code raised {kind}", program.source, line),
        reason="the code raised an error",
        detail=f"{kind}: {message}",
    )


def source_error_of(reply: Reply, program: Program) -> SourceError:
    """No input has been seen while loading, so the whole message can be shown."""
    if "error" not in reply:
        reason, _ = _STOPS.get(str(reply.get("stopped")), _STOPS["crash"])
        return SourceError(f"{reason} while loading, before evaluate was called")
    kind, message, line = _error_in(reply)
    return SourceError(f"{kind}: {message}", program.source, line)


def _error_in(reply: Reply) -> tuple[str, str, int | None]:
    error = reply["error"] if isinstance(reply["error"], dict) else {}
    kind, line = str(error.get("type") or ""), error.get("line")
    return (
        kind if re.fullmatch(r"[\w.]{1,80}", kind) else "an error",
        str(error.get("message", ""))[:2000],
        line if isinstance(line, int) else None,
    )
