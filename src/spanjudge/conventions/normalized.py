"""A span's input, output, messages, tools and usage, in one form for every convention."""

import re
from typing import Any

from spanjudge.conventions import registry
from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.parsing import dialogue, messages, responses
from spanjudge.conventions.parsing.dialogue import ExtractedText
from spanjudge.conventions.parsing.documents import RetrievedDocument, documents_in
from spanjudge.conventions.parsing.messages import ChatMessage, ToolDefinition
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage, shows_cache, usage_in_response
from spanjudge.conventions.parsing.values import (
    CutFields,
    as_dict,
    as_text,
    first_of,
    is_repr,
    parsed,
)
from spanjudge.conventions.pricing import list_cost
from spanjudge.conventions.shapes import shape_of_span
from spanjudge.lazy import cached_property
from spanjudge.otlp.spans import RawSpan

# A tool's span is often named after the method that ran it, as in `search.__call__`.
_RUNNING_METHOD = re.compile(r"\.(?:__call__|a?call|a?run|a?invoke)$")
# Google's ADK records the joining of parallel calls' results as one more call.
_MERGED_RESULTS_SPAN = "execute_tool (merged)"
# These steps take and return records, and not the user's words or an answer.
_KINDS_WITH_RECORDS = ("TOOL", "EMBEDDING", "RETRIEVER", "RERANKER", "GUARDRAIL", "EVALUATOR")


