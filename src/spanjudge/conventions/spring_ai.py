"""Reads the attributes that Spring AI adds to GenAI's."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.documents import RetrievedDocument
from spanjudge.conventions.parsing.messages import ChatMessage, ToolDefinition, tools_named
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.values import unquoted

_KINDS = {"chat_client": "AGENT", "advisor": "CHAIN", "tool_call": "TOOL"}
_SCOPES = ("org.springframework", "io.micrometer")
_SEPARATOR = '", "'


class SpringAI(Convention):
    # A call that offers no tools has none of Spring's own keys.
    PREFIXES = ("spring.ai.", "gen_ai.prompt")
    SESSION_KEYS = ("spring.ai.chat.client.conversation.id",)

    def kind(self) -> str | None:
        recorded = self.attributes.text("spring.ai.kind")
        if recorded == "vector_store":
            return "RETRIEVER" if self.attributes.text("db.operation.name") == "query" else "CHAIN"
        return _KINDS.get(recorded or "")

    def input_value(self) -> Any:
        keys = ("spring.ai.tool.call.arguments", "spring.ai.chat.client.user.text")
        return self.attributes.first(*keys, "db.vector.query.content")

    def output_value(self) -> Any:
        return unquoted(self.attributes.get("spring.ai.tool.call.result"))

    def input_messages(self) -> list[ChatMessage] | None:
        """The texts have no roles, so only the user's last one is known."""
        texts = self._texts("gen_ai.prompt") or []
        while len(texts) > 2 and not texts[-1]:
            del texts[-2:]  # The tools' results have no text, and follow the request for them.
        return [ChatMessage("user", texts[-1] or None)] if texts else None

    def output_messages(self) -> list[ChatMessage] | None:
        texts = self._texts("gen_ai.completion")
        if texts is None:
            return None
        return [ChatMessage("assistant", texts[0] if texts[0] not in ("", "null") else None)]

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("spring.ai.tool.definition.name")
        call_id = self.attributes.text("spring.ai.tool.call.id")
        return ToolCall(name, None, call_id) if name else None

    def available_tools(self) -> list[ToolDefinition] | None:
        return tools_named(self.attributes.listed("spring.ai.model.request.tool.names"))

    def documents(self) -> list[RetrievedDocument] | None:
        texts = self._texts("db.vector.query.response.documents") or ()
        return [RetrievedDocument(None, text, None) for text in texts if text] or None

    def carries_tokens_over(self) -> bool | None:
        # Version 2, which records a call's id, counts each call by itself.
        is_in_loop = self.attributes.text("spring.ai.kind") in _KINDS
        return is_in_loop and not self.attributes.has_prefix("spring.ai.tool.call.id")

    def _is_from_spring(self) -> bool:
        """A span that lost its scope on the way is known by listing both its sides as texts."""
        if self.scope.startswith(_SCOPES) or self.attributes.has_prefix("spring.ai."):
            return True
        sides = map(self.attributes.text, ("gen_ai.prompt", "gen_ai.completion"))
        return all(text and text.startswith('["') for text in sides)

    def _texts(self, key: str) -> list[str] | None:
        """Splits `["a", "b"]`, which Spring writes without escaping anything."""
        recorded = self.attributes.text(key) or ""
        if not self._is_from_spring():
            return None
        if recorded == "[]":
            return [""]
        if not (recorded.startswith('["') and recorded.endswith('"]')):
            return None
        texts: list[list[str]] = []
        is_inside_quotes = False
        for piece in reversed(recorded[2:-2].split(_SEPARATOR)):
            if not is_inside_quotes:
                texts.append([])
            texts[-1].append(piece)
            is_inside_quotes ^= piece.count('"') % 2 == 1
        if is_inside_quotes:  # A lone quote, as in 5", is no sign of a separator inside a text.
            texts[-1:] = [[piece] for piece in texts[-1]]
        return [_SEPARATOR.join(reversed(pieces)) for pieces in reversed(texts)]
