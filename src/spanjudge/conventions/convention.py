"""What can an instrumentation convention be asked about a span?"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.message import Message, ToolCall


class Usage(NamedTuple):
    prompt: int | None
    completion: int | None
    total: int | None

    @classmethod
    def of(cls, prompt: int | None, completion: int | None, total: int | None) -> "Usage | None":
        """None if no count was recorded. A missing total is the sum of the others."""
        if prompt is None and completion is None and total is None:
            return None
        return cls(prompt, completion, total or (prompt or 0) + (completion or 0))


@dataclass(frozen=True, slots=True)
class Document:
    id: str | None
    content: str | None
    score: float | None


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that a model was offered."""

    name: str | None
    description: str | None
    parameters: Any


class Convention:
    """One convention's reading of one span. Override what the convention records.

    Each convention that applies to a span is asked, and for each question the first answer that is
    not None counts. So a convention looks only at its own keys, and a span may mix several.
    """

    PREFIXES: ClassVar[tuple[str, ...]] = ()
    """How its keys begin. A span with no such key is not read in this convention."""
    SESSION_KEYS: ClassVar[tuple[str, ...]] = ()
    """The attributes that may hold the session id, best first."""
    METADATA_PREFIXES: ClassVar[tuple[str, ...]] = ()
    """What the convention puts before the keys that an application chooses."""

    def __init__(self, attributes: Attributes, span: Span) -> None:
        self.attributes = attributes
        self.span = span

    @classmethod
    def applies_to(cls, attributes: Attributes, span: Span) -> bool:
        return any(map(attributes.has_prefix, cls.PREFIXES))

    def kind(self) -> str | None:
        """LLM, TOOL, RETRIEVER, EMBEDDING, RERANKER, AGENT, CHAIN and so on."""
        return None

    def input_value(self) -> Any:
        """All that the step was given, as recorded: text, JSON text or a structure."""
        return None

    def output_value(self) -> Any:
        return None

    def input_messages(self) -> list[Message] | None:
        return None

    def output_messages(self) -> list[Message] | None:
        return None

    def instructions(self) -> list[Message] | None:
        """The system prompt, if it is kept apart from the messages."""
        return None

    def requested_calls(self) -> list[ToolCall] | None:
        """The tools that a model asked for, if they are kept apart from its reply."""
        return None

    def tool_call(self) -> ToolCall | None:
        """The name and id of the call that a TOOL span ran, and its arguments if kept apart."""
        return None

    def available_tools(self) -> list[Tool] | None:
        return None

    def documents(self) -> list[Document] | None:
        """What a retriever found or a reranker kept."""
        return None

    def candidate_documents(self) -> list[Document] | None:
        """What a reranker chose from."""
        return None

    def model(self) -> str | None:
        return None

    def provider(self) -> str | None:
        """Who served the model, which can decide its price."""
        return None

    def service_tier(self) -> str | None:
        """The provider's tier, such as `priority`, which can decide the price too."""
        return None

    def cached_tokens(self) -> int | None:
        """How many of the prompt's tokens were read from the provider's cache."""
        return None

    def usage(self) -> Usage | None:
        return None

    def cost(self) -> float | None:
        return None

    def metadata(self) -> dict[str, Any] | None:
        return None
