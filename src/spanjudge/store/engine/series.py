"""A series is the annotations that are charted together. It can be split by their dimensions."""

import hashlib
from operator import attrgetter
from typing import NamedTuple

from spanjudge.store.columns import to_json
from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX, Annotation

USER = "user"
"""The one dimension that the rollups lack. Users are too many, and their ids must be erasable."""
FIELD_OF_DIMENSION = {
    "model": "model",
    "service": "service",
    "environment": "environment",
    "version": "version",
    USER: "user_id",
}
"""The field of an annotation that holds each dimension. A trace's row has all but the model."""
BUILT_IN_DIMENSIONS = tuple(FIELD_OF_DIMENSION)
_built_in_values = attrgetter(*FIELD_OF_DIMENSION.values())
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
        project, name, metadata = annotation.project, annotation.name, annotation.metadata
        if not annotation.is_verdict:
            return cls(project, name, annotation.annotator_kind)
        id_count = ("source_trace_id" in metadata) + ("source_span_id" in metadata)
        attachment = annotation.identifier.removeprefix(IDENTIFIER_PREFIX).rsplit(":", id_count)[0]
        return cls(project, name, ATTACHMENT_PREFIX + attachment)

    @property
    def attachment(self) -> str | None:
        """The attachment's name. It differs from `name` where an evaluator gives several scores."""
        name = self.source.removeprefix(ATTACHMENT_PREFIX)
        return None if name == self.source else name

    @property
    def key(self) -> int:
        return hash_key(*self)


def hash_key(*parts: str | int) -> int:
    """A key that fits a signed 64-bit column."""
    return int.from_bytes(hashlib.sha256(to_json(parts).encode()).digest()[:8]) >> 1


def dimensions_of(annotation: Annotation) -> Dimensions:
    """Returns the annotation's dimensions that have a value."""
    values = _built_in_values(annotation)
    declared = ((METADATA_PREFIX + key, value) for key, value in annotation.dimensions.items())
    pairs = (*zip(BUILT_IN_DIMENSIONS, values, strict=True), *declared)
    return tuple((dimension, value) for dimension, value in pairs if value)
