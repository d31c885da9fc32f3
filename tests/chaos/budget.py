"""What each fault wastes of the default budget, with a slow, costly provider and giant traces.

Faults come one at a time, each while calls are in flight, so that each has its own bill.

A trial fails if a fault wastes over 5% of the budget, if less is booked than the provider billed,
if a verdict is missing, or if `status` does not name the provider during its timeouts.
"""

import asyncio
import itertools
import os
import re
import signal
import time
from dataclasses import dataclass

from benchmarks.firehose import PROJECT
from tests.chaos.judge import Call, Judge
from tests.chaos.members import funnels_in
from tests.chaos.oracle import judge_entries
from tests.chaos.trial import Report, check_members, until_all_serve
from tests.fake_provider import HANG, completion, verdict
from tests.traffic import request, span

_BUDGET, _MOST_WASTED = 10, 0.05
_PRICES = {"input": 2.5, "output": 10}
_ANSWER = "word " * 4200
_USAGE = (5300, 40)
_VERDICT_COST = (_USAGE[0] * _PRICES["input"] + _USAGE[1] * _PRICES["output"]) / 1e6
_SPANS_PER_REQUEST = 20
_PATIENCE = 240
"""How long the count of verdicts may stand still."""


@dataclass(frozen=True)
class BudgetPlan:
    spans: int = 60
    """That are judged, for each fault."""
    giant_spans: int = 5000
    answer_seconds: float = 12
    timeout: float = 30
    spell_seconds: float = 120
    stop_grace: float = 5

    def scaled(self, scale):
        return BudgetPlan(
            max(round(self.spans * scale), 10),
            max(round(self.giant_spans * scale), 200),
            max(self.answer_seconds * scale, 1),
            max(self.timeout * scale, 4),
            self.spell_seconds * scale,
            self.stop_grace * scale,
        )


class SlowJudge(Judge):
    def __init__(self, plan):
        super().__init__(plan.answer_seconds)
        self._plan, self._hangs, self.latest_caller = plan, False, None

    def settings_for(self, runner):
        own = {"timeout": self._plan.timeout, "prices": {"dear-model": _PRICES}}
        return {"openai": {"base_url": self.url, "api_key": runner} | own}

    async def hang(self, seconds):
        self._hangs = True
        await asyncio.sleep(seconds)
        self._hangs = False

    def _answer(self, received):
        self.requests.clear()
        self.latest_caller = received.headers["authorization"].removeprefix("Bearer ")
        if self._hangs:
            return HANG
        if not (trace := re.search(r"\b[0-9a-f]{32}\b", received.text.partition("trace=")[2])):
            return completion("OK", usage=(0, 0))
        self.paid[trace[0]].append(Call(self.latest_caller, time.time()))
        return verdict("plain", usage=_USAGE)


def _catalog(plan):
    def exact(name, target, field, right, condition):
        mapping = {"path_mapping": {"actual": field}, "literal_mapping": {"expected": right}}
        entry = {"project": PROJECT, "name": name, "evaluator": "exact_match", "target": target}
        return entry | {"filter": condition, "input_mapping": mapping}

    catalog = judge_entries(rate=1)
    del catalog["attachments"][0]["budget"]
    catalog["prompts"][0]["model"] = "dear-model"
    catalog["attachments"] += [
        exact("giant_root", "span", "name", "final_answer", "cumulative_token_count.total > 1000"),
        exact("giant_whole", "trace", "num_spans", str(plan.giant_spans), "num_spans > 100"),
    ]
    return catalog


def _bodies(plan, numbers):
    """`plan.spans` traces with a long answer each. The first is a giant."""

    def root(number):
        return span(number, 1, output=f"{number} {_ANSWER}", name="final_answer")

    giant, *others = itertools.islice(numbers, plan.spans)
    tokens = {"llm.token_count.total": "10"}
    steps = [
        span(giant, n, 1, kind="LLM", attributes=tokens) for n in range(2, plan.giant_spans + 1)
    ]
    roots = [*map(root, [giant, *others])]
    batches = [steps[at : at + 500] for at in range(0, len(steps), 500)]
    batches += [
        roots[at : at + _SPANS_PER_REQUEST] for at in range(0, len(roots), _SPANS_PER_REQUEST)
    ]
    return [request(*batch, project=PROJECT) for batch in batches]


