import asyncio
import json

import pytest

from spanjudge.engine.intake.delivery import Delivery, KafkaPlace
from spanjudge.features.feedback.early import join_early_feedback
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.store.features.early_feedback import Feedback
from tests.clients import client_for
from tests.commands import invoke
from tests.harness import KAFKA
from tests.processes import write_yaml
from tests.traffic import apology, request, span, trace_id

GOOD, JUNK = request(span(1, 1, output="sorry")), b"\x00junk"


@pytest.fixture
def run(sqlite_app):
    env = {"SPANJUDGE_DATABASE_URL": sqlite_app.url}
    return lambda *arguments: asyncio.to_thread(invoke, *arguments, env=env)


async def keep_letters(app):
    await app.attach(apology("span"))
    faults = [("more than limits.request_bytes", GOOD), ("not OTLP", JUNK)]
    places = (KafkaPlace("spans", 0, offset, app.now) for offset in (7, 8))
    letters = [Delivery(place=x, undecodable=y) for x, y in zip(places, faults, strict=True)]
    for letter in letters:
        await app.processors.intake.store([letter], KAFKA)


async def test_dead_letters_are_listed_saved_and_replayed(sqlite_app, run, tmp_path):
    await keep_letters(sqlite_app)
    listed = (await run("dead-letters", "list", "--limit=1")).stdout
    assert "spans, partition 0, offset 8" in listed
    assert "the newest of 2" in listed

    await run("dead-letters", "save", tmp_path / "letters")
    saved = [tmp_path / "letters" / f"dead-letter-{number}.pb" for number in (1, 2)]
    assert [each.read_bytes() for each in saved] == [GOOD, JUNK]
    assert saved[0].stat().st_mode & 0o077 == 0

    replayed = await run("dead-letters", "replay")
    assert (replayed.returncode, replayed.stdout) == (1, "Replayed 1 of 2.\n")
    assert "dead letter 2 stays: not an OTLP" in replayed.stderr
    assert json.loads((await run("dead-letters", "list", "--json")).stdout)["id"] == 2
    assert "there is no dead letter 1" in (await run("dead-letters", "replay", 1)).stderr
    await sqlite_app.settle()
    assert await sqlite_app.scores() == {1: 1}


async def test_the_api_gives_and_replays_dead_letters(app):
    await keep_letters(app)
    async with client_for(app) as client:
        body = await client.get("/v1/dead_letters/2/body")
        assert (body.content, body.headers["content-type"]) == (JUNK, "application/octet-stream")
        outcomes = [await client.post(f"/v1/dead_letters/{n}/replay") for n in (1, 2, 1)]
    assert [each.json().get("replayed") for each in outcomes] == [True, False, None]
    assert outcomes[2].status_code == 404
    await app.settle()
    assert await app.scores() == {1: 1}


async def test_feedback_whose_target_came_too_late_is_replayed(sqlite_app, run):
    said = {"name": "thumbs", "annotator_kind": "HUMAN", "identifier": "", "score": 1}
    await post_feedback(sqlite_app.context, [Feedback("trace", trace_id(1), said)])
    sqlite_app.now += 30 * 86_400
    await join_early_feedback(sqlite_app.context)
    await sqlite_app.send(span(1, 1))
    assert (await run("dead-letters", "replay")).stdout == "Replayed 1 of 1.\n"
    assert await sqlite_app.scores("thumbs") == {1: 1}


def test_spans_of_a_file_that_are_past_a_limit_are_reported(tmp_path):
    (tmp_path / "spans.pb").write_bytes(request(span(1, 1), span(1, 2, parent=1)))
    topology = write_yaml(tmp_path, {"limits": {"trace_spans": 1}})
    result = invoke("extract", tmp_path / "spans.pb", "--topology", topology)
    assert (result.returncode, "limits.trace_spans" in result.stderr) == (1, True)


async def test_erase_says_what_it_will_remove_and_needs_consent(sqlite_app, run):
    await sqlite_app.attach(apology("span"))
    await sqlite_app.send(span(1, 1), span(1, 2, parent=1))
    await sqlite_app.settle()
    said = await run("erase", "trace", trace_id(1), "--dry-run")
    assert said.stdout.splitlines()[1:] == ["  traces: 1", "  runs: 2", "  annotations: 2"]
    refused = await run("erase", "trace", trace_id(1))
    assert (refused.returncode, "give --yes" in refused.stderr) == (2, True)
    assert (await run("erase", "trace", trace_id(1), "--project=other", "-y")).returncode == 1
    assert len(await sqlite_app.scores()) == 2
    assert (await run("erase", "trace", trace_id(1), "-y")).stdout.endswith("Erased.\n")
    assert await sqlite_app.scores() == {}
