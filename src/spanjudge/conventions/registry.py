"""Lists the supported conventions. If two record the same thing, the earlier one wins."""

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.braintrust import Braintrust
from spanjudge.conventions.claude_code import ClaudeCode
from spanjudge.conventions.convention import Convention
from spanjudge.conventions.crewai import CrewAI
from spanjudge.conventions.genai import GenAI, GenAIEvents, GenAIFlat
from spanjudge.conventions.google_adk import GoogleADK
from spanjudge.conventions.haystack import Haystack
from spanjudge.conventions.langfuse import Langfuse
from spanjudge.conventions.langsmith import LangSmith
from spanjudge.conventions.livekit import LiveKit
from spanjudge.conventions.logfire import Logfire
from spanjudge.conventions.mastra import Mastra
from spanjudge.conventions.mlflow import MLflow
from spanjudge.conventions.openinference import OpenInference
from spanjudge.conventions.openllmetry import OpenLLMetry
from spanjudge.conventions.spring_ai import SpringAI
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
    CrewAI,
    Braintrust,
    ClaudeCode,
    LiveKit,
    Mastra,
    SpringAI,
    GenAI,
    GenAIFlat,
    GenAIEvents,
    GoogleADK,
    Logfire,
)

_MAX_SHAPES = 1024
_MAX_SHAPE_CHARACTERS = 2000
_by_shape: dict[tuple[object, ...], list[type[Convention]]] = {}


def applicable(
    conventions: tuple[type[Convention], ...], attributes: Attributes, span: Span
) -> list[type[Convention]]:
    """Returns those that apply. An application's spans have few shapes, so each is tested once."""
    shape = conventions, attributes.key_lines, span.name, bool(span.events)
    if (found := _by_shape.get(shape)) is None:
        found = [each for each in conventions if each.applies_to(attributes, span)]
        if len(_by_shape) >= _MAX_SHAPES:
            _by_shape.clear()
        if len(attributes.key_lines) + len(span.name) <= _MAX_SHAPE_CHARACTERS:
            _by_shape[shape] = found
    return found
