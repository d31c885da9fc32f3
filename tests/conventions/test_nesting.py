import pytest

from spanjudge.conventions.attributes import nest


@pytest.mark.parametrize(
    ("flat", "nested"),
    [
        ({"a.b": 1, "a.c": 2}, {"a": {"b": 1, "c": 2}}),
        ({"a.1.b": "y", "a.0.b": "x"}, {"a": [{"b": "x"}, {"b": "y"}]}),
        ({"a.1": "y"}, {"a": [None, "y"]}),
        ({"a.999999999.b": 1}, {"a": {"999999999": {"b": 1}}}),
        ({"a.0": 1, "a.00": 2, "a.x": 3}, {"a": {"0": 1, "00": 2, "x": 3}}),
        ({"a": 1, "a.b.c": 2}, {"a": 1, "a.b": {"c": 2}}),
        ({"a.b.c": 2, "a": {"b": 1}}, {"a": {"b": 1}, "a.b": {"c": 2}}),
        ({"0": "x", "": "y"}, {"0": "x", "": "y"}),
    ],
)
def test_keys_become_a_tree_and_no_value_is_lost(flat, nested):
    assert nest(flat) == nested


def test_thousands_of_dots_nest_only_so_deep():
    value, depth = nest({"a." * 50_000 + "z": 1}), 0
    while isinstance(value, dict):
        [value], depth = value.values(), depth + 1
    assert (value, depth) == (1, 33)
