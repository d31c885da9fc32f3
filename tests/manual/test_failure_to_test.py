"""The recipe in docs/how-to/failure-to-test.md, line by line in a shell."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import until_equal
from tests.manual.test_pages import ROOT, blocks

PAGE = ROOT / "docs/how-to/failure-to-test.md"


@pytest.mark.slow
async def test_a_failing_trace_becomes_a_dataset_a_fix_a_passing_gate_and_a_comparison(
    serve, tmp_path
):
    folder = shutil.copytree(ROOT / "examples/shop-agent", tmp_path / "shop-agent")
    start, fail, keep, reproduce, fixed, guard = (block for _, block in blocks("sh", [PAGE]))
    assert start == "spanjudge serve --config catalog.yaml\n"
    server = serve(arguments=["--config", folder / "catalog.yaml"])
    env = {"SPANJUDGE_URL": server.url, "OTEL_EXPORTER_OTLP_ENDPOINT": server.url}
    env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "NO_PROXY": "127.0.0.1"}
    env |= {"OTEL_EXPORTER_OTLP_TIMEOUT": "60"}

    def run(script, status=0):
        options = {"cwd": folder, "env": os.environ | env, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-ec", script], **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def production_labels():
        return sorted(each["label"] for each in server.annotations("shop-agent"))

    assert run(fail).endswith("Sorry, I cannot help with that.\n")
    await until_equal(production_labels, ["false", "false", "true"])
    run(keep)
    assert "FAIL  correct>=1: 0.667 on average over 3 scores" in run(reproduce, status=3)
    run(guard, status=3)

    old, new = re.search(r"change `(.+?)` to `(.+?)`", PAGE.read_text()).groups()
    agent = folder / "agent.py"
    agent.write_text(agent.read_text().replace(old, new))
    assert "The gate passed." in run(fixed)
    run(guard)

    page = server.get(re.search(r":4318(/experiments/.+?)>", PAGE.read_text())[1]).text
    assert all(each in page for each in ("0 regressed", "1 improved", "2 unchanged"))
    links = set(re.findall(r'href="(/projects/shop-agent-experiments/traces/\w+)"', page))
    assert [server.get(each).status_code for each in links] == [200] * 6
    assert len(production_labels()) == 3
