"""Reads the requests and responses of model APIs where they hold no plain list of messages."""

import re
from typing import Any

from spanjudge.conventions.parsing.messages import (
    ChatMessage,
    calls_in,
    message_of_parts,
    messages_in,
    read_message,
)
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.values import (
    as_dict,
    as_text,
    first_of,
    list_items,
    parse_repr,
    parsed,
)

_BUILT_IN_CALL = re.compile(r"""_call(?<!function_call)(?<!tool_call)["']|_tool_use["'](?!:)""")
_BUILT_IN_WORDS = ('"program"', "executable", "tool_type", "toolType", "grounding", "etrieved")

_RESPONSE_ONLY_KEYS = {
    *("finish_reason", "finishReason", "stop_reason", "stopReason", "stop_sequence"),
    *("usage_metadata", "usageMetadata", "prompt_feedback", "promptFeedback"),
    *("inputTextTokenCount", "ResponseMetadata", "system_fingerprint"),
}
_OBJECTS = ("response", "chat.completion", "text_completion", "interaction")
_ALTERNATIVE_KEYS = ("choices", "candidates", "generations", "results", "outputs")
_TEXT_KEYS = ("content", "text", "completion", "generation", "outputText", "output_text")
_CHOICE_ONLY_KEYS = {*_RESPONSE_ONLY_KEYS, "completionReason"}
_INSTRUCTION_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")


def with_body(value: Any) -> Any:
    """Puts the JSON body of a request to Bedrock's InvokeModel, or of its reply, in its place."""
    match value:
        case {"body": body, **rest} if "modelId" in rest or "ResponseMetadata" in rest:
            return rest | as_dict(parsed(body))
    return value


def is_request(value: Any) -> bool:
    return isinstance(value, dict) and ("model" in value or "modelId" in value)


def is_response(value: Any) -> bool:
    """Tests for a provider's response, unlike JSON that a model or an application wrote."""
    fields = as_dict(value)
    if not _RESPONSE_ONLY_KEYS.isdisjoint(fields) or fields.get("object") in _OBJECTS:
        return True
    has_tokens = any("token" in key.lower() for key in as_dict(fields.get("usage")))
    return has_tokens or not _CHOICE_ONLY_KEYS.isdisjoint(_first_alternative(fields))


def model_in(response: Any) -> str | None:
    named = first_of(as_dict(response), "model", "modelVersion", "model_version")
    return as_text(named) if named and is_response(response) else None


def instructions_in(request: Any) -> list[ChatMessage]:
    """Finds the system prompt that a request keeps apart from its messages."""
    fields = as_dict(request)
    found = first_of(as_dict(fields.get("config")) | fields, *_INSTRUCTION_KEYS)
    if not found:
        return []
    return read_message({"content": as_dict(found).get("parts", found)}, "system")


def prompt_in(request: Any) -> list[ChatMessage]:
    """Finds the user's message in a request that names no role, as Gemini's need not."""
    fields = as_dict(request)
    content = fields.get("contents")
    match content:
        case None:
            return message_of_parts(fields.get("input"), "user")
        case [*_, {"parts": parts}] | {"parts": parts}:
            content = parts
    return read_message({"content": content}, "user")


def reply_in(response: Any) -> list[ChatMessage]:
    """Finds the model's messages in a response. One that is recognized has at least one."""
    if found := message_of_parts(response, "assistant") or messages_in(response):
        # A model replies as the assistant. Anything else is a request that the span prepared.
        is_request = any(message.role == "user" for message in found)
        return [] if is_request and "steps" not in as_dict(response) else found
    fields = as_dict(parse_repr(response) if isinstance(response, str) else response)
    # In OpenAI's Responses API, `text` holds the settings of the reply's format.
    keys = ("content",) if isinstance(fields.get("text"), dict) else _TEXT_KEYS
    content = first_of(fields, *keys)
    if not is_response(fields) and (content is None or "usage" not in fields):
        return []
    if content is None:
        content = fields.get("outputs") or first_of(_first_alternative(fields), *_TEXT_KEYS)
    if isinstance(content, dict) and not {"parts", "role"}.isdisjoint(content):
        return read_message(content, "assistant")
    return read_message(fields | {"content": content}, "assistant")


def forced_tool(request: dict[str, Any]) -> Any:
    """Returns the name of the tool that a request obliges the model to call, if there is one."""
    choice = as_dict(
        request.get("tool_choice") or as_dict(request.get("toolConfig")).get("toolChoice")
    )
    return (as_dict(first_of(choice, "function", "tool")) or choice).get("name")


def may_call_built_in(response: str) -> bool:
    """Tests a response's text for a call to a provider's own tool, without parsing it."""
    return any(word in response for word in _BUILT_IN_WORDS) or bool(
        _BUILT_IN_CALL.search(response)
    )


def calls_in_response(response: Any) -> list[ToolCall]:
    calls = calls_in(reply_in(response))
    # If the reply has parts for Gemini's searches, the metadata only repeats them.
    named = " ".join(call.name or "" for call in calls if call.by_provider)
    return [*(call for call in _grounding_calls(response) if str(call.name) not in named), *calls]


def _grounding_calls(response: Any) -> list[ToolCall]:
    """Finds the searches that Gemini reports beside its reply, with the sources that they found."""
    candidate = _first_alternative(as_dict(response))
    grounding = as_dict(_spelled(candidate, "grounding_metadata"))
    chunks = [as_dict(chunk) for chunk in list_items(_spelled(grounding, "grounding_chunks"))]
    calls = []
    for name, queries_key, chunk_key in (
        ("google_search", "web_search_queries", "web"),
        ("retrieval", "retrieval_queries", "retrieved_context"),
        ("google_maps", "", "maps"),
    ):
        queries = _spelled(grounding, queries_key)
        sources = [source for chunk in chunks if (source := _spelled(chunk, chunk_key))]
        if queries or sources:
            arguments = {"queries": queries} if queries else {}
            calls.append(ToolCall(name, arguments, None, as_text(sources or None), True))
    fetched = _spelled(as_dict(_spelled(candidate, "url_context_metadata")), "url_metadata")
    if urls := [_spelled(as_dict(each), "retrieved_url") for each in list_items(fetched)]:
        calls.append(ToolCall("url_context", {"urls": urls}, None, as_text(fetched), True))
    return calls


def _first_alternative(fields: dict[str, Any]) -> dict[str, Any]:
    alternatives = first_of(fields, *_ALTERNATIVE_KEYS)
    return as_dict(alternatives[0]) if isinstance(alternatives, list) and alternatives else {}


def _spelled(fields: dict[str, Any], key: str) -> Any:
    """Reads a key as Gemini's Python SDK spells it, or else as its REST API does."""
    first, *rest = key.split("_")
    return first_of(fields, key, first + "".join(map(str.title, rest)))
