"""One trial: faults on a seeded schedule under steady load, and then the oracle's verdict.

There are so many faults that attempts, budget and backlog are set out of reach. Besides a wrong
result, a trial fails on a dead letter, a deadlock, a process that ends by itself, or a repeated
call to the judge that was not in flight at a fault.
"""

import asyncio
import itertools
import math
import os
import random
import signal
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from benchmarks import firehose
from tests.chaos import traps
from tests.chaos.members import funnels_in
from tests.chaos.oracle import INLINE, ROLLUPS, Oracle
from tests.chaos.traffic import TWISTS, WHOLE_SESSIONS, Traffic

_SHARE_TWISTED = 0.3
_FAULTS_FOR_A_RARE_ONE = 200
_FAULTS_AT_ONCE = 12


@dataclass(frozen=True)
class Plan:
    faults: int
    """Messages that are repeated, re-batched or reordered come on top of these."""
    spans: int
    seconds: float
    """Over which the faults are spread, if each finds its target ready."""
    seed: int = 1
    rate: float = 0.1
    judge_rate: float = 0.04
    patience: float = 150
    """How long wrong counts may stand still before they are taken as final."""
    at_most_seconds: float = math.inf
    """After this, the rest of the faults and spans are left out."""
    only: tuple[str, ...] = ()
    module: str = "spanjudge"

    @property
    def spans_per_fault(self):
        return math.ceil(self.spans / self.faults / WHOLE_SESSIONS) * WHOLE_SESSIONS


@dataclass
class Fault:
    kind: str
    target: str
    variant: object = None
    twist: str | None = None
    """What is done to the traffic that goes out with it."""
    began: float = 0
    ended: float = math.inf
    was_made: bool = False

    @property
    def form(self):
        return self.kind, self.target, self.variant

    def among(self, faults):
        """Its form, with the kinds and targets of the faults that were in effect as it began."""
        others = (x for x in faults if x is not self and x.began <= self.began <= x.ended)
        return self.form, frozenset((x.kind, x.target) for x in others)


@dataclass
class Report:
    figures: dict[str, object] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


