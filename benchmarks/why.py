"""The cost of `why` on a range with a million annotations, and as many in its baseline.

Feedback is posted on real traces, and its rows are then copied. So every sampled annotation has
spans to read.

The time for themes includes loading the model.
"""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from benchmarks import firehose, truth
from benchmarks.deployment import Deployment
from benchmarks.explanations import KINDS, explained_failures, reworded
from benchmarks.figures import BenchmarkError, Figure, plain, under
from benchmarks.rig import Rig, database_file, database_name
from devtools import tools
from spanjudge.store.schema.engine import annotations

_TRACES, _ANNOTATIONS = 10_000, 1_000_000
_PATH = f"/v1/projects/{firehose.PROJECT}/series"
_RANGE = {"name": "quality", "since": "24h"}
_POSTED_AT_ONCE = 500


def on_sqlite(rig: Rig) -> Iterator[Figure]:
    with rig.on_sqlite() as topology:
        yield from _measure(rig, topology)


def on_postgres(rig: Rig) -> Iterator[Figure]:
    with rig.on_postgres() as topology:
        yield from _measure(rig, topology)


def _measure(rig: Rig, topology: dict[str, Any]) -> Iterator[Figure]:
    traces = rig.scaled(_TRACES, least=600)
    copies = rig.scaled(_ANNOTATIONS, least=traces) // traces
    topology["themes"] = {"embeddings": {"folder": str(tools.find_embedding_model())}}
    bodies = list(firehose.requests(traces))
    with rig.serve(topology) as server:
        server.send(bodies)
        _post_feedback(server, bodies)
    _copy_feedback(rig, topology, copies)
    with rig.serve(topology) as server:
        report, seconds = _ask(server, "drivers")
        found = [[(x["key"], x["value"]) for x in each["conditions"]] for each in report["drivers"]]
        if found[:1] != [[("metadata.tier", "pro")]]:
            raise BenchmarkError(f"Wrong: the drivers are {found}.")
        yield under(f"Drivers of {traces * copies:,} annotations", seconds, 5, "CPU-s", digits=1)
        yield plain("  asked again", _ask(server, "drivers")[1], "CPU-s", digits=1)
        report, seconds = _ask(server, "themes")
    if not report["themes"]:
        raise BenchmarkError(report["note"])
    failures = report["ungrouped"] + sum(each["count"] for each in report["themes"])
    yield under(f"Themes of {failures:,} failures", seconds, 15, "CPU-s", digits=1)


def _ask(server: Deployment, route: str) -> tuple[Any, float]:
    before = sum(server.cpu_seconds())
    return server.get(f"{_PATH}/{route}", **_RANGE), sum(server.cpu_seconds()) - before


def _post_feedback(server: Deployment, bodies: list[bytes]) -> None:
    """The tier `pro` fails in 40% of its traces, and the other in 8%."""
    rng, entries = random.Random(0), []
    failures = explained_failures(dict.fromkeys(KINDS, _TRACES // len(KINDS)))
    roots = (each for each in truth.spans_in(bodies) if not each.parent_span_id)
    for number, root in enumerate(roots):
        is_pro = any(x.key == "metadata" and "pro" in x.value.string_value for x in root.attributes)
        result: dict[str, Any] = {"score": 1}
        if rng.random() < (0.4 if is_pro else 0.08):
            explanation = reworded(failures[number % len(failures)].explanation, rng)
            result = {"score": 0, "explanation": explanation}
        entries.append({"trace_id": root.trace_id.hex(), "name": "quality", "result": result})
    for start in range(0, len(entries), _POSTED_AT_ONCE):
        body = {"data": entries[start : start + _POSTED_AT_ONCE]}
        server.client.post("/v1/trace_annotations", json=body).raise_for_status()


def _copy_feedback(rig: Rig, topology: dict[str, Any], copies: int) -> None:
    """Half of the copies go a day back, into the baseline."""
    is_postgres, table = "database_url" in topology, annotations["trace"]
    earlier = "traffic_time - interval '24h'" if is_postgres else "datetime(traffic_time, '-1 day')"
    changed = {
        "identifier": "'copy-' || n",
        "traffic_time": f"CASE WHEN n < {copies} THEN traffic_time ELSE {earlier} END",
    }
    names = [each.name for each in table.c if each.name != "id"]
    statement = f"""
        WITH RECURSIVE copies(n) AS (
            SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {2 * copies - 1}
        )
        INSERT INTO {table.name} ({", ".join(names)})
        SELECT {", ".join(changed.get(x, x) for x in names)} FROM {table.name} CROSS JOIN copies
    """
    # Fresh feedback is checked again in the background, which would count as the cost of `why`.
    statement += "; DELETE FROM feedback_checks"
    if is_postgres:
        for each in (statement, "VACUUM ANALYZE", "CHECKPOINT"):
            rig.postgres.execute(each, database=database_name(topology))
        return
    with closing(sqlite3.connect(database_file(topology))) as database:
        database.executescript(f"PRAGMA cache_size = -500000; {statement}")
