"""The built-in `json_schema`, which validates a document with jsonschema-rs.

A short schema can take exponential time, through references or on a deeply nested document, and
the library cannot be interrupted. So it runs in a process that is ended at a limit of CPU time.
"""

import atexit
import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from spanjudge.evals.built_ins.arguments import json_argument
from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.json_values import TooDeepError, parse_json, plain_json

MAX_CPU_SECONDS = 1.0

_PROGRAM = Path(__file__).with_name("json_schema_worker.py")
_TOO_COSTLY = f"over {MAX_CPU_SECONDS:g} s of CPU time, or too much memory"
# A schema may have unknown keys, so one that has none of these would pass every document.
_TOP_KEYWORDS = frozenset((
    *("type", "enum", "const", "$ref", "$dynamicRef", "$recursiveRef"),
    *("allOf", "anyOf", "oneOf", "not", "if", "required", "properties", "patternProperties"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "minProperties"),
    *("maxProperties", "dependencies", "dependentRequired", "dependentSchemas", "items"),
    *("prefixItems", "unevaluatedItems", "contains", "minItems", "maxItems", "uniqueItems"),
    *("pattern", "format", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum"),
    *("exclusiveMaximum", "multipleOf"),
))  # fmt: skip
_CHECKS_NOTHING = (
    "has no keyword such as type or required, so all JSON would pass; "
    "give the schema itself, without a wrapper, or {} for any JSON"
)

_idle: list["subprocess.Popen[bytes]"] = []


@lru_cache(maxsize=128)
def _schema_problem(schema: str) -> str | None:
    try:
        if not isinstance(keys := plain_json(parse_json(schema)), dict):
            return "must be an object, as in {type: object, required: [answer]}"
    except TooDeepError as error:
        return str(error)
    except ValueError:
        return "is text that is not JSON"
    if (reply := _ask_worker(schema, None)) is None:
        return f"takes {_TOO_COSTLY}, even on an empty document"
    checks_nothing = keys and _TOP_KEYWORDS.isdisjoint(keys)
    return reply.get("schema") or (_CHECKS_NOTHING if checks_nothing else None)


def _is_schema(schema: str) -> None:
    if problem := _schema_problem(schema):
        raise ValueError(problem)


def json_schema(
    schema: Annotated[str, _is_schema], output: object, parse_strings: bool = True
) -> tuple[bool, str | None]:
    """Whether the output is JSON that fits a JSON Schema."""
    try:
        document = json_argument("output", output, parse_strings=parse_strings)
    except ValueError as error:
        return False, f"It is not JSON: {error}."
    if (reply := _ask_worker(schema, document)) is None:
        raise EvaluationError(
            f"validating it takes {_TOO_COSTLY}", reason="validation took too long"
        )
    if "gave_up" in reply:
        message = "a pattern of the schema backtracks too much on this text"
        raise EvaluationError(message, reason="validation took too long")
    return reply["fault"] is None, reply["fault"]


def _ask_worker(schema: str, document: Any) -> dict[str, Any] | None:
    """Returns None if the worker was ended at one of its limits."""
    worker = _take_worker()
    assert worker.stdin is not None
    assert worker.stdout is not None
    line = b""
    try:
        with suppress(BrokenPipeError):
            worker.stdin.write(json.dumps([schema, document]).encode() + b"\n")
            worker.stdin.flush()
            line = worker.stdout.readline()
    finally:
        if line:
            _idle.append(worker)
        else:
            _stop(worker)
    return json.loads(line) if line else None


def _take_worker() -> "subprocess.Popen[bytes]":
    """Each caller has a worker to itself, so a slow document holds up no other thread."""
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _stop(worker)
        return worker
    return subprocess.Popen(
        # With -P, the modules beside the program hide none of the standard library's.
        [sys.executable, "-P", _PROGRAM, str(MAX_CPU_SECONDS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # A panic could quote the document.
        start_new_session=True,  # Ctrl-C would otherwise fail the runs that a shutdown finishes.
    )


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _stop(_idle.pop())


os.register_at_fork(after_in_child=_idle.clear)
