"""The models of prompts, and of evaluators: judges that follow a prompt, and sandboxed code."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    StringConstraints,
    field_validator,
    model_validator,
)

from spanjudge.catalog.models.fields import (
    CriterionNames,
    CriterionSpec,
    Name,
    OutputSpec,
    Owner,
)
from spanjudge.config import Duration, StrictModel, did_you_mean
from spanjudge.config.validation import AnyCase, OneOrMany
from spanjudge.evals import TEMPLATES, JudgeTemplate, combine_templates
from spanjudge.evals.judges.judge import DEFAULT_MAX_INPUT_TOKENS, check_can_be_judged
from spanjudge.evals.output import MAX_CRITERIA

MAX_GUIDELINE_LENGTH = 400

_Guideline = Annotated[str, StringConstraints(min_length=1, max_length=MAX_GUIDELINE_LENGTH)]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

_EvaluatorName = Annotated[Name, Field(description="The evaluator's name.")]
_Description = Annotated[str, Field(description="A note for people.")]
_Images = Annotated[bool, Field(description="Sends the target's embedded images.")]
_InputTokens = Annotated[int, Field(ge=100, le=10_000_000, description="Longer input is cut.")]
_OutputTokens = Annotated[
    int | None, Field(ge=1, le=1_000_000, description="The longest reply. By default 4,096.")
]


def _normalize_format(value: Any) -> Any:
    return "f-string" if value in ("f_string", "fstring") else value


def _can_be_judged(output: OutputSpec) -> OutputSpec:
    check_can_be_judged(output.compiled())
    return output


def _known_template(name: str) -> str:
    if name not in TEMPLATES:
        raise ValueError(f"no template is named '{name}'; {did_you_mean(name, TEMPLATES)}")
    return name


_ForJudge = AfterValidator(_can_be_judged)
_TemplateName = Annotated[str, AfterValidator(_known_template)]


class MessageSpec(StrictModel):
    role: Annotated[Literal["system", "user", "assistant"], AnyCase]
    """Who speaks."""
    content: str
    """The text, with variables."""


class ExampleReference(StrictModel):
    id: Annotated[int, Field(ge=1, lt=2**63)]
    """The example's id."""
    annotation: Annotated[str, Field(pattern=r"^(span|trace|session)-[0-9]{1,18}$")] | None = None
    """The label with which it expires."""


class AlignmentSpec(StrictModel):
    """What `judge align` learned from people's labels. It goes before the messages, as text."""

    project: Owner = Field(None, description="The only project that sees and uses it.")
    criterion: Name | None = None
    """The aligned criterion."""
    guidelines: Annotated[list[_Guideline], Field(max_length=20)] = []
    """The rules that it learned."""
    dataset: Annotated[str, Field(max_length=200)] = ""
    """Holds the examples."""
    examples: Annotated[list[ExampleReference], Field(max_length=10)] = []
    """Shown to the judge."""
    variables: Annotated[list[str], Field(max_length=100)] = []
    """What is shown of each."""
    made_from: Annotated[str, Field(max_length=100)] = ""
    """A digest of the disagreements."""


class PromptSpec(StrictModel):
    name: Name
    """The prompt's name."""
    project: Owner = None
    provider: Name = "openai"
    """One of the topology's providers."""
    model: ModelName
    """The provider's model."""
    template_format: Annotated[
        Literal["mustache", "f-string"], BeforeValidator(_normalize_format), AnyCase
    ] = "mustache"
    """The syntax of variables."""
    messages: Annotated[list[MessageSpec], Field(min_length=1, max_length=100)]
    """Their variables are the judge's parameters."""
    parameters: dict[str, JsonValue] = {}
    """Sent with each call, such as `temperature`."""
    alignments: Annotated[list[AlignmentSpec], Field(max_length=50 * MAX_CRITERIA)] = []
    """Written by `judge align`."""
    tags: Annotated[list[Name], OneOrMany] = []
    """Tags to move to this version."""

    def definition(self) -> dict[str, Any]:
        """What is stored as a version. Tags are left out, since they move between versions."""
        left_out = {"tags"} if self.alignments else {"tags", "alignments"}
        return self.model_dump(mode="json", exclude=left_out)


