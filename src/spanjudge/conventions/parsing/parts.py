"""The parts of a message: text, media, tool calls and their results, in any provider's format.

Reasoning, and parts of a type that is not known here, are left out.
"""

import re
from dataclasses import dataclass
from typing import Any

from spanjudge.conventions.parsing.blobs import media_marker
from spanjudge.conventions.parsing.values import (
    as_dict,
    as_text,
    first_of,
    is_cut_off,
    is_repr,
    list_items,
    media_type_of,
    parse_repr,
    parsed,
)

CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId")

# Types of parts, normalized as by `type_of`. Gemini's Interactions API names a call and its
# result after the tool, and so does OpenAI's Responses API.
_GEMINI_TOOLS = (
    *("codeexecution", "filesearch", "googlemaps", "googlesearch", "mcpservertool"),
    *("processing", "retrieval", "toolsearch", "urlcontext"),
)
_OPENAI_TOOLS = (
    *("websearch", "codeinterpreter", "imagegeneration", "mcp", "clock"),
    *("videometadata", "videoread"),
)
_CLIENT_TOOLS = ("function", "tool", "customtool", "computer", "localshell", "shell", "applypatch")
_PROVIDER_CALL_TYPES = {
    *(f"{tool}call" for tool in (*_GEMINI_TOOLS, *_OPENAI_TOOLS)),
    *("servertooluse", "mcptooluse", "servertoolcall", "program"),
}
_CALL_TYPES = {
    *(f"{tool}call" for tool in _CLIENT_TOOLS),
    *("tooluse", "mcpapprovalrequest", *_PROVIDER_CALL_TYPES),
}
_RESULT_TYPES = {
    *(f"{tool}calloutput" for tool in (*_CLIENT_TOOLS, *_OPENAI_TOOLS)),
    *(f"{tool}result" for tool in _GEMINI_TOOLS),
    *("toolcallresult", "toolcallresponse", "servertoolcallresponse", "toolsearchoutput"),
    *("functionresult", "functionexecutionresult", "programoutput"),
}
_THOUGHT_TYPE = re.compile("(?:redacted|incomplete)?(?:thinking|thought|reasoning)")
_TEXT_TYPES = {"text", "inputtext", "outputtext", "refusal"}
_MEDIA_TYPES = {
    *("blob", "binary", "uri", "file", "inputfile", "containerupload", "document", "documenturl"),
    *("image", "imageurl", "inputimage", "computerscreenshot"),
    *("audio", "audiourl", "inputaudio", "video", "videourl", "inputvideo"),
}
_OTHER_TYPES = {"searchresult", "compaction"}

# Gemini, Bedrock and Haystack give a part no type, but put it under a key that says what it is.
_CALL_KEYS = ("function_call", "functionCall", "toolUse", "tool_call", "toolCall")
_CODE_KEYS = ("executable_code", "executableCode")
_RESULT_KEYS = (
    *("function_response", "functionResponse", "toolResult", "tool_call_result"),
    *("tool_response", "toolResponse", "code_execution_result", "codeExecutionResult"),
)
_MEDIA_KEYS = (
    *("image_url", "image", "source", "inline_data", "inlineData", "file_data", "fileData"),
    *("audio", "input_audio", "video", "file", "document"),
)
_THOUGHT_KEYS = ("reasoningContent", "reasoning")
_KNOWN_KEYS = {
    *("text", "image", "json", "guardContent", "citationsContent", "searchResult", "cachePoint"),
    *(*_THOUGHT_KEYS, *_CALL_KEYS, *_CODE_KEYS, *_RESULT_KEYS),
}
_SETTING_KEY = re.compile(r"thought|(?:etadata|ignature|esolution|rocessing|ranscription)$")
_LOCATION_KEYS = ("url", "uri", "file_uri", "fileUri", "data", "bytes", "base64", "content")
_SEPARATORS = re.compile(r"[-_]")

_ARGUMENT_KEYS = ("arguments", "args", "input", "tool_kwargs")
_OUTCOME_KEYS = (
    *("content", "output", "result", "response", "outputs", "results", "tools", "error"),
    "outcome",
)
_BOOKKEEPING_KEYS = {
    *("type", "id", "name", "status", "execution", "caller", "created_by", "container_id"),
    *("signature", "fingerprint", *CALL_ID_KEYS, *_OUTCOME_KEYS),
}

