"""LLM judges. A judge is a prompt, a model at a provider, and labels to choose from."""

from spanjudge.evals.judges.endpoints import ProviderKind
from spanjudge.evals.judges.judge import DEFAULT_MAX_INPUT_TOKENS, Judge, create_classifier
from spanjudge.evals.judges.llm import LLM
from spanjudge.evals.judges.prompt import Message, Prompt, TemplateError
from spanjudge.evals.judges.provider import Provider
from spanjudge.evals.judges.templates import TEMPLATES, JudgeTemplate
from spanjudge.evals.judges.verdicts import JUDGE_MARKER

__all__ = [
    "DEFAULT_MAX_INPUT_TOKENS",
    "JUDGE_MARKER",
    "LLM",
    "TEMPLATES",
    "Judge",
    "JudgeTemplate",
    "Message",
    "Prompt",
    "Provider",
    "ProviderKind",
    "TemplateError",
    "create_classifier",
]
