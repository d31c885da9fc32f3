"""The built-in evaluators. To add one, put a file beside this one and register it below."""

from collections.abc import Mapping
from types import MappingProxyType

from spanjudge.evals.built_ins.contains import contains
from spanjudge.evals.built_ins.exact_match import exact_match
from spanjudge.evals.built_ins.json_distance import json_distance
from spanjudge.evals.built_ins.levenshtein_distance import levenshtein_distance
from spanjudge.evals.built_ins.regex import regex
from spanjudge.evals.evaluator import Evaluator
from spanjudge.evals.function import FunctionEvaluator, ResultRange
from spanjudge.evals.output import choices_of

_BOOLEAN = ResultRange(0, 1, choices_of({"true": 1, "false": 0}))
_COUNT = ResultRange(0)

_EVALUATORS = [
    FunctionEvaluator(
        exact_match, version=1, direction="maximize", result_range=_BOOLEAN, is_linear=True
    ),
    # Whether a match is good or bad depends on what is looked for, so these have no direction.
    FunctionEvaluator(contains, version=1, result_range=_BOOLEAN, is_linear=True),
    FunctionEvaluator(regex, version=1, result_range=_BOOLEAN, is_linear=True),
    FunctionEvaluator(levenshtein_distance, version=1, direction="minimize", result_range=_COUNT),
    FunctionEvaluator(
        json_distance, version=1, direction="minimize", result_range=_COUNT, is_linear=True
    ),
]

BUILT_INS: Mapping[str, Evaluator] = MappingProxyType(
    {evaluator.name: evaluator for evaluator in _EVALUATORS}
)
