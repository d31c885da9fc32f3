"""Chat messages, tool calls and tool definitions, parsed from any provider's format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from spanjudge.conventions.parsing.parts import (
    CALL_ID_KEYS,
    ContentPart,
    ToolCall,
    ToolResult,
    are_parts,
    is_media,
    is_tool_type,
    printed_parts,
    read_parts,
    read_tool_call,
    type_of,
)
from spanjudge.conventions.parsing.values import (
    as_dict,
    as_text,
    first_of,
    list_items,
    parse_repr,
    parsed,
)

MAX_WRAPPERS = 8
"""How many levels of a structure are searched, which bounds the work on a hostile one."""

_ROLE_ALIASES = {
    "user": ("user", "human", "userinput"),
    "assistant": ("assistant", "ai", "model", "bot", "chatbot", "tool-call", "modeloutput"),
    "system": ("system", "developer", "systeminput"),
    "tool": ("tool", "function", "tool-response", "ipython"),
}
_ROLES = {spelling: role for role, spellings in _ROLE_ALIASES.items() for spelling in spellings}
_CONTENT_KEYS = ("content", "parts", "blocks")
_SAID_KEYS = (*_CONTENT_KEYS, "tool_calls", "function_call", "refusal", "audio")
_MESSAGE_KEYS = ("messages", "message", "contents", "replies", "output", "input", "prompt")
_CHOICE_KEYS = ("choices", "candidates", "generations")
_TRANSCRIPT_ROLE = re.compile(r"^(system|developer|user|assistant|tool): ?", re.MULTILINE)

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
_DEFINITION_KEYS = ("function", "custom", "toolSpec", "systemTool", "data")
_GROUP_KEYS = ("function_declarations", "functionDeclarations", "tools")

# The names that frameworks give to the tool through which a model hands in its answer.
_FINAL_TOOL = re.compile(
    r"final_result(?:_\w+)?|final[_ ]?(?:answer|output|response)|structured_?output"
    r"|json|json_tool_call|set_model_response|format_final_json_response",
    re.IGNORECASE,
)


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


def last_user_text(messages: Sequence[ChatMessage]) -> str | None:
    """Returns what the user said in the last turn. An earlier turn never stands in for it."""
    in_turn = False
    for message in reversed(messages):
        if message.role == "user":
            if message.content is not None:
                return message.content
            in_turn = True
        elif in_turn and message.role != "system" and not message.tool_calls:
            break
    return None


def final_answer(messages: Sequence[ChatMessage]) -> str | None:
    """Returns the assistant's last text after the last message of the user or the application.

    An answer given through a final tool counts, even if the framework acknowledged that call.
    """
    after_tools = False
    for message in reversed(messages):
        if message.role == "user":
            break
        if message.role == "tool":
            after_tools = True
        elif message.role != "system":
            for call in message.tool_calls:
                if (answer := answer_through(call)) is not None:
                    return answer
            calls = message.tool_calls
            if after_tools and not (calls and all(call.by_provider for call in calls)):
                break
            after_tools = False
            if message.content is not None:
                return message.content
    return None


def answer_through(call: ToolCall) -> str | None:
    """Returns the answer that a call hands in, or None if it is an ordinary tool's."""
    if not _FINAL_TOOL.fullmatch(call.name or ""):
        return None
    match call.arguments:
        case {"answer": answer, **rest} | {"response": answer, **rest} if not rest:
            return as_text(answer)
    return as_text(call.arguments or None)


def calls_in(messages: Sequence[ChatMessage]) -> list[ToolCall]:
    """Returns the tool calls in a reply, each with its result if that follows it."""
    calls: list[ToolCall] = []
    awaited: dict[str | None, ToolCall] = {}
    for message in messages:
        for call in message.tool_calls:
            calls.append(replace(call))
            awaited[call.id] = calls[-1]
        if message.role == "tool" and (answered := awaited.pop(message.tool_call_id, None)):
            answered.result = message.content
    return calls


def messages_in(value: Any, levels_left: int = MAX_WRAPPERS) -> list[ChatMessage]:
    """Finds the messages in a request, a reply, a framework's state or a list, if it has any."""
    if isinstance(value, str):
        value = parse_repr(value)
    if not value or not levels_left:
        return []
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES:
            return read_message({"content": value[1]}, _ROLES[value[0]])
        # A turn with no content still ends the one before it.
        items = (item | {"content": None} if item == {"role": "user"} else item for item in value)
        return [message for item in items for message in messages_in(item, levels_left - 1)]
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
    steps = list_items(value.get("steps"))  # As in Gemini's Interactions API.
    is_interaction = value.get("object") == "interaction" or any(
        as_dict(step).get("type") == "model_output" for step in steps
    )
    return messages_in(steps, levels_left - 1) if is_interaction else []


def message_of_parts(value: Any, role: str) -> list[ChatMessage]:
    """Reads a list of typed parts that was recorded without the message around it."""
    is_content = are_parts(value) and all("type" in part for part in value)
    if is_content and role == "assistant" and all(map(is_media, value)):
        return []  # An application may return a list of files as its own data.
    return read_message({"content": value}, role) if is_content else []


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
        group = list_items(first_of(schema, *_GROUP_KEYS))
        if schema.keys().isdisjoint({"name", "title", "type", "cachePoint", *_DEFINITION_KEYS}):
            # Gemini's own tools have no name but the key of their settings.
            group += [{"name": key} for key, each in schema.items() if isinstance(each, dict)]
        elif not group and "cachePoint" not in schema:
            group = [schema]
        tools += [_tool(each) for each in group if each and isinstance(each, dict)]
    return tools or None


def tools_named(items: Iterable[Any]) -> list[ToolDefinition] | None:
    """Like `tools_in`, for a list in which a text is only a tool's name."""
    return tools_in([{"name": item} if isinstance(item, str) else item for item in items])


