"""The catalogs in examples/, on a recorded chat: a turn with a tool, then one with documents."""

import json
from pathlib import Path

import pytest
import yaml

from tests.commands import invoke
from tests.processes import write_yaml
from tests.schemas import schema_errors

ROOT = Path(__file__).parents[2]
RECORDING = sorted((ROOT / "tests/corpus/openinference-openai").glob("*.pb"))

# The provider gives each judge's first label, so what it was shown is checked as well.
EXPECTED = {
    "rag": (
        [
            ("faithfulness", 1),
            ("faithfulness", 1),
            ("found_documents", 1),
            ("retrieval_relevance", 1),
        ],
        "Unused items may be returned within 30 days",
    ),
    "agent": (
        [
            ("repeated_calls", 0),
            ("tool_failed", 0),
            ("tool_response_handling", 1),
            ("tool_selection", 1),
        ],
        "lookup_order",
    ),
    "support-chat": (
        [("apologises", 0), ("apologises", 0), ("asks_for_a_person", 0), ("task_completion", 1)],
        "Where is my order A-1042?",
    ),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_scores_a_recording(name, tmp_path, provider_server):
    catalog, (scores, shown) = ROOT / f"examples/{name}.yaml", EXPECTED[name]
    topology = write_yaml(tmp_path, {"project_aliases": {"fernwick-support": "support-bot"}})
    provider = {"OPENAI_BASE_URL": provider_server.url, "OPENAI_API_KEY": "sk-test"}

    result = invoke("eval", catalog, *RECORDING, "--topology", topology, env=provider)

    assert result.returncode == 0, result.stderr
    annotations = map(json.loads, result.stdout.splitlines())
    assert sorted((each["name"], each["score"]) for each in annotations) == scores
    texts = [request.text for request in provider_server.requests]
    # In the RAG example, faithfulness also judges the turn that called a tool.
    without = [text for text in texts if shown not in text]
    assert len(texts) > len(without) == (name == "rag")
    assert all("lookup_order" in text for text in without)
    assert schema_errors("catalog", yaml.safe_load(catalog.read_text())) == []
