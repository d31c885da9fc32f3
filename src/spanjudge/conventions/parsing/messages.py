"""Chat messages, tool calls and tool definitions, parsed from any provider's format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, cast

from spanjudge.conventions.parsing.blobs import media_marker
from spanjudge.conventions.parsing.values import (
    as_dict,
    as_text,
    first_of,
    list_items,
    media_type_of,
    parse_repr,
    parsed,
)

MAX_WRAPPERS = 8
"""How many levels of a structure are searched, which bounds the work on a hostile one."""

_ROLE_ALIASES = {
    "user": ("user", "human"),
    "assistant": ("assistant", "ai", "model", "bot", "chatbot", "tool-call"),
    "system": ("system", "developer"),
    "tool": ("tool", "function", "tool-response", "ipython"),
}
_ROLES = {spelling: role for role, spellings in _ROLE_ALIASES.items() for spelling in spellings}
_CONTENT_KEYS = ("content", "parts", "blocks")
_MESSAGE_KEYS = ("messages", "message", "contents", "replies", "output", "input", "prompt")
_CHOICE_KEYS = ("choices", "candidates", "generations")
_INSTRUCTION_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")
_REPLY_ONLY_KEYS = {"finish_reason", "finishReason", "stop_reason", "usage", "usage_metadata"}
_TRANSCRIPT_ROLE = re.compile(r"^(system|developer|user|assistant|tool): ?", re.MULTILINE)

_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId")
# Types of content parts, normalized as by `_type_of`.
_CALL_TYPES = {"tooluse", "toolcall", "functioncall"}
_RESULT_TYPES = {
    *("toolresult", "toolcallresult", "toolcallresponse"),
    *("functioncalloutput", "functionresult", "functionexecutionresult"),
}
_THOUGHT_TYPES = {"thinking", "redactedthinking", "reasoning", "reasoningcontent", "thinkingpart"}
_TEXT_TYPES = {"text", "inputtext", "outputtext"}
_MEDIA_TYPES = {
    *("blob", "uri", "file", "inputfile", "document", "image", "imageurl", "inputimage"),
    *("audio", "inputaudio", "video", "videourl"),
}
_KNOWN_TYPES = _CALL_TYPES | _RESULT_TYPES | _THOUGHT_TYPES | _TEXT_TYPES | _MEDIA_TYPES

# Gemini, Bedrock and Haystack give a part no type, but put it under a key that says what it is.
_CALL_KEYS = ("function_call", "functionCall", "toolUse", "tool_call")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult", "tool_call_result")
_MEDIA_KEYS = (
    *("image_url", "image", "source", "inline_data", "inlineData", "file_data", "fileData"),
    *("audio", "input_audio", "video", "file", "document"),
)
_THOUGHT_KEYS = ("reasoningContent", "reasoning")
_KNOWN_KEYS = {"text", "image", *_THOUGHT_KEYS, *_CALL_KEYS, *_RESULT_KEYS}
_LOCATION_KEYS = ("url", "uri", "file_uri", "fileUri", "data", "bytes", "base64", "content")
_SEPARATORS = re.compile(r"[-_]")

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


@dataclass(slots=True, eq=False)
class ToolCall:
    name: str | None
    arguments: Any
    id: str | None = None
    result: str | None = None


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool that a model was offered."""

    name: str | None
    description: str | None
    parameters: Any


@dataclass(slots=True)
class ChatMessage:
    role: str
    """One of user, assistant, system and tool. Any other role stays as it was recorded."""
    content: str | None
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    name: str | None = None


_ContentPart = str | ToolCall | ChatMessage
"""One part of a message's content: text, a tool call, or a tool's result as its own message."""


def last_user_text(messages: Sequence[ChatMessage]) -> str | None:
    said = (message.content for message in reversed(messages) if message.role == "user")
    return next((content for content in said if content is not None), None)


def final_answer(messages: Sequence[ChatMessage]) -> str | None:
    """Returns the assistant's last text after the last user or tool message."""
    for message in reversed(messages):
        if message.role in ("user", "tool"):
            break
        if message.role != "system" and message.content is not None:
            return message.content
    return None


def messages_in(value: Any, levels_left: int = MAX_WRAPPERS) -> list[ChatMessage]:
    """Finds the messages in a request, a reply, a framework's state or a list, if it has any."""
    if isinstance(value, str):
        value = parse_repr(value)
    if not value or not levels_left:
        return []
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES:
            return read_message({"content": value[1]}, _ROLES[value[0]])
        return [message for item in value for message in messages_in(item, levels_left - 1)]
    if not isinstance(value, dict):
        return []
    if messages := _as_message(value):
        return messages
    for key in _CHOICE_KEYS:
        if isinstance(choices := value.get(key), list) and choices:
            first, deeper = choices[0], levels_left - 1
            return messages_in(first, deeper) or messages_in(as_dict(first).get("content"), deeper)
    for key in _MESSAGE_KEYS:
        if key in value and (messages := messages_in(value[key], levels_left - 1)):
            return messages
    return []


