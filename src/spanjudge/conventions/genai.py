"""Reads the attributes of OpenTelemetry's GenAI convention."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.documents import RetrievedDocument, documents_in
from spanjudge.conventions.parsing.messages import (
    ChatMessage,
    ToolCall,
    ToolDefinition,
    read_message,
    read_messages,
    tools_in,
)
from spanjudge.conventions.parsing.usage import TokenUsage
from spanjudge.conventions.parsing.values import parsed, unquoted

KINDS_BY_OPERATION = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "completion"), "LLM"),
    **dict.fromkeys(("embeddings", "embedding"), "EMBEDDING"),
    **dict.fromkeys(("invoke_agent", "create_agent"), "AGENT"),
    "invoke_workflow": "CHAIN",
    "execute_tool": "TOOL",
    **dict.fromkeys(("retrieval", "retrieve", "vector_db_retrieve"), "RETRIEVER"),
    "rerank": "RERANKER",
}


class GenAI(Convention):
    PREFIXES = ("gen_ai.",)
    SESSION_KEYS = ("gen_ai.conversation.id",)

    def kind(self) -> str | None:
        if operation := self.attributes.text("gen_ai.operation.name"):
            if kind := KINDS_BY_OPERATION.get(operation.lower()):
                return kind
            # The list of operations is open, and only a model's reply has a responding model.
            return "LLM" if self.attributes.text("gen_ai.response.model") else "CHAIN"
        # Older versions name no operation, so the kind is inferred from the other attributes.
        if self.attributes.text("gen_ai.tool.name"):
            return "TOOL"
        if self.attributes.text("gen_ai.agent.name"):
            return "AGENT"
        if model := self.model():
            return "EMBEDDING" if "embed" in model else "LLM"
        return None

    def input_value(self) -> Any:
        return self.attributes.first("gen_ai.tool.call.arguments", "gen_ai.retrieval.query.text")

    def output_value(self) -> Any:
        return unquoted(self.attributes.get("gen_ai.tool.call.result"))

    def input_messages(self) -> list[ChatMessage] | None:
        return read_messages(self.attributes.listed("gen_ai.input.messages"), "user")

    def output_messages(self) -> list[ChatMessage] | None:
        return read_messages(self.attributes.listed("gen_ai.output.messages"), "assistant")

    def instructions(self) -> list[ChatMessage] | None:
        recorded = parsed(self.attributes.get("gen_ai.system_instructions"))
        return read_message({"content": recorded}, "system") if recorded else None

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("gen_ai.tool.name")
        call_id = self.attributes.text("gen_ai.tool.call.id")
        return ToolCall(name, None, call_id) if name or call_id else None

    def available_tools(self) -> list[ToolDefinition] | None:
        if defined := tools_in(self.attributes.get("gen_ai.tool.definitions")):
            return defined
        named = self.attributes.listed("gen_ai.agent.tools")
        return tools_in([{"name": tool} if isinstance(tool, str) else tool for tool in named])

    def documents(self) -> list[RetrievedDocument] | None:
        return documents_in(self.attributes.listed("gen_ai.retrieval.documents")) or None

    def model(self) -> str | None:
        return self.attributes.text("gen_ai.response.model", "gen_ai.request.model")

    def provider(self) -> str | None:
        return self.attributes.text("gen_ai.provider.name", "gen_ai.system")

    def service_tier(self) -> str | None:
        return self.attributes.text(
            *("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
            *("openai.request.service_tier", "gen_ai.openai.request.service_tier"),
        )

    def cached_tokens(self) -> int | None:
        return self.attributes.count(
            "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"
        )

    def usage(self) -> TokenUsage | None:
        count = self.attributes.count
        return TokenUsage.of(
            count("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
            count("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
            count("gen_ai.usage.total_tokens", "llm.usage.total_tokens"),
        )

    def cost(self) -> float | None:
        # Libraries write 0 for a model whose price they do not know.
        return (
            self.attributes.amount("gen_ai.usage.cost", "gen_ai.cost.total_cost", "operation.cost")
            or None
        )
