import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.evals import BUILT_INS, EvaluationError, Evaluator, Parameter, Score

seeded = settings(derandomize=True, database=None, deadline=None)


def score_of(name, **arguments):
    [score] = BUILT_INS[name].evaluate(arguments)
    return score.score


def test_built_ins_have_the_documented_parameters_and_defaults():
    signatures = {
        name: [p.name if p.required else (p.name, p.default) for p in each.parameters.values()]
        for name, each in BUILT_INS.items()
    }
    assert signatures == {
        "exact_match": ["expected", "actual", ("case_sensitive", True)],
        "contains": ["words", "text", ("case_sensitive", False), ("require_all", False)],
        "regex": ["pattern", "text", ("full_match", False)],
        "levenshtein_distance": ["expected", "actual", ("case_sensitive", True)],
        "json_distance": ["expected", "actual", ("parse_strings", True)],
        "json_schema": ["schema", "output", ("parse_strings", True)],
        "threshold": ["value", ("min", None), ("max", None)],
        "tool_trajectory": ["tools", "tool_calls", ("mode", "in_order")],
        "repeated_tool_calls": ["tool_calls"],
        "pii": ["output", ("emails", True), ("cards", True), ("keys", True), ("patterns", None)],
    }
    assert all(each.description and each.version >= 1 for each in BUILT_INS.values())


def test_a_yes_or_no_has_a_label_and_a_distance_has_none():
    same, differing = {"expected": "a", "actual": "a"}, {"expected": "a", "actual": "bc"}
    assert BUILT_INS["exact_match"].evaluate(same) == [
        Score("exact_match", "true", 1, kind="code", direction="maximize")
    ]
    assert BUILT_INS["exact_match"].evaluate(differing)[0].label == "false"
    assert BUILT_INS["levenshtein_distance"].evaluate(differing) == [
        Score("levenshtein_distance", None, 2, kind="code", direction="minimize")
    ]


@pytest.mark.parametrize(
    ("expected", "actual", "case_sensitive", "score"),
    [
        ("Paris", "paris", None, 0),
        ("Paris", "Paris ", None, 0),
        ("", "", None, 1),
        ("STRASSE", "Straße", False, 1),
        ("Paris", "paris", "false", 1),
        ("Paris", "paris", " True", 0),
        ("Paris", "paris", 0, 1),
        (42, "42", None, 1),
        ({"é": [True]}, '{"é": [true]}', None, 1),
    ],
)
def test_exact_match(expected, actual, case_sensitive, score):
    arguments = {"expected": expected, "actual": actual, "case_sensitive": case_sensitive}
    assert score_of("exact_match", **arguments) == score


@pytest.mark.parametrize(
    ("words", "text", "options", "score"),
    [
        ("sorry, cannot help", "I CANNOT HELP you", {}, 1),
        ("sorry, cannot help", "I cannot help you", {"require_all": True}, 0),
        ("sorry, cannot help", "Sorry, I cannot help", {"require_all": True}, 1),
        ("sorry", "Sorry", {"case_sensitive": True}, 0),
        ("strasse", "Die Straße", {}, 1),
        ("sorry, ,", "all is well", {}, 0),
        (["", " ", None, "sorry"], "all is well", {}, 0),
        (["yes, please"], "yes", {}, 0),
        ([404], "error 404", {}, 1),
        ("sorry", "", {}, 0),
    ],
)
def test_contains(words, text, options, score):
    assert score_of("contains", words=words, text=text, **options) == score


@pytest.mark.parametrize("words", [[], "", " , ", [" "]])
@pytest.mark.parametrize("require_all", [True, False])
def test_contains_gives_no_verdict_without_a_word(words, require_all):
    with pytest.raises(EvaluationError, match="'words' has no word"):
        score_of("contains", words=words, text="anything", require_all=require_all)


@pytest.mark.parametrize(
    ("pattern", "text", "full_match", "score"),
    [
        (r"\d{3}", "code 404.", False, 1),
        (r"\d{3}", "code 404.", True, 0),
        (r"(?i)(?P<word>größe).", "GRÖßE😀", True, 1),
        (r"^cut .$", "cut \ud83d", False, 1),
        (r"(a+)+$", "a" * 5000 + "!", False, 0),
        (r"x*", "", True, 1),
    ],
    ids=["part", "whole", "unicode", "half an emoji", "no backtracking", "empty"],
)
def test_regex(pattern, text, full_match, score):
    assert score_of("regex", pattern=pattern, text=text, full_match=full_match) == score


