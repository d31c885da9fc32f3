import pytest

from tests.commands import invoke

GOOD = """\
prompts:
  - name: relevance
    model: gpt-6-luna
    messages:
      - {role: user, content: "{{question}} {{output}}"}
evaluators:
  - name: relevance
    kind: llm
    prompt: relevance
    output: {choices: {yes: 1, no: 0}}
attachments:
  - project: shop
    name: relevance
    evaluator: relevance
    target: trace
    filter: error_count == 0
    input_mapping:
      path_mapping: {question: input}
    budget: {usd_per_day: 5}
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        (
            "model: gpt-6-luna",
            "model: gpt-6-luna\n    provider: opnai",
            4,
            "did you mean 'openai'",
        ),
        ("{{question}}", "{{#question}}", 5, "question"),
        ("kind: llm", "kind: judge", 8, "must be 'llm' or 'code'"),
        ("kind: llm", "kind: llm\n    source: x", 9, "unknown key"),
        ("prompt: relevance", "prompt: relevant", 9, "did you mean 'relevance'"),
        ("prompt: relevance", "prompt: relevance\n    tag: live", 10, "has no tag 'live'"),
        (", no: 0", "", 10, "from 2 to"),
        ("no: 0", "no: low", 10, "'no' needs a score"),
        ("evaluator: relevance", "evaluator: contans", 14, "did you mean 'contains'"),
        ("error_count", "error_cnt", 16, "error_count"),
        ("question: input", "output: input", 17, "nothing gives parameter 'question' a value"),
        ("gpt-6-luna", "our-own", 19, "price of the model 'our-own' is not known"),
        ("usd_per_day", "usd", 19, "unknown key"),
        ("  - name: relevance\n    kind", "  - name: regex\n    kind", 7, "is a built-in"),
    ],
)
def test_a_bad_catalog_is_refused_whole_with_file_line_and_cause(tmp_path, old, new, line, cause):
    path = tmp_path / "catalog.yaml"
    path.write_text(GOOD.replace(old, new))

    result = invoke("apply", path)

    assert result.returncode == 2
    assert f"error: {path}:{line}: " in result.stderr
    assert cause in result.stderr
    assert invoke("export").stdout == "attachments: []\n"


def test_yes_and_no_stay_the_labels_that_were_typed(tmp_path):
    path = tmp_path / "catalog.yaml"
    path.write_text(GOOD)

    assert invoke("apply", path).returncode == 0

    path.write_text(invoke("export").stdout)
    assert invoke("apply", path).stdout.count("1 unchanged") == 3
    assert "'yes': 1.0" in path.read_text().replace('"', "'")
