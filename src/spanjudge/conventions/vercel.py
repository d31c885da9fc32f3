"""Reads the `ai.*` attributes of Vercel's AI SDK."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing import messages
from spanjudge.conventions.parsing.messages import ChatMessage, ToolDefinition
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in, usage_in_response
from spanjudge.conventions.parsing.values import as_dict, first_of, parsed, sanitize, unquoted

# Keyed by the end of the operation, as in `ai.streamText.doStream`. Other operations wrap these.
_KINDS = {
    **dict.fromkeys(("doGenerate", "doStream"), "LLM"),
    **dict.fromkeys(("doEmbed", "embed", "embedMany"), "EMBEDDING"),
    **dict.fromkeys(("doRerank", "rerank"), "RERANKER"),
    "toolCall": "TOOL",
}


class Vercel(Convention):
    PREFIXES = ("ai.",)
    METADATA_PREFIXES = (
        "ai.telemetry.metadata.",
        "ai.settings.context.",
        "ai.settings.runtimeContext.",
    )

    def kind(self) -> str | None:
        operation = self.attributes.text("ai.operationId")
        return operation and _KINDS.get(operation.rpartition(".")[2], "CHAIN")

    def input_value(self) -> Any:
        return unquoted(
            self.attributes.first("ai.prompt", "ai.toolCall.args", "ai.toolCall.input", "ai.value")
        )

    def output_value(self) -> Any:
        return unquoted(self.attributes.first("ai.toolCall.result", "ai.toolCall.output"))

    def input_messages(self) -> list[ChatMessage] | None:
        return messages.read_messages(self.attributes.listed("ai.prompt.messages"), "user")

    def output_messages(self) -> list[ChatMessage] | None:
        first = self.attributes.first
        text = first("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")
        calls = parsed(first("ai.response.toolCalls", "ai.result.toolCalls"))
        if text is None and not calls:
            return None
        return messages.read_message({"content": text, "tool_calls": calls}, "assistant")

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("ai.toolCall.name")
        return ToolCall(name, None, self.attributes.text("ai.toolCall.id")) if name else None

    def available_tools(self) -> list[ToolDefinition] | None:
        return messages.tools_in(self.attributes.get("ai.prompt.tools"))

    def model(self) -> str | None:
        return self.attributes.text("ai.response.model", "ai.model.id")

    def provider(self) -> str | None:
        provider = self.attributes.text("ai.model.provider")
        return provider and provider.partition(".")[0]

    def usage(self) -> TokenUsage | None:
        counts = self.attributes.flat_under("ai.usage")
        if not counts or self.attributes.has_prefix("ai.usage.inputTokenDetails"):
            return usage_in(counts)
        # Before version 6, the counts are the provider's own, and its cache's are kept apart.
        by_provider = as_dict(parsed(self.attributes.get("ai.response.providerMetadata")))
        own = as_dict(first_of(by_provider, "anthropic", "bedrock", "openai"))
        if "anthropic" in by_provider and (whole := usage_in_response(own)):
            return whole
        provider = self.provider() or ""
        return usage_in(
            own | as_dict(own.get("usage")) | counts,
            excludes_cache=provider in ("anthropic", "amazon-bedrock"),
        ) or TokenUsage.of(self.attributes.count("ai.usage.tokens"), None, None)

    def metadata(self) -> dict[str, Any] | None:
        groups = (self.attributes.under(prefix[:-1]) for prefix in self.METADATA_PREFIXES)
        return {key: sanitize(value) for group in groups for key, value in group.items()} or None
