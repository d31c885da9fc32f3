"""The built-in evaluators. To add one, put a file beside this one and register it below."""

from collections.abc import Mapping
from types import MappingProxyType

from spanjudge.evals.built_ins.contains import contains
from spanjudge.evals.built_ins.exact_match import exact_match
from spanjudge.evals.built_ins.json_distance import json_distance
from spanjudge.evals.built_ins.json_schema import json_schema
from spanjudge.evals.built_ins.levenshtein_distance import levenshtein_distance
from spanjudge.evals.built_ins.pii import check_kinds, pii
from spanjudge.evals.built_ins.regex import regex
from spanjudge.evals.built_ins.repeated_tool_calls import repeated_tool_calls
from spanjudge.evals.built_ins.threshold import check_bounds, threshold
from spanjudge.evals.built_ins.tool_trajectory import check_tools, tool_trajectory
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
    FunctionEvaluator(json_schema, version=1, direction="maximize", result_range=_BOOLEAN),
    FunctionEvaluator(
        threshold,
        version=1,
        direction="maximize",
        result_range=_BOOLEAN,
        is_linear=True,
        check=check_bounds,
    ),
    FunctionEvaluator(
        tool_trajectory,
        version=1,
        direction="maximize",
        result_range=_BOOLEAN,
        is_linear=True,
        check=check_tools,
    ),
    FunctionEvaluator(
        repeated_tool_calls, version=1, direction="minimize", result_range=_COUNT, is_linear=True
    ),
    # Not linear: to find each match, a user's pattern may read all of the remaining text.
    FunctionEvaluator(
        pii, version=1, direction="minimize", result_range=_BOOLEAN, check=check_kinds
    ),
]

BUILT_INS: Mapping[str, Evaluator] = MappingProxyType(
    {evaluator.name: evaluator for evaluator in _EVALUATORS}
)
