"""Judge, which has a language model give labels or numbers, and `create_classifier`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opentelemetry.trace import Tracer

from spanjudge.conventions.parsing.images import EmbeddedImage
from spanjudge.evals.blocking import run_blocking
from spanjudge.evals.errors import EvaluationError, NotApplicableError
from spanjudge.evals.evaluator import Evaluator
from spanjudge.evals.json_values import as_text
from spanjudge.evals.judges import skipping, verdicts
from spanjudge.evals.judges.chat import ChatRequest, Usage, likely_tokens
from spanjudge.evals.judges.images import IMAGES, likely_image_tokens, read_images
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
from spanjudge.evals.judges.verdicts import ReplyFormat, ask_for_verdicts
from spanjudge.evals.mapping import Record
from spanjudge.evals.output import Choices, Criterion, Output, choices_of
from spanjudge.evals.parameters import Parameter
from spanjudge.evals.score import Direction, Score, Scores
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
    """Has a model give the output's label or number, or one for each of `criteria` in one call.

    Its parameters are the prompt's variables. With `images` it has one of that name too, for a list
    of data URLs or bytes.
    `llm` is an LLM or a LangChain chat model. `max_output_tokens` defaults to the LLM's own limit.
    An input is skipped if a variable in `skip_if_empty` is empty. Raises ValueError.
    """

    kind = "llm"

    def __init__(
        self,
        name: str,
        prompt: Prompt,
        llm: Any,
        output: Output | None = None,
        *,
        criteria: Mapping[str, Criterion] | None = None,
        max_input_tokens: int = DEFAULT_MAX_INPUT_TOKENS,
        max_output_tokens: int | None = None,
        skip_if_empty: Iterable[str] = (),
        images: bool = False,
        version: int = 1,
        marker: str = verdicts.JUDGE_MARKER,
    ) -> None:
        self.name = name
        self.prompt = prompt
        self.llm: Model = llm if isinstance(llm, Model) else LangChainModel(llm)
        self._set_outputs(output, criteria)
        self.max_input_tokens = max_input_tokens
        self.max_output_tokens = max_output_tokens or self.llm.max_output_tokens
        self.skip_if_empty = tuple(skip_if_empty)
        self.version = version
        self.marker = marker
        """A sentence in every request, which identifies one that comes back as traffic."""
        self.images = images
        self.parameters = judge_parameters(prompt, images=images)
        if images and IMAGES in prompt.variables:
            raise ValueError("images are sent beside the prompt, so remove its variable 'images'")
        for each in self.criteria.values() or [output or Output()]:
            check_can_be_judged(each)
        if not self.parameters:
            example = "{{output}}" if prompt.template_format == "mustache" else "{output}"
            raise ValueError(
                f"the prompt has no variable, so the judge would see no input; write one "
                f"like {example}, or change template_format from {prompt.template_format}"
            )
        named = set(self.skip_if_empty).union(*(x.skip_if_empty for x in self.criteria.values()))
        for entry in sorted(named):
            if unknown := set(skipping.variables_of(entry)) - self.parameters.keys():
                name = min(unknown)
                raise ValueError(f"skip_if_empty names {name!r}, which the prompt does not use")
            skipping.is_empty(entry, lambda name: None)  # Refuses a malformed path.
        if min(self.max_input_tokens, self.max_output_tokens) < 1:
            raise ValueError("max_input_tokens and max_output_tokens must be above zero")

    @property
    def price(self) -> Price | None:
        """Dollars per token; None when unknown."""
        return self.llm.price

    def render(self, arguments: Record) -> RenderedPrompt:
        """Return what `evaluate` would send, without calling anything. Raises EvaluationError."""
        return self._render(self._prepare(arguments), self.max_input_tokens)

    def worst_case(self, arguments: Record) -> Spend:
        """The most that the first call can cost. A repair would be a second call."""
        prepared = self._prepare(arguments)
        return self.llm.worst_case(self._request(prepared, self.render(arguments)))

    def estimate(self, arguments: Record) -> Spend:
        """What a call is likely to cost, if the model does not reason before it answers."""
        prepared = self._prepare(arguments)
        read = self._request(prepared, self.render(arguments)).likely_input_tokens
        outputs = self._reply_format(prepared).outputs.values()
        written = sum(100 if each.explanation else 10 for each in outputs)
        return self.llm.spend_of(Usage(read, min(written, self.max_output_tokens)))

    def _prepare(self, arguments: Record) -> dict[str, Any]:
        for entry in self.skip_if_empty:
            if skipping.is_empty(entry, lambda name: self._value_of(name, arguments)):
                raise skipping.empty_error(entry)
        prepared = super()._prepare(arguments)
        if self.images:
            prepared[IMAGES] = read_images(prepared[IMAGES])
            if not (prepared[IMAGES] or self.prompt.variables):
                raise skipping.empty_error(IMAGES)
        if self.criteria and len(skipped := self._skipped(prepared)) == len(self.criteria):
            raise next(iter(skipped.values()))
        return prepared

    def _skipped(self, arguments: Mapping[str, Any]) -> dict[str, NotApplicableError]:
        """The criteria that do not apply to these arguments."""
        return {
            name: skipping.empty_error(entry)
            for name, criterion in self.criteria.items()
            for entry in criterion.skip_if_empty
            if skipping.is_empty(entry, arguments.get)
        }

    def _reply_format(self, arguments: Mapping[str, Any]) -> ReplyFormat:
        if self.output:
            return ReplyFormat({self.name: self.output}, are_criteria=False)
        skipped = self._skipped(arguments)
        asked = {name: each for name, each in self.criteria.items() if name not in skipped}
        return ReplyFormat(asked, are_criteria=True)

    def _evaluate(self, arguments: dict[str, Any]) -> list[Score]:
        return self._run(arguments, tracer_or_global(None))

    def _run(self, arguments: dict[str, Any], tracer: Tracer) -> list[Score]:
        return run_blocking(self._async_run(arguments, tracer, None))

    async def _async_run(
        self, arguments: dict[str, Any], tracer: Tracer, meter: Meter | None
    ) -> list[Score]:
        """If the model's context overflows, retry with half the input or half the output limit."""
        rendered = self._render(arguments, self.max_input_tokens)
        request, wanted = self._request(arguments, rendered), self._reply_format(arguments)
        judged = [as_text(each) for each in arguments.values() if each is not None]
        for halvings in range(_MAX_HALVINGS + 1):
            try:
                found = await ask_for_verdicts(self.llm, request, wanted, judged, tracer, meter)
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
        results = {
            name: x if isinstance(x, EvaluationError) else Score(name, *x, metadata, self.kind)
            for name, x in found.items()
        }
        return Scores.of_criteria(results | self._skipped(arguments))

    def _request(self, arguments: Mapping[str, Any], rendered: RenderedPrompt) -> ChatRequest:
        schema = self._reply_format(arguments).schema
        images, last = self._images(arguments), len(rendered.messages) - 1
        return ChatRequest(rendered.messages, self.max_output_tokens, schema, images, last)

    def _images(self, arguments: Mapping[str, Any]) -> Sequence[EmbeddedImage]:
        return arguments[IMAGES] if self.images else ()

    def _render(self, arguments: dict[str, Any], tokens: int) -> RenderedPrompt:
        try:
            segments = self.prompt.fill(arguments)
        except MissingValueError as error:
            raise NotApplicableError(str(error), reason=f"the prompt's {error.cause}") from None
        except TemplateError as error:
            raise EvaluationError(str(error), reason="the prompt could not be filled in") from None
        instructions = self._reply_format(arguments).instructions(self.marker)
        if (tokens := tokens - sum(map(likely_image_tokens, self._images(arguments)))) <= 0:
            raise TooLongError("the images leave no room for the prompt; raise max_input_tokens")
        texts, cut = truncate_to_fit(segments, tokens - likely_tokens(instructions))
        templates = self.prompt.messages
        messages = [Message(each.role, text) for each, text in zip(templates, texts, strict=True)]
        # Some chat templates refuse two user messages in a row.
        last = messages.pop().content.rstrip("\n") + "\n\n" if messages[-1].role == "user" else ""
        return RenderedPrompt([*messages, Message("user", last + instructions)], cut)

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


def judge_parameters(prompt: Prompt, *, images: bool) -> dict[str, Parameter]:
    own = {name: Parameter(name, required=name not in prompt.optional) for name in prompt.variables}
    return own | {IMAGES: Parameter(IMAGES, required=False)} if images else own


def check_can_be_judged(output: Output) -> None:
    """Raises ValueError with a message for the user."""
    if not output.choices and (output.min is None or output.max is None):
        raise ValueError(
            "a judge needs choices, as in choices: {good: 1, bad: 0}, or both min and max"
        )
    if not output.choices and output.min == output.max:
        raise ValueError("a judge's min must be below its max")


def _is_output_limit_the_cause(request: ChatRequest, overflow: TooLongError) -> bool:
    is_larger = request.max_output_tokens > max(request.likely_input_tokens, _MIN_OUTPUT_TOKENS)
    return is_larger and bool(_NAMES_THE_OUTPUT.search(overflow.detail))
