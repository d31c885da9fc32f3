"""Estimates rest on the whole range, and say how rough they are."""

import asyncio
import random
import re

import pytest
from playwright.async_api import expect

from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.preview import estimate
from spanjudge.features.preview.preview import attachment_to_preview
from tests.browser import in_browser
from tests.clients import client_for
from tests.commands import invoke
from tests.fake_provider import verdict
from tests.judging import add_judge, judged
from tests.traffic import PROJECT, START_NS, span

TONE = f"/projects/{PROJECT}/attachments/tone"
EVER = {"since": "2020-01-01"}


async def store(app, server, kinds, **attachment):
    """One trace a second for each kind, and then a judge of the LLM spans that has seen none."""
    times = (START_NS + n * 10**9 for n in range(len(kinds)))
    await app.send(
        *(
            span(n, n, kind=kind, start_time_unix_nano=at, end_time_unix_nano=at + 1)
            for n, (kind, at) in enumerate(zip(kinds, times, strict=True), 1)
        )
    )
    await add_judge(app, server, judged(filter="span_kind == 'LLM'", **attachment))


async def estimated(app):
    async with client_for(app) as client:
        return (await client.post(f"/v1{TONE}/backfills/estimate", json=EVER)).json()


async def test_older_matches_behind_newer_others_are_counted(app, provider_server):
    await store(app, provider_server, ["LLM"] * 300 + ["TOOL"] * 250)

    found = await estimated(app)

    assert (found["evaluations"], found["evaluations_interval"]) == (300, [300, 300])
    assert (found["traces_read"], found["traces"]) == (550, 550)
    assert found["usd"] > 0.3


async def test_a_day_is_scaled_from_all_of_its_traffic(app, provider_server):
    await store(app, provider_server, ["LLM"] * 300 + ["TOOL"] * 250)
    app.now = START_NS / 1e9 + 864
    attachment = await attachment_to_preview(app.context, PROJECT, "tone")

    async with app.database.read() as tx:
        day = await estimate.estimate_day(tx, attachment, app.context.topology)

    assert day.evaluations == pytest.approx(30_000, rel=0.02)
    assert day.evaluations_interval[0] < 30_000 < day.evaluations_interval[1]
    assert "200 of 550 traces" in day.accuracy


async def test_a_range_that_is_read_whole_counts_just_those_that_are_sampled_in(
    sqlite_app, provider_server
):
    await store(sqlite_app, provider_server, ["LLM"] * 41, sampling_rate=0.3)
    found = await estimated(sqlite_app)
    await start_backfill(sqlite_app.context, PROJECT, "tone", 0, 2**62)
    await sqlite_app.finish_backfills()
    assert found["evaluations"] == len(provider_server.requests) > 0


async def test_large_traces_end_the_reading_early_and_a_rhythm_does_not_mislead(
    sqlite_app, provider_server, monkeypatch
):
    monkeypatch.setattr(estimate, "_BYTES_READ", 1)
    await store(sqlite_app, provider_server, ["LLM", "TOOL"] * 200)

    found = await estimated(sqlite_app)

    low, high = found["evaluations_interval"]
    assert found["traces_read"] == 100
    assert 130 < low < 200 < high < 270
    assert found["usd_interval"][0] < found["usd"] < found["usd_interval"][1]


async def test_the_cost_follows_the_length_of_real_replies(app, provider_server):
    await store(app, provider_server, ["LLM"] * 10)
    assumed = await estimated(app)
    provider_server.respond = lambda _: verdict("polite", usage=(100, 1100))
    await app.send(span(99, 99, kind="LLM"))
    await app.settle()

    measured = await estimated(app)

    assert assumed["usd_at_output_limit"] > measured["usd"]
    assert "a model that reasons" in assumed["accuracy"]
    assert measured["usd"] / 11 - assumed["usd"] / 10 == pytest.approx(1000 * 10 / 1e6)
    assert (measured["usd_at_output_limit"], measured["accuracy"]) == (None, "")


async def test_a_backlog_does_not_hide_the_length_of_earlier_replies(sqlite_app, provider_server):
    app = sqlite_app
    await add_judge(app, provider_server)
    await app.send(span(1, 1))
    await app.settle()
    await app.send(*(span(n, n) for n in range(2, 260)))
    assert (await estimated(app))["usd_at_output_limit"] is None


@pytest.mark.parametrize("rate", [1, 0.1])
@pytest.mark.parametrize("share", [0.002, 0.05, 0.5, 1])
def test_the_interval_holds_the_estimate_and_nearly_always_the_truth(share, rate):
    chance, held = random.Random(1), 0
    for _ in range(60):
        values = [chance.choice((1, 1, 4)) * (chance.random() < share) for _ in range(2000)]
        truth = sum(each for each in values if chance.random() < rate)
        read = [values[rank - 1] for rank in estimate._spread(2000, 200)]
        low, high = estimate._interval_of_total(read, 200, 2000, rate)
        assert low <= sum(read) * 10 * rate <= high
        held += low <= truth <= high
    assert held >= 54


@in_browser
async def test_the_page_and_the_command_do_not_call_an_empty_sample_free(
    site, page, provider_server, monkeypatch
):
    monkeypatch.setattr(estimate, "_TRACES_READ_FOR_A_RANGE", 10)
    await store(site, provider_server, ["TOOL"] * 100)
    rough = re.compile(r"10 of 100 traces.* interval is 0 to [1-9]\d evaluations")

    await page.goto(TONE)
    await page.get_by_label("Since").fill(EVER["since"])
    await page.get_by_role("button", name="Estimate").click()

    await expect(page.locator("#backfill")).to_contain_text(rough)
    await expect(page.locator("#backfill")).not_to_contain_text("no cost")
    command = ("backfill", "tone", "--since=2020-01-01", "--dry-run")
    said = await asyncio.to_thread(invoke, *command, env={"SPANJUDGE_DATABASE_URL": site.url})
    assert rough.search(said.stdout)
