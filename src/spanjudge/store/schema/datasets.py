"""The tables of datasets, and of the experiments on them. Retention leaves them alone."""

from typing import Any

from sqlalchemy import Column, ForeignKey, Index, Table, UniqueConstraint
from sqlalchemy.types import JSON, BigInteger, Double, Integer, Text

from spanjudge.store.columns import AnyText, ExactJson, UtcTime
from spanjudge.store.schema.base import key, metadata, numbered, partial_index, required


def _part_of(table: Table) -> tuple[Any, ...]:
    return BigInteger, ForeignKey(table.c.id, ondelete="CASCADE")


datasets = numbered(
    "datasets",
    required("name", AnyText),
    required("created_at", UtcTime),
    UniqueConstraint("name"),
)

examples = numbered(
    "examples",
    required("dataset_id", *_part_of(datasets)),
    required("size", Integer),
    Column("label", AnyText),
    Column("source", JSON(none_as_null=True)),
    Column("project", AnyText),  # With `target_key`, which span, trace or session the source is.
    Column("target_key", Text),
    required("content", ExactJson),  # Late, so that SQLite reads the rest without going through it.
    Column("removed_at", UtcTime),  # From then on only its experiments have it.
    Column("origin_id", BigInteger),  # The first example that this one refreshes and only adds to.
    UniqueConstraint("dataset_id", "project", "target_key"),
    Index("examples_dataset", "dataset_id", "id"),
)

dataset_evaluators = Table(
    "dataset_evaluators",
    metadata,
    key("dataset_id", *_part_of(datasets)),
    key("name", AnyText),
    required("definition", ExactJson),
)

experiments = numbered(
    "experiments",
    required("dataset_id", *_part_of(datasets)),
    Column("attachment_id", BigInteger),  # Set if it tests that attachment's judge.
    required("steps", ExactJson),  # With their versions, so that later edits do not change it.
    Column("budget", JSON(none_as_null=True)),
    required("status", Text),
    Column("due_at", Double),  # When it may go on. Null unless it is running.
    Column("waiting_for", AnyText),
    required("created_at", UtcTime),
    partial_index("experiments_due", "due_at", unless_null="due_at"),
)

trials = numbered(
    "trials",
    required("experiment_id", *_part_of(experiments)),
    required("example_id", *_part_of(examples)),
    required("step", Integer),
    required("status", Text),
    required("attempts", Integer),
    required("waits", Integer),
    Column("claimable_at", Double),  # As in `runs`. Also null while it awaits its task's output.
    Column("lease", Text),
    Column("reason", AnyText),
    Column("error", AnyText),
    Column("output", AnyText),
    Column("label", AnyText),
    Column("score", Double),
    Column("explanation", AnyText),
    required("tokens", BigInteger),
    Column("cost", Double),
    UniqueConstraint("example_id", "experiment_id", "step"),
    Index("trials_queue", "experiment_id", "step", "claimable_at"),
)
