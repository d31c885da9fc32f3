"""Measure spanjudge against its goals. docs/explanation/performance.md gives the method."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from benchmarks import (
    dashboard,
    dataframes,
    intakes,
    judges,
    latency,
    peer,
    resting,
    sandboxes,
    shapes,
    storage,
    tenfold,
    throughput,
    traffic,
    why,
)
from benchmarks.figures import BenchmarkError, Figure, medians
from benchmarks.rig import Rig
from devtools.errors import DevtoolsError

ROWS: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    "embedded": throughput.embedded,
    "kafka": throughput.kafka,
    "kafka-traces": throughput.one_trace_a_message,
    "every-span": throughput.every_llm_span,
    "attachments": throughput.many_attachments,
    "intakes": intakes.four_on_one_project,
    "latency": latency.arrival_to_annotation,
    "judges": judges.judge_calls,
    "tenfold": tenfold.on_sqlite,
    "tenfold-pg": tenfold.on_postgres,
    "shapes": shapes.on_sqlite,
    "shapes-pg": shapes.on_postgres,
    "dashboard": dashboard.reading_under_load,
    "why": why.on_sqlite,
    "why-pg": why.on_postgres,
    "traffic": traffic.polled_dashboard,
    "dataframe": dataframes.on_sqlite,
    "dataframe-pg": dataframes.on_postgres,
    "client": dataframes.client_import,
    "start": resting.start_and_idle,
    "sampled": throughput.keep_sampled,
    "sandboxes": sandboxes.code_evaluations,
    "storage": throughput.storage,
    "conversations": storage.agent_conversations,
    "collector": peer.collector,
    "phoenix": peer.phoenix,
}
_ON_REQUEST = ("tenfold-pg", "why-pg", "phoenix")
_ONCE = (
    *("intakes", "tenfold", "shapes", "dashboard", "why", "traffic", "dataframe"),
    *("conversations", "phoenix"),
)
"""These, and their twins on PostgreSQL, take minutes or measure sizes."""
_LINE = "{:<13} {:<46} {:>26}  {:<24} {:<15} {:<8} {}"


def row_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in ROWS]:
        raise argparse.ArgumentTypeError(f"no row '{unknown[0]}': choose from {', '.join(ROWS)}")
    return names


def factor(text: str) -> float:
    if not 0 < float(text) <= 100:
        raise argparse.ArgumentTypeError("give a number above 0 and up to 100")
    return float(text)


def odd_number(text: str) -> int:
    if int(text) < 1 or int(text) % 2 == 0:
        raise argparse.ArgumentTypeError("give an odd number, so that one run is the median")
    return int(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    usual = [name for name in ROWS if name not in _ON_REQUEST]
    add("--only", type=row_names, default=usual, metavar="ROW,...", help=", ".join(ROWS))
    add("--scale", type=factor, default=1, help="multiply the size of each row by this")
    add("--runs", type=odd_number, help="of each row; 3 by default, and 1 for the long rows")
    add("--quick", action="store_true", help="small sizes and one run, for a rough look")
    add("--otlp", type=Path, metavar="FOLDER", help=".pb files, in place of the conversations")
    add("--profile", type=Path, metavar="FILE", help="of one row's server, by py-spy or cProfile")
    options = parser.parse_args(arguments)
    if options.profile and len(options.only) > 1:
        parser.error("--profile takes one row: name it with --only")
    return options


def measure(rig: Rig, name: str, options: argparse.Namespace) -> Iterator[Figure]:
    is_once = options.quick or options.profile or name.removesuffix("-pg") in _ONCE

    def run(number: int) -> Iterator[Figure]:
        rig.run = number
        return ROWS[name](rig)

    count = options.runs or (1 if is_once else 3)
    return run(0) if count == 1 else medians([list(run(number)) for number in range(count)])


def main(arguments: list[str] | None = None) -> int:
    """A goal that is missed is a result. A wrong answer, or a row that cannot run, is a failure."""
    options, status = parse(arguments), 0
    print(_LINE.format("Row", "Measure", "Result", "Ratio", "Goal", "Reached", "Runs"), flush=True)
    with Rig(options.scale, options.quick, options.profile, options.otlp) as rig:
        for name in options.only:
            began = time.monotonic()
            try:
                for each in measure(rig, name, options):
                    reached = {True: "yes", False: "NO", None: ""}[each.reached]
                    runs = ", ".join(f"{x:.{3 if x < 100 else 0}f}" for x in each.runs)
                    cells = (name, each.measure, each.result, each.ratio, each.goal, reached, runs)
                    print(_LINE.format(*cells).rstrip(), flush=True)
            except (BenchmarkError, DevtoolsError, httpx.HTTPError) as error:
                print(f"{name:<13} FAILED. {error}", flush=True)
                status = 1
            print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
