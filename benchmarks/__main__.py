"""Measure spanjudge against its goals. docs/performance.md gives the method."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from benchmarks import (
    dashboard,
    judges,
    latency,
    peer,
    resting,
    sandboxes,
    shapes,
    tenfold,
    throughput,
    traffic,
    why,
)
from benchmarks.figures import BenchmarkError, Figure
from benchmarks.rig import Rig
from devtools.errors import DevtoolsError

ROWS: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    "embedded": throughput.embedded,
    "kafka": throughput.kafka,
    "kafka-traces": throughput.one_trace_a_message,
    "every-span": throughput.every_llm_span,
    "attachments": throughput.many_attachments,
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
    "start": resting.start_and_idle,
    "sampled": throughput.keep_sampled,
    "sandboxes": sandboxes.code_evaluations,
    "storage": throughput.storage,
    "phoenix": peer.phoenix,
}
_ON_REQUEST = ("tenfold-pg", "why-pg", "phoenix")
_LINE = "{:<13} {:<44} {:>26}  {:<24} {:<10} {}"


def row_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in ROWS]:
        raise argparse.ArgumentTypeError(f"no row '{unknown[0]}': choose from {', '.join(ROWS)}")
    return names


def factor(text: str) -> float:
    if not 0 < float(text) <= 100:
        raise argparse.ArgumentTypeError("give a number above 0 and up to 100")
    return float(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    usual = [name for name in ROWS if name not in _ON_REQUEST]
    add("--only", type=row_names, default=usual, metavar="ROW,...", help=", ".join(ROWS))
    add("--scale", type=factor, default=1, help="multiply the size of each row by this")
    add("--quick", action="store_true", help="small sizes, for a rough look in a minute or two")
    add("--profile", type=Path, metavar="FILE", help="of one row's server, by py-spy or cProfile")
    options = parser.parse_args(arguments)
    if options.profile and len(options.only) > 1:
        parser.error("--profile takes one row: name it with --only")
    return options


def main(arguments: list[str] | None = None) -> int:
    """A goal that is missed is a result. A wrong answer, or a row that cannot run, is a failure."""
    options, status = parse(arguments), 0
    print(_LINE.format("Row", "Measure", "Result", "Ratio", "Goal", "Reached"), flush=True)
    with Rig(options.scale, options.quick, options.profile) as rig:
        for name in options.only:
            try:
                for each in ROWS[name](rig):
                    reached = {True: "yes", False: "NO", None: ""}[each.reached]
                    cells = (name, each.measure, each.result, each.ratio, each.goal, reached)
                    print(_LINE.format(*cells).rstrip(), flush=True)
            except (BenchmarkError, DevtoolsError, httpx.HTTPError) as error:
                print(f"{name:<13} FAILED. {error}", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
