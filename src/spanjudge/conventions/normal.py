"""What did one span do, in the same words for every convention? Each answer is found on demand."""

import re
from datetime import UTC, datetime
from typing import Any

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.chat import instructions_in, messages_in, reply_in
from spanjudge.conventions.convention import Document, Tool, Usage
from spanjudge.conventions.gist import Gist, answer_in, call_arguments, question_in, tool_result_in
from spanjudge.conventions.message import Message, ToolCall, final_answer, last_said_by_user
from spanjudge.conventions.records import documents_in, tools_in, usage_in_response
from spanjudge.conventions.registry import Readings
from spanjudge.conventions.structures import as_dict, as_text, parsed
from spanjudge.lazy import cached_property
from spanjudge.otlp.spans import RawSpan
from spanjudge.prices import cost_of

# A tool's span is often named after the method that ran it, as in `search.__call__`.
_RUNNING_METHOD = re.compile(r"\.(?:__call__|a?call|a?run|a?invoke)$")
# Google's ADK records the joining of parallel calls' results as one more call.
_MERGED_RESULTS = "execute_tool (merged)"


class NormalSpan:
    def __init__(self, raw: RawSpan) -> None:
        self.raw = raw
        self.attributes = Attributes(raw.proto.attributes)
        self._ask = Readings(self.attributes, raw.proto).ask
        self.kind: str = (self._ask("kind") or "").strip().upper() or "UNKNOWN"
        if self.kind == "TOOL" and raw.proto.name == _MERGED_RESULTS:
            self.kind = "CHAIN"

    @property
    def failed(self) -> bool:
        status = self.raw.proto.status
        return status.code == status.STATUS_CODE_ERROR

    @cached_property
    def input_value(self) -> Any:
        """All that the step was given, parsed if it is a structure."""
        return parsed(self._ask("input_value"))

    @cached_property
    def output_value(self) -> Any:
        return parsed(self._ask("output_value"))

    @cached_property
    def input_messages(self) -> list[Message]:
        recorded: list[Message] = self._ask("input_messages") or []
        if self.kind == "LLM":
            chat = recorded or messages_in(self.input_value)
        else:  # On other steps, libraries record only a part of the chat as messages.
            chat = messages_in(self.input_value) or recorded
        if chat and chat[0].role != "system":
            return [*(self._ask("instructions") or instructions_in(self.input_value)), *chat]
        return chat

    @cached_property
    def output_messages(self) -> list[Message]:
        recorded: list[Message] = self._ask("output_messages") or []
        if recorded:
            return recorded
        found = messages_in(self.output_value)
        if not found and self.kind == "LLM":
            return reply_in(self.output_value)
        # A model replies as the assistant. Anything else is a request that the span prepared.
        is_request = self.kind == "LLM" and any(message.role == "user" for message in found)
        return [] if is_request else found

    @cached_property
    def question(self) -> Gist | None:
        """What the user last said, if this span can tell."""
        gist = None if self.kind == "LLM" else question_in(self.input_value)
        if gist is None and (said := last_said_by_user(self.input_messages)) is not None:
            return Gist(said)
        return gist or question_in(self.input_value)

    @cached_property
    def answer(self) -> Gist | None:
        """What the assistant finally answered, if this span can tell."""
        gist = self._last_words()
        # Some libraries give a step that failed an empty reply, or its error as the reply.
        if gist and self.failed and (gist.text or "") in self.raw.proto.status.message:
            return Gist(None)
        return gist

    def _last_words(self) -> Gist | None:
        if self.kind != "LLM" and (gist := answer_in(self.output_value)):
            return gist
        if self.output_messages:
            text = final_answer(self.output_messages)
            # An agent's result may be printed as lines, each with its line break.
            return Gist(text.removesuffix("\n") if text and self.kind == "AGENT" else text)
        # A model's reply may well be JSON, and then all of it is the answer.
        return answer_in(self.output_value) if isinstance(self.output_value, str) else None

    @cached_property
    def input(self) -> str | None:
        """The question, or failing that all the input as text. A tool's input is its arguments."""
        if self.kind != "TOOL" and self.question:
            return self.question.text
        recorded = self._ask("input_value")
        if recorded is None and self.kind == "TOOL":
            recorded = self.tool_calls[0].arguments
        return as_text(recorded)

    @cached_property
    def output(self) -> str | None:
        if self.kind != "TOOL":
            if self.answer:
                return self.answer.text
        elif self._result:
            return self._result.content
        elif (result := tool_result_in(self.output_value)) is not None:
            return as_text(result)
        elif self.output_value is None:
            return final_answer(self.output_messages)
        return as_text(self._ask("output_value"))

    @cached_property
    def _result(self) -> Message | None:
        """The message in which a framework wrapped a tool's result."""
        match self.output_messages:
            case [Message(role="tool") as message]:
                return message
        return None

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        """The call that a TOOL span ran, or those that a model asked for."""
        if self.kind == "LLM":
            asked = [call for message in self.output_messages for call in message.tool_calls]
            return asked or self._ask("requested_calls") or []
        if self.kind != "TOOL":
            return []
        recorded: ToolCall = self._ask("tool_call") or ToolCall(None, None)
        arguments = recorded.arguments
        if arguments is None and self.input_value is None:
            shown = (call.arguments for each in self.input_messages for call in each.tool_calls)
            arguments = next(shown, None)
        return [
            ToolCall(
                name=recorded.name or _RUNNING_METHOD.sub("", self.raw.proto.name),
                arguments=call_arguments(self.input_value) if arguments is None else arguments,
                id=recorded.id or (self._result.tool_call_id if self._result else None),
                result=self.output,
            )
        ]

    @cached_property
    def available_tools(self) -> list[Tool]:
        offered: list[Tool] | None = self._ask("available_tools")
        if offered is None and self.kind == "LLM":
            request = as_dict(self.input_value)
            offered = tools_in((as_dict(request.get("config")) | request).get("tools"))
        return offered or []

    @cached_property
    def documents(self) -> list[Document]:
        found: list[Document] | None = self._ask("documents")
        if found is None and self.kind in ("RETRIEVER", "RERANKER"):
            return documents_in(self.output_value)
        return found or []

    @cached_property
    def candidate_documents(self) -> list[Document]:
        found: list[Document] | None = self._ask("candidate_documents")
        if found is None and self.kind == "RERANKER":
            return documents_in(self.input_value)
        return found or []

    @cached_property
    def model(self) -> str | None:
        model: str | None = self._ask("model")
        if model is None and self.kind == "LLM":
            return as_text(as_dict(self.input_value).get("model"))
        return model

    @cached_property
    def usage(self) -> Usage | None:
        usage: Usage | None = self._ask("usage")
        if usage is None and self.kind == "LLM":
            return usage_in_response(self.output_value)
        return usage

    @cached_property
    def cost(self) -> float | None:
        cost: float | None = self._ask("cost")
        return cost

    def list_cost(self, model: str | None) -> float | None:
        """What this span's tokens cost on that model, at the list prices of the span's time."""
        if not model or not self.usage:
            return None
        prompt, completion, total = self.usage
        if prompt is None and self.kind != "EMBEDDING":
            return None
        return cost_of(
            model,
            (total or 0) if prompt is None else prompt,
            completion or 0,
            self._ask("provider"),
            cached_tokens=self._ask("cached_tokens") or 0,
            service_tier=self._ask("service_tier"),
            at=datetime.fromtimestamp(self.raw.start_ns // 10**9, UTC),
        )

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return as_dict(self._ask("metadata"))
