"""The SQL views that docs/reference/sql.md promises to analysts, and how they outlive migrations.

They are made again after each migration, so a released one changes only with a new migration.
A view may gain columns at its end, but its others must keep their names, order and types.
"""

from typing import NamedTuple

from sqlalchemy import Connection, inspect

from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX
from spanjudge.store.engine.rollups import LOWEST_RATE
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.traffic import NO_SPAN_YET
from spanjudge.store.schema.engine import annotations


class _Spelling(NamedTuple):
    """What the two databases write differently, as templates. Only built-in functions are used."""

    hex: str
    time_of_ns: str
    """It rounds a float, as `columns.utc` does, so that times equal those of the API."""
    json: str
    member: str
    greatest: str
    hint: str


_POSTGRES = _Spelling(
    hex="encode({}, 'hex')",
    time_of_ns=(
        "to_timestamp({0} / 1000000000)"
        " + make_interval(secs => {0}::float8 / 1e9 - {0} / 1000000000)"
    ),
    # Its JSON operators refuse NUL. Backslashes go first, since `\\u0000` is no NUL.
    json=r"replace(replace({}::text, E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd')::jsonb",
    member=r"replace({}::text, E'\\u0000', E'\\ufffd')::json ->> '{}'",
    greatest="greatest",
    hint="",
)
_SQLITE = _Spelling(
    hex="CAST(lower(hex({})) AS TEXT)",
    time_of_ns=(
        "datetime(CAST(printf('%.6f', {0} / 1e9) AS INTEGER), 'unixepoch')"
        " || substr(printf('%.6f', {0} / 1e9), -7)"
    ),
    json="{}",
    member="json_extract({}, '$.{}')",
    greatest="max",
    # SQLite guesses that a project has ten rows, and so would join two views in nested scans. This
    # part has no rows, but looks large. Its DISTINCT keeps a view in one piece, which SQLite then
    # filters by the tables' indexes, and indexes for the join.
    hint="\nUNION ALL SELECT DISTINCT * FROM ({} LIMIT (SELECT 0))",
)
_NO_TEXT, _NO_INTEGER, _NO_NUMBER = (
    f"CAST(NULL AS {each})" for each in ("TEXT", "BIGINT", "DOUBLE PRECISION")
)
_IDS = ("trace_id", "span_id", "session_id")


def are_present(connection: Connection) -> bool:
    return _definitions(_SQLITE).keys() <= set(inspect(connection).get_view_names())


def create(connection: Connection) -> None:
    spelling = _POSTGRES if connection.dialect.name == "postgresql" else _SQLITE
    for name, query in _definitions(spelling).items():
        _replace(connection, name, query)


def detach(connection: Connection) -> None:
    """Leaves each view its columns and no table, so that a migration may change any table.

    To drop them would take users' grants and their own views along.
    """
    inspector = inspect(connection)
    is_typed = connection.dialect.name == "postgresql"
    for name in sorted(_definitions(_SQLITE).keys() & set(inspector.get_view_names())):
        nulls = {
            x["name"]: f"NULL::{x['type'].compile(connection.dialect)}" if is_typed else "NULL"
            for x in inspector.get_columns(name)
        }
        _replace(connection, name, _select(nulls))


def _replace(connection: Connection, name: str, query: str) -> None:
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"CREATE OR REPLACE VIEW {name} AS {query}")
    else:
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}")


def _definitions(sql: _Spelling) -> dict[str, str]:
    parts = {
        "analytics_annotations": [_annotations(sql, kind) for kind in annotations],
        "analytics_runs": [_stored_runs(sql), *(_inline_runs(sql, kind) for kind in annotations)],
        "analytics_traces": [_traces(sql)],
    }
    return {name: "\nUNION ALL ".join(own) + sql.hint.format(own[0]) for name, own in parts.items()}


def _select(columns: dict[str, str]) -> str:
    return "SELECT " + ", ".join(f"{value} AS {name}" for name, value in columns.items())


def _same(names: str, prefix: str = "") -> dict[str, str]:
    return {name: prefix + name for name in names.split()}


def _ids(kind: str, prefix: str = "") -> dict[str, str]:
    ids = {name: prefix + name if name in annotations[kind].c else _NO_TEXT for name in _IDS}
    # The same value, but this column has an index.
    return ids | {"trace_id": prefix + "target_key"} if kind == "trace" else ids


