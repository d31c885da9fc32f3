"""Decides whether a score is shown in the colour for good or for bad."""

from spanjudge.catalog import CatalogSnapshot
from spanjudge.evals import Output
from spanjudge.features.feedback.manual import outputs_of
from spanjudge.store.engine.annotations import Annotation

_BOOLEAN_SCORES = {"true": 1, "false": 0}


class ScoreColours:
    """Uses the output of the attachment that has the score's name, whoever gave the score."""

    def __init__(self, catalog: CatalogSnapshot, project: str) -> None:
        self.outputs = outputs_of(catalog, project)
        self.writers = {
            x: one.spec.name for one in catalog.of_project(project) for x in one.outputs
        }
        """The name of the attachment that writes each annotation."""

    def of(self, name: str, label: str | None, score: float | None) -> str | None:
        return tone_within(self.outputs.get(name, Output()), label, score)

    def choices(self, annotation: Annotation) -> dict[str, float | None]:
        """Returns the labels that a correction can choose, with their scores. Empty means any."""
        return _choices(self.outputs.get(annotation.name, Output()), annotation.label)


def tone_within(output: Output, label: str | None, score: float | None) -> str | None:
    """Returns `good` or `bad`, or None if the output has no direction or no dividing line."""
    scores = _choices(output, label)
    score = scores.get(label or "") if score is None else score
    known = [each for each in scores.values() if each is not None]
    middle = (min(known) + max(known)) / 2 if known else None
    if not known and output.threshold is None:
        middle = output.middle
    threshold = middle if output.threshold is None else output.threshold
    if score is None or score == middle or threshold is None or output.direction is None:
        return None
    is_good = score >= threshold if output.direction == "maximize" else score <= threshold
    return "good" if is_good else "bad"


def _choices(output: Output, label: str | None) -> dict[str, float | None]:
    if not output.choices and label in _BOOLEAN_SCORES:
        return dict(_BOOLEAN_SCORES)
    return {each.label: each.score for each in output.choices}
