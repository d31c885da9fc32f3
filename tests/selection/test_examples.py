import doctest
import re
from pathlib import Path

from spanjudge import selection
from spanjudge.selection import compile_filter
from spanjudge.selection.fields import NAMESPACES

PAGE = (Path(__file__).parents[2] / "docs/reference/filters.md").read_text(encoding="utf-8")


def test_the_example_that_opens_the_package_runs():
    failed, attempted = doctest.testmod(selection)
    assert attempted
    assert not failed


def test_the_filters_in_the_docs_compile():
    examples = re.findall(r"^\| (span|trace|session) \| `([^`]+)` \|$", PAGE, re.MULTILINE)
    assert {compile_filter(text, target).target for target, text in examples} == {
        "span",
        "trace",
        "session",
    }


def test_the_docs_name_every_namespace():
    assert [name for name in NAMESPACES if f"`{name}`" not in PAGE] == []
