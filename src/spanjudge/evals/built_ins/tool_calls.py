"""Reads the `tool_calls` parameter of the built-ins that have one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from spanjudge.evals.errors import EvaluationError, NotApplicableError
from spanjudge.evals.json_values import parse_json


class NamedCall(NamedTuple):
    name: str
    arguments: Any
    """None if they were not recorded."""


def read_calls(tool_calls: object) -> list[NamedCall]:
    """Takes a payload's calls, OpenAI's, or names; as a list, or as the JSON of one."""
    listed = _parsed(tool_calls)
    if not isinstance(listed, list | tuple):
        raise EvaluationError("parameter 'tool_calls' must be a list of tool calls or of names")
    return [_read_call(each) for each in listed]


def _read_call(call: object) -> NamedCall:
    match call:
        case str(name) if name:
            return NamedCall(name, None)
        case {"function": Mapping() as function}:
            call = function
    if not (isinstance(call, Mapping) and call.get("name")):
        raise NotApplicableError("the name of a tool call was not recorded")
    return NamedCall(str(call["name"]), _parsed(call.get("arguments", call.get("args"))))


def _parsed(value: object) -> object:
    if isinstance(value, str):
        with suppress(ValueError):
            return parse_json(value)
    return value
