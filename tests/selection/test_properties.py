import json
import random
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.extraction import TracePayload, plain_copy
from spanjudge.selection import FilterError, compile_filter
from tests.selection.naive import interpret
from tests.selection.traffic import span

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

SCALARS = [None, True, False, 0, 1, 1.0, 2.5, 1e308, "", "1", "a", "A", "Straße", "llm"]
values = st.sampled_from(SCALARS) | st.lists(st.sampled_from(SCALARS), max_size=3)
metadata = st.fixed_dictionaries({"x": values, "y": values})
spans = st.tuples(st.sampled_from(["LLM", "TOOL"]), st.sampled_from("aAb"), metadata)
traces = st.lists(spans, min_size=1, max_size=3).map(
    lambda rows: TracePayload(
        [
            span(n, kind, {"metadata": json.dumps(data)}, name=name, parent=n - 1, ms=n)
            for n, (kind, name, data) in enumerate(rows, 1)
        ]
    )
)

# The first two forms of each symbol end the recursion. `s` is the innermost loop's span.
GRAMMAR = {
    "condition": [
        *["<any> <compare> <any>", "<any>", "<any> <compare> <number>", "<any> <compare> <text>"],
        *["<text> <compare> <text>", "<number> <compare> <number> <compare> <number>"],
        *["<text> <in> <text>", "<any> <in> <any>", "<any> <in> [<number>, <any>]"],
        *["<any> <in> ['a', '1']", "<span>.span_kind <in> ['llm']"],
        *["<text> <in> <any>", "<any> is None", "<number> is not None", "<any> == True"],
        *["<span>.span_kind <compare> <text>", "<span>.span_kind <in> ['tool', <any>]"],
        *["not (<condition>)", "(<condition>) and (<condition>)", "(<condition>) or (<condition>)"],
        *["<quantifier>((<condition>) for s in spans if (<condition>))"] * 2,
        "<quantifier>(v <compare> <any> for v in <any>)",
    ],
    "number": [
        *["1", "<span>.latency_ms", "0", "2.5", "total_cost", "len(<any>)", "float(<any>)"],
        *["(<number> <operator> <number>)", "(<any> <operator> <number>)", "<reducer>(<any>)"],
        *["<reducer>(<number> for s in spans)", "len([s for s in spans if (<condition>)])"],
    ],
    "text": ["'a'", "<span>.name", "''", "'STRASSE'", "'llm'", "session_id"],
    "any": ["<span>.metadata['x']", "<span>.metadata.y", "metadata['x']", "metadata['nope']"],
    "span": ["s", "root"],
    "compare": ["==", "!=", "<", "<=", ">", ">="],
    "in": ["in", "not in"],
    "operator": ["+", "-", "*", "/", "%"],
    "quantifier": ["any", "all"],
    "reducer": ["sum", "min", "max"],
}


def expand(symbol, rng, depth=4):
    form = rng.choice(GRAMMAR[symbol] if depth > 0 else GRAMMAR[symbol][:2])
    for inner in GRAMMAR:
        while f"<{inner}>" in form:
            form = form.replace(f"<{inner}>", expand(inner, rng, depth - 1), 1)
    return form


@seeded
@given(traces, st.integers(0, 2**32).map(random.Random))
def test_compiled_filters_agree_with_a_naive_interpreter(trace, rng):
    fields = plain_copy(trace)
    for _ in range(10):
        condition = expand("condition", rng)
        expected = interpret(condition, {**fields, "s": fields["spans"][-1]})
        for test, outcome in ((condition, True), (f"not ({condition})", False)):
            compiled = compile_filter(f"any(({test}) for s in spans[-1:])", "trace")
            assert compiled.matches(trace) == (expected is outcome), test


ATOMS = [
    *["spans", "root", "name", "start_time", "metadata", "attributes", "llm.x", "input"],
    *["1", "'a'", "None", "True", "[]", "x"],
]
FORMS = [
    *["{} == {}", "{} < {}", "{} in {}", "{} is {}", "{} and {}", "not {}", "{} / {}", "-{}"],
    *["{}.x", "{}.y", "{}[0]", "{}[1:]", "{}['x']", "{}[{}]", "{}.name", "[{}, {}]", "max({}, {})"],
    *["[{} for x in {}]", "len({})", "str({})", "int({})", "any({})", "min({})", "sum({})"],
]


def nonsense(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(ATOMS)
    return "(" + rng.choice(FORMS).format(nonsense(rng, depth - 1), nonsense(rng, depth - 1)) + ")"


@seeded
@given(traces, st.integers(0, 2**32).map(random.Random))
def test_any_expression_is_refused_on_saving_or_runs_without_raising(trace, rng):
    for _ in range(20):
        expression = f"{nonsense(rng, 3)} is None"
        for target, payload in (("trace", trace), ("span", trace["root"])):
            with suppress(FilterError):
                assert compile_filter(expression, target).matches(payload, trace) in (True, False)
