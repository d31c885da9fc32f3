"""Which annotations are charted together, and by what can they be split?"""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from spanjudge.store.columns import to_json
from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX, Annotation

BUILT_IN_FACETS = ("model", "service", "environment")
METADATA = "metadata."
"""Begins the facet of a declared metadata key."""
ATTACHED = "attachment:"
NO_VALUE = "(none)"
"""Stands for the value of a facet that an annotation lacks."""

Facets = tuple[tuple[str, str], ...]


class Series(NamedTuple):
    project: str
    name: str
    source: str
    """`attachment:NAME`, or for what was posted its annotator kind, such as `HUMAN`."""

    @classmethod
    def of_attachment(cls, project: str, name: str) -> "Series":
        return cls(project, name, ATTACHED + name)

    @classmethod
    def of(cls, annotation: Annotation) -> "Series":
        source = source_of(annotation.identifier, annotation.annotator_kind, annotation.metadata)
        return cls(annotation.project, annotation.name, source)

    @property
    def attachment(self) -> str | None:
        """Differs from `name` where an evaluator gives several scores."""
        return self.source.removeprefix(ATTACHED) if self.source.startswith(ATTACHED) else None

    @property
    def key(self) -> int:
        return hashed(*self)


def hashed(*parts: str | int) -> int:
    """A key that fits a signed 64-bit column."""
    return int.from_bytes(hashlib.sha256(to_json(parts).encode()).digest()[:8]) >> 1


def source_of(identifier: str, annotator_kind: str, metadata: Mapping[str, Any]) -> str:
    if not identifier.startswith(IDENTIFIER_PREFIX):
        return annotator_kind
    lifted_from = ("source_trace_id" in metadata) + ("source_span_id" in metadata)
    return ATTACHED + identifier.removeprefix(IDENTIFIER_PREFIX).rsplit(":", lifted_from)[0]


def facets_of(annotation: Annotation) -> Facets:
    """Those that have a value."""
    values = (annotation.model, annotation.service, annotation.environment)
    declared = ((METADATA + key, value) for key, value in annotation.dimensions.items())
    pairs = (*zip(BUILT_IN_FACETS, values, strict=True), *declared)
    return tuple((facet, value) for facet, value in pairs if value)
