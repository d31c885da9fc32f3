"""Finds the user's question or the assistant's answer in a function's arguments or result.

Frameworks record a step's input and output whole: graph state, `{args, kwargs}`, a result object.

>>> question_in({"args": [], "kwargs": {"query": "Is it raining?", "top_k": 3}})
ExtractedText(text='Is it raining?')
>>> answer_in({"status": 200, "cached": False}) is None
True
"""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from spanjudge.conventions.parsing.messages import (
    MAX_WRAPPERS,
    ChatMessage,
    final_answer,
    last_user_text,
    message_of_parts,
    messages_in,
)
from spanjudge.conventions.parsing.parts import are_parts, result_text
from spanjudge.conventions.parsing.responses import is_response, with_body
from spanjudge.conventions.parsing.values import (
    CutFields,
    as_dict,
    as_text,
    is_repr,
    normalized_key,
    parse_repr,
    parsed,
    whole_part,
)

# Both in order of preference, and spelled without underscores or capitals.
_QUESTION_KEYS = (
    *("userinput", "usermessage", "usermsg", "userquery", "question", "query", "querystr"),
    *("input", "message", "newmessage", "task", "prompt", "text", "content", "messages"),
    *("inputtext", "inputs", "inputargs", "request", "body", "kwargs", "args", "data"),
)
_ANSWER_KEYS = (
    *("finalanswer", "finaloutput", "answer", "output", "response", "result", "reply"),
    *("completion", "generation", "text", "content", "message", "raw", "outputs", "returnvalues"),
    *("lastmessage", "replies"),
)
# A structure under one of these keys is a framework's, and not an application's own data.
_STATE_KEYS = {
    *("agent", "agents", "tools", "messages", "chathistory", "intermediatesteps", "memory"),
    *("config", "configurable", "callbacks", "runmanager", "self", "state", "ctx", "interrupt"),
}
_WRAPPER_KEYS = {
    *(*_QUESTION_KEYS, *_ANSWER_KEYS, *_STATE_KEYS, "role", "system", "model", "modelid"),
    *("contents", "choices", "candidates", "generations", "documents", "pagecontent", "lc"),
}
_KEY_OR_CLASS = re.compile(r"""(\w++)(?:\\?["']\s?:|=)|[A-Z]\w*+\(""")
_SHORTEST_LIMIT = 100
"""Text shorter than this is taken for cut off only if it has the keys of a framework's record."""


class ExtractedText(NamedTuple):
    text: str | None
    """None if the value shows that nothing was said, as when a chat ends in a tool call."""


def structure_of(recorded: Any) -> Any:
    """Parses a span's input or output. Of one that was cut off, it keeps the whole fields."""
    value = parsed(recorded)
    if not isinstance(value, str):
        return with_body(value)
    if (whole := whole_part(value)) is None:
        return value
    if len(recorded) >= _SHORTEST_LIMIT:
        return whole if '"' in value or "'" in value else value
    keys = _KEY_OR_CLASS.findall(value)
    return whole if any(not key or normalized_key(key) in _WRAPPER_KEYS for key in keys) else value


def is_state(value: Any, levels_left: int = MAX_WRAPPERS) -> bool:
    """Tests for a framework's or a client's own record, unlike an application's data."""
    if isinstance(value, str):
        return is_repr(value)
    if not levels_left or not isinstance(value, dict | list):
        return False
    if isinstance(value, list):
        return any(is_state(item, levels_left - 1) for item in value)
    if isinstance(value, CutFields) or is_response(value) or messages_in(value, 1):
        return True
    if "kwargs" in value and not any(value.values()):
        return True  # A function was called with no arguments.
    return any(
        (isinstance(inner, dict | list) and normalized_key(key) in _STATE_KEYS)
        or is_state(inner, levels_left - 1)
        for key, inner in value.items()
    )


def question_in(value: Any) -> ExtractedText | None:
    """Returns the user's question, or None if the value does not show it."""
    # A chat that ends with the assistant is history, and the new question is kept beside it.
    for from_chat in (_unanswered_question, last_user_text):
        found = _find(value, _QUESTION_KEYS, from_chat)
        if found and found.text is not None:
            return found
        if isinstance(value, CutFields):
            break  # The new question may be in the part that is lost.
    return None


def answer_in(value: Any) -> ExtractedText | None:
    """Returns the assistant's answer, or None if the value does not show it."""
    if structured := as_dict(value).get("structured_response"):  # LangChain's, beside the chat.
        return ExtractedText(as_text(structured))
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


def text_arguments(value: Any) -> list[str]:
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
        case {"content": [{"type": _}, *_] as parts} if are_parts(parts):
            return result_text(parts)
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
        value = parse_repr(value) or parsed(value)
    if not levels_left:
        return None
    role = "assistant" if from_chat is final_answer else "user"
    chat = message_of_parts(value, role) or messages_in(value, levels_left)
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
        if isinstance(inner, CutFields):
            break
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
    fields = {normalized_key(key): inner for key, inner in value.items()}
    if "args" in fields and len(text_arguments(value)) > 1:
        del fields["args"]  # Nothing shows which of these texts is wanted.
    likely = [fields[key] for key in keys if key in fields]
    if isinstance(value, CutFields):  # A worse key must not stand in for the one that was cut.
        return list(takewhile(lambda inner: inner is not None, likely))
    return likely


def _steps(value: Any) -> list[Any]:
    """A pipeline or a graph keeps each step's values under the step's own name."""
    steps = list(as_dict(value).values())
    return steps if all(isinstance(step, dict) for step in steps) else []
