"""The process in which `json_schema` validates. It answers each line of JSON with another."""

import json
import resource
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind

_MAX_MEMORY_BYTES = 2**30
_MAX_FAULT_CHARACTERS = 1000
_GAVE_UP = (ValidationErrorKind.BacktrackLimitExceeded, ValidationErrorKind.RegexEngineFailure)


@lru_cache(maxsize=128)
def _validator(schema: str) -> Any:
    # With `mask`, a message does not repeat the value, which may be long or private.
    return jsonschema_rs.validator_for(
        json.loads(schema), offline=True, validate_formats=True, mask="the value"
    )


def _answer(schema: str, document: Any) -> dict[str, Any]:
    try:
        validator = _validator(schema)
    except ValidationError as error:
        if isinstance(error.kind, ValidationErrorKind.Referencing):
            cause = "has a $ref or $schema that it does not hold itself; no address or file is read"
            return {"schema": cause}
        return {"schema": f"is not a valid JSON Schema at {_place(error)}"}
    except (ValueError, jsonschema_rs.ReferencingError):
        return {"schema": "is not a valid JSON Schema"}
    try:
        validator.validate(document)
    except ValidationError as error:
        if isinstance(error.kind, _GAVE_UP):
            return {"gave_up": True}
        return {"fault": f"At {_place(error)}: {error.message}"[:_MAX_FAULT_CHARACTERS]}
    return {"fault": None}


def _place(error: ValidationError) -> str:
    steps = (f"[{each}]" if isinstance(each, int) else f".{each}" for each in error.instance_path)
    return "$" + "".join(steps)[:200]


def main(cpu_seconds: float) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # It may have inherited a lower limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    for line in sys.stdin.buffer:
        schema, document = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # Its signal ends the process.
        reply = _answer(schema, document)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
