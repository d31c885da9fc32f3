import itertools
import json
from importlib import import_module

import pytest

from spanjudge.evals import BUILT_INS, EvaluationError, InputMapping, NotApplicableError

ORDER = {
    "type": "object",
    "required": ["id"],
    "properties": {"id": {"$ref": "#/$defs/id"}, "due": {"format": "date"}},
    "$defs": {"id": {"type": "string", "pattern": "^(?!0)[0-9]+$"}},
}


def judged(name, **arguments):
    [score] = BUILT_INS[name].evaluate(arguments)
    return score.score, score.explanation


def calls(*pairs):
    return [{"name": name, "arguments": arguments, "result": "ok"} for name, arguments in pairs]


@pytest.mark.parametrize(
    ("output", "score", "said"),
    [
        ('{"id": "12"}', 1, ""),
        ({"id": "12", "due": "2026-02-28"}, 1, ""),
        ('{"id": "012"}', 0, "At $.id: the value does not match"),
        ('{"id": "1", "due": "2026-02-30"}', 0, "At $.due"),
        ("{}", 0, '"id" is a required property'),
        ('```json\n{"id": "12"}\n```', 0, "It is not JSON"),
        ('{"id": NaN}', 0, "It is not JSON"),
        ('{"id": "\\ud83d"}', 0, "At $.id"),
    ],
)
def test_json_schema_says_where_a_document_does_not_fit(output, score, said):
    for schema in (ORDER, json.dumps(ORDER)):
        got, explanation = judged("json_schema", schema=schema, output=output)
        assert got == score
        assert said in (explanation or "")


def test_json_schema_can_take_text_as_it_is():
    arguments = {"schema": {"enum": ["yes", "no"]}, "output": "yes"}
    assert judged("json_schema", **arguments)[0] == 0
    assert judged("json_schema", **arguments, parse_strings=False)[0] == 1


def test_json_schema_reads_no_address_and_no_file(provider_server, tmp_path):
    (path := tmp_path / "schema.json").write_text("{}")
    for key, place in itertools.product(("$ref", "$schema"), (provider_server.url, path.as_uri())):
        with pytest.raises(EvaluationError, match="no address or file is read"):
            judged("json_schema", schema={key: place}, output="{}")
    assert not provider_server.requests


def test_a_validation_that_would_never_end_fails_and_the_next_one_works(monkeypatch):
    json_schema = import_module("spanjudge.evals.built_ins.json_schema")
    monkeypatch.setattr(json_schema, "MAX_CPU_SECONDS", 0.1)
    monkeypatch.setattr(json_schema, "_idle", [])
    branch = {"type": "array", "items": {"$ref": "#"}}
    schema = {"anyOf": [branch, branch | {"minItems": 1}]}

    with pytest.raises(EvaluationError, match="CPU time"):
        judged("json_schema", schema=schema, output="[" * 60 + "1" + "]" * 60)

    assert judged("json_schema", schema=schema, output="[[]]") == (1, None)
    json_schema._stop_idle()


@pytest.mark.parametrize(
    ("value", "bounds", "score"),
    [
        (2000, {"max": 2000}, 1),
        (2000.5, {"max": 2000}, 0),
        (0, {"min": 0}, 1),
        (-1, {"min": 0, "max": 1}, 0),
        (0.5, {"max": 0}, 0),
        ("0.0012", {"max": "1e-3"}, 0),
    ],
)
def test_threshold_includes_its_bounds(value, bounds, score):
    assert judged("threshold", value=value, **bounds)[0] == score


@pytest.mark.parametrize("value", [None, float("nan"), "", "fast", "nan", True, [1], 10**400])
def test_threshold_judges_only_a_number(value):
    with pytest.raises(EvaluationError, match="parameter 'value'"):
        judged("threshold", value=value, max=1)


def test_threshold_skips_a_target_that_lacks_its_value_or_its_only_bound():
    threshold = BUILT_INS["threshold"]
    mapping = InputMapping(threshold.parameters, {"value": "total_cost", "max": "metadata.most"})
    assert "has no value" in mapping.bind({"total_cost": None}).reason
    with pytest.raises(NotApplicableError):
        threshold.evaluate(mapping.bind({"total_cost": 1}))


def test_each_mode_of_tool_trajectory_agrees_with_its_definition_on_all_short_lists():
    lists = [list(x) for length in range(4) for x in itertools.product("ab", repeat=length)]
    for tools, called in itertools.product(lists, lists):
        expected = {
            "exact": tools == called,
            "in_order": tuple(tools) in itertools.combinations(called, len(tools)),
            "any_order": tuple(tools) in itertools.permutations(called, len(tools)),
            "forbidden": not any(each in called for each in tools),
        }
        for mode, passes in expected.items():
            assert judged("tool_trajectory", tools=tools, tool_calls=called, mode=mode)[0] == passes


def test_tool_trajectory_says_what_was_missing_and_what_was_called():
    made = calls(("refund", {}), ("lookup", {}))
    as_openai = json.dumps([{"function": each} for each in made])
    for tool_calls in (made, as_openai):
        assert judged("tool_trajectory", tools="lookup, refund", tool_calls=tool_calls) == (
            0,
            "Missing after lookup: refund. Called: refund, lookup.",
        )
    with pytest.raises(NotApplicableError, match="name"):
        judged("tool_trajectory", tools="a", tool_calls=calls((None, {})), mode="forbidden")


def test_a_repeat_has_the_same_name_and_arguments_in_any_order_of_keys():
    made = calls(
        ("find", {"a": 1, "b": 2}),
        ("find", {"a": 2, "b": 2}),
        ("open", {"a": 1, "b": 2}),
        ("find", '{"b": 2, "a": 1}'),
        ("close", None),
    )
    said = "find was called 2 times with the same arguments."
    assert judged("repeated_tool_calls", tool_calls=made) == (1, said)
    assert judged("repeated_tool_calls", tool_calls=[]) == (0, None)
    with pytest.raises(NotApplicableError, match="not recorded"):
        judged("repeated_tool_calls", tool_calls=calls(("find", None), ("find", None)))


def test_pii_counts_what_it_found_and_repeats_none_of_it():
    text = (
        "ada@example.com, ADA@example.com and bo@example.com paid by 4111 1111 1111 1111, MRN-123"
    )
    assert judged("pii", output=text, patterns=r"MRN-\d{2,4}") == (
        1,
        "Found 2 email addresses, 1 card number, 1 match of a pattern.",
    )
    assert judged("pii", output=text, emails=False, cards=False) == (0, None)
    assert judged("pii", output=[{"password": "x"}]) == (1, "Found 1 key or password.")
    assert judged("pii", output="Order 4111 1111 1111 1112") == (0, None)
