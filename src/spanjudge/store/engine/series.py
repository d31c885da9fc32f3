"""A series is the annotations that are charted together. It can be split by their dimensions."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from spanjudge.store.columns import to_json
from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX, Annotation

BUILT_IN_DIMENSIONS = ("model", "service", "environment")
METADATA_PREFIX = "metadata."
"""Begins the dimension of a declared metadata key."""
ATTACHMENT_PREFIX = "attachment:"
NO_VALUE = "(none)"
"""Stands for the value of a dimension that an annotation lacks."""

Dimensions = tuple[tuple[str, str], ...]
"""Pairs of a dimension and its value. Stored columns call a dimension a facet."""


class Series(NamedTuple):
    project: str
    name: str
    source: str
    """`attachment:NAME`, or the annotator kind of posted annotations, such as `HUMAN`."""

    @classmethod
    def of_attachment(cls, project: str, name: str) -> "Series":
        return cls(project, name, ATTACHMENT_PREFIX + name)

    @classmethod
    def of(cls, annotation: Annotation) -> "Series":
        source = source_of(annotation.identifier, annotation.annotator_kind, annotation.metadata)
        return cls(annotation.project, annotation.name, source)

    @property
    def attachment(self) -> str | None:
        """The attachment's name. It differs from `name` where an evaluator gives several scores."""
        return (
            self.source.removeprefix(ATTACHMENT_PREFIX)
            if self.source.startswith(ATTACHMENT_PREFIX)
            else None
        )

    @property
    def key(self) -> int:
        return hash_key(*self)


def hash_key(*parts: str | int) -> int:
    """A key that fits a signed 64-bit column."""
    return int.from_bytes(hashlib.sha256(to_json(parts).encode()).digest()[:8]) >> 1


def source_of(identifier: str, annotator_kind: str, metadata: Mapping[str, Any]) -> str:
    if not identifier.startswith(IDENTIFIER_PREFIX):
        return annotator_kind
    lifted_from = ("source_trace_id" in metadata) + ("source_span_id" in metadata)
    return (
        ATTACHMENT_PREFIX + identifier.removeprefix(IDENTIFIER_PREFIX).rsplit(":", lifted_from)[0]
    )


def dimensions_of(annotation: Annotation) -> Dimensions:
    """Returns the annotation's dimensions that have a value."""
    values = (annotation.model, annotation.service, annotation.environment)
    declared = ((METADATA_PREFIX + key, value) for key, value in annotation.dimensions.items())
    pairs = (*zip(BUILT_IN_DIMENSIONS, values, strict=True), *declared)
    return tuple((dimension, value) for dimension, value in pairs if value)
