"""Lists the supported conventions. If two record the same thing, the earlier one wins."""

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