_LIST_OR_DICT = re.compile(r"\[?\s*\{")
_PARTS_AS_TEXT = re.compile(
    r"""\[\s*\{\s*["'](?:text|content|toolUse|toolResult)["']"""
    r"""|\[\s*\{\s*["']type["']:\s*["'](?:text|image|document|thinking|tool_|input_|output_)"""
    r"""|\[?\s*\{\s*["']role["']:\s*["'](?:system|user|assistant|model|tool)["']"""
)
_SDK_CLASSES = (
    r"Response(?:Function|Output|Reasoning|Compaction|ToolSearch)\w{0,60}",
    r"\w{0,60}(?:ToolCall|ToolUseBlock|ToolResultBlock|ThinkingBlock)",
    r"(?:Mcp|ImageGeneration|LocalShell|Function)Call|McpListTools|McpApprovalRequest",
    r"(?:Beta)?TextBlock(?=\((?:citations|text)=)|Part(?=\(\s*(?:function_|executable_|code_))",
)
_SDK_OBJECT = re.compile(rf"\[?(?=\w++\()(?:{'|'.join(_SDK_CLASSES)})\(\s{{0,20}}\w+=")
_PART_AS_JSON = re.compile(
    r"""["']type["']: ?["']"""
    r"""(?:function|reasoning|\w{0,40}(?:_call|tool_use|tool_result|thinking))["']"""
)


@dataclass(slots=True, eq=False)
class ToolCall:
    name: str | None
    arguments: Any
    id: str | None = None
    result: str | None = None
    by_provider: bool = False
    """Whether the model's provider ran the tool, so that the reply goes on after the call."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool returned, or a source that was put beside the user's words."""

    content: str | None
    call_id: str | None = None
    name: str | None = None


ContentPart = str | ToolCall | ToolResult


def type_of(part: dict[str, Any]) -> str | None:
    """Returns a part's type, normalized so that `tool_call`, `tool-call` and `ToolCall` match."""
    kind = first_of(part, "type", "block_type")
    return _SEPARATORS.sub("", kind[:100]).lower() if isinstance(kind, str) else None


def is_media(part: dict[str, Any]) -> bool:
    return type_of(part) in _MEDIA_TYPES


def is_tool_type(kind: str | None) -> bool:
    return kind in _CALL_TYPES or _is_result_type(kind)


def read_parts(content: Any, *, is_data: bool = False) -> list[ContentPart]:
    """Parses a message's content. `is_data` says that a list may be a tool's own records."""
    if not isinstance(content, list):
        found = _known_parts(content) if isinstance(content, dict) else None
        return _text(content) if found is None else found
    known = [_known_parts(each) if isinstance(each, dict) else _text(each) for each in content]
    parts: list[ContentPart] = []
    has_known = any(known)
    for recorded, found in zip(content, known, strict=True):
        if found is not None:
            parts += found
        elif is_data or not (has_known or _looks_like_part(recorded)):
            parts += _text(recorded)
    return parts


def read_tool_call(call: Any) -> ToolCall:
    fields = as_dict(parse_repr(call) if isinstance(call, str) else call)
    function = as_dict(first_of(fields, "function", "custom")) or fields
    hosted = as_text(first_of(fields, "tool_type", "toolType"))
    name = as_text(first_of(function, "name", "toolName", "tool_name"))
    return ToolCall(
        name=name or (hosted and hosted.lower()) or name,
        arguments=parsed(first_of(function, *_ARGUMENT_KEYS)),
        id=as_text(first_of(fields, *CALL_ID_KEYS, "id")),
        by_provider=bool(hosted or first_of(fields, "builtin", "providerExecuted")),
    )


def parts_if_json(content: Any) -> Any:
    """Parses content parts that were recorded as JSON text. Other content is left as it is.

    Parts that were cut off are missing. Other broken JSON stays, since a user or a model may have
    written it so.
    """
    if not isinstance(content, str) or not _LIST_OR_DICT.match(content):
        return content
    if _PARTS_AS_TEXT.match(content) and is_cut_off(content):
        return None
    parts = parsed(content) if content.startswith("[") else None
    return parts if are_parts(parts) else content