class JudgeSpec(StrictModel):
    """A judge with your own prompt."""

    name: _EvaluatorName
    project: Owner = None
    kind: Annotated[Literal["llm"], AnyCase]
    """The kind."""
    description: _Description = ""
    prompt: Name
    """The prompt's name."""
    tag: Name | None = None
    """The tag to follow. By default, the newest version."""
    output: Annotated[OutputSpec, _ForJudge] | None = None
    """What it answers."""
    criteria: Annotated[dict[str, Annotated[CriterionSpec, _ForJudge]], CriterionNames] | None = (
        None
    )
    """Several outputs, in place of `output`."""
    skip_if_empty: Annotated[list[str], OneOrMany] = []
    """Skips the target if one of these parameters is empty."""
    images: _Images = False
    max_input_tokens: _InputTokens = DEFAULT_MAX_INPUT_TOKENS
    max_output_tokens: _OutputTokens = None

    @model_validator(mode="after")
    def _has_one_kind_of_output(self) -> Self:
        if (self.output is None) == (self.criteria is None):
            raise ValueError("a judge needs either output or criteria")
        return self


class TemplateSpec(StrictModel):
    """A judge from a template.

    It is short for a prompt and a judge of the same name.
    """

    name: _EvaluatorName
    project: Owner = None
    kind: Annotated[Literal["llm"], AnyCase] = "llm"
    """The kind."""
    template: _TemplateName | None = None
    """A built-in template."""
    templates: list[_TemplateName] | None = None
    """Or several, answered in one call."""
    provider: Name = "openai"
    """One of the topology's providers."""
    model: ModelName
    """The provider's model."""
    images: _Images = False
    max_input_tokens: _InputTokens = DEFAULT_MAX_INPUT_TOKENS
    max_output_tokens: _OutputTokens = None

    @field_validator("template", mode="before")
    @classmethod
    def _is_one(cls, given: object) -> object:
        if isinstance(given, list):
            raise ValueError("takes one name; list several under templates")
        return given

    @field_validator("templates")
    @classmethod
    def _can_be_combined(cls, names: list[str]) -> list[str]:
        combine_templates(names)
        return names

    @model_validator(mode="after")
    def _names_templates_once(self) -> Self:
        if (self.template is None) == (self.templates is None):
            raise ValueError("give either template or templates")
        return self

    def _template(self) -> JudgeTemplate:
        return (
            TEMPLATES[self.template] if self.template else combine_templates(self.templates or ())
        )

    def expanded(self) -> tuple[PromptSpec, JudgeSpec]:
        template = self._template()
        criteria = {name: CriterionSpec.of_criterion(x) for name, x in template.criteria.items()}
        messages = [MessageSpec(**each._asdict()) for each in template.messages]
        prompt = PromptSpec(
            messages=messages, **self.model_dump(include={"name", "project", "provider", "model"})
        )
        judge = JudgeSpec(
            prompt=self.name,
            description=template.description,
            output=None if criteria else OutputSpec.of(template.output),
            criteria=criteria or None,
            skip_if_empty=list(template.skip_if_empty),
            **self.model_dump(exclude={"template", "templates", "provider", "model"}),
        )
        return prompt, judge


class CodeSpec(StrictModel):
    """A code evaluator."""

    name: _EvaluatorName
    project: Owner = None
    kind: Annotated[Literal["code"], AnyCase]
    """The kind."""
    description: _Description = ""
    language: Annotated[Literal["python", "typescript"], AnyCase] = "python"
    """The language."""
    source: str
    """Code that defines `evaluate`."""
    timeout: Annotated[Duration, Field(gt=0, le=300)] = 2
    """The limit for one call."""
    endpoint: Name | None = None
    """An endpoint to use, not the sandbox."""
    output: OutputSpec = OutputSpec()
    """What it answers."""
    criteria: Annotated[dict[str, CriterionSpec], CriterionNames] | None = None
    """Several outputs, in place of `output`."""

    @model_validator(mode="after")
    def _has_one_kind_of_output(self) -> Self:
        if self.criteria and self.output != OutputSpec():
            raise ValueError("give either output or criteria")
        if any(each.skip_if_empty for each in (self.criteria or {}).values()):
            raise ValueError("skip_if_empty is for judges; have the code give that criterion None")
        return self


class _Kind(StrictModel):
    """Validated first, so that a missing or unknown kind is reported at its own line."""

    kind: Annotated[Literal["llm", "code"], AnyCase]


def evaluator_spec(data: Any) -> JudgeSpec | TemplateSpec | CodeSpec:
    """Picks the model first, so that an error speaks of that kind's keys alone."""
    if isinstance(data, JudgeSpec | TemplateSpec | CodeSpec):
        return data
    if not isinstance(data, dict) or "template" in data or "templates" in data:
        return TemplateSpec.model_validate(data)
    kind = _Kind.model_validate({"kind": data.get("kind")}).kind
    return JudgeSpec.model_validate(data) if kind == "llm" else CodeSpec.model_validate(data)


EvaluatorSpec = Annotated[JudgeSpec | TemplateSpec | CodeSpec, BeforeValidator(evaluator_spec)]