def schedule(kinds, plan):
    """Every common kind comes at least once, if there is room, and goes through all its forms."""
    rng = random.Random(plan.seed)
    common = {name: kind.share for name, kind in kinds.items() if kind.share}
    rare = [name for name in kinds if name not in common] * (plan.faults // _FAULTS_FOR_A_RARE_ONE)
    names = [*common, *rare][: plan.faults]
    names += rng.choices(list(common), list(common.values()), k=plan.faults - len(names))
    rng.shuffle(names)
    forms = {}
    for name, kind in kinds.items():
        own = list(itertools.product(kind.acts, kind.variants or [None]))
        forms[name] = itertools.cycle(rng.sample(own, len(own)))
    twists = (rng.choice(TWISTS) if rng.random() < _SHARE_TWISTED else None for _ in names)
    return [Fault(x, *next(forms[x]), twist) for x, twist in zip(names, twists, strict=True)]


async def run_trial(stage_type, plan, folder):
    oracle = Oracle(plan.rate, plan.judge_rate)
    traces = plan.faults * plan.spans_per_fault // firehose.SPANS_PER_TRACE
    async with stage_type(folder, oracle.catalog(), plan.module) as stage:
        traffic = stage.enter_context(Traffic(traces, plan.seed))
        await asyncio.gather(stage.start(), traffic.outlines())
        await until_all_serve(stage)
        kinds = stage.kinds()
        kinds = {name: kinds[name] for name in plan.only or kinds}
        faults, began = schedule(kinds, plan), time.time()
        await _inject(stage, kinds, faults, traffic, plan, began)
        tried, injected = [each for each in faults if each.began], time.time()
        faults = [each for each in tried if each.was_made]
        outlines = await traffic.outlines()
        await until_all_serve(stage)
        stored_by_then = _spans_in(await stage.viewer.get("/v1/status"))
        status = await _settled(stage, oracle.funnels(outlines), plan.patience)
        if plan.module == traps.__name__ and funnels_in(status) != oracle.funnels(outlines):
            for each in stage.members.values():  # So that their logs show what is stuck.
                each.process.send_signal(signal.SIGUSR1)

        report = Report()
        report.figures = {
            "spans": len(outlines) * firehose.SPANS_PER_TRACE,
            "of them stored by the last fault": stored_by_then,
            "faults": len(faults),
            "distinct in kind, victim, and moment or length": len({x.form for x in faults}),
            "distinct in those and the faults then in effect": len(
                {x.among(faults) for x in faults}
            ),
            "traps that were not sprung, and are not counted": len(tried) - len(faults),
            "slices repeated, re-batched or reordered, not counted": sum(
                bool(x.twist) for x in tried
            ),
            "by kind": dict(Counter(each.kind for each in faults).most_common()),
            "skipped": stage.skipped,
            "seconds of faults": round(injected - began),
            "seconds to settle": round(time.time() - injected),
            "load average over 5 minutes": round(os.getloadavg()[1], 1),
        }
        await _check_results(stage, oracle, outlines, status, report)
        await stage.check_storage(await traffic.digests(), plan.patience, report)
        _check_calls(stage, faults, began, report)
        check_members(stage.members.values(), report)
        return report


async def until_all_serve(stage):
    await asyncio.gather(*(each.until_serving() for each in stage.members.values()))


async def _inject(stage, kinds, faults, traffic, plan, began):
    """A slice of traffic goes out around each fault, so that none strikes an idle system."""
    busy, interval = defaultdict(asyncio.Lock), plan.seconds / len(faults)

    async def strike(fault, kind):
        member = stage.members.get(fault.target)
        if member:
            await member.until_serving()
        await asyncio.sleep(interval * random.Random(str(fault)).uniform(0.3, 0.7))
        fault.began = time.time()
        variant = [fault.variant] if kind.variants else []
        fault.was_made = await kind.acts[fault.target](*variant) is not False
        fault.ended = time.time() + kind.lingers
        form = ", ".join(str(each) for each in fault.form if each is not None)
        print(
            f"{fault.began - began:6.1f} s  {form}{'' if fault.was_made else ': not sprung'}",
            flush=True,
        )

    async def strike_in_turn(fault):
        async with busy[fault.target]:
            await strike(fault, kinds[fault.kind])

    async def send(bodies):
        start = time.monotonic()
        for number, body in enumerate(bodies, 1):
            await stage.send(body)
            await asyncio.sleep(start + interval * number / len(bodies) - time.monotonic())

    async with asyncio.TaskGroup() as tasks:
        sending, strikes = tasks.create_task(send([])), []
        for fault in faults:
            if time.time() - began > plan.at_most_seconds:
                break
            bodies = await traffic.next_slice(plan.spans_per_fault, fault.twist)
            await sending
            while len(strikes := [x for x in strikes if not x.done()]) >= _FAULTS_AT_ONCE:
                await asyncio.wait(strikes, return_when=asyncio.FIRST_COMPLETED)
            sending = tasks.create_task(send(bodies + stage.more_traffic()))
            strikes.append(tasks.create_task(strike_in_turn(fault)))
        await sending
        await send(await traffic.next_slice(0))
        while not all(each.done() for each in strikes):  # Traps need something to merge and move.
            await send(stage.more_traffic())
            await asyncio.sleep(0.5)


async def _settled(stage, right, patience):
    """The status once nothing is left to do, or once it has stood still for too long."""
    last, changed_at = None, time.monotonic()
    while time.monotonic() - changed_at < patience:
        status = await stage.viewer.get("/v1/status")
        busy = sum(x["open_runs"] for x in status["attachments"])
        busy += sum(x["lag"] for x in status["sources"])
        if (now := (funnels_in(status), busy)) == (right, 0):
            break
        if now != last:
            last, changed_at = now, time.monotonic()
        await asyncio.sleep(1)
    return status


def _spans_in(status):
    return sum(x["span_count"] for x in status["projects"] if x["name"] == firehose.PROJECT)


async def _check_results(stage, oracle, outlines, status, report):
    annotations = await stage.viewer.annotations()
    stored = _spans_in(status)
    ((again,),) = await stage.rows("SELECT count(*) - count(DISTINCT verdict_key) FROM runs")
    ((inline,),) = await stage.rows(INLINE)
    report.figures |= {
        "annotations": len(annotations),
        "of them evaluated inline": int(inline),
        "targets judged anew": int(again),
    }
    if annotations and not int(inline):
        report.failures.append("nothing was evaluated inline")
    if stored != report.figures["spans"]:
        report.failures.append(f"{stored:,} of {report.figures['spans']:,} spans are stored")
    if status["dead_letters"]:
        report.failures.append(f"there are dead letters: {status['latest_dead_letters']}")
    report.failures += oracle.faults_in_annotations(outlines, annotations)
    report.failures += oracle.faults_in_funnels(outlines, funnels_in(status))
    report.failures += oracle.faults_in_rollups(outlines, await stage.rows(ROLLUPS))
    report.failures += await stage.faults_of_its_own()


def _check_calls(stage, faults, began, report):
    judge = stage.judge
    calls = [call for each in judge.paid.values() for call in each]
    near = sum(any(judge.was_in_flight(call, fault) for fault in faults) for call in calls)
    report.figures |= {
        "calls to the judge": len(calls),
        "calls near a fault that could excuse a repeat": near,
        "calls repeated": len(judge.repeats()),
    }
    if left := judge.unexcused(faults, stage.runners):
        when = ", ".join(f"{each.runner} at {each.at - began:.1f} s" for each in left)
        report.failures.append(f"{len(left)} calls were repeated with no fault to blame: {when}")


def check_members(members, report):
    report.figures["slowest SIGTERM, seconds"] = round(max(x.longest_stop for x in members), 1)
    report.figures["tracebacks logged"] = sum(
        each.log_path.read_text().count("Traceback (most") for each in members
    )
    report.failures += [trouble for each in members for trouble in each.troubles]
