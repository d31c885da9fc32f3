"""Searches the traces or sessions of a project."""

from spanjudge.features.search.annotations import AnnotationCriteria


class Criteria(AnnotationCriteria):
    filter: str = ""
    annotation: str | None = None
    """One annotation must have this name, with the annotator, label and score that are given."""