def printed_parts(text: str) -> list[ContentPart] | None:
    """Parses the part of a reply that an instrumentor printed because it did not know the type."""
    if _SDK_OBJECT.match(text):
        if not is_repr(text):
            return None
        printed = parse_repr(text) or parsed(text)
    elif text.startswith(("{", "[")) and _PART_AS_JSON.search(text):
        printed = parsed(text)
    else:
        return None
    items = [as_dict(item) for item in (printed if isinstance(printed, list) else [printed])]
    inner = [item.get("content") if type_of(item) == "message" else [item] for item in items]
    parts = read_parts([part for each in inner for part in list_items(each) if part])
    # JSON is the model's own answer, unless it has an id or signature, or is a list of parts.
    has_id = any(
        part.id if isinstance(part, ToolCall) else part.call_id
        for part in parts
        if not isinstance(part, str)
    )
    is_content = are_parts(printed) and any(type_of(item) in _TEXT_TYPES for item in items)
    is_signed = all(_THOUGHT_TYPE.match(type_of(x) or "") and "signature" in x for x in items)
    return parts if has_id or is_content or is_signed or _SDK_OBJECT.match(text) else None


def _is_result_type(kind: str | None) -> bool:
    return kind is not None and (kind in _RESULT_TYPES or kind.endswith("toolresult"))


def are_parts(value: Any) -> bool:
    """Tests for a list of parts, unlike a list of an application's records that have a `type`."""
    if not isinstance(value, list) or not value:
        return False
    known = [_is_known(as_dict(item)) for item in value]
    has_text = any(as_dict(item).get("type") == "text" and "text" in item for item in value)
    return all(known) or (has_text and all(map(_looks_like_part, value)))


def _is_known(part: dict[str, Any]) -> bool:
    if (kind := type_of(part)) is None:
        return len(part) == 1 and part.keys() <= _KNOWN_KEYS
    is_listed = any(kind in types for types in (_TEXT_TYPES, _MEDIA_TYPES, _OTHER_TYPES))
    return is_listed or is_tool_type(kind) or bool(_THOUGHT_TYPE.match(kind))


def _looks_like_part(recorded: Any) -> bool:
    """Tests for a type, or for a structure under a single key, or for nothing but settings."""
    if not isinstance(recorded, dict):
        return False
    keys = _content_keys(recorded)
    is_keyed = len(keys) == 1 and isinstance(recorded[keys[0]], dict)
    return is_keyed or not keys or type_of(recorded) is not None


def _content_keys(part: dict[str, Any]) -> list[str]:
    """Gemini's parts have settings beside their content, and their other fields may be null."""
    filled = [key for key, value in part.items() if value is not None]
    return [key for key in filled if not _SETTING_KEY.search(key)]


def _known_parts(recorded: dict[str, Any]) -> list[ContentPart] | None:
    """Returns what one recorded part holds, or None if its type is not known."""
    if len(recorded) == 1 and "text" in recorded:  # By far the commonest, so it goes first.
        return _text(recorded["text"])
    kind = type_of(recorded)
    if recorded.get("thought") is True:
        return []
    if kind in _TEXT_TYPES:
        return _text(first_of(recorded, "text", "content", "refusal"))
    if kind and _THOUGHT_TYPE.match(kind):
        return []
    if (tool_parts := _tool_parts(recorded, kind)) is not None:
        return tool_parts
    if (text := first_of(recorded, "text", "refusal")) is not None:
        return _text(text)
    keys = _content_keys(recorded)
    only_key = keys[0] if len(keys) == 1 else None
    if kind in _MEDIA_TYPES or only_key in _MEDIA_KEYS:
        return _text(_media(recorded))
    match recorded:
        case {"guardContent": {"text": {"text": text, "qualifiers": ["grounding_source"]}}}:
            return [ToolResult(as_text(text))]
        case {"guardContent": {"text": {"text": text}}}:
            return _text(text)
        case {"guardContent": {"image": image}}:
            return _text(_media({"image": image}))
        case {"citationsContent": {"content": content}}:
            return read_parts(content)
        case {"searchResult": {"content": content}} | {"type": "search_result", "content": content}:
            return [ToolResult(result_text(content))]
        case {"json": data} if only_key:
            return _text(data)
    return [] if only_key in _THOUGHT_KEYS else None


