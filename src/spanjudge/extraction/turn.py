"""Finds a trace's input and output: the user's question and the final answer.

The root is the best source, but it may be empty or hold only a framework's state. So the search
goes from the root down to the first model call for the question, and to the last one for the
answer, and stops at the first span that shows it. Outer spans come first because a model's prompt
is often the user's words inside a template.
"""

from collections.abc import Iterator

from spanjudge.conventions import (
    ChatMessage,
    NormalizedSpan,
    answer_through,
    as_text,
    parsed,
    text_arguments,
)
from spanjudge.extraction.model_calls import AUXILIARY_KINDS, ModelCalls
from spanjudge.extraction.tree import SpanTree, end_order
from spanjudge.lazy import cached_property

_MAX_ARGUMENTS = 32


class Turn:
    """One trace as a turn of a conversation. Spans below the root are read only if needed."""

    def __init__(self, root: NormalizedSpan, spans: Iterator[NormalizedSpan]) -> None:
        self._root = root
        self._spans = spans

    @cached_property
    def tree(self) -> SpanTree:
        return SpanTree(list(self._spans))

    @cached_property
    def calls(self) -> ModelCalls:
        return ModelCalls(self.tree)

    def question(self) -> str | None:
        for span in self._candidates(of_answer=False):
            if span.is_structure_marked_as_text and (typed := self._said_in_prompt(span)):
                return typed
            if span.question:
                return span.question.text
            if text := self._said_in_prompt(span) or self._quoted_in_prompt(
                text_arguments(span.input_value)
            ):
                return text
        return _first_text(span.input for span in self._candidates(of_answer=False))

    def answer(self) -> str | None:
        if self._root.failed and self._ended_unanswered():
            return None  # Whatever a model said along the way never reached the user.
        for span in self._candidates(of_answer=True):
            if reply := self._structured_reply(span) or self._reply_through_schema(span):
                return reply
            if span.kind == "LLM" and self._answer_through_tool is not None:
                return self._answer_through_tool
            if span.answer:
                return span.answer.text
        return _first_text(span.output for span in self._candidates(of_answer=True))

    def history(self) -> list[ChatMessage]:
        """The instructions and earlier turns that the first model call was shown."""
        prompt = (self.calls.first or self._root).input_messages
        users = [position for position, message in enumerate(prompt) if message.role == "user"]
        end = users[-1] if users else len(prompt)
        while end and prompt[end - 1].role == "user":
            end -= 1
        return prompt[:end]

    def _ended_unanswered(self) -> bool:
        root, last = self._root, self.calls.last
        has_input = root.input_value is not None or root.input is not None
        return bool(last and last.span.failed) or (has_input and root.answer is None)

    @cached_property
    def _first_prompt(self) -> str:
        spans = self.calls.first.spans if self.calls.first else []
        return _first_text(span.input for span in spans) or ""

    @cached_property
    def _parsed_prompt(self) -> object:
        return parsed(self._first_prompt)

    def _said_in_prompt(self, span: NormalizedSpan) -> str | None:
        """A structure is what the user typed if the model was given just that as their words."""
        is_structure = span.kind != "LLM" and isinstance(span.input_value, dict | list)
        is_same = is_structure and self._parsed_prompt == span.input_value
        return self._first_prompt if is_same else None

    def _quoted_in_prompt(self, texts: list[str]) -> str | None:
        """Picks the only one of a step's arguments that the first prompt quotes as the user's."""
        if not texts or len(texts) > _MAX_ARGUMENTS:
            return None
        prompt = self._first_prompt
        if prompt in texts:
            return prompt
        # A code such as "en" is in most prompts by chance.
        quoted = {text for text in texts if len(text) > 3 and text in prompt}
        return quoted.pop() if len(quoted) == 1 else None

    def _structured_reply(self, span: NormalizedSpan) -> str | None:
        """JSON that the model itself wrote is the answer as a whole, not a wrapper around it."""
        is_structure = span.kind != "LLM" and isinstance(span.output_value, dict | list)
        if not is_structure or not (last := self.calls.last):
            return None
        # Frameworks get such JSON from the model as its text, or as the arguments of a tool call.
        if any(call.arguments == span.output_value for call in last.tool_calls):
            return as_text(span.output_value)
        reply = last.span.output
        return reply if reply and parsed(reply) == span.output_value else None

    def _reply_through_schema(self, span: NormalizedSpan) -> str | None:
        """A LangChain agent with a response format ends in a call that is named after its class."""
        if span.kind != "AGENT" or "genai.langchain" not in span.raw.origin.scope.name:
            return None
        match span.output_messages:
            case [*_, ChatMessage(tool_calls=[call])] if (call.name or "")[:1].isupper():
                tools = (each for each in self.tree.spans if each.kind == "TOOL")
                has_run = any(each.tool_calls[0].name == call.name for each in tools)
                return None if has_run else as_text(call.arguments)
        return None

    @cached_property
    def _answer_through_tool(self) -> str | None:
        """The answer of a turn whose last model call hands it in through a tool."""
        if not (last := self.calls.last):
            return None
        asked = [call for message in last.output_messages for call in message.tool_calls]
        tools = (span for span in self.tree.spans if span.kind == "TOOL")
        ran = [span.tool_calls[0] for span in tools if span.raw.start_ns > last.span.raw.start_ns]
        handed_in = _first_text(map(answer_through, (*asked, *ran)))
        if handed_in is None and all(call.by_provider for call in asked):
            return None
        # The application may have added to the tool's arguments, so its own record comes first.
        outer = (span.output for span in self.tree.path_to(last.span) if span.kind != "LLM")
        return _first_text(outer) or handed_in or (None if ran else last.span.forced_arguments)

    def _candidates(self, of_answer: bool) -> Iterator[NormalizedSpan]:
        """Yields the spans that may show the question or the answer, best first."""
        # A root with a parent may be only one of several top spans, so it is tried last.
        if self._root.raw.parent_id is None:
            yield self._root
        if not of_answer and (opener := self.calls.turn_opener):
            yield opener
        last = self.calls.last
        if call := last if of_answer else self.calls.first:
            yield from (span for span in self.tree.path_to(call.span) if span.kind != "LLM")
            yield from call.spans
        else:
            yield from self._outer_steps(of_answer)
        if not (of_answer and last and last.span.failed):
            yield self._root

    def _outer_steps(self, of_answer: bool) -> list[NormalizedSpan]:
        auxiliary = self.tree.nearest_above(lambda span: span.kind in AUXILIARY_KINDS)
        steps = [
            span
            for span in self.tree.spans
            if span.kind not in AUXILIARY_KINDS and not auxiliary[span]
        ]
        return sorted(steps, key=end_order, reverse=True) if of_answer else steps


def _first_text(texts: Iterator[str | None]) -> str | None:
    return next((text for text in texts if text is not None), None)
