"""The models of prompts, and of evaluators: judges that follow a prompt, and sandboxed code."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, StringConstraints, field_validator

from spanjudge.catalog.models.fields import AnyCase, Name, OneOrMany, OutputSpec
from spanjudge.config import Duration, StrictModel, did_you_mean
from spanjudge.evals import TEMPLATES
from spanjudge.evals.judges.judge import DEFAULT_MAX_INPUT_TOKENS

ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

InputTokens = Annotated[int, Field(ge=100, le=10_000_000)]
OutputTokens = Annotated[int, Field(ge=1, le=1_000_000)]


def _normalize_format(value: Any) -> Any:
    return "f-string" if value in ("f_string", "fstring") else value


class MessageSpec(StrictModel):
    role: Annotated[Literal["system", "user", "assistant"], AnyCase]
    content: str


class PromptSpec(StrictModel):
    name: Name
    provider: Name = "openai"
    """One of the topology's providers."""
    model: ModelName
    template_format: Annotated[
        Literal["mustache", "f-string"], BeforeValidator(_normalize_format), AnyCase
    ] = "mustache"
    messages: Annotated[list[MessageSpec], Field(min_length=1, max_length=100)]
    parameters: dict[str, JsonValue] = {}
    """Sent with each call, such as `temperature`. What is unset is not sent."""
    tags: Annotated[list[Name], OneOrMany] = []
    """The tags to move to this version."""

    def definition(self) -> dict[str, Any]:
        """What is stored as a version. Tags are left out, since they move between versions."""
        return self.model_dump(mode="json", exclude={"tags"})


class JudgeSpec(StrictModel):
    name: Name
    kind: Annotated[Literal["llm"], AnyCase]
    description: str = ""
    prompt: Name
    tag: Name | None = None
    """The tag of the prompt's version to follow. By default the judge follows the newest."""
    output: OutputSpec
    skip_if_empty: Annotated[list[str], OneOrMany] = []
    """Parameters that, when empty, mean that there is nothing to judge."""
    max_input_tokens: InputTokens = DEFAULT_MAX_INPUT_TOKENS
    max_output_tokens: OutputTokens | None = None

    @field_validator("output")
    @classmethod
    def _classifies(cls, output: OutputSpec) -> OutputSpec:
        if not output.choices:
            raise ValueError("a judge needs choices, as in choices: {good: 1, bad: 0}")
        return output


class TemplateSpec(StrictModel):
    """Short for a prompt and a judge of the same name, copied from a template."""

    name: Name
    kind: Annotated[Literal["llm"], AnyCase] = "llm"
    template: str
    provider: Name = "openai"
    model: ModelName
    max_input_tokens: InputTokens = DEFAULT_MAX_INPUT_TOKENS
    max_output_tokens: OutputTokens | None = None

    @field_validator("template")
    @classmethod
    def _exists(cls, name: str) -> str:
        if name not in TEMPLATES:
            raise ValueError(f"no template is named '{name}'; {did_you_mean(name, TEMPLATES)}")
        return name

    def expanded(self) -> tuple[PromptSpec, JudgeSpec]:
        template = TEMPLATES[self.template]
        messages = [MessageSpec(**each._asdict()) for each in template.messages]
        prompt = PromptSpec(
            name=self.name, provider=self.provider, model=self.model, messages=messages
        )
        judge = JudgeSpec(
            prompt=self.name,
            description=template.description,
            output=OutputSpec.of(template.output),
            skip_if_empty=list(template.skip_if_empty),
            **self.model_dump(exclude={"template", "provider", "model"}),
        )
        return prompt, judge


class CodeSpec(StrictModel):
    name: Name
    kind: Annotated[Literal["code"], AnyCase]
    description: str = ""
    language: Annotated[Literal["python", "typescript"], AnyCase] = "python"
    source: str
    timeout: Annotated[Duration, Field(gt=0, le=300)] = 2
    endpoint: Name | None = None
    """One of the topology's endpoints, to run the code in place of the built-in sandbox."""
    output: OutputSpec = OutputSpec()


class _Kind(StrictModel):
    """Validated first, so that a missing or unknown kind is reported at its own line."""

    kind: Annotated[Literal["llm", "code"], AnyCase]


def evaluator_spec(data: Any) -> JudgeSpec | TemplateSpec | CodeSpec:
    """Picks the model first, so that an error speaks of that kind's keys alone."""
    if isinstance(data, JudgeSpec | TemplateSpec | CodeSpec):
        return data
    if not isinstance(data, dict) or "template" in data:
        return TemplateSpec.model_validate(data)
    kind = _Kind.model_validate({"kind": data.get("kind")}).kind
    return JudgeSpec.model_validate(data) if kind == "llm" else CodeSpec.model_validate(data)


EvaluatorSpec = Annotated[JudgeSpec | TemplateSpec | CodeSpec, BeforeValidator(evaluator_spec)]