async def run_budget_trial(stage_type, plan, folder):
    judge, runner = SlowJudge(plan), {"stop_grace": plan.stop_grace}
    async with stage_type(folder, _catalog(plan), "spanjudge", judge, runner) as stage:
        await stage.start()
        await until_all_serve(stage)

        async def end(how):
            member = stage.members[judge.latest_caller]
            await member.end(how)
            await member.until_serving()

        async def time_out():
            hanging, said = asyncio.create_task(judge.hang(plan.spell_seconds)), None
            while not hanging.done():
                said = (await _judge_status(stage))["waiting_for"] or said
                await asyncio.sleep(1)
            report.figures["said of the timeouts"] = said
            if "provider" not in (said or ""):
                report.failures.append("status did not blame the provider for the timeouts")

        faults = {
            "SIGTERM": lambda: end(signal.SIGTERM),
            "SIGKILL": lambda: end(signal.SIGKILL),
            "a spell of timeouts": time_out,
        }
        report, numbers, wasted = Report(), itertools.count(1), 0
        for done, (name, strike) in enumerate(faults.items(), 1):
            for body in await asyncio.to_thread(_bodies, plan, numbers):
                await stage.send(body)
            async with asyncio.timeout(_PATIENCE):
                while not judge.in_flight:  # noqa: ASYNC110 (the provider is in another thread)
                    await asyncio.sleep(0.05)
            await strike()
            right = {"judge": done * plan.spans, "giant_root": done, "giant_whole": done}
            if (given := await _verdicts_when_settled(stage, right)) != right:
                report.failures.append(f"after {name} there are {given} verdicts, not {right}")
            before, wasted = wasted, await _booked(stage) - given["judge"] * _VERDICT_COST
            share = (wasted - before) / _BUDGET
            report.figures[f"share of the budget wasted by {name}"] = f"{share:.1%}"
            print(f"{name} wasted {share:.1%}", flush=True)
            if not 0 < share <= _MOST_WASTED:
                report.failures.append(f"{name} wasted {share:.1%} of the day's budget")

        calls = sum(map(len, judge.paid.values()))
        if await _booked(stage) < calls * _VERDICT_COST:
            report.failures.append("the provider has billed more than is booked")
        for name in ("giant_root", "giant_whole"):
            if {each["score"] for each in await stage.viewer.annotations(name=name)} != {1}:
                report.failures.append(f"a verdict of {name} is wrong")
        report.figures |= {
            "verdicts of the judge, and calls that reached the model": (given["judge"], calls),
            "booked for calls of unknown outcome": (await _judge_status(stage))["unknown_today"],
            "load average over 5 minutes": round(os.getloadavg()[1], 1),
        }
        report.failures += await stage.faults_of_its_own()
        check_members(stage.members.values(), report)
        return report


async def _judge_status(stage):
    status = await stage.viewer.get("/v1/status")
    return next(each for each in status["attachments"] if each["name"] == "judge")


async def _verdicts_when_settled(stage, right):
    last, changed_at = None, time.monotonic()
    while last != right and time.monotonic() - changed_at < _PATIENCE:
        await asyncio.sleep(1)
        funnels = funnels_in(await stage.viewer.get("/v1/status"))
        if (now := {name: funnels[name]["succeeded"] for name in right}) != last:
            last, changed_at = now, time.monotonic()
    return last


async def _booked(stage):
    """Over all days, since a trial may pass midnight. Two rows are parts of the settled one."""
    query = "SELECT sum(usd) FROM spending WHERE holder NOT IN ('unknown', 'timed out')"
    ((usd,),) = await stage.rows(query)
    return float(usd)