class NormalizedSpan:
    """One span, read through the conventions. Each value is computed when it is first read."""

    def __init__(self, raw: RawSpan) -> None:
        self.raw = raw
        self.attributes = Attributes(raw.proto.attributes, shape_of_span(raw))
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
        return self._recorded(method) if self._untested and self._add_conventions() else None

    def _add_conventions(self) -> bool:
        """Finds the others that apply, late, so that they cost nothing if the first suffices."""
        attributes, span = self.attributes, self.raw.proto
        applicable = registry.applicable(self._untested, attributes, span)
        others = [each(attributes, span, self.raw.origin.scope.name) for each in applicable]
        self._conventions, self._untested = [*self._conventions, *others], ()
        return bool(others)

    @property
    def failed(self) -> bool:
        status = self.raw.proto.status
        return status.code == status.STATUS_CODE_ERROR

    @cached_property
    def input_value(self) -> Any:
        """The span's whole input, parsed if it is a structure."""
        return dialogue.structure_of(self._recorded("input_value"))

    @property
    def is_structure_marked_as_text(self) -> bool:
        """Whether the input is marked as plain text, although it reads as a structure."""
        is_structure = isinstance(self.input_value, dict | list)
        return is_structure and self.attributes.get("input.mime_type") == "text/plain"

    @cached_property
    def output_value(self) -> Any:
        return dialogue.structure_of(self._recorded("output_value"))

    @cached_property
    def input_messages(self) -> list[ChatMessage]:
        recorded: list[ChatMessage] = self._recorded("input_messages") or []
        if self.kind == "LLM":
            chat = (
                recorded
                or messages.messages_in(self.input_value)
                or responses.prompt_in(self.input_value)
            )
        else:  # On other steps, libraries record only a part of the chat as messages.
            chat = messages.messages_in(self.input_value) or recorded
        if chat and chat[0].role != "system":
            system = self._recorded("instructions") or responses.instructions_in(self.input_value)
            return [*system, *chat]
        return chat

    @cached_property
    def output_messages(self) -> list[ChatMessage]:
        recorded: list[ChatMessage] | None = self._recorded("output_messages")
        if recorded:
            return recorded
        if self.kind == "LLM":
            return responses.reply_in(self.output_value)
        return messages.messages_in(self.output_value)

    @cached_property
    def question(self) -> ExtractedText | None:
        """The user's last message, or None if this span does not show it."""
        if self.kind != "LLM":
            found = dialogue.question_in(self.input_value)
            if found or isinstance(self.input_value, CutFields):
                return found
        if (said := messages.last_user_text(self.input_messages)) is not None:
            return ExtractedText(said)
        return dialogue.question_in(self.input_value) if self.kind == "LLM" else None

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
        """The question, or else the application's own data as text. A tool's is its arguments."""
        if self.kind != "TOOL" and self.question:
            return self.question.text
        if self.kind == "LLM" and responses.is_request(self.input_value):
            return None
        if self.kind != "TOOL" and self.input_value == {}:
            return None
        recorded = self._recorded("input_value")
        if recorded is None and self.kind == "TOOL":
            return as_text(self.tool_calls[0].arguments)
        return self._data_as_text(recorded, self.input_value)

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
        recorded, value = self._recorded("output_value"), self.output_value
        if self.kind == "LLM" and type(value) in (dict, list) and not messages.messages_in(value):
            return as_text(recorded)  # The model wrote it, whatever its keys are.
        return self._data_as_text(recorded, value)

    def _data_as_text(self, recorded: Any, value: Any) -> str | None:
        """Returns what was recorded, unless it was cut off or is a framework's state."""
        if isinstance(value, CutFields):
            return None
        is_printed = isinstance(recorded, str) and is_repr(recorded)
        if self.kind not in _KINDS_WITH_RECORDS and (is_printed or dialogue.is_state(value)):
            return None
        return as_text(recorded)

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
            return self._calls_in_reply() or self._recorded("requested_calls") or []
        if self.kind != "TOOL":
            return []
        recorded: ToolCall = self._recorded("tool_call") or ToolCall(None, None)
        arguments = recorded.arguments
        if arguments is None and self.input_value is None:
            shown = (call.arguments for each in self.input_messages for call in each.tool_calls)
            arguments = next(shown, None)
        if arguments is None and not isinstance(self.input_value, CutFields):
            arguments = dialogue.call_arguments(self.input_value)
        name = recorded.name or _RUNNING_METHOD.sub("", self.raw.proto.name)
        result = self._result_message
        call_id = recorded.id or (result.tool_call_id if result else None)
        return [ToolCall(name, arguments, call_id, self.output)]

    def _calls_in_reply(self) -> list[ToolCall]:
        """Libraries leave a provider's own tools out of the messages, but not the raw response."""
        asked = messages.calls_in(self.output_messages)
        recorded = self._recorded("output_value")
        if not recorded or (
            isinstance(recorded, str) and not responses.may_call_built_in(recorded)
        ):
            return asked
        calls = responses.calls_in_response(self.output_value)
        is_fuller = len(calls) > sum(bool(call.name) for call in asked)
        return calls if is_fuller or any(call.by_provider for call in calls) else asked

    @property
    def forced_arguments(self) -> str | None:
        """The arguments of the one tool that a model was made to call, to get structured output."""
        settings = as_dict(parsed(self.attributes.get("llm.invocation_parameters")))
        choice = responses.forced_tool(as_dict(self.input_value) | settings)
        match self.tool_calls:
            case [call] if choice and call.name == choice:
                return as_text(call.arguments)
        return None

    @cached_property
    def available_tools(self) -> list[ToolDefinition]:
        offered: list[ToolDefinition] | None = self._recorded("available_tools")
        if offered is None and self.kind == "LLM":
            request = as_dict(self.input_value)
            settings = as_dict(first_of(request, "config", "toolConfig"))
            offered = messages.tools_in((settings | request).get("tools"))
        return offered or []

    @cached_property
    def documents(self) -> list[RetrievedDocument]:
        found: list[RetrievedDocument] | None = self._recorded("documents")
        if found is None and self.kind in ("RETRIEVER", "RERANKER"):
            is_cut = isinstance(self.output_value, CutFields)
            return documents_in(self._recorded("output_value") if is_cut else self.output_value)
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
            named = first_of(as_dict(self.input_value), "model", "modelId")
            return as_text(named) or responses.model_in(self.output_value)
        return model

    @cached_property
    def usage(self) -> TokenUsage | None:
        usage: TokenUsage | None = self._recorded("usage")
        if self.kind != "LLM":
            return usage
        if usage is None:
            return usage_in_response(self.output_value)
        # A library may leave out the cache's counts, which another one or the raw response has.
        if not usage.details and "cache" in self.attributes.key_lines:
            self._add_conventions()
            for convention in self._conventions:
                usage = usage.completed_by(convention.usage())
        if usage.may_lack_details and shows_cache(self._recorded("output_value")):
            return usage.completed_by(usage_in_response(self.output_value))
        return usage

    @cached_property
    def cost(self) -> float | None:
        cost: float | None = self._recorded("cost")
        return cost

    def list_cost(self, model: str | None, usage: TokenUsage | None = None) -> float | None:
        """Prices `usage`, or else this span's own, at the list prices when the span started."""
        usage = usage or self.usage
        if not model or not usage or (usage.prompt is None and self.kind != "EMBEDDING"):
            return None
        return list_cost(model, usage, self.raw.start_ns, self.attributes, self._recorded)

    @property
    def carries_tokens_over(self) -> bool:
        return bool(self._recorded("carries_tokens_over"))

    @property
    def opens_turn(self) -> bool:
        return self.kind in ("AGENT", "CHAIN") and bool(self._recorded("opens_turn"))

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return as_dict(self._recorded("metadata"))
