"""Finds the attachment that an alert watches."""

from spanjudge.catalog.chains import is_written_by
from spanjudge.catalog.models import AlertSpec
from spanjudge.catalog.state import CatalogState


def watched_attachment(spec: AlertSpec, state: CatalogState) -> str | None:
    """The name of the attachment that an alert watches, or None if it watches feedback."""
    names = state.names("attachment", spec.project)
    return max((each for each in names if is_written_by(spec.watch, each)), key=len, default=None)
