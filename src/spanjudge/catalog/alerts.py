"""Could this alert ever fire, and would anyone hear it?"""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches

from spanjudge.catalog.backends import Backends
from spanjudge.catalog.chains import is_written_by
from spanjudge.catalog.errors import InvalidCatalogError
from spanjudge.catalog.evaluators import resolve_evaluator
from spanjudge.catalog.models import AlertSpec, AttachmentSpec
from spanjudge.catalog.models.alert import ON_RUNS, ON_SCORES
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem, did_you_mean
from spanjudge.evals import Output
from spanjudge.store.catalog import EntryKey


def watched_attachment(spec: AlertSpec, state: CatalogState) -> str | None:
    """None if it watches feedback."""
    names = state.names("attachment", spec.project)
    return max((each for each in names if is_written_by(spec.watch, each)), key=len, default=None)


def alert_problems(spec: AlertSpec, state: CatalogState, backends: Backends) -> Iterator[Problem]:
    for name in spec.notify or ():
        if name not in (known := backends.webhooks):
            hint = did_you_mean(name, known) if known else "add it under webhooks"
            yield Problem(("notify",), f"the topology has no webhook named '{name}'; {hint}")
    watched = watched_attachment(spec, state)
    if watched is None:
        if spec.when in ON_RUNS:
            said = f"project '{spec.project}' has no attachment '{spec.watch}'"
            names = state.names("attachment", spec.project)
            yield Problem(
                ("watch",), f"{said}; {did_you_mean(spec.watch, names)}" if names else said
            )
        return
    attached = AttachmentSpec(
        **state.definition(EntryKey("attachment", spec.project, watched)) or {}
    )
    if attached.shadow and spec.when not in ON_RUNS:
        yield Problem(("watch",), f"'{watched}' is in shadow, so its scores are not counted")
    with suppress(InvalidCatalogError):  # The attachment's own check reports that.
        resolved = resolve_evaluator(attached.evaluator, attached.output, state, backends)
        if spec.when == "over_budget" and resolved.prompt is None:
            yield Problem(("when",), f"only an LLM judge has a budget, and '{watched}' is none")
        if spec.when in ON_SCORES and spec.watch == watched:
            yield from _unfit_for(spec, resolved.output.compiled())


def alert_doubts(spec: AlertSpec, state: CatalogState) -> Iterator[Problem]:
    names = state.names("attachment", spec.project)
    if watched_attachment(spec, state) is None and (close := get_close_matches(spec.watch, names)):
        said = f"'{spec.watch}' is taken to be feedback; did you mean the attachment '{close[0]}'?"
        yield Problem(("watch",), said)


def _unfit_for(spec: AlertSpec, output: Output) -> Iterator[Problem]:
    labels = [each.label for each in output.choices]
    scores = [each.score for each in output.choices if each.score is not None]
    if spec.label is not None:
        if labels and spec.label.casefold() not in map(str.casefold, labels):
            yield Problem(("label",), f"it is never given; {did_you_mean(spec.label, labels)}")
    elif labels and not scores:
        yield Problem(("watch",), f"'{spec.watch}' gives no scores; name a label to watch")
    elif spec.threshold is not None:
        low, high = (min(scores), max(scores)) if scores else (output.min, output.max)
        if (low is not None and spec.threshold < low) or (
            high is not None and spec.threshold > high
        ):
            yield Problem(("threshold",), f"it is outside the scores that '{spec.watch}' can give")