@pytest.mark.parametrize("pattern", ["(secret", "(?=secret)", r"(secret)\1"])
def test_a_bad_pattern_is_refused_without_being_logged_or_quoted(pattern, capfd):
    with pytest.raises(EvaluationError, match="not a valid pattern") as refusal:
        score_of("regex", pattern=pattern, text="")
    assert "secret" not in str(refusal.value)
    assert capfd.readouterr().err == ""


def edits_by_the_textbook(one, other):
    row = list(range(len(other) + 1))
    for i, mine in enumerate(one, 1):
        above, row = row, [i]
        for j, theirs in enumerate(other, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (mine != theirs)))
    return row[-1]


@seeded
@given(st.text("abÄ😀", max_size=8), st.text("abÄ😀", max_size=8))
def test_levenshtein_agrees_with_the_textbook(expected, actual):
    distance = score_of("levenshtein_distance", expected=expected, actual=actual)
    assert distance == edits_by_the_textbook(expected, actual)


def test_levenshtein_can_ignore_case():
    assert score_of("levenshtein_distance", expected="ÄB", actual="äc", case_sensitive=False) == 1


def test_levenshtein_limits_only_the_part_that_differs():
    edge = "x" * 1_000_000
    assert score_of("levenshtein_distance", expected=f"{edge}a{edge}", actual=edge * 2) == 1
    with pytest.raises(EvaluationError, match="1,000,000 and 1,000,000 characters"):
        score_of("levenshtein_distance", expected=edge, actual=edge.upper())


@pytest.mark.parametrize(
    ("expected", "actual", "score"),
    [
        ('{"a": 1, "b": 2}', {"b": 2, "a": 1}, 0),
        ({"a": 1, "b": {"c": 2, "d": 3}}, {"a": 0, "b": {"c": 0, "d": 3}}, 2),
        ({"a": 1}, {"b": {"c": 1, "d": 2}}, 2),
        ({"a": None}, {}, 1),
        ([1, 2, 3], [1], 2),
        ([1, 2], [2, 1], 2),
        ([True, False], [1, 0], 2),
        ("[1]", "[1.0]", 0),
        (str(2**70), str(2**70 + 1), 1),
        ({"a": "1"}, {"a": 1}, 1),
        ([], {}, 1),
        ("null", "null", 0),
    ],
)
def test_json_distance(expected, actual, score):
    assert score_of("json_distance", expected=expected, actual=actual) == score
    assert score_of("json_distance", expected=actual, actual=expected) == score


@pytest.mark.parametrize("actual", ["secret prose", "", '{"secret": ', "NaN"])
def test_json_distance_refuses_text_that_is_not_json_unless_told_not_to_parse(actual):
    with pytest.raises(EvaluationError, match="'actual' is text that is not JSON") as refusal:
        score_of("json_distance", expected={}, actual=actual)
    assert "secret" not in str(refusal.value)
    assert score_of("json_distance", expected={}, actual=actual, parse_strings=False) == 1


def test_json_distance_follows_deep_nesting_up_to_its_limit():
    def nested(depth, leaf):
        return '{"a":' * depth + json.dumps(leaf) + "}" * depth

    assert score_of("json_distance", expected=nested(200, 1), actual=nested(200, 2)) == 1
    for depth in (201, 100_000):
        with pytest.raises(EvaluationError, match="nested more than 200"):
            score_of("json_distance", expected={}, actual=nested(depth, 1))


def test_a_missing_or_unfit_argument_is_named():
    with pytest.raises(EvaluationError, match="'actual' has no value"):
        score_of("exact_match", expected="a", actual=None)
    with pytest.raises(EvaluationError, match="'case_sensitive' must be true or false"):
        score_of("exact_match", expected="a", actual="a", case_sensitive="maybe")


async def test_async_evaluate_leaves_the_event_loops_thread():
    class WhichThread(Evaluator):
        name = "thread"

        def __init__(self):
            self.parameters = {"label": Parameter("label", str)}

        def _evaluate(self, arguments):
            return [Score(self.name, arguments["label"], metadata={"id": threading.get_ident()})]

    [score] = await WhichThread().async_evaluate({"label": 7, "ignored": True})
    assert score.label == "7"
    assert score.metadata["id"] != threading.get_ident()


@pytest.mark.parametrize(
    "fields",
    [
        {"score": float("nan")},
        {"score": float("-inf")},
        {"score": 10**400},
        {"score": "1"},
        {"kind": "LLM"},
        {"direction": "up"},
    ],
)
def test_a_score_refuses_what_it_could_not_mean(fields):
    with pytest.raises(ValueError, match="must be"):
        Score("quality", **fields)
