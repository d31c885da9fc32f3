"""How does a file's record, with whatever keys it has, become an example, and back?"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from spanjudge.evals.json_values import as_text, parse_json, plain_json
from spanjudge.features.datasets.editing import MAX_EXAMPLE_BYTES
from spanjudge.otlp.split import MAX_PROJECT_NAME
from spanjudge.store.features.datasets import Example, ExampleSource

Record = dict[str, Any]

PARTS = ("input", "output", "metadata", "label", "source")
_MAX_LABEL = 300
_HEX_ID = re.compile("(?:[0-9a-f]{16}){1,2}")
_SOURCE = TypeAdapter(ExampleSource)


def folded(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Columns:
    """Which keys hold the input and the output. One gives its value, and several an object."""

    input: Sequence[str] = ()
    output: Sequence[str] = ()

    @property
    def inputs(self) -> Sequence[str]:
        return self.input or ["input"]

    def lacking(self, keys: Collection[str]) -> str | None:
        """Why records with these keys cannot be read, if they cannot."""
        known = set(map(folded, keys))
        absent = [name for name in (*self.inputs, *self.output) if folded(name) not in known]
        if not absent:
            return None
        shown = ", ".join(repr(key[:40]) for key in list(keys)[:20]) or "nothing"
        advice = "" if self.input or self.output else "; say which hold the input and the output"
        return f"there is no column or key {absent[0]!r}, only {shown}{advice}"


def example_of(record: Mapping[str, Any], columns: Columns) -> Example:
    """Keys that have no other use go into the metadata. Raises ValueError."""
    rest: Record = plain_json(record)

    def take(names: Sequence[str]) -> Any:
        values: Record = {}
        for name in names:
            keys = [name] if name in rest else [x for x in rest if folded(x) == folded(name)]
            values |= {name: rest.pop(keys[0])} if keys else {}
        return values or None if len(names) > 1 else values.get(names[0])

    given, output = take(columns.inputs), take(columns.output or ["output"])
    metadata, label, source = take(["metadata"]), take(["label"]), take(["source"])
    if isinstance(metadata, str):
        with suppress(ValueError):
            metadata = plain_json(parse_json(metadata))
    if not isinstance(metadata, dict):
        metadata = {} if metadata is None else {"metadata": metadata}
    if label is not None and (isinstance(label, dict | list) or len(str(label)) > _MAX_LABEL):
        raise ValueError(f"a label must be text of at most {_MAX_LABEL} characters")
    ours = _source_of(source)
    rest |= {"source": source} if source is not None and ours is None else {}
    if given is None and output is None and not metadata and not ours:
        raise ValueError("it has neither an input nor an output")
    label = None if label is None else as_text(label).strip() or None
    example = Example(given, output, rest | metadata, label, ours)
    if example.size > MAX_EXAMPLE_BYTES:
        raise ValueError(f"an example may be {MAX_EXAMPLE_BYTES // 2**20} MiB at most")
    return example


def _source_of(value: Any) -> ExampleSource | None:
    """Other files have a `source` too, which means something else."""
    with suppress(ValidationError):
        source = _SOURCE.validate_python(value)
        ids = (*source.trace_ids, *filter(None, [source.trace_id, source.span_id]))
        is_whole = getattr(source, f"{source.type}_id") and all(map(_HEX_ID.fullmatch, ids))
        if is_whole and len(source.project) <= MAX_PROJECT_NAME:
            return source
    return None


def record_of(example: Example) -> Record:
    source = example.source and {key: x for key, x in asdict(example.source).items() if x}
    optional = {"label": example.label, "source": source}
    return example.content | {key: value for key, value in optional.items() if value}
