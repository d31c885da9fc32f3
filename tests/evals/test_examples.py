import doctest
from pathlib import Path

import pytest

from spanjudge import evals
from spanjudge.evals import masking
from spanjudge.evals.judges import prompt

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("module", [evals, masking, prompt])
def test_the_example_that_opens_a_module_runs(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def test_the_docs_list_every_template_and_built_in():
    page = (DOCS / "reference/evaluators.md").read_text(encoding="utf-8")
    for name, template in evals.TEMPLATES.items():
        labels = ", ".join(choice.label for choice in template.output.choices)
        assert f"| `{name}` | {template.description} | {labels} |" in page
    assert [name for name in evals.BUILT_INS if f"| `{name}` |" not in page] == []