def _annotations(sql: _Spelling, kind: str) -> str:
    def of_verdict(value: str, otherwise: str) -> str:
        is_verdict = f"substr(identifier, 1, {len(IDENTIFIER_PREFIX)}) = '{IDENTIFIER_PREFIX}'"
        return f"CASE WHEN {is_verdict} THEN {value} ELSE {otherwise} END"

    def length_of_id(name: str) -> str:
        """A lifted verdict's identifier ends with the ids of its source, each after a colon."""
        return f"coalesce(length({sql.member.format('metadata', f'source_{name}')}) + 1, 0)"

    start = len(IDENTIFIER_PREFIX)
    length = f"length(identifier) - {start} - {' - '.join(map(length_of_id, _IDS[:2]))}"
    rate = f"CAST({sql.member.format('metadata', 'sampling_rate')} AS DOUBLE PRECISION)"
    columns = {
        "id": f"CAST('{kind}-' || id AS TEXT)",
        **_same("project name"),
        "target_type": f"CAST('{kind}' AS TEXT)",
        **_ids(kind),
        **_same("label score explanation annotator_kind identifier"),
        "attachment": of_verdict(f"substr(identifier, {start + 1}, {length})", "NULL"),
        **_same("run_id stale shadow"),
        "sampling_rate": of_verdict(rate, "1.0"),
        "weight": of_verdict(f"1 / {sql.greatest}({rate}, {LOWEST_RATE})", "1.0"),
        **_same("model service environment version user_id"),
        **{name: sql.json.format(name) for name in ("dimensions", "metadata")},
        **_same("traffic_time created_at updated_at author"),
    }
    return f"{_select(columns)} FROM {annotations[kind].name}"


def _traces(sql: _Spelling) -> str:
    has_end = "start_ns > 0 AND end_ns >= start_ns"
    columns = {
        "project": "project",
        "trace_id": sql.hex.format("trace_id"),
        "session_id": "session_id",
        "name": "root_name",
        "start_time": f"CASE WHEN start_ns > 0 THEN {sql.time_of_ns.format('start_ns')} END",
        "end_time": f"CASE WHEN {has_end} THEN {sql.time_of_ns.format('end_ns')} END",
        "latency_ms": f"CASE WHEN {has_end} THEN CAST(end_ns - start_ns AS FLOAT) / 1e6 END",
        "num_spans": "length(span_ids) / 8",
        **_same("error_count service environment version user_id"),
        "expired": "expired_at IS NOT NULL",
    }
    return f"{_select(columns)} FROM traces WHERE start_ns <> {NO_SPAN_YET}"


def _run_columns(sql: _Spelling) -> dict[str, str]:
    return {
        **_same("id project", "r."),
        "attachment": "a.name",
        **_same("target_type trace_id span_id session_id status reason error attempts", "r."),
        **_same("label score", "r."),
        "criteria": sql.json.format("r.criteria"),
        **_same("reused attachment_version evaluator evaluator_version prompt_version", "r."),
        **_same("sampling_rate calls input_tokens output_tokens cost judge_trace_id", "r."),
        "backfill_id": "nullif(r.backfill_id, 0)",
        **_same("traffic_time queued_at finished_at", "r."),
    }


def _stored_runs(sql: _Spelling) -> str:
    return f"{_select(_run_columns(sql))} FROM runs r JOIN attachments a ON a.id = r.attachment_id"


def _inline_runs(sql: _Spelling, kind: str) -> str:
    """As `engine/inline_runs.py` reads them from their annotations."""

    def recorded(name: str, sql_type: str) -> str:
        return f"CAST({sql.member.format('r.metadata', name)} AS {sql_type})"

    columns = _run_columns(sql) | {
        "id": "r.run_id",
        "target_type": f"CAST('{kind}' AS TEXT)",
        **_ids(kind, "r."),
        "session_id": "r.inline_session_id",
        "status": f"CAST('{RunStatus.SUCCEEDED}' AS TEXT)",
        **dict.fromkeys(("reason", "error", "judge_trace_id"), _NO_TEXT),
        "attempts": "1",
        "criteria": "NULL",
        "reused": "FALSE",
        **{x: recorded(x, "INTEGER") for x in ("attachment_version", "evaluator_version")},
        "evaluator": recorded("evaluator", "TEXT"),
        "sampling_rate": recorded("sampling_rate", "DOUBLE PRECISION"),
        **dict.fromkeys(("prompt_version", "calls"), "CAST(NULL AS INTEGER)"),
        **dict.fromkeys(("input_tokens", "output_tokens", "backfill_id"), _NO_INTEGER),
        "cost": _NO_NUMBER,
        **dict.fromkeys(("queued_at", "finished_at"), "r.created_at"),
    }
    table = annotations[kind].name
    return f"{_select(columns)} FROM {table} r JOIN attachments a ON a.id = r.inline_attachment_id"
