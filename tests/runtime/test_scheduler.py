"""A process with nothing to do polls less often, and that changes no verdict."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from spanjudge.runtime import loops
from spanjudge.store.engine import watermarks
from tests.harness import until_equal
from tests.traffic import span


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ahead=0, monotonic=lambda: real() + clock.ahead)
    real = loops.time.monotonic
    monkeypatch.setattr(loops, "time", clock)
    return clock


async def test_a_span_ends_the_back_off_of_every_loop(sqlite_app, clock, monkeypatch):
    monkeypatch.setattr(loops, "_IDLE_POLL_SECONDS", 3600)
    clock.ahead, steps = 60, []

    async def step():
        steps.append(sqlite_app.context.scheduler.is_idle)

    loop = asyncio.create_task(sqlite_app.context.scheduler.repeat(step, 0.001))
    await asyncio.sleep(0.05)
    assert steps == [True]

    await sqlite_app.send(span(1, 1))
    await until_equal(lambda: steps[:3], [True, False, False])
    loop.cancel()


async def test_the_longer_gaps_of_an_idle_process_are_no_outage_but_a_longer_one_is(
    sqlite_app, clock
):
    async def outage_after(seconds):
        sqlite_app.now += seconds
        await sqlite_app.processors.intake.report_listening()
        async with sqlite_app.database.read() as tx:
            (mark,) = await watermarks.of_sources(tx)
        return mark.outage_end - mark.outage_start

    clock.ahead = 60
    assert [await outage_after(seconds) for seconds in (0, 3, 3)] == [0, 0, 0]
    await sqlite_app.send(span(1, 1))
    assert [await outage_after(seconds) for seconds in (3, 0.5, 3)] == [0, 0, 3]


@pytest.mark.parametrize("repeat", [loops.repeat, loops.Scheduler().repeat])
async def test_a_fault_in_a_step_is_logged_by_its_name_and_retried(repeat, monkeypatch, caplog):
    monkeypatch.setattr(loops, "_FAULT_RETRY_SECONDS", 0)
    calls = []

    async def sweep(project):
        calls.append(project)
        raise KeyError

    loop = asyncio.create_task(repeat(partial(sweep, "shop"), 0.001))
    await until_equal(lambda: calls[:2], ["shop", "shop"])
    loop.cancel()

    assert ".sweep failed, and will be tried again" in caplog.text
