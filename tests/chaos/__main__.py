"""The long trials. `python -m tests.chaos --help` lists them."""

import argparse
import asyncio
import logging
import math
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.chaos import traps
from tests.chaos.budget import BudgetPlan, run_budget_trial
from tests.chaos.cluster import Cluster
from tests.chaos.overload import run_overload
from tests.chaos.stages import Embedded
from tests.chaos.trial import Plan, run_trial

TRIALS = {
    "cluster": (Cluster, Plan(faults=350, spans=400_000, seconds=420, module=traps.__name__)),
    "embedded": (Embedded, Plan(faults=40, spans=100_000, seconds=80, judge_rate=0.1)),
}
BUDGET_TRIALS = {"cluster-budget": Cluster, "embedded-budget": Embedded}
NAMES = (*TRIALS, "overload", *BUDGET_TRIALS)


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description="Run the fault suite.")
    parser.add_argument("trials", nargs="*", help=f"{', '.join(NAMES)}; by default all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="of faults, spans and time")
    parser.add_argument("--minutes", type=float, default=math.inf, help="then stop, and check")
    parser.add_argument("--early-acks", action="store_true", help="break spanjudge on purpose")
    options = parser.parse_args()
    if unknown := set(options.trials) - set(NAMES):
        parser.error(f"there is no trial named {unknown.pop()}")
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    return not all([passes(name, options) for name in options.trials or NAMES])  # noqa: C419


def passes(name, options):
    folder, scale = Path(tempfile.mkdtemp(prefix="spanjudge-chaos-")), options.scale
    print(f"{name}, with logs in {folder}", flush=True)
    if name == "overload":
        report = asyncio.run(run_overload(round(300 * scale), folder, round(10_000 * scale)))
    elif name in BUDGET_TRIALS:
        plan = BudgetPlan().scaled(scale)
        report = asyncio.run(run_budget_trial(BUDGET_TRIALS[name], plan, folder))
    else:
        stage, plan = TRIALS[name]
        sizes = {key: round(getattr(plan, key) * scale) for key in ("faults", "spans", "seconds")}
        plan = replace(plan, seed=options.seed, at_most_seconds=options.minutes * 60, **sizes)
        if options.early_acks:
            plan = replace(plan, module="tests.chaos.early_acks", patience=30)
        report = asyncio.run(run_trial(stage, plan, folder))
    for figure, value in report.figures.items():
        print(f"  {figure}: {value}")
    print("\n".join(f"FAILED: {each}" for each in report.failures) or "Passed.", flush=True)
    if not report.failures and not report.figures.get("tracebacks logged"):
        shutil.rmtree(folder)
    return not report.failures


if __name__ == "__main__":
    sys.exit(main())
