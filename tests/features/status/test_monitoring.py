"""The example alert rules and dashboard, against promtool and the metrics that really exist."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from devtools import tools
from tests.clients import client_for
from tests.judging import add_judge, judged
from tests.services import skip_if_missing
from tests.traffic import span

ROOT = Path(__file__).parents[3]
ALERTS = ROOT / "examples/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads(ALERTS.with_name("grafana.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def promtool(*arguments):
    with skip_if_missing():
        command = [tools.find_promtool(), *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
async def scraped(sqlite_app, provider_server):
    """The samples of /metrics, once a judge has worked."""
    await add_judge(
        sqlite_app, provider_server, judged(project="watched", budget={"usd_per_day": 2})
    )
    await sqlite_app.send(
        span(1, 1), span(2, 2, output="Go away"), span(3, 3, output=None), project="watched"
    )
    await sqlite_app.wait(1)
    async with client_for(sqlite_app) as client:
        text = (await client.get("/metrics")).text
    return [x for family in text_string_to_metric_families(text) for x in family.samples]


def test_the_rules_are_valid_and_fire_when_they_should():
    cases = Path(__file__).with_name("alerts_test.yaml")
    promtool("test", "rules", cases)
    runbook = (ROOT / "docs/how-to/runbook.md").read_text()
    for rule in RULES:
        assert f"alertname: {rule['alert']}\n" in cases.read_text()
        assert f"## {rule['alert']}\n" in runbook


def test_the_dashboard_has_valid_queries(tmp_path):
    rules = [
        {"record": f"q{n}", "expr": x.replace("$__rate_interval", "1m")}
        for n, x in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]})
    )
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_outcomes_scores_and_spend_are_measured_and_every_query_names_what_exists(scraped):
    def value(name, **labels):
        wanted = {"project": "watched", "attachment": "tone"} | labels
        return next(
            x.value for x in scraped if x.name == name and wanted.items() <= x.labels.items()
        )

    outcomes = [
        value("spanjudge_attempts_total", outcome=x) for x in ("scored", "skipped", "failed")
    ]
    assert outcomes == [2, 1, 0]
    assert (value("spanjudge_score_sum"), value("spanjudge_score_count")) == (1, 2)
    assert value("spanjudge_spent_today", unit="usd") == pytest.approx(0.0006)
    assert (value("spanjudge_budget_per_day", unit="usd"), value("spanjudge_paused")) == (2, 0)

    labels_of = {sample.name: set(sample.labels) for sample in scraped}
    for query in (*QUERIES, *(rule["expr"] for rule in RULES if "up{" not in rule["expr"])):
        names = re.findall(r"spanjudge_\w+", query)
        used = re.findall(r"(\w+)[=!][~=]?\"", query)
        used += re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert names
        assert all(set(used) <= labels_of[name] for name in names), query
    listed = (ROOT / "docs/reference/metrics.md").read_text()
    assert [x for x in labels_of if x.startswith("spanjudge_") and f"`{x}`" not in listed] == []
