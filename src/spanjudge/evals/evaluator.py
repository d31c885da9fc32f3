"""The base class of all evaluators."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Self

from opentelemetry.trace import NoOpTracer, Tracer

from spanjudge.evals.errors import EvaluationError, MissingArgumentError, NotApplicableError
from spanjudge.evals.mapping import Record, Source, finders_of
from spanjudge.evals.output import Criterion, Output, check_criteria
from spanjudge.evals.parameters import Parameter
from spanjudge.evals.score import Direction, Kind, Score, Scores
from spanjudge.evals.spend import Meter
from spanjudge.evals.tracing import record_arguments, record_scores, traced, tracer_or_global


class Evaluator(ABC):
    """Turns arguments into scores. A subclass sets the attributes and writes `_evaluate`."""

    name: str
    description: str = ""
    kind: Kind = "code"
    direction: Direction | None = None
    parameters: Mapping[str, Parameter]
    output: Output | None = None
    """The labels or range that every score must conform to."""
    criteria: Mapping[str, Criterion] = {}
    """In place of `output`, one for each of several scores, by name."""
    # Increase this when the same arguments give another result, so that old scores are not reused.
    version: int = 1

    _finders: Mapping[str, Callable[[Record], Any]] = {}

    def __repr__(self) -> str:
        return f"<evaluator {self.name}({', '.join(self.parameters)})>"

    def evaluate(self, arguments: Record, *, tracer: Tracer | None = None) -> Scores:
        """Judge one input. Keys that name no parameter are ignored.

        Spans go to `tracer`, or else to the global tracer provider.
        """
        tracer = tracer_or_global(tracer)
        if isinstance(tracer, NoOpTracer):
            return self._conform(self._run(self._prepare(arguments), tracer))
        with traced(tracer, self.name, "EVALUATOR") as span:
            prepared = self._prepare(arguments)
            record_arguments(span, prepared)
            scores = self._conform(self._run(prepared, tracer))
            record_scores(span, scores)
            return scores

    async def async_evaluate(
        self, arguments: Record, *, tracer: Tracer | None = None, meter: Meter | None = None
    ) -> Scores:
        """Like `evaluate`, without blocking the event loop. `meter` sees each provider call."""
        tracer = tracer_or_global(tracer)
        if isinstance(tracer, NoOpTracer):
            return self._conform(await self._async_run(self._prepare(arguments), tracer, meter))
        with traced(tracer, self.name, "EVALUATOR") as span:
            prepared = self._prepare(arguments)
            record_arguments(span, prepared)
            scores = self._conform(await self._async_run(prepared, tracer, meter))
            record_scores(span, scores)
            return scores

    def bind(self, mapping: Mapping[str, Source] | None = None, /, **sources: Source) -> Self:
        """Return a copy that finds these parameters by a key, a path or a function of its input."""
        bound = copy(self)
        added = finders_of({**(mapping or {}), **sources}, self.parameters)
        bound._finders = {**self._finders, **added}
        return bound

    @abstractmethod
    def _evaluate(self, arguments: dict[str, Any]) -> list[Score]:
        """Score the arguments, which are complete and already coerced to their types."""

    async def _async_evaluate(self, arguments: dict[str, Any]) -> list[Score]:
        """Overridden by an evaluator that can wait without a thread."""
        return await asyncio.to_thread(self._evaluate, arguments)

    def _run(self, arguments: dict[str, Any], tracer: Tracer) -> list[Score]:
        """An evaluator that calls a provider overrides this and `_async_run`."""
        return self._evaluate(arguments)

    async def _async_run(
        self, arguments: dict[str, Any], tracer: Tracer, meter: Meter | None
    ) -> list[Score]:
        return await self._async_evaluate(arguments)

    def _prepare(self, arguments: Record) -> dict[str, Any]:
        prepared = {}
        for name, parameter in self.parameters.items():
            value = self._value_of(name, arguments)
            if value is None and parameter.required:
                raise MissingArgumentError(f"parameter {name!r} has no value", name)
            try:
                prepared[name] = parameter.default if value is None else parameter.coerce(value)
            except ValueError as error:
                raise EvaluationError(f"parameter {name!r} {error}") from None
        return prepared

    def _value_of(self, name: str, arguments: Record) -> Any:
        find = self._finders.get(name)
        value = find(arguments) if find else arguments.get(name)
        # A data frame's empty cell is NaN.
        return None if isinstance(value, float) and math.isnan(value) else value

    def _conform(self, scores: list[Score]) -> Scores:
        if not (self.criteria and isinstance(scores, Scores)):
            return Scores(map(self.output.conform, scores) if self.output else scores)
        results: dict[str, Score | EvaluationError] = dict(scores.failures)
        results |= {name: NotApplicableError(why) for name, why in scores.skipped.items()}
        for score in scores:
            try:
                results[score.name] = self.criteria[score.name].conform(score)
            except EvaluationError as error:
                results[score.name] = error
        return Scores.of_criteria(results)

    def _set_outputs(self, output: Output | None, criteria: Mapping[str, Criterion] | None) -> None:
        """Raises ValueError."""
        if criteria is not None:
            if output is not None:
                raise ValueError("give either output or criteria")
            check_criteria(criteria)
        self.output, self.criteria = output, dict(criteria or {})
        self.direction = output.direction if output else None