def instructions_in(request: Any) -> list[ChatMessage]:
    """Finds the system prompt that a request keeps apart from its messages."""
    fields = as_dict(request)
    found = first_of(as_dict(fields.get("config")) | fields, *_INSTRUCTION_KEYS)
    if not found:
        return []
    return read_message({"content": as_dict(found).get("parts", found)}, "system")


def reply_in(response: Any) -> list[ChatMessage]:
    """Finds the assistant's message in a client's response object that names no role."""
    fields = parse_repr(response) if isinstance(response, str) else as_dict(response)
    if not fields or _REPLY_ONLY_KEYS.isdisjoint(fields):
        return []
    content = first_of(fields, "content", "text")
    if as_dict(content).get("parts"):
        return read_message(content, "assistant")
    return [] if content is None else read_message(fields | {"content": content}, "assistant")


def messages_in_transcript(text: Any) -> list[ChatMessage] | None:
    """Parses a prompt that was recorded as lines of `role: content`."""
    if not isinstance(text, str) or not _TRANSCRIPT_ROLE.match(text):
        return None
    pieces = _TRANSCRIPT_ROLE.split(text)
    return [
        ChatMessage(_ROLES[role], as_text(content.removesuffix("\n")))
        for role, content in zip(pieces[1::2], pieces[2::2], strict=True)
    ]


def tools_in(value: Any) -> list[ToolDefinition] | None:
    """Parses a list of tool definitions. The list, and each of its items, may be JSON text."""
    tools = []
    for item in list_items(parsed(value)):
        schema = as_dict(parsed(item))
        group = list_items(first_of(schema, "function_declarations", "functionDeclarations"))
        tools += [_tool(each) for each in group or [schema] if each and isinstance(each, dict)]
    return tools or None


def parts_if_json(content: Any) -> Any:
    """Parses content parts that were recorded as JSON text. Other content is left as it is."""
    if not isinstance(content, str) or not content.startswith("["):
        return content
    parts = parsed(content)
    return parts if isinstance(parts, list) and parts and all(map(_is_part, parts)) else content


def read_messages(recorded: list[Any], default_role: str) -> list[ChatMessage] | None:
    """Parses a list that is known to hold messages, even if they name no roles."""
    each = (item if isinstance(item, dict) else {"content": item} for item in recorded)
    return [message for fields in each for message in read_message(fields, default_role)] or None


def read_message(fields: dict[str, Any], default_role: str) -> list[ChatMessage]:
    """Parses one recorded message. Each tool result in it becomes a message of its own."""
    extra = as_dict(fields.get("additional_kwargs"))
    listed = parsed(fields.get("tool_calls") or extra.get("tool_calls"))
    listed = listed if isinstance(listed, list) else []
    calls = [_read_tool_call(call) for call in (*listed, fields.get("function_call")) if call]
    call_id = as_text(first_of(fields, *_CALL_ID_KEYS) or extra.get("tool_call_id"))
    role = _role(fields.get("role")) or as_text(fields.get("role")) or default_role
    if call_id and not calls and role == "user":
        role = "tool"

    def message_of(parts: list[_ContentPart]) -> ChatMessage:
        texts = [part for part in parts if isinstance(part, str)]
        asked = calls or [part for part in parts if isinstance(part, ToolCall)]
        content = "\n".join(texts) if texts else as_text(fields.get("refusal"))
        content = None if asked and not content else content
        return ChatMessage(role, content, asked, call_id, as_text(fields.get("name")))

    parts = _read_parts(first_of(fields, *_CONTENT_KEYS))
    if not any(isinstance(part, ChatMessage) for part in parts):
        return [message_of(parts)]
    # An agent's whole turn can be one message: its calls, their results, and then its answer.
    messages: list[ChatMessage] = []
    runs = groupby(filter(None, parts), lambda part: isinstance(part, ChatMessage))
    for are_results, run in runs:
        alike = list(run)
        messages += cast(list[ChatMessage], alike) if are_results else [message_of(alike)]
    return messages


def _as_message(fields: dict[str, Any]) -> list[ChatMessage]:
    kind = _type_of(fields)
    if kind in _CALL_TYPES or kind in _RESULT_TYPES:
        return read_message({"content": [fields]}, "assistant")
    # LangChain puts a message's fields one level down, and its role under `type` or in its class.
    inner = as_dict(first_of(fields, "data", "kwargs")) or fields
    class_path = fields.get("id") if "lc" in fields else None
    class_name = class_path[-1] if isinstance(class_path, list) and class_path else None
    role = _role(inner.get("role")) or _role(kind) or _role(class_name)
    if not role and kind and kind.endswith("message") and "source" in fields:
        role = "user" if fields["source"] == "user" else "assistant"  # Others are agents' names.
    if role and any(key in inner for key in (*_CONTENT_KEYS, "tool_calls")):
        return read_message(inner, role)
    return []


