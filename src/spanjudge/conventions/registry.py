"""Lists the supported conventions. If two record the same thing, the earlier one wins."""

from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.convention import Convention
from spanjudge.conventions.genai import GenAI
from spanjudge.conventions.genai_events import GenAIEvents
from spanjudge.conventions.genai_flat import GenAIFlat
from spanjudge.conventions.google_adk import GoogleADK
from spanjudge.conventions.haystack import Haystack
from spanjudge.conventions.langfuse import Langfuse
from spanjudge.conventions.langsmith import LangSmith
from spanjudge.conventions.logfire import Logfire
from spanjudge.conventions.mlflow import MLflow
from spanjudge.conventions.openinference import OpenInference
from spanjudge.conventions.openllmetry import OpenLLMetry
from spanjudge.conventions.vercel import Vercel

# Conventions before GenAI record more than it does. Conventions after it only fill its gaps.
CONVENTIONS: tuple[type[Convention], ...] = (
    OpenInference,
    Vercel,
    Langfuse,
    LangSmith,
    MLflow,
    Haystack,
    OpenLLMetry,
    GenAI,
    GenAIFlat,
    GenAIEvents,
    GoogleADK,
    Logfire,
)


class ConventionChain:
    """Reads one span by trying each convention that applies to it, in order."""

    __slots__ = ("_applicable", "_span", "_untested")

    def __init__(self, attributes: Attributes, span: Span) -> None:
        self._span = attributes, span
        self._applicable = [CONVENTIONS[0](attributes, span)]
        self._untested = CONVENTIONS[1:]

    def first(self, method: str) -> Any:
        """Calls the named `Convention` method on each, until one does not return None."""
        for convention in self._applicable:
            if (value := getattr(convention, method)()) is not None:
                return value
        if not self._untested:
            return None
        # The others are tested late, so that they cost nothing if the first convention suffices.
        others = [each(*self._span) for each in self._untested if each.applies_to(*self._span)]
        self._applicable, self._untested = [self._applicable[0], *others], ()
        return self.first(method) if others else None