def _text(value: Any) -> list[ContentPart]:
    text = as_text(value)
    return [] if text is None else [text]


def _tool_parts(recorded: dict[str, Any], kind: str | None) -> list[ContentPart] | None:
    if call := as_dict(first_of(recorded, *_CALL_KEYS)):
        return [read_tool_call(call)]
    if code := as_dict(first_of(recorded, *_CODE_KEYS)):
        return _typed_call(code | {"name": "code_execution"}, "servertoolcall")
    if result := as_dict(first_of(recorded, *_RESULT_KEYS)):
        return [_tool_result(result)]
    if kind in _CALL_TYPES or (kind and kind.endswith("call") and "call_id" in recorded):
        return _typed_call(recorded, kind)
    if recorded.keys() == {"id", "name", "arguments"} or (kind == "function" and kind in recorded):
        return [read_tool_call(recorded)]
    if _is_result_type(kind) or "call_id" in recorded:
        return [_tool_result(as_dict(recorded.get("server_tool_call_response")) | recorded)]
    return None


def _typed_call(recorded: dict[str, Any], kind: str) -> list[ContentPart]:
    """Reads a call, and its result if the provider put both in one item."""
    if kind in ("toolcall", "tooluse", "functioncall"):
        return [read_tool_call(recorded)]
    fields = as_dict(recorded.get("server_tool_call")) | recorded
    fields.pop("server_tool_call", None)
    if fields.get("name") == "mcp_list_tools":
        return []  # It tells what the model may call.
    call = read_tool_call(fields)
    call.name = call.name or as_text(fields.get("type"))
    call.by_provider = kind in _PROVIDER_CALL_TYPES and fields.get("execution") != "client"
    outcome = first_of(fields, *_OUTCOME_KEYS)
    if call.arguments is None:
        given = first_of(fields, "action", "actions", "operation")
        if not isinstance(given, dict | list):
            given = {key: value for key, value in fields.items() if key not in _BOOKKEEPING_KEYS}
        call.arguments = _readable(given)
        outcome = outcome or as_dict(call.arguments).pop("sources", None) or outcome
    if outcome is None:
        return [call]
    return [call, ToolResult(result_text(_readable(outcome)), call.id, call.name)]


def _tool_result(part: dict[str, Any]) -> ToolResult:
    result = first_of(part, *_OUTCOME_KEYS)
    match result:
        case {"type": "text" | "json" | "content" | "error-text" | "error-json", "value": value}:
            result = value
        case {"type": "computer_screenshot"}:
            result = [result]
    if type_of(part) not in (None, "toolresult", "toolcallresponse", "functioncalloutput"):
        result = _readable(result)
    call_id = first_of(part, *CALL_ID_KEYS, "id") or as_dict(part.get("origin")).get("id")
    name = first_of(part, "name", "toolName")
    return ToolResult(result_text(result), as_text(call_id), as_text(name))


def result_text(result: Any) -> str | None:
    if not are_parts(result):
        return as_text(result)
    parts = (part.content if isinstance(part, ToolResult) else part for part in read_parts(result))
    return "\n".join(text for text in parts if isinstance(text, str))


def _readable(value: Any) -> Any:
    """Leaves out a provider's unset fields, and what it encrypted for its own later use."""
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _readable(item)
        for key, item in value.items()
        if item is not None and not key.startswith("encrypted")
    }


def _media(part: dict[str, Any]) -> str | None:
    named = first_of(part, "modality", "type", "block_type")
    label = named[:100] if isinstance(named, str) else "image" if "image" in part else "media"
    label = label.removeprefix("input_").removesuffix("_url").removesuffix("-url")
    source: Any = part
    while isinstance(source, dict):
        label = media_type_of(source) or label
        source = first_of(source, *_MEDIA_KEYS, *_LOCATION_KEYS)
    if isinstance(source, str) and source.startswith("["):
        return as_text(source)  # It became a marker when its JSON was parsed.
    return media_marker(label, source if isinstance(source, str) else None)
