"""Turns a plain Python function into an evaluator."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, overload

from spanjudge.evals.blocking import run_blocking
from spanjudge.evals.evaluator import Evaluator
from spanjudge.evals.output import Output
from spanjudge.evals.parameters import parameters_of
from spanjudge.evals.score import Direction, Score, score_of

Function = Callable[..., Any]


class FunctionEvaluator(Evaluator):
    """Calls a trusted function in process, and takes its name, description and parameters."""

    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        version: int = 1,
        direction: Direction | None = None,
        output: Output | None = None,
    ) -> None:
        self.name = name or function.__name__
        self.description = inspect.getdoc(function) or ""
        self.parameters = parameters_of(function)
        self.version = version
        self.direction = direction or (output.direction if output else None)
        self.output = output
        self.result_type = inspect.signature(function).return_annotation
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call the wrapped function directly."""
        return self._function(*arguments, **named)

    def _evaluate(self, arguments: dict[str, Any]) -> list[Score]:
        if self._is_async:
            return run_blocking(self._async_evaluate(arguments))
        return self._scores(self._function(**arguments))

    async def _async_evaluate(self, arguments: dict[str, Any]) -> list[Score]:
        if self._is_async:
            return self._scores(await self._function(**arguments))
        return await super()._async_evaluate(arguments)

    def _scores(self, result: Any) -> list[Score]:
        if isinstance(result, bool):  # A fast path, for most results of the built-ins.
            label = "true" if result else "false"
            return [Score(self.name, label, float(result), direction=self.direction)]
        are_scores = isinstance(result, list) and result and isinstance(result[0], Score)
        scores = [score_of(self.name, each) for each in (result if are_scores else [result])]
        if self.direction is None:
            return scores
        return [replace(each, direction=each.direction or self.direction) for each in scores]


@overload
def evaluator(function: Function, /) -> FunctionEvaluator: ...
@overload
def evaluator(
    *, name: str | None = None, direction: Direction | None = None, output: Output | None = None
) -> Callable[[Function], FunctionEvaluator]: ...
def evaluator(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    direction: Direction | None = None,
    output: Output | None = None,
) -> FunctionEvaluator | Callable[[Function], FunctionEvaluator]:
    """Turn a function, async or not, into an evaluator: `@evaluator`, or `@evaluator(name=...)`."""

    def decorate(function: Function) -> FunctionEvaluator:
        return FunctionEvaluator(function, name=name, direction=direction, output=output)

    return decorate if function is None else decorate(function)
