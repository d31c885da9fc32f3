import pytest

from spanjudge.catalog import InvalidCatalogError
from tests.traffic import PROJECT, span

ATTACHED = {"project": PROJECT, "name": "mine", "evaluator": "mine", "target": "span"}


def code(source, **more):
    return {"name": "mine", "kind": "code", "source": source} | more


async def test_each_score_names_the_version_of_the_code_that_gave_it(app):
    await app.apply(
        evaluators=[code("def evaluate(output): return len(output)")], attachments=[ATTACHED]
    )
    await app.send(*(span(n, n) for n in (1, 2, 3)))
    await app.settle()

    typescript = "export function evaluate({output}: {output: string}) { return -output.length }"
    await app.apply(evaluators=[code(typescript, language="typescript")])
    await app.send(span(4, 4), span(5, 5))
    await app.settle()

    scores = sorted((x.metadata["evaluator_version"], x.score) for x in await app.annotations())
    assert scores == [(1, 4)] * 3 + [(2, -4)] * 2


async def test_a_result_outside_the_output_is_a_failure_and_no_score(sqlite_app):
    evaluator = code("def evaluate(output): return float(output)", output={"min": 0, "max": 1})
    await sqlite_app.apply(evaluators=[evaluator], attachments=[ATTACHED])

    outputs = ["0.5", "1e99", "nan", "-3", "words"]
    await sqlite_app.send(*(span(n, n, output=text) for n, text in enumerate(outputs, 1)))
    await sqlite_app.settle()

    assert await sqlite_app.scores("mine") == {1: 0.5}
    assert (await sqlite_app.funnel("mine"))["failed"] == 4
    assert "line 1: def evaluate" in (await sqlite_app.runs("mine"))[-1]["error"]


@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("python", "def evaluate(output):\n    return (1 +"),
        ("python", "# Heavy.\nimport numpy\ndef evaluate(output): return 1"),
        ("typescript", "export function evaluate({output}) {\n  return 1 +* 2 }"),
    ],
)
async def test_a_source_that_cannot_run_is_refused_with_its_line(sqlite_app, language, source):
    with pytest.raises(InvalidCatalogError, match=r"evaluators\[0\]\.source: .*line 2"):
        await sqlite_app.apply(evaluators=[code(source, language=language)])
