"""The base class of instrumentation conventions, with a method for each thing that they record."""

from typing import Any, ClassVar

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.parsing.documents import RetrievedDocument
from spanjudge.conventions.parsing.messages import ChatMessage, ToolDefinition
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage


class Convention:
    """Reads one span in one convention. A subclass overrides the methods for what it records.

    Each method is tried on every convention that applies to the span, and the first result that is
    not None is used. So a convention looks only at its own keys, and a span may mix several.
    """

    PREFIXES: ClassVar[tuple[str, ...]] = ()
    """The prefixes of the convention's keys. It applies only to a span that has such a key."""
    SESSION_KEYS: ClassVar[tuple[str, ...]] = ()
    """The attributes that may hold the session id, best first."""
    USER_KEYS: ClassVar[tuple[str, ...]] = ()
    VERSION_KEYS: ClassVar[tuple[str, ...]] = ()
    """The attributes, of a span or a resource, that may name the application's release."""
    ENVIRONMENT_KEYS: ClassVar[tuple[str, ...]] = ()
    METADATA_PREFIXES: ClassVar[tuple[str, ...]] = ()
    """The prefixes that the convention puts before an application's own keys."""

    def __init__(self, attributes: Attributes, span: Span, scope: str = "") -> None:
        self.attributes = attributes
        self.span = span
        self.scope = scope
        """The name of the instrumentation library that wrote the span."""

    @classmethod
    def applies_to(cls, attributes: Attributes, span: Span) -> bool:
        """Goes only by the span's keys, its name and whether it has events: it is cached."""
        return any(map(attributes.has_prefix, cls.PREFIXES))

    def kind(self) -> str | None:
        """The span kind: LLM, TOOL, RETRIEVER, EMBEDDING, RERANKER, AGENT, CHAIN and so on."""
        return None

    def input_value(self) -> Any:
        """The span's whole input, as recorded: text, JSON text or a structure."""
        return None

    def output_value(self) -> Any:
        return None

    def input_messages(self) -> list[ChatMessage] | None:
        return None

    def output_messages(self) -> list[ChatMessage] | None:
        return None

    def instructions(self) -> list[ChatMessage] | None:
        """The system prompt, if it is kept apart from the messages."""
        return None

    def requested_calls(self) -> list[ToolCall] | None:
        """The tools that a model asked for, if they are kept apart from its reply."""
        return None

    def tool_call(self) -> ToolCall | None:
        """The name and id of the call that a TOOL span ran, and its arguments if kept apart."""
        return None

    def available_tools(self) -> list[ToolDefinition] | None:
        return None

    def documents(self) -> list[RetrievedDocument] | None:
        """The documents that a retriever found or a reranker kept."""
        return None

    def candidate_documents(self) -> list[RetrievedDocument] | None:
        """The documents that a reranker chose from."""
        return None

    def model(self) -> str | None:
        return None

    def provider(self) -> str | None:
        """The provider that served the model, which can affect the price."""
        return None

    def server_address(self) -> str | None:
        """The model's URL, if it is not under OpenTelemetry's keys."""
        return None

    def service_tier(self) -> str | None:
        """The provider's tier, such as `priority`, which can affect the price."""
        return None

    def usage(self) -> TokenUsage | None:
        """The token counts. `usage_in` reads most spellings of them."""
        return None

    def cost(self) -> float | None:
        return None

    def carries_tokens_over(self) -> bool | None:
        """Whether a model call after this tool, or in this step, adds the last call's tokens."""
        return None

    def opens_turn(self) -> bool | None:
        """Whether the span holds what the user said next, in a trace of many turns."""
        return None

    def metadata(self) -> dict[str, Any] | None:
        return None
