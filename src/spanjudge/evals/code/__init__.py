"""Code evaluators, which run a user's untrusted Python or TypeScript in a sandbox.

short = CodeEvaluator("short", "def evaluate(output): return len(output) < 80")
[score] = short.evaluate({"output": "Hello"})
"""

from spanjudge.evals.code.endpoint import Endpoint
from spanjudge.evals.code.evaluator import CodeEvaluator
from spanjudge.evals.code.program import Language, SourceError
from spanjudge.evals.code.sandboxes import Sandboxes
from spanjudge.evals.code.starters import PYTHON_STARTER, TYPESCRIPT_STARTER

__all__ = [
    "PYTHON_STARTER",
    "TYPESCRIPT_STARTER",
    "CodeEvaluator",
    "Endpoint",
    "Language",
    "Sandboxes",
    "SourceError",
]
