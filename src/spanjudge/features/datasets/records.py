"""Turns an example into a record, which is a row of a file or an object in the API, and back."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from spanjudge.evals.examples import EXPECTED_FIELDS, example_fields
from spanjudge.evals.json_values import as_text, parse_json, plain_json
from spanjudge.features.datasets.storage import (
    MAX_EXAMPLE_BYTES,
)
from spanjudge.otlp.split import MAX_PROJECT_NAME
from spanjudge.store.features.datasets import Example, ExampleSource

Record = dict[str, Any]
EXAMPLE_FIELDS = ("input", "output", "expected", "metadata", "label", "source")
_IS_EMPTY = "the example has neither an input nor an output"
_MAX_LABEL_LENGTH = 300
_HEX_ID = re.compile("(?:[0-9a-f]{16}){1,2}")
_SOURCE = TypeAdapter(ExampleSource)


@dataclass(frozen=True)
class ColumnMapping:
    """The columns or keys that hold each field. Several are joined in an object."""

    input: Sequence[str] = ()
    output: Sequence[str] = ()
    expected: Sequence[str] = ()

    @property
    def inputs(self) -> Sequence[str]:
        return self.input or ["input"]

    def describe_missing(self, keys: Collection[str]) -> str | None:
        """Returns an error message if a wanted column is not among the keys."""
        known = set(map(folded, keys))
        wanted = (*self.inputs, *self.output, *self.expected)
        absent = [name for name in wanted if folded(name) not in known]
        if not absent:
            return None
        shown = ", ".join(repr(key[:40]) for key in list(keys)[:20]) or "nothing"
        advice = "" if self.input or self.output else "; say which hold the input and the output"
        return f"there is no column or key {absent[0]!r}, only {shown}{advice}"


def example_from_record(record: Mapping[str, Any], columns: ColumnMapping) -> Example:
    """Puts the keys that have no other use into the metadata. Raises ValueError.

    A record with no key for the expected answer expects its output.
    """
    rest: Record = plain_json(record)
    whole, expected_keys = dict(rest), expected_keys_among(rest, columns)

    def take(names: Sequence[str], among: Record = rest) -> Any:
        values: Record = {}
        for name in names:
            keys = [name] if name in among else [x for x in among if folded(x) == folded(name)]
            values |= {name: among.pop(keys[0])} if keys else {}
        return values or None if len(names) > 1 else values.get(names[0])

    given, output = take(columns.inputs), take(columns.output or ["output"])
    for key in expected_keys:
        take([key])
    metadata, label, source = take(["metadata"]), take(["label"]), take(["source"])
    if isinstance(metadata, str):
        with suppress(ValueError):
            metadata = plain_json(parse_json(metadata))
    if not isinstance(metadata, dict):
        metadata = {} if metadata is None else {"metadata": metadata}
    parsed_source = _parse_source(source)
    rest |= {"source": source} if source is not None and parsed_source is None else {}
    if expected_keys:
        expected = take(expected_keys, whole)  # Its column may be the output's too.
    else:
        content = {"input": given, "output": output, "metadata": metadata}
        expected = example_fields(content)["expected"]
    if given is None and output is None and not (metadata or parsed_source):
        raise ValueError(_IS_EMPTY)  # Other columns alone make no example.
    example = Example(given, output, rest | metadata, label_of(label), parsed_source, expected)
    check_example(example)
    return example


def expected_keys_among(keys: Iterable[str], columns: ColumnMapping) -> Sequence[str]:
    """The keys that hold the expected answer, as they are spelt here. There may be none."""
    spelt = {folded(key): key for key in keys}
    if columns.expected:
        return [spelt.get(folded(name), name) for name in columns.expected]
    taken = set(map(folded, (*columns.input, *columns.output)))
    return [spelt[name] for name in EXPECTED_FIELDS if name in spelt and name not in taken][:1]


def label_of(value: Any) -> str | None:
    """Raises ValueError."""
    if isinstance(value, dict | list) or len(str(value)) > _MAX_LABEL_LENGTH:
        raise ValueError(f"a label must be text of at most {_MAX_LABEL_LENGTH} characters")
    return None if value is None else as_text(value).strip() or None


def check_example(example: Example) -> None:
    """Raises ValueError."""
    if (
        example.input is None
        and example.output is None
        and not (example.metadata or example.source)
    ):
        raise ValueError(_IS_EMPTY)
    if example.size > MAX_EXAMPLE_BYTES:
        raise ValueError(f"an example may be {MAX_EXAMPLE_BYTES // 2**20} MiB at most")


def _parse_source(value: Any) -> ExampleSource | None:
    """Returns None for a `source` that we did not export, since other files use that key too."""
    with suppress(ValidationError):
        source = _SOURCE.validate_python(value)
        ids = (*source.trace_ids, *filter(None, [source.trace_id, source.span_id]))
        is_valid = getattr(source, f"{source.type}_id") and all(map(_HEX_ID.fullmatch, ids))
        if is_valid and len(source.project) <= MAX_PROJECT_NAME:
            return source
    return None


def folded(name: str) -> str:
    return name.strip().casefold()


def record_from_example(example: Example) -> Record:
    source = example.source and {key: x for key, x in asdict(example.source).items() if x}
    optional = {"label": example.label, "source": source}
    return example.content | {key: value for key, value in optional.items() if value}
