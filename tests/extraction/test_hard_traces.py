"""Small traces that are easy to misread, each against its values in `traces/expected.json`."""

import json
from pathlib import Path

import pytest

from tests.commands import invoke

TRACES = Path(__file__).parents[1] / "traces"
CASES = json.loads((TRACES / "expected.json").read_text(encoding="utf-8"))


def value_at(payload, path):
    for step in path.split("."):
        payload = payload[int(step) if isinstance(payload, list) else step]
    return pytest.approx(payload) if isinstance(payload, float) else payload


@pytest.mark.parametrize("name", CASES)
def test_a_hard_trace_is_read_rightly_with_no_configuration(name):
    case = CASES[name]

    result = invoke("extract", "--target", case["target"], TRACES / name)

    assert result.returncode == 0, result.stderr
    payloads = map(json.loads, result.stdout.splitlines())
    [payload] = [each for each in payloads if each.get("name") == case.get("span_name")]
    assert {path: value_at(payload, path) for path in case["expect"]} == case["expect"]
