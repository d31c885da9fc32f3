"""The models of prompts, and of evaluators: judges that follow a prompt, and sandboxed code."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, StringConstraints

from spanjudge.catalog.models.fields import AnyCase, Name, OneOrMany
from spanjudge.config import StrictModel

ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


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
