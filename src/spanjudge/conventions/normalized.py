"""A span's input, output, messages, tools and usage, in one form for every convention."""

import re
from typing import Any

from spanjudge.conventions import registry
from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.parsing import dialogue, messages
from spanjudge.conventions.parsing.dialogue import ExtractedText
from spanjudge.conventions.parsing.documents import RetrievedDocument, documents_in
from spanjudge.conventions.parsing.messages import ChatMessage, ToolCall, ToolDefinition
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in_response
from spanjudge.conventions.parsing.values import as_dict, as_text, parsed
from spanjudge.conventions.pricing import list_cost
from spanjudge.lazy import cached_property
from spanjudge.otlp.spans import RawSpan

# A tool's span is often named after the method that ran it, as in `search.__call__`.
_RUNNING_METHOD = re.compile(r"\.(?:__call__|a?call|a?run|a?invoke)$")
# Google's ADK records the joining of parallel calls' results as one more call.
_MERGED_RESULTS_SPAN = "execute_tool (merged)"


class NormalizedSpan:
    """One span, read through the conventions. Each value is computed when it is first read."""

    def __init__(self, raw: RawSpan) -> None:
        self.raw = raw
        self.attributes = Attributes(raw.proto.attributes)
        self._conventions = [registry.CONVENTIONS[0](self.attributes, raw.proto)]
        self._untested = registry.CONVENTIONS[1:]
        self.kind: str = (self._recorded("kind") or "").strip().upper() or "UNKNOWN"
        if self.kind == "TOOL" and raw.proto.name == _MERGED_RESULTS_SPAN:
            self.kind = "CHAIN"

    def _recorded(self, method: str) -> Any:
        """Calls the named method of each convention that applies, until one returns a value."""
        for convention in self._conventions:
            if (value := getattr(convention, method)()) is not None:
                return value
        if not self._untested:
            return None
        # The others are tested late, so that they cost nothing if the first convention suffices.
        attributes, span = self.attributes, self.raw.proto
        applying = (each for each in self._untested if each.applies_to(attributes, span))
        others = [each(attributes, span, self.raw.origin.scope.name) for each in applying]
        self._conventions, self._untested = [self._conventions[0], *others], ()
        return self._recorded(method) if others else None

    @property
    def failed(self) -> bool:
        status = self.raw.proto.status
        return status.code == status.STATUS_CODE_ERROR

    @cached_property
    def input_value(self) -> Any:
        """The span's whole input, parsed if it is a structure."""
        return parsed(self._recorded("input_value"))

    @cached_property
    def output_value(self) -> Any:
        return parsed(self._recorded("output_value"))

    @cached_property
    def input_messages(self) -> list[ChatMessage]:
        recorded: list[ChatMessage] = self._recorded("input_messages") or []
        if self.kind == "LLM":
            chat = recorded or messages.messages_in(self.input_value)
        else:  # On other steps, libraries record only a part of the chat as messages.
            chat = messages.messages_in(self.input_value) or recorded
        if chat and chat[0].role != "system":
            system = self._recorded("instructions") or messages.instructions_in(self.input_value)
            return [*system, *chat]
        return chat

    @cached_property
    def output_messages(self) -> list[ChatMessage]:
        recorded: list[ChatMessage] | None = self._recorded("output_messages")
        if recorded:
            return recorded
        found = messages.messages_in(self.output_value)
        if not found and self.kind == "LLM":
            return messages.reply_in(self.output_value)
        # A model replies as the assistant. Anything else is a request that the span prepared.
        is_request = self.kind == "LLM" and any(message.role == "user" for message in found)
        return [] if is_request else found

    @cached_property
    def question(self) -> ExtractedText | None:
        """The user's last message, or None if this span does not show it."""
        found = None if self.kind == "LLM" else dialogue.question_in(self.input_value)
        if found is None and (said := messages.last_user_text(self.input_messages)) is not None:
            return ExtractedText(said)
        return found or dialogue.question_in(self.input_value)

    @cached_property
    def answer(self) -> ExtractedText | None:
        """The assistant's final answer, or None if this span does not show it."""
        found = self._final_answer()
        # Some libraries give a step that failed an empty reply, or its error as the reply.
        if found and self.failed and (found.text or "") in self.raw.proto.status.message:
            return ExtractedText(None)
        return found

    def _final_answer(self) -> ExtractedText | None:
        if self.kind != "LLM" and (found := dialogue.answer_in(self.output_value)):
            return found
        if self.output_messages:
            text = messages.final_answer(self.output_messages)
            # An agent's result may be printed as lines, each with its line break.
            return ExtractedText(text.removesuffix("\n") if text and self.kind == "AGENT" else text)
        # A model's reply may well be JSON, and then all of it is the answer.
        return dialogue.answer_in(self.output_value) if isinstance(self.output_value, str) else None

    @cached_property
    def input(self) -> str | None:
        """The question, or else the whole input as text. A tool's input is its arguments."""
        if self.kind != "TOOL" and self.question:
            return self.question.text
        recorded = self._recorded("input_value")
        if recorded is None and self.kind == "TOOL":
            recorded = self.tool_calls[0].arguments
        return as_text(recorded)

    @cached_property
    def output(self) -> str | None:
        if self.kind != "TOOL":
            if self.answer:
                return self.answer.text
        elif self._result_message:
            return self._result_message.content
        elif (result := dialogue.tool_result_in(self.output_value)) is not None:
            return as_text(result)
        elif self.output_value is None:
            return messages.final_answer(self.output_messages)
        return as_text(self._recorded("output_value"))

    @cached_property
    def _result_message(self) -> ChatMessage | None:
        """The message in which a framework wrapped a tool's result."""
        match self.output_messages:
            case [ChatMessage(role="tool") as message]:
                return message
        return None

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        """The call that a TOOL span ran, or those that a model asked for."""
        if self.kind == "LLM":
            asked = [call for message in self.output_messages for call in message.tool_calls]
            return asked or self._recorded("requested_calls") or []
        if self.kind != "TOOL":
            return []
        recorded: ToolCall = self._recorded("tool_call") or ToolCall(None, None)
        arguments = recorded.arguments
        if arguments is None and self.input_value is None:
            shown = (call.arguments for each in self.input_messages for call in each.tool_calls)
            arguments = next(shown, None)
        if arguments is None:
            arguments = dialogue.call_arguments(self.input_value)
        name = recorded.name or _RUNNING_METHOD.sub("", self.raw.proto.name)
        result = self._result_message
        call_id = recorded.id or (result.tool_call_id if result else None)
        return [ToolCall(name, arguments, call_id, self.output)]

    @cached_property
    def available_tools(self) -> list[ToolDefinition]:
        offered: list[ToolDefinition] | None = self._recorded("available_tools")
        if offered is None and self.kind == "LLM":
            request = as_dict(self.input_value)
            offered = messages.tools_in((as_dict(request.get("config")) | request).get("tools"))
        return offered or []

    @cached_property
    def documents(self) -> list[RetrievedDocument]:
        found: list[RetrievedDocument] | None = self._recorded("documents")
        if found is None and self.kind in ("RETRIEVER", "RERANKER"):
            return documents_in(self.output_value)
        return found or []

    @cached_property
    def candidate_documents(self) -> list[RetrievedDocument]:
        found: list[RetrievedDocument] | None = self._recorded("candidate_documents")
        if found is None and self.kind == "RERANKER":
            return documents_in(self.input_value)
        return found or []

    @cached_property
    def model(self) -> str | None:
        model: str | None = self._recorded("model")
        if model is None and self.kind == "LLM":
            return as_text(as_dict(self.input_value).get("model"))
        return model

    @cached_property
    def usage(self) -> TokenUsage | None:
        usage: TokenUsage | None = self._recorded("usage")
        if usage is None and self.kind == "LLM":
            return usage_in_response(self.output_value)
        return usage

    @cached_property
    def cost(self) -> float | None:
        cost: float | None = self._recorded("cost")
        return cost

    def list_cost(self, model: str | None) -> float | None:
        """Prices this span's tokens on `model`, at the list prices when the span started."""
        if not model or not self.usage:
            return None
        if self.usage.prompt is None and self.kind != "EMBEDDING":
            return None
        return list_cost(model, self.usage, self.raw.start_ns, self.attributes, self._recorded)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return as_dict(self._recorded("metadata"))
