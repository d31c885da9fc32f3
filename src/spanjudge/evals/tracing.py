"""Records an evaluation as an OpenInference span."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, StatusCode, Tracer

from spanjudge.evals.errors import EvaluationError, NotApplicableError
from spanjudge.evals.json_values import TooDeepError, as_text
from spanjudge.evals.score import Score

MAX_RECORDED_CHARACTERS = 200_000


def tracer_or_global(tracer: Tracer | None) -> Tracer:
    return trace.get_tracer("spanjudge.evals") if tracer is None else tracer


@contextmanager
def traced(tracer: Tracer, name: str, kind: str) -> Iterator[Span]:
    """Run a block in a new span. No stack trace is recorded, because it could quote a secret."""
    with tracer.start_as_current_span(
        name,
        attributes={"openinference.span.kind": kind},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except NotApplicableError as error:
            span.set_attribute("metadata", as_text({"skipped": str(error)}))
            raise
        except BaseException as error:
            cause = str(error) if isinstance(error, EvaluationError) else type(error).__name__
            span.set_status(StatusCode.ERROR, cause)
            raise
        span.set_status(StatusCode.OK)


def record_arguments(span: Span, arguments: Mapping[str, Any]) -> None:
    if span.is_recording():
        _record(span, "input", arguments)


def record_scores(span: Span, scores: Sequence[Score]) -> None:
    if span.is_recording():
        results = [
            {"name": s.name, "label": s.label, "score": s.score, "explanation": s.explanation}
            for s in scores
        ]
        _record(span, "output", results[0] if len(results) == 1 else results)


def _record(span: Span, side: str, value: Any) -> None:
    try:
        text = as_text(value)
    except TooDeepError:
        return
    is_whole = len(text) <= MAX_RECORDED_CHARACTERS
    span.set_attribute(f"{side}.value", text[:MAX_RECORDED_CHARACTERS])
    span.set_attribute(f"{side}.mime_type", "application/json" if is_whole else "text/plain")
