"""Finds the user's question or the assistant's answer in a function's arguments or result.

Frameworks record a step's input and output whole: graph state, `{args, kwargs}`, a result object.

>>> question_in({"args": [], "kwargs": {"query": "Is it raining?", "top_k": 3}})
ExtractedText(text='Is it raining?')
>>> answer_in({"status": 200, "cached": False}) is None
True
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spanjudge.conventions.parsing.messages import (
    MAX_WRAPPERS,
    ChatMessage,
    final_answer,
    last_user_text,
    messages_in,
)
from spanjudge.conventions.parsing.values import as_dict, is_repr, parse_repr

# Both in order of preference, and spelled without underscores or capitals.
_QUESTION_KEYS = (
    *("userinput", "usermessage", "usermsg", "userquery", "question", "query", "querystr"),
    *("input", "message", "newmessage", "task", "prompt", "text", "content", "messages"),
    *("inputs", "inputargs", "request", "body", "kwargs", "args", "data"),
)
_ANSWER_KEYS = (
    *("finalanswer", "finaloutput", "answer", "output", "response", "result", "reply"),
    *("completion", "generation", "text", "content", "message", "raw", "outputs", "returnvalues"),
    *("lastmessage", "replies"),
)


class ExtractedText(NamedTuple):
    text: str | None
    """None if the value shows that nothing was said, as when a chat ends in a tool call."""


def question_in(value: Any) -> ExtractedText | None:
    """Returns the user's question, or None if the value does not show it."""
    # A chat that ends with the assistant is history, and the new question is kept beside it.
    for from_chat in (_unanswered_question, last_user_text):
        found = _find(value, _QUESTION_KEYS, from_chat)
        if found and found.text is not None:
            return found
    return None


def answer_in(value: Any) -> ExtractedText | None:
    """Returns the assistant's answer, or None if the value does not show it."""
    return _find(value, _ANSWER_KEYS, final_answer)


def call_arguments(value: Any) -> Any:
    """Unwraps a function's arguments from the `{args, kwargs}` that a decorator recorded."""
    match value:
        case {"args": [only], "kwargs": dict(named)} if not named:
            return only
        case {"args": [], "kwargs": dict(named)}:
            return named
        case {"kwargs": dict(named), **rest} if not rest:
            return named
    return value


def texts_in(value: Any) -> list[str]:
    """Returns those of a function's arguments that are text, whatever their names."""
    match value:
        case {"args": list(unnamed), "kwargs": dict(named)}:
            arguments = [*unnamed, *named.values()]
        case {"kwargs": dict(named)} | {"inputs": dict(named)} | dict(named):
            arguments = [*named.values()]
        case _:
            arguments = value if isinstance(value, list) else []
    return [text for text in arguments if text and isinstance(text, str)]


def tool_result_in(value: Any) -> Any:
    """Unwraps a tool's result from a framework's or MCP's record of the call, or returns None."""
    match value:
        case {"tool_name": _, "raw_output": result}:
            return result
        case {"content": [{"type": "text", "text": result}]}:
            return result
    return None


def _unanswered_question(chat: Sequence[ChatMessage]) -> str | None:
    return None if final_answer(chat) else last_user_text(chat)


def _find(
    value: Any,
    keys: Sequence[str],
    from_chat: Callable[[Sequence[ChatMessage]], str | None],
    levels_left: int = MAX_WRAPPERS,
) -> ExtractedText | None:
    if isinstance(value, str):
        if not is_repr(value):
            return ExtractedText(value)
        value = parse_repr(value)
    if not levels_left:
        return None
    chat = messages_in(value, levels_left)
    if chat and (text := from_chat(chat)) is not None:
        return ExtractedText(text)
    is_chat = bool(chat)
    likely = _likely_values(value, keys)
    for inner in likely:
        # An empty field of some state is a default that was never filled, not something said.
        if inner and (found := _find(inner, keys, from_chat, levels_left - 1)):
            if found.text is not None:
                return found
            is_chat = True
    if not (likely or is_chat):
        by_step = (_find(step, keys, from_chat, levels_left - 1) for step in _steps(value))
        candidates = set(by_step) - {None}
        return candidates.pop() if len(candidates) == 1 else None
    return ExtractedText(None) if is_chat else None


def _likely_values(value: Any, keys: Sequence[str]) -> list[Any]:
    if isinstance(value, list):
        return value if len(value) == 1 and not messages_in(value) else []
    if not isinstance(value, dict) or "role" in value:
        return []
    fields = {key.replace("_", "").lower(): inner for key, inner in value.items()}
    if "args" in fields and len(texts_in(value)) > 1:
        del fields["args"]  # Nothing shows which of these texts is wanted.
    return [fields[key] for key in keys if key in fields]


def _steps(value: Any) -> list[Any]:
    """A pipeline or a graph keeps each step's values under the step's own name."""
    steps = list(as_dict(value).values())
    return steps if all(isinstance(step, dict) for step in steps) else []
