import asyncio
import json
import re
import socket
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime

import yaml
from rich.console import Console

from spanjudge.cli.status import funnel_report
from spanjudge.cli.terminal import print_json
from spanjudge.features.status.attachments import AttachmentStatus
from spanjudge.store.engine.funnels import Funnel
from tests.commands import invoke
from tests.harness import until_equal
from tests.judging import judge, judged, prompt
from tests.processes import spanjudge, write_yaml
from tests.traffic import apology, request, span


def test_apply_shows_the_difference_and_export_gives_the_catalog_back(tmp_path):
    def apply(*attachments, flags=()):
        return invoke("apply", write_yaml(tmp_path, {"attachments": list(attachments)}), *flags)

    entries = [apology("trace", idle="90s"), apology("span", name="no")]
    assert "+ shop/sorry (version 1)" in apply(*entries).stdout

    dry = apply(apology("trace", idle="2m"), flags=["--prune", "--dry-run"]).stdout
    assert 'idle: "90s" -> "2m"' in dry
    assert "- shop/no" in dry

    exported = yaml.safe_load(invoke("export").stdout)["attachments"]
    assert sorted(exported, key=lambda each: each["name"]) == entries[::-1]


async def test_an_edit_reaches_a_running_process_and_status_shows_it(serve, tmp_path):
    server = serve(apology("span"))
    server.send(request(span(1, 1), span(2, 2, trace_id=b"short")))
    await until_equal(server.funnel, {"seen": 1, "succeeded": 1})

    edited = [apology("span", enabled=False), apology("span", name="later")]
    await asyncio.to_thread(invoke, "apply", write_yaml(tmp_path, {"attachments": edited}))
    server.send(request(span(3, 3)))

    await until_equal(lambda: server.funnel("later"), {"seen": 1, "succeeded": 1})
    assert server.funnel() == {"seen": 1, "succeeded": 1}
    shown = (await asyncio.to_thread(invoke, "status")).stdout
    assert re.search(r"shop/sorry \(disabled\) +1 +0 +0 +0 +1 +0 +0", shown)
    assert "Dead letters: 1" in shown
    as_json = await asyncio.to_thread(invoke, "status", "--json")
    assert json.loads(as_json.stdout)["projects"][0]["span_count"] == 2
    assert server.stop() == 0


def test_status_as_json_has_the_budget_of_a_judge(tmp_path):
    attachment = judged(budget={"tokens_per_day": 5000})
    catalog = {
        "prompts": [prompt(provider="openai")],
        "evaluators": [judge()],
        "attachments": [attachment],
    }
    invoke("apply", write_yaml(tmp_path, catalog))

    (shown,) = json.loads(invoke("status", "--json").stdout)["attachments"]

    assert shown["budget"]["tokens_per_day"] == 5000


def test_json_is_printed_whatever_a_result_holds(capsysbinary):
    @dataclass
    class Result:
        details: dict
        at: datetime

    print_json(Result({"half \ud800": 2**80}, datetime(2027, 1, 1, tzinfo=UTC)))

    printed = json.loads(capsysbinary.readouterr().out)
    assert printed == {"details": {"half \ufffd": 2**80}, "at": "2027-01-01T00:00:00Z"}


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    catalog = write_yaml(tmp_path, {"attachments": [apology("span", project="café")]})
    result = spanjudge("apply", catalog, env={"PYTHONIOENCODING": "ascii"})

    assert (result.returncode, result.stdout.splitlines()[0]) == (0, r"+ caf\xe9/sorry (version 1)")


def test_funnels_fit_80_columns_without_breaking_a_word():
    shown = AttachmentStatus(
        "support-bot", "tool_timed_out", 1, "regex", "span", True, Funnel(), 0, *[None] * 4
    )
    terminal = Console(width=80, record=True)
    terminal.print(funnel_report([shown]))

    assert {"support-bot", "tool_timed_out", "filtered"} <= set(terminal.export_text().split())


def test_only_a_command_that_stores_something_creates_the_database(tmp_path):
    folder, catalog = tmp_path / "new", write_yaml(tmp_path, {"attachments": [apology("trace")]})
    env = {"SPANJUDGE_DATABASE_URL": f"sqlite:///{folder / 'spanjudge.db'}"}

    for words, status in (
        (["status"], 0),
        (["apply", catalog, "--dry-run"], 0),
        (["experiment", "show", 1], 2),
    ):
        result = invoke(*words, env=env)
        assert (result.returncode, folder.exists()) == (status, False)
        assert f"{folder / 'spanjudge.db'} does not exist yet" in result.stderr
    invoke("apply", catalog, env=env)
    assert "sorry" in invoke("export", env=env).stdout


def test_a_dataset_is_created_once_in_the_audit_log(tmp_path):
    invoke("dataset", "add-example", "written", "--input=Hi")
    invoke("dataset", "bind", "written", "exact_match", "--map=actual=output")
    invoke("apply", write_yaml(tmp_path, {"datasets": [{"name": "declared", "evaluators": []}]}))

    entries = map(json.loads, invoke("audit", "--action=dataset", "--json").stdout.splitlines())
    assert [(each["action"], each["subject"]) for each in entries] == [
        ("dataset.create", "declared"),
        ("dataset.update", "written"),
        ("dataset.import", "written"),
        ("dataset.create", "written"),
    ]


def test_help_names_arguments_without_python_types():
    shown = invoke("eval", "--help").stdout + invoke("dataset", "add", "--help").stdout

    assert "[OPTIONS] CATALOG [FILE]... [-- COMMAND...]" in shown
    assert "[OPTIONS] DATASET [ID]..." in shown
    assert "<" not in shown.replace("<=", "")


def test_a_port_in_use_is_status_2(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = serve(arguments=[f"--port={taken.getsockname()[1]}"])
        assert server.exit_status() == 2
    assert "choose another with --port" in server.log


def test_an_unreachable_database_is_one_line_and_serve_waits_for_it(serve, postgres, postgres_url):
    env = {"SPANJUDGE_DATABASE_URL": postgres_url}
    postgres.stop()
    server = serve(env=env)
    server.wait_for_log("cannot use PostgreSQL at 127.0.0.1")
    status = spanjudge("status", env=env)
    postgres.start()

    assert server.send(request(span(1, 1))).status_code == 200
    assert server.log.count("WARNING") == 1
    assert (status.returncode, len(status.stderr.splitlines())) == (1, 1)
    assert postgres.password not in server.log + status.stderr


def test_a_refused_database_login_ends_the_process(serve, postgres):
    server = serve(
        env={"SPANJUDGE_DATABASE_URL": postgres.url.replace(postgres.password, "hunter2")}
    )

    assert server.exit_status() == 2
    (line,) = server.log.splitlines()
    assert "password authentication failed" in line
    assert "hunter2" not in line


def test_listing_the_commands_imports_no_slow_library():
    """`--help` needs nothing more, at any level, so this keeps it quick."""
    code = "import sys, spanjudge.cli.app; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "spanjudge.cli.commands.datasets" in imported
    assert not {"asyncio", "httpx", "pydantic", "rich", "sqlalchemy"} & set(imported)


def test_a_choice_may_be_written_in_any_case_and_a_wrong_one_is_refused():
    assert invoke("schema", "CATALOG").stdout == invoke("schema", "catalog").stdout
    assert "Made the read key" in invoke("keys", "create", "--role", "READ").stderr

    refused = invoke("keys", "create", "--role", "root")
    assert refused.returncode == 2
    assert "'ingest', 'read', 'review', 'admin'" in refused.stderr
