"""docs/tutorial.md, line by line in a shell: each command prints what the page shows below it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import until_equal
from tests.manual.test_pages import ROOT, blocks

PAGE = ROOT / "docs/tutorial.md"


def single_spaced(text):
    return " ".join(text.split())


@pytest.mark.slow
async def test_a_bad_release_is_judged_explained_and_stopped_and_its_fix_passes(serve, tmp_path):
    text = PAGE.read_text(encoding="utf-8")
    install, start, *commands = (block for _, block in blocks("sh", [PAGE]))
    outputs = (block for _, block in blocks("text", [PAGE]))
    ask, customers, compare, why, gate, gate_again = zip(commands, outputs, strict=True)

    folder = shutil.copytree(ROOT / re.search(r"cp -r (\S+)", install)[1], tmp_path / "shop-agent")
    exports, server_command = start.splitlines()
    assert server_command == "spanjudge serve --config catalog.yaml &"
    data = {"SPANJUDGE_DATA_DIR": str(folder / "data")}
    server = serve(arguments=["--config", folder / "catalog.yaml"], env=data)
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "60"}
    env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "NO_PROXY": "127.0.0.1"}

    def run(command, shown, status=0):
        options = {"cwd": folder, "env": os.environ | env, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-ec", f"{exports}\n{command}"], **options)
        printed = done.stdout + done.stderr
        assert done.returncode == status, printed
        for line in shown.splitlines():
            assert single_spaced(line) in single_spaced(printed)

    run(*ask)
    run(*customers)
    await until_equal(lambda: server.funnel("gives_up", "shop-agent").get("succeeded"), 962)

    traces, dashboard = (server.get(path).text for path in re.findall(r":4318(/.+?)>", text))
    assert "Are you open on Sundays?" in traces
    assert "Why?" in dashboard
    run(*compare)
    run(*why)
    run(*gate, status=3)

    old, new = re.search(r"change `(.+?)` to `(.+?)`", text).groups()
    agent = folder / "agent.py"
    agent.write_text(agent.read_text().replace(old, new))
    run(*gate_again)
