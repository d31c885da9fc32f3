import re
from pathlib import Path

import yaml

from spanjudge.evals.code import CodeEvaluator

PAGE = Path(__file__).parents[3] / "docs/how-to/code-evaluators.md"


def test_the_sources_in_the_opening_catalog_run(shared_sandboxes):
    catalog = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE.read_text("utf-8"), re.S)[1])
    length, cites = (
        CodeEvaluator(each["name"], each["source"], each["language"], sandboxes=shared_sandboxes)
        for each in catalog["evaluators"]
    )
    assert length.evaluate({"output": "four"})[0].score == 4
    assert cites.evaluate({"output": "See https://example.com/a"})[0].label == "cited"
