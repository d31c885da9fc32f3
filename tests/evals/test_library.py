import asyncio
import math
from decimal import Decimal

import pytest
from opentelemetry import trace

from spanjudge.evals import (
    BUILT_INS,
    EvaluationError,
    MappingError,
    NotApplicableError,
    Output,
    Score,
    choices_of,
    evaluator,
    score_of,
)


@evaluator
def echo(result=None):
    """Gives back what it is given."""
    return result


@pytest.mark.parametrize(
    ("result", "label", "score", "explanation"),
    [
        (True, "true", 1, None),
        (0, None, 0, None),
        (Decimal("0.5"), None, 0.5, None),
        ("polite", "polite", None, None),
        ((0.5, "half", "Why."), "half", 0.5, "Why."),
        ([0.5, "half"], "half", 0.5, None),
        ((0.5, None, "Why."), None, 0.5, "Why."),
        (("polite", "Why."), "polite", None, "Why."),
        ((False, "Why."), "false", 0, "Why."),
        ({"score": True, "explanation": {"a": 1}}, "true", 1, '{"a": 1}'),
        ({"label": False}, "false", 0, None),
        (Score("n", "x", 2), "x", 2, None),
    ],
)
def test_each_shape_of_result_becomes_a_score(result, label, score, explanation):
    assert score_of("n", result) == Score("n", label, score, explanation)


@pytest.mark.parametrize(
    "result",
    [
        *(math.nan, math.inf, 10**400, "", "x" * 201, b"x", {1}, (), (1, 2), (1, "a", "b", "c")),
        *({}, {"explanation": "x"}, {"scroe": 1}, {"score": "1"}, {"score": 1, "metadata": 2}),
    ],
)
def test_what_is_no_result_is_a_failure(result):
    with pytest.raises(EvaluationError) as caught:
        score_of("n", result)
    assert caught.value.reason == "the result was not a score"


def test_none_means_that_the_evaluator_does_not_apply():
    with pytest.raises(NotApplicableError):
        echo.evaluate({})


@pytest.mark.parametrize("number", [1e99, math.nan, -3])
def test_a_score_outside_its_range_is_a_failure(number):
    bounded = evaluator(name="n", output=Output(min=0, max=1))(lambda: number)
    with pytest.raises(EvaluationError):
        bounded.evaluate({})


def test_a_label_gets_its_number_and_direction_from_the_output():
    output = Output(choices_of({"yes": 1, "no": 0}), direction="minimize")
    [score] = evaluator(name="n", output=output)(lambda: "yes").evaluate({})
    assert score == Score("n", "yes", 1, direction="minimize")


def test_a_decorated_function_keeps_its_name_its_description_and_its_use():
    assert (echo.name, echo.description, echo(3)) == ("echo", "Gives back what it is given.", 3)


async def test_an_async_function_can_be_evaluated_either_way():
    @evaluator(direction="minimize")
    async def size(output: str, **_rest):
        await asyncio.sleep(0)
        return [Score("characters", score=len(output)), Score("words", score=len(output.split()))]

    scores = await size.async_evaluate({"output": "a b"})
    assert scores == size.evaluate({"output": "a b"})
    assert [(s.name, s.score, s.direction) for s in scores] == [
        ("characters", 3, "minimize"),
        ("words", 2, "minimize"),
    ]


@pytest.mark.parametrize("source", ["the answer?", "replies[-1].text", lambda r: r["the answer?"]])
def test_a_parameter_is_bound_by_key_path_or_function(source):
    record = {"the answer?": "Paris", "replies": [{"text": "Paris"}], "expected": "Paris"}
    bound = BUILT_INS["exact_match"].bind({"actual": source})
    assert bound.evaluate(record)[0].label == "true"
    with pytest.raises(EvaluationError, match="'actual' has no value"):
        BUILT_INS["exact_match"].evaluate(record)


def test_a_binding_that_finds_nothing_does_not_fall_back_on_the_name():
    bound = BUILT_INS["exact_match"].bind(actual="reply.text")
    with pytest.raises(EvaluationError, match=r"no value at 'reply\.text'"):
        bound.evaluate({"expected": "a", "actual": "a"})


def test_binding_a_parameter_that_does_not_exist_suggests_one():
    with pytest.raises(MappingError, match="did you mean 'actual'"):
        BUILT_INS["exact_match"].bind(actul="x")


def test_an_empty_cell_of_a_data_frame_is_missing_and_not_the_text_nan():
    with pytest.raises(EvaluationError, match="'actual' has no value"):
        BUILT_INS["exact_match"].evaluate({"expected": "NaN", "actual": math.nan})


def test_spans_go_to_the_global_tracer_provider_unless_a_tracer_is_given(tracing, monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracing.provider)
    echo.evaluate({"result": 1})
    echo.evaluate({"result": 2}, tracer=trace.NoOpTracer())
    assert [(span.name, span.attributes["input.value"]) for span in tracing.spans] == [
        ("echo", '{"result": 1}')
    ]
