"""Reads GenAI's older attributes, `gen_ai.prompt` and `gen_ai.completion`.

They hold numbered messages (`gen_ai.prompt.0.role`), or the whole request or reply as one text.
"""

from itertools import zip_longest
from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.messages import (
    ChatMessage,
    ToolCall,
    messages_in_transcript,
    parts_if_json,
    read_messages,
)
from spanjudge.conventions.parsing.values import as_dict, list_items, parsed, unquoted


class GenAIFlat(Convention):
    PREFIXES = ("gen_ai.prompt", "gen_ai.completion", "gen_ai.content.")

    def input_value(self) -> Any:
        return unquoted(self.attributes.first("gen_ai.prompt", "gen_ai.content.prompt"))

    def output_value(self) -> Any:
        return unquoted(self.attributes.first("gen_ai.completion", "gen_ai.content.completion"))

    def input_messages(self) -> list[ChatMessage] | None:
        return self._messages("gen_ai.prompt", "user") or messages_in_transcript(self.input_value())

    def output_messages(self) -> list[ChatMessage] | None:
        return self._messages("gen_ai.completion", "assistant")

    def requested_calls(self) -> list[ToolCall] | None:
        if calls := [call for each in self.output_messages() or () for call in each.tool_calls]:
            return calls
        # OpenLIT joins the names, the ids and the arguments of a reply's calls with commas.
        names, ids, arguments = (
            self.attributes.text(f"gen_ai.tool.{key}") or "" for key in ("name", "call.id", "args")
        )
        columns = names.split(", "), list_items(parsed(f"[{arguments}]")), ids.split(", ")
        return [
            ToolCall(name, given, key or None) for name, given, key in zip_longest(*columns) if name
        ] or None

    def _messages(self, prefix: str, default_role: str) -> list[ChatMessage] | None:
        recorded = (as_dict(item) for item in list_items(self.attributes.under(prefix)))
        messages = [
            fields | {"content": parts_if_json(fields.get("content"))}
            for fields in recorded
            if fields.get("role") != "thinking"
        ]
        return read_messages(messages, default_role)
