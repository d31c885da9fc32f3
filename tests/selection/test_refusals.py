import pytest

from spanjudge.selection import FilterError, compile_filter


@pytest.mark.parametrize(
    ("target", "expression", "column", "advice"),
    [
        ("span", "name == 'é' and span_knd == 'LLM'", 17, "did you mean 'span_kind'"),
        ("span", "span_kind == LLM", 14, "put text in quotes"),
        ("span", "app.tier == 'gold'", 1, "attributes['app.tier']"),
        ("span", "llm.modle_name == 'x'", 1, "did you mean llm.model_name"),
        ("span", "input.valeu == 'x'", 1, "did you mean input.value"),
        ("span", "user == 'u1'", 1, "did you mean 'user_id'"),
        ("span", "metadata['on'] == true", 19, "did you mean True"),
        ("span", "num_spans > 1", 1, "trace.num_spans"),
        ("span", "root.nmae == 'x'", 1, "did you mean 'name'"),
        ("trace", "span_kind == 'LLM'", 1, "root.span_kind"),
        ("trace", "any(s.span_knd == 'x' for s in spans)", 5, "did you mean 'span_kind'"),
        ("trace", "any(s['nmae'] == 'x' for s in spans)", 5, "did you mean 'name'"),
        ("trace", "any(c.args == 'x' for c in tool_calls)", 5, "it has name, arguments, result"),
        ("trace", "any(s.name == 'x' for s in spans) and s.name == 'y'", 39, "unknown name 's'"),
        ("trace", "spans.name == 'x'", 1, "spans[0].name"),
        ("session", "session.num_traces > 1", 1, "leave out 'session.'"),
        ("span", "annotations['a'].scor > 1", 1, "did you mean 'score'"),
        ("span", "evals['a'].label == 1", 1, "is text"),
        ("span", "len(annotations) > 1", 5, "needs its name"),
        ("span", "session_annotations['a'].score > 1", 1, "only that target's"),
        # Types
        ("span", "latency_ms > '100'", 1, "without quotes"),
        ("span", "name == 1", 1, "name is text, but 1 is a number"),
        ("span", "llm.token_count.total == 'x'", 1, "is a number"),
        ("span", "span_kind in [1]", 1, "each item of [1] is a number"),
        ("span", "name in ['a', 1]", 15, "all of one type"),
        ("span", "name in ['a', None]", 15, "is None"),
        ("span", "1 in name", 1, "str(...)"),
        ("span", "'a' in latency_ms", 8, "searches a list or a text"),
        ("span", "'search' in tool_calls", 1, "any("),
        ("span", "latency_ms", 1, "latency_ms > 0"),
        ("span", "not tool_calls", 5, "len(tool_calls) > 0"),
        ("span", "span_kind == 'LLM' or 'TOOL'", 23, "not a condition"),
        ("span", "start_time > 'yesterday'", 14, "is not a time"),
        ("span", "start_time > 2025", 1, "write a time in quotes"),
        ("span", "latency_ms > None", 14, "is None"),
        ("span", "name is 'x'", 9, "compare with =="),
        ("span", "parent_span == root", 1, "one of its fields"),
        ("span", "name[0] == 'x'", 1, "slice"),
        ("span", "len(latency_ms) > 1", 5, "len() takes"),
        ("trace", "any(s.latency_ms for s in spans)", 5, "s.latency_ms > 0"),
        ("trace", "sum(s.name for s in spans) > 1", 5, "adds numbers"),
        ("trace", "any(c == 'x' for c in input)", 23, "go through a list"),
        ("trace", "'x' in str(spans)", 8, "one of its fields"),
        # Python that is not part of the language
        ("span", "'a' * 1000000000 == name", 1, "arithmetic takes numbers"),
        ("span", "10 ** 9 > 1", 1, "operator is not supported"),
        ("span", "(name == 'a') & (name == 'b')", 1, "use and, or and not"),
        ("span", "name.startswith('a')", 1, "compare a slice"),
        ("span", "name.lower() == 'a'", 1, "to search text, write 'word' in text"),
        ("span", "len(x=name) > 1", 1, "pass one value, with no keyword"),
        ("span", "name.first == 'a'", 1, "write ['key'] to read JSON text"),
        ("span", "0 < int(0 < 1 < 2) < 2", 5, "chained comparisons cannot be nested"),
        ("span", "lenn(name) > 1", 1, "did you mean 'len'"),
        ("span", "(name == 'a') (name == 'b')", 1, "'and' or an 'or' missing"),
        ("span", "print(name)", 1, "unknown function"),
        ("span", "len(name, name) > 1", 1, "wrong arguments"),
        ("span", "metadata.__class__ is None", 1, "unknown name"),
        ("span", "metadata[name] == 1", 10, "quoted key"),
        ("span", "f'{name}' == 'x'", 1, "not supported"),
        ("span", "(x := 1) == 1", 2, "not supported"),
        ("span", "name == b'x'", 9, "not supported"),
        ("trace", "any(a for a, b in spans)", 11, "for name in list"),
        # Not Python
        ("span", "name == 'a=b' and span_kind = 'LLM'", 29, "compare with =="),
        ("span", "name == 'a' AND name == 'b'", 13, "write 'and'"),
        ("span", "name == 'a' || name == 'b'", 13, "write 'or'"),
        ("span", "output IS NOT NULL", 8, "is not None"),
        ("span", "start_time > 2025-06-01", 14, "put a date in quotes"),
        ("span", "name == 'a", 9, "unterminated string"),
        ("span", "name ==", 8, "a filter is a Python condition"),
        ("span", "name == 'a')", 13, "unmatched ')'"),
    ],
)
def test_a_mistake_is_refused_with_its_position_and_advice(target, expression, column, advice):
    with pytest.raises(FilterError) as refusal:
        compile_filter(expression, target)
    assert advice in str(refusal.value)
    assert f"at column {column};" in str(refusal.value)


def test_a_position_in_several_lines_names_the_line():
    with pytest.raises(FilterError, match="line 2, column 7") as refusal:
        compile_filter("span_kind == 'LLM'\n  and latncy_ms > 1\n", "span")
    assert (refusal.value.line, refusal.value.column) == (2, 7)


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param(f"name == '{'a' * 10_000}'", id="long"),
        pytest.param("not " * 60 + "True", id="deep"),
        pytest.param("-" * 9000 + "1 > 0", id="too deep to parse"),
        pytest.param("1" + "+1" * 4000 + " > 0", id="long sum"),
        pytest.param("(" * 1000 + "True" + ")" * 1000, id="brackets"),
        pytest.param("9" * 5000 + " > 0", id="long number"),
        pytest.param("0x" + "f" * 5000 + " == name", id="long hexadecimal number"),
        pytest.param(f"metadata['{'a.' * 2000}'] == 1", id="long key"),
        pytest.param("any(True" + " for x in [1]" * 700 + ")", id="many loops"),
        pytest.param("0 < int(0 < 1 < 2) < 2", id="chain in a chain"),
        pytest.param("name == '\0'", id="NUL"),
        pytest.param("name == '\ud83d'", id="half an emoji"),
        pytest.param("# Only a comment", id="comment"),
    ],
)
def test_extreme_text_is_refused_like_any_other(expression):
    with pytest.raises(FilterError):
        compile_filter(expression, "span")