def read_messages(recorded: list[Any], default_role: str) -> list[ChatMessage] | None:
    """Parses a list that is known to hold messages, even if they name no roles."""
    each = (item if isinstance(item, dict) else {"content": item} for item in recorded)
    return [message for fields in each for message in read_message(fields, default_role)] or None


def read_message(fields: dict[str, Any], default_role: str) -> list[ChatMessage]:
    """Parses one recorded message. Each tool result in it becomes a message of its own."""
    if plain := _plain_message(fields):
        return [plain]
    extra = as_dict(fields.get("additional_kwargs"))
    listed = fields.get("tool_calls") or extra.get("tool_calls")
    listed = listed if listed and isinstance(listed := parsed(listed), list) else []
    calls = [read_tool_call(call) for call in (*listed, fields.get("function_call")) if call]
    call_id = as_text(first_of(fields, *CALL_ID_KEYS) or extra.get("tool_call_id"))
    role = _role(fields.get("role")) or as_text(fields.get("role")) or default_role
    if call_id and not calls and role == "user":
        role = "tool"

    recorded = first_of(fields, *_CONTENT_KEYS)
    parts = read_parts(recorded, is_data=role == "tool")
    if role == "assistant":
        parts = [each for part in parts for each in _unprinted(part)]
    runs = _runs(parts)

    def message_of(run: list[ContentPart]) -> ChatMessage:
        if run and isinstance(result := run[0], ToolResult):
            return ChatMessage("tool", result.content, (), result.call_id, result.name)
        texts = [part for part in run if isinstance(part, str)]
        asked = calls or [part for part in run if isinstance(part, ToolCall)]
        content = texts[0] if len(texts) == 1 else None
        if len(texts) > 1:
            is_cited = role == "assistant" and (len(runs) > 1 or _has_citations(recorded))
            content = _rejoined(texts) if is_cited else "\n".join(texts)
        if not content:
            spoken = as_dict(fields.get("audio")).get("transcript")
            instead = fields.get("refusal") or extra.get("refusal") or spoken
            content = as_text(instead) if instead else None if asked else content
        return ChatMessage(role, content, asked, call_id, as_text(fields.get("name")))

    return [message_of(run) for run in runs]


def _plain_message(fields: dict[str, Any]) -> ChatMessage | None:
    """Reads the commonest message quickly: a role and some text."""
    role, text = fields.get("role"), fields.get("content")
    if not (text and isinstance(text, str) and role in ("user", "system", "assistant")):
        return None
    if len(fields) != 2 + (fields.get("tool_calls") == []):
        return None
    is_printed = role == "assistant" and printed_parts(text) is not None
    return None if is_printed else ChatMessage(role, as_text(text))


def _unprinted(part: ContentPart) -> list[ContentPart]:
    printed = printed_parts(part) if isinstance(part, str) else None
    return [part] if printed is None else printed


def _runs(parts: list[ContentPart]) -> list[list[ContentPart]]:
    """Splits parts into messages, since one may hold a whole turn: calls, results and an answer."""
    if len(parts) < 2:
        return [parts]
    runs: list[list[ContentPart]] = [[parts[0]]]
    for earlier, part in pairwise(parts):
        was_run = isinstance(earlier, ToolCall) and earlier.by_provider
        if not (was_run or isinstance(earlier, ToolResult) or isinstance(part, ToolResult)):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [run for run in runs if any(run)] or runs


def _has_citations(recorded: Any) -> bool:
    parts = map(as_dict, list_items(recorded))
    return any(part.get("citations") or "citationsContent" in part for part in parts)


def _rejoined(texts: list[str]) -> str:
    """Joins a reply that the provider split wherever a citation begins or ends."""
    pieces = texts[:1]
    for earlier, text in pairwise(texts):
        is_new_sentence = earlier.endswith((".", "!", "?", ":")) and text[:1].strip()
        pieces.append(f"\n{text}" if is_new_sentence else text)
    return "".join(pieces)


def _as_message(fields: dict[str, Any]) -> list[ChatMessage]:
    kind = type_of(fields)
    if is_tool_type(kind) and (kind != "program" or "call_id" in fields):
        return read_message({"content": [fields]}, "assistant")
    # LangChain puts a message's fields one level down, and its role under `type` or in its class.
    inner = as_dict(first_of(fields, "data", "kwargs")) or fields
    class_path = fields.get("id") if "lc" in fields else None
    class_name = class_path[-1] if isinstance(class_path, list) and class_path else None
    role = _role(inner.get("role")) or _role(kind) or _role(class_name)
    if not role and kind and kind.endswith("message") and "source" in fields:
        role = "user" if fields["source"] == "user" else "assistant"  # Others are agents' names.
    if role and not inner.keys().isdisjoint(_SAID_KEYS):
        return read_message(inner, role)
    return []


def _role(spelling: Any) -> str | None:
    if not isinstance(spelling, str):
        return None
    if role := _ROLES.get(spelling):
        return role
    # Also an enum's member or a class, as in `MessageRole.USER` and `AIMessageChunk`.
    word = spelling.rpartition(".")[2].lower().removesuffix("chunk").removesuffix("message")
    return _ROLES.get(word)


def _tool(schema: dict[str, Any]) -> ToolDefinition:
    function = as_dict(first_of(schema, *_DEFINITION_KEYS)) or schema
    parameters = parsed(first_of(function, *_SCHEMA_KEYS))
    if "toolSpec" in schema:
        parameters = as_dict(parameters).get("json", parameters)
    return ToolDefinition(
        name=as_text(first_of(function, "name", "title", "type")),
        description=as_text(function.get("description")),
        parameters=parameters,
    )
