"""Logs hold no span content and no secrets."""

import json
import re

import pytest

from tests.commands import invoke
from tests.fake_provider import error
from tests.judging import KEY, judge, judged, prompt, providers
from tests.processes import write_yaml
from tests.traffic import request, span

PRIVATE = "my-diagnosis-is-private"

# Loaded by the server's Python at start-up. Storing a span fails in each way that reaches stderr.
FAULTS = """
import asyncio, logging, threading, warnings
from spanjudge.engine.intake.intake import Intake

store = Intake.store

def fail(text):
    raise ValueError(text)

async def faulty(self, deliveries, *rest):
    span = next(iter(deliveries[0].split.traces.values()))[0].proto
    if span.name != "fault":
        return await store(self, deliveries, *rest)
    text = str(span.attributes)
    warnings.warn(text)
    logging.getLogger("library").error("could not send %s", text)
    logging.getLogger("library").error(f"could not send {text}")
    threading.Thread(target=fail, args=[text]).start()
    asyncio.get_running_loop().call_soon(fail, text)
    try:
        fail(text)
    except ValueError as error:
        raise ExceptionGroup(text, [KeyError(text)]) from error

Intake.store = faulty
"""


def test_a_server_in_trouble_logs_json_with_no_content_and_no_secret(
    serve, tmp_path, provider_server, postgres, postgres_url, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    provider_server.respond = lambda asked: error(401, f"{KEY} may not ask {asked.text}")
    catalog = {"prompts": [prompt()], "evaluators": [judge()], "attachments": [judged()]}
    server = serve(
        arguments=["--config", write_yaml(tmp_path, catalog)],
        env={"SPANJUDGE_LOG_FORMAT": "json", "SPANJUDGE_DATABASE_URL": postgres_url},
        providers=providers(provider_server),
    )
    assert server.send(request(span(1, 1, output=PRIVATE))).status_code == 200
    assert server.send(request(span(2, 2, output=PRIVATE, name="fault"))).status_code == 503
    assert server.send(PRIVATE.encode()).status_code == 400
    server.wait_for_log("is paused")
    metrics = server.get("/metrics").text
    assert re.search(r'spanjudge_paused\{attachment="tone",project="shop"\} 1', metrics)
    assert server.stop() == 0

    assert [each for each in (PRIVATE, KEY, postgres.password) if each in server.log] == []
    records = [json.loads(line) for line in server.log.splitlines()]
    assert {"ExceptionGroup", "ValueError"} <= {each.get("error") for each in records}
    assert any("in faulty" in each.get("traceback", "") for each in records)
    assert any("could not send %s" in each["message"] for each in records)
    assert any(each.get("attachment") == "tone" for each in records)


@pytest.mark.parametrize(
    "address",
    [
        "me:hunter2/x@{host}/db",
        "me:x@hunter2@{host}/db",
        "me:12?hunter2@{host}/db",
        "me:12#hunter2@{host}/db",
        "me:[hunter2]@{host}/db",
        "me:hunter2",
        "{host}/db?password=x@hunter2",
        "{host}/db?password=x&hunter2",
        "me:hunter2@{host}/db?sslmode=wrong",
        "{host}/db?user=me&password=hunter2",
    ],
)
def test_no_spelling_of_a_database_url_gets_its_password_shown(address, postgres):
    url = "postgresql://" + address.format(host=f"127.0.0.1:{postgres.port}")
    result = invoke("status", env={"SPANJUDGE_DATABASE_URL": url})
    assert result.returncode == 2
    assert "hunter2" not in result.stdout + result.stderr
