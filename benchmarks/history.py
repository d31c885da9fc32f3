"""Makes a month of annotations in minutes, by copying one real day to the days before it.

A rollup covers part of one day, so the day's rollups are right for each copy too.
"""

from collections.abc import Callable
from functools import partial

from benchmarks.figures import BenchmarkError
from devtools.postgres import Postgres
from spanjudge.store.schema import metadata

DAY, DAYS = 86_400, 30

_TARGET_IDS = {
    "span_annotations": "trace_id",
    "trace_annotations": "trace_id",
    "session_annotations": "session_id",
}
_ROLLED_UP = "SELECT sum(total) FROM rollups WHERE width = 60 AND facet = '' AND label = ''"


def repeat_the_day(postgres: Postgres, database: str) -> int:
    """Gives the number of annotations that there are then."""
    sql = partial(postgres.execute, database=database)
    for table, target in _TARGET_IDS.items():
        keys = {x: f"md5({x} || back)" for x in ("target_key", "verdict_key")}
        times = dict.fromkeys(
            ("traffic_time", "created_at", "updated_at"), "traffic_time - back * interval '24h'"
        )
        _copy(sql, table, {target: f"md5({target} || back)"} | keys | times)
    _copy(sql, "rollups", {"start": f"start - back * {DAY}"})
    _copy(sql, "series_days", {"day": f"day - back * {DAY}"})
    sql("VACUUM ANALYZE")
    sql("CHECKPOINT")
    count = sum(int(sql(f"SELECT count(*) FROM {table}")) for table in _TARGET_IDS)
    if (rolled_up := int(sql(_ROLLED_UP) or 0)) != count:
        raise BenchmarkError(f"Wrong: the rollups count {rolled_up:,} of {count:,} annotations.")
    return count


def _copy(sql: Callable[[str], str], table: str, changed: dict[str, str]) -> None:
    columns = [each.name for each in metadata.tables[table].c if each.name != "id"]
    values = ", ".join(changed.get(name, name) for name in columns)
    source = f"generate_series({DAYS - 1}, 1, -1) AS back, {table}"
    sql(f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {source}")
