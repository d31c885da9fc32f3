"""Judge, the evaluator that has a language model choose a label, and `create_classifier`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opentelemetry.trace import Tracer

from spanjudge.evals.blocking import run_blocking
from spanjudge.evals.errors import EvaluationError, NotApplicableError
from spanjudge.evals.evaluator import Evaluator
from spanjudge.evals.judges import verdicts
from spanjudge.evals.judges.chat import ChatRequest, Usage, likely_tokens
from spanjudge.evals.judges.langchain import LangChainModel
from spanjudge.evals.judges.model import Model
from spanjudge.evals.judges.prompt import (
    Message,
    Messages,
    MissingValueError,
    Prompt,
    TemplateError,
    TemplateFormat,
    messages_of,
)
from spanjudge.evals.judges.truncation import TooLongError, Truncation, truncate_to_fit
from spanjudge.evals.judges.verdicts import ask_for_verdict
from spanjudge.evals.mapping import Record
from spanjudge.evals.output import Choices, Output, choices_of
from spanjudge.evals.parameters import Parameter
from spanjudge.evals.score import Direction, Score
from spanjudge.evals.spend import Meter, Spend
from spanjudge.evals.tracing import tracer_or_global
from spanjudge.prices import Price

DEFAULT_MAX_INPUT_TOKENS = 32_000

_MAX_HALVINGS = 8
_MIN_OUTPUT_TOKENS = 256
_NAMES_THE_OUTPUT = re.compile(
    r"max_(completion_|new_)?tokens|in the (completion|output)|output tokens"
)

_MUSTACHE_TAG = re.compile(r"\{\{[#^&{]?\s*[\w.-]+\s*\}\}")


class RenderedPrompt(NamedTuple):
    messages: list[Message]
    cut: dict[str, Truncation]
    """How much of each variable was cut. It is empty if the input fits."""


class Judge(Evaluator):
    """Has a model choose one of the output's labels. Its parameters are the prompt's variables.

    `llm` is an LLM or a LangChain chat model. `max_output_tokens` defaults to the LLM's own limit.
    An input is skipped if a variable in `skip_if_empty` is empty. Raises ValueError.
    """

    kind = "llm"
    output: Output

    def __init__(
        self,
        name: str,
        prompt: Prompt,
        llm: Any,
        output: Output,
        *,
        max_input_tokens: int = DEFAULT_MAX_INPUT_TOKENS,
        max_output_tokens: int | None = None,
        skip_if_empty: Iterable[str] = (),
        version: int = 1,
        marker: str = verdicts.JUDGE_MARKER,
    ) -> None:
        self.name = name
        self.prompt = prompt
        self.llm: Model = llm if isinstance(llm, Model) else LangChainModel(llm)
        self.output = output
        self.direction = output.direction
        self.max_input_tokens = max_input_tokens
        self.max_output_tokens = max_output_tokens or self.llm.max_output_tokens
        self.skip_if_empty = tuple(skip_if_empty)
        self.version = version
        self.marker = marker
        """A sentence in every request, which identifies one that comes back as traffic."""
        self.parameters = {
            each: Parameter(each, required=each not in prompt.optional) for each in prompt.variables
        }
        if not output.choices:
            raise ValueError("a judge chooses a label, so its output needs choices")
        if not prompt.variables:
            example = "{{output}}" if prompt.template_format == "mustache" else "{output}"
            raise ValueError(
                f"the prompt has no variable, so the judge would see no input; write one "
                f"like {example}, or change template_format from {prompt.template_format}"
            )
        if unknown := set(self.skip_if_empty) - set(prompt.variables):
            raise ValueError(f"skip_if_empty names {min(unknown)!r}, which the prompt does not use")
        if min(self.max_input_tokens, self.max_output_tokens) < 1:
            raise ValueError("max_input_tokens and max_output_tokens must be above zero")
        self._schema = verdicts.schema_of(output)
        self._instructions = verdicts.instructions_for(output, marker)

    @property
    def price(self) -> Price | None:
        """Dollars per token; None when unknown."""
        return self.llm.price

    def render(self, arguments: Record) -> RenderedPrompt:
        """Return what `evaluate` would send, without calling anything. Raises EvaluationError."""
        return self._render(self._prepare(arguments), self.max_input_tokens)

    def worst_case(self, arguments: Record) -> Spend:
        """The most that the first call can cost. A repair would be a second call."""
        return self.llm.worst_case(self._request(self.render(arguments)))

    def estimate(self, arguments: Record) -> Spend:
        """What a call is likely to cost, if the model does not reason before it answers."""
        read = self._request(self.render(arguments)).likely_input_tokens
        written = min(100 if self.output.explanation else 10, self.max_output_tokens)
        return self.llm.spend_of(Usage(read, written))

    def _prepare(self, arguments: Record) -> dict[str, Any]:
        for name in self.skip_if_empty:
            if _is_empty(self._value_of(name, arguments)):
                reason = f"parameter {name!r} is empty"
                raise NotApplicableError(reason, reason=reason)
        return super()._prepare(arguments)

    def _evaluate(self, arguments: dict[str, Any]) -> list[Score]:
        return self._run(arguments, tracer_or_global(None))

    def _run(self, arguments: dict[str, Any], tracer: Tracer) -> list[Score]:
        return run_blocking(self._async_run(arguments, tracer, None))

    async def _async_run(
        self, arguments: dict[str, Any], tracer: Tracer, meter: Meter | None
    ) -> list[Score]:
        """If the model's context overflows, retry with half the input or half the output limit."""
        rendered = self._render(arguments, self.max_input_tokens)
        request = self._request(rendered)
        for halvings in range(_MAX_HALVINGS + 1):
            try:
                verdict = await ask_for_verdict(self.llm, request, self.output, tracer, meter)
                break
            except TooLongError as overflow:
                if halvings == _MAX_HALVINGS:
                    raise
                if _is_output_limit_the_cause(request, overflow):
                    request = replace(request, max_output_tokens=request.max_output_tokens // 2)
                else:
                    rendered = self._render_half(arguments, request, overflow)
                    request = replace(request, messages=rendered.messages)
        metadata = {"model": self.llm.model} | ({"cut": rendered.cut} if rendered.cut else {})
        return [Score(self.name, verdict.label, None, verdict.explanation, metadata, self.kind)]

    def _request(self, rendered: RenderedPrompt) -> ChatRequest:
        return ChatRequest(rendered.messages, self.max_output_tokens, self._schema)

    def _render(self, arguments: dict[str, Any], tokens: int) -> RenderedPrompt:
        try:
            segments = self.prompt.fill(arguments)
        except MissingValueError as error:
            raise NotApplicableError(str(error), reason=f"the prompt's {error.cause}") from None
        except TemplateError as error:
            raise EvaluationError(str(error), reason="the prompt could not be filled in") from None
        texts, cut = truncate_to_fit(segments, tokens - likely_tokens(self._instructions))
        templates = self.prompt.messages
        messages = [Message(each.role, text) for each, text in zip(templates, texts, strict=True)]
        # Some chat templates refuse two user messages in a row.
        last = messages.pop().content.rstrip("\n") + "\n\n" if messages[-1].role == "user" else ""
        return RenderedPrompt([*messages, Message("user", last + self._instructions)], cut)

    def _render_half(
        self, arguments: dict[str, Any], refused: ChatRequest, overflow: TooLongError
    ) -> RenderedPrompt:
        try:
            return self._render(arguments, refused.likely_input_tokens // 2)
        except TooLongError:
            raise overflow from None


def create_classifier(
    name: str,
    prompt_template: Prompt | Messages,
    llm: Any,
    choices: Choices,
    direction: Direction | None = None,
    *,
    explanation: bool = True,
    template_format: TemplateFormat | None = None,
    **options: Any,
) -> Judge:
    """Make a judge that picks one of `choices`. `options` go to Judge. Raises ValueError.

    Without a `template_format`, a template that has a `{{variable}}` is mustache, and any other an
    f-string.
    """
    if not isinstance(prompt_template, Prompt):
        messages = messages_of(prompt_template)
        is_mustache = any(_MUSTACHE_TAG.search(message.content) for message in messages)
        template_format = template_format or ("mustache" if is_mustache else "f-string")
        prompt_template = Prompt(messages, template_format)
    try:
        labels = choices_of(choices)
    except ValueError as error:
        raise ValueError(f"choices: {error}") from None
    output = Output(labels, direction=direction, explanation=explanation)
    return Judge(name, prompt_template, llm, output, **options)


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | tuple | Mapping) and not value)


def _is_output_limit_the_cause(request: ChatRequest, overflow: TooLongError) -> bool:
    is_larger = request.max_output_tokens > max(request.likely_input_tokens, _MIN_OUTPUT_TOKENS)
    return is_larger and bool(_NAMES_THE_OUTPUT.search(overflow.detail))
