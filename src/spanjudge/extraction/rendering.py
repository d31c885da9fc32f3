"""Renders messages, tool calls and documents as a payload's dicts and text."""

from collections.abc import Iterable
from typing import Any

from spanjudge.conventions import ChatMessage, RetrievedDocument, ToolCall, ToolDefinition, as_text


def message_fields(message: ChatMessage) -> dict[str, Any]:
    calls = [
        {"id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    optional = {"tool_calls": calls, "tool_call_id": message.tool_call_id, "name": message.name}
    present = {key: value for key, value in optional.items() if value}
    return {"role": message.role, "content": message.content} | present


def tool_call_fields(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.arguments, "result": call.result}


def tool_fields(tool: ToolDefinition) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def document_fields(document: RetrievedDocument) -> dict[str, Any]:
    return {"id": document.id, "content": document.content, "score": document.score}


def turn_messages(
    question: str | None, calls: Iterable[ToolCall], answer: str | None
) -> list[ChatMessage]:
    """Returns one turn as messages: the question, each tool call and result, and the answer."""
    messages = [] if question is None else [ChatMessage("user", question)]
    for call in calls:
        messages.append(ChatMessage("assistant", None, [call]))
        if call.result is not None:
            messages.append(ChatMessage("tool", call.result, (), call.id, call.name))
    return messages if answer is None else [*messages, ChatMessage("assistant", answer)]


def transcript_of(messages: Iterable[ChatMessage]) -> str | None:
    lines = []
    for message in messages:
        if message.content is not None:
            lines.append(f"{message.role}: {message.content}")
        for call in message.tool_calls:
            lines.append(f"{message.role} calls {call.name}({as_text(call.arguments) or ''})")
    return "\n".join(lines) or None


def conversation_of(messages: Iterable[ChatMessage]) -> str | None:
    """Renders only the text of the user's and the assistant's messages."""
    return transcript_of(
        ChatMessage(message.role, message.content)
        for message in messages
        if message.role in ("user", "assistant")
    )


def context_of(documents: list[RetrievedDocument] | None) -> str | None:
    """Joins the documents' text, which is "" if retrieval found nothing.

    Returns None if no retrieval ran, or if the text of what it found was not recorded.
    """
    if documents is None or (documents and all(each.content is None for each in documents)):
        return None
    return "\n\n".join(document.content for document in documents if document.content)
