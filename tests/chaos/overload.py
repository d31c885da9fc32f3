"""Sends a judge ten times what it can take. Memory must level off, and all else stay on time."""

import asyncio
import os
import statistics
import time
from contextlib import AsyncExitStack
from datetime import datetime

import psutil

from benchmarks import firehose, truth
from tests.chaos.judge import Judge
from tests.chaos.members import Member, funnels_in
from tests.chaos.oracle import STATES, judge_entries
from tests.chaos.traffic import Traffic
from tests.chaos.trial import Report

_CALLS_AT_ONCE, _ANSWER_SECONDS = 2, 0.25
_TRACES_PER_SECOND = int(10 * _CALLS_AT_ONCE / _ANSWER_SECONDS)
_MOST_GROWTH = 0.1
_LATE_SECONDS = 5


async def run_overload(seconds, folder, max_backlog=10_000):
    catalog = judge_entries(rate=1)
    catalog["attachments"] += truth.attachments(rate=1)[:1]
    async with AsyncExitStack() as stack:
        judge = stack.enter_context(Judge(_ANSWER_SECONDS))
        traffic = stack.enter_context(Traffic(seconds * _TRACES_PER_SECOND, seed=1))
        topology = {
            "data_dir": str(folder / "data"),
            "providers": judge.settings_for("overloaded", _CALLS_AT_ONCE),
            "runner": {"max_backlog": max_backlog},
        }
        server = await stack.enter_async_context(Member("overloaded", folder, topology, catalog))
        await asyncio.gather(server.until_serving(), traffic.outlines())

        began, due, memory = time.time(), [], []
        for second in range(seconds):
            bodies = await traffic.next_slice(_TRACES_PER_SECOND * firehose.SPANS_PER_TRACE)
            await asyncio.sleep(began + second - time.time())
            due += [began + second] * _TRACES_PER_SECOND
            for body in bodies:
                await server.post(body)
            memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        calls, outlines = sum(map(len, judge.paid.values())), await traffic.outlines()
        await asyncio.sleep(_LATE_SECONDS)
        funnel = funnels_in(await server.get("/v1/status"))["judge"]
        others = await server.annotations(name="span")

    due_at = dict(zip((each.trace for each in outlines), due, strict=True))
    delays = sorted(
        datetime.fromisoformat(each["created_at"]).timestamp() - due_at[each["trace_id"]]
        for each in others
    )
    fifths = [
        round(statistics.median(memory[n * seconds // 5 :][: seconds // 5])) for n in range(5)
    ]
    late = delays[len(delays) * 99 // 100]
    right = [each for each in truth.expected_of(outlines, rate=1) if each.name == "span"]
    judged = sum(funnel[state] for state in ("pending", "succeeded", "skipped"))
    checks = {
        "memory grew": fifths[4] <= fifths[2] * (1 + _MOST_GROWTH),
        "the other attachment was late": late <= _LATE_SECONDS,
        "the other attachment's verdicts are wrong": truth.found(others) == right,
        "the funnel does not add up": judged == len(outlines)
        and funnel["seen"] == sum(funnel[x] for x in STATES) == judged * firehose.SPANS_PER_TRACE,
        "the backlog passed its bound": funnel["pending"] <= max_backlog + 2 * _CALLS_AT_ONCE,
    }
    figures = {
        "runs a second, offered and judged": (_TRACES_PER_SECOND, round(calls / seconds, 1)),
        "resident MB, by fifth of the run": fifths,
        "the other's delay in seconds, median, 99% and most": [
            round(each, 2) for each in (statistics.median(delays), late, delays[-1])
        ],
        "the judge's funnel": funnel,
        "load average over 5 minutes": round(os.getloadavg()[1], 1),
    }
    return Report(figures, [failure for failure, holds in checks.items() if not holds])
