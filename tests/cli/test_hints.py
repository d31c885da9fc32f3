"""What commands say about a new user's slips."""

import asyncio
import time

import pytest

from spanjudge.cli.init import note_unread_topology
from tests.commands import invoke
from tests.processes import write_yaml
from tests.traffic import apology


def test_a_database_that_is_not_the_servers_is_pointed_out(tmp_path):
    catalog = write_yaml(tmp_path, {"attachments": [apology("trace")]})
    assert "is new. To use a running server's database" in invoke("apply", catalog).stderr
    assert "is new" not in invoke("apply", catalog).stderr

    for command in (["why", "sorry"], ["backfill", "sorry", "--since=1d"]):
        result = invoke(*command)
        assert (result.returncode, "has no spans of 'shop'" in result.stderr) == (0, True)
    assert "It has no backfills" in invoke("backfill", "sorry").stdout


def test_a_project_is_suggested_and_is_needed_only_if_several_could_be_meant(tmp_path):
    def apply(name, project):
        attachment = apology("trace", name) | {"project": project}
        invoke("apply", write_yaml(tmp_path, {"attachments": [attachment]}))

    assert "there are no projects yet" in invoke("why", "sorry").stderr
    apply("sorry", "ragbot")
    mistyped = invoke("why", "sorry", "--project=ragbto").stderr
    assert "did you mean 'ragbot'?\nnote: this command looked in SQLite at" in mistyped
    assert "'ragbot' has no traffic" in invoke("compare", "1", "2").stderr
    apply("other", "shop")
    assert invoke("why", "sorry").returncode == 0
    assert "give --project, with one of: ragbot, shop" in invoke("compare", "1", "2").stderr


def test_eval_says_that_a_command_goes_after_two_dashes(tmp_path):
    catalog = write_yaml(tmp_path, {"attachments": [apology("trace")]})
    for command in (["sh", "tests"], ["sh", "-e", "tests"]):
        result = invoke("eval", catalog, "--require=sorry<=0", *command)
        assert (result.returncode, "A command goes after --" in result.stderr) == (2, True)


def test_an_unread_topology_is_noted_once_its_settings_are_edited(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    note_unread_topology()
    invoke("init", "--project=ragbot")
    note_unread_topology()
    assert capsys.readouterr().err == ""
    for text in ("grpc: {port: 4317}", "not: [yaml"):
        (tmp_path / "topology.yaml").write_text(text)
        note_unread_topology()
        assert "not read unless you give --topology" in capsys.readouterr().err


@pytest.mark.parametrize(("ago", "said"), [(0, "is quiet"), (3600, "was last checked at 20")])
async def test_status_says_when_alerts_were_checked_if_that_was_long_ago(sqlite_app, ago, said):
    app = sqlite_app
    app.now = time.time() - ago
    alert = {"project": "shop", "name": "watch", "watch": "sorry", "when": "drops"}
    await app.apply(attachments=[apology("span")], alerts=[alert])
    await app.processors.alerts.step()
    shown = await asyncio.to_thread(invoke, "status", env={"SPANJUDGE_DATABASE_URL": app.url})
    assert f"Alert shop/watch {said}" in shown.stdout