def _role(spelling: Any) -> str | None:
    if not isinstance(spelling, str):
        return None
    # Also an enum's member or a class, as in `MessageRole.USER` and `AIMessageChunk`.
    word = spelling.rpartition(".")[2].lower().removesuffix("chunk").removesuffix("message")
    return _ROLES.get(word)


def _type_of(part: dict[str, Any]) -> str | None:
    """Returns a part's type, normalized so that `tool_call`, `tool-call` and `ToolCall` match."""
    kind = first_of(part, "type", "block_type")
    return _SEPARATORS.sub("", kind[:100]).lower() if isinstance(kind, str) else None


def _read_parts(content: Any) -> list[_ContentPart]:
    """Parses content into its parts, leaving out the model's private reasoning."""
    parts = (_part(each) for each in (content if isinstance(content, list) else [content]))
    return [part for part in parts if part is not None]


def _read_tool_call(call: Any) -> ToolCall:
    fields = as_dict(call)
    function = as_dict(fields.get("function")) or fields
    return ToolCall(
        name=as_text(first_of(function, "name", "toolName", "tool_name")),
        arguments=parsed(first_of(function, "arguments", "args", "input", "tool_kwargs")),
        id=as_text(first_of(fields, *_CALL_ID_KEYS, "id")),
    )


def _is_part(item: Any) -> bool:
    fields = as_dict(item)
    return _type_of(fields) in _KNOWN_TYPES or (len(fields) == 1 and fields.keys() <= _KNOWN_KEYS)


def _part(recorded: Any) -> _ContentPart | None:
    if not isinstance(recorded, dict):
        return as_text(recorded)
    if len(recorded) == 1 and "text" in recorded:  # By far the commonest, so it goes first.
        return as_text(recorded["text"])
    kind = _type_of(recorded)
    filled = [key for key, value in recorded.items() if value is not None]
    only_key = filled[0] if len(filled) == 1 else None
    if kind in _THOUGHT_TYPES or only_key in _THOUGHT_KEYS or recorded.get("thought") is True:
        return None
    if call := as_dict(first_of(recorded, *_CALL_KEYS)):
        return _read_tool_call(call)
    if result := as_dict(first_of(recorded, *_RESULT_KEYS)):
        return _tool_result(result)
    if kind in _CALL_TYPES or recorded.keys() == {"id", "name", "arguments"}:
        return _read_tool_call(recorded)
    if kind in _RESULT_TYPES or "call_id" in recorded:
        return _tool_result(recorded)
    if kind in _TEXT_TYPES:
        return as_text(first_of(recorded, "text", "content"))
    if (text := first_of(recorded, "text", "refusal")) is not None:
        return as_text(text)
    if kind in _MEDIA_TYPES or only_key in _MEDIA_KEYS:
        return _media(recorded)
    return as_text(recorded)


def _media(part: dict[str, Any]) -> str | None:
    named = first_of(part, "modality", "type", "block_type")
    label = named[:100] if isinstance(named, str) else "image" if "image" in part else "media"
    label = label.removeprefix("input_").removesuffix("_url")
    source: Any = part
    while isinstance(source, dict):
        label = media_type_of(source) or label
        source = first_of(source, *_MEDIA_KEYS, *_LOCATION_KEYS)
    if isinstance(source, str) and source.startswith("["):
        return as_text(source)  # It became a marker when its JSON was parsed.
    return media_marker(label, source if isinstance(source, str) else None)


def _tool_result(part: dict[str, Any]) -> ChatMessage:
    result = first_of(part, "content", "output", "result", "response")
    match result:
        case {"type": "text" | "json" | "content" | "error-text" | "error-json", "value": value}:
            result = value
    if isinstance(result, list) and result and all(map(_is_part, result)):
        result = "\n".join(text for text in _read_parts(result) if isinstance(text, str))
    call_id = first_of(part, *_CALL_ID_KEYS, "id") or as_dict(part.get("origin")).get("id")
    name = first_of(part, "name", "toolName")
    return ChatMessage("tool", as_text(result), (), as_text(call_id), as_text(name))


def _tool(schema: dict[str, Any]) -> ToolDefinition:
    function = as_dict(first_of(schema, "function", "data")) or schema
    return ToolDefinition(
        name=as_text(first_of(function, "name", "title", "type")),
        description=as_text(function.get("description")),
        parameters=parsed(first_of(function, *_SCHEMA_KEYS)),
    )
