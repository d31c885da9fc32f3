"""Checks that an alert watches something that it can fire on, and notifies webhooks that exist."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches

from spanjudge.catalog.attachment_checks import name_a_criterion
from spanjudge.catalog.attachments import (
    watched_attachment,
)
from spanjudge.catalog.backends import Backends
from spanjudge.catalog.errors import InvalidCatalogError, UnknownEntryError
from spanjudge.catalog.evaluators import resolve_evaluator
from spanjudge.catalog.models import (
    AlertSpec,
    AttachmentSpec,
)
from spanjudge.catalog.models.alert import (
    RUN_CONDITIONS,
    SCORE_CONDITIONS,
    TRAFFIC_METRICS,
    TRAFFIC_PREFIX,
)
from spanjudge.catalog.state import CatalogState
from spanjudge.config import Problem, did_you_mean
from spanjudge.evals import Output
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine.series import METADATA_PREFIX


def alert_problems(spec: AlertSpec, state: CatalogState, backends: Backends) -> Iterator[Problem]:
    for name in spec.notify or ():
        yield from backends.problems_with_webhook(name, spec.project)
    watched = watched_attachment(spec, state)
    if watched is None:
        if spec.when in RUN_CONDITIONS:
            key = EntryKey("attachment", spec.project, spec.watch)
            names = state.names("attachment", spec.project)
            yield Problem(("watch",), str(UnknownEntryError(key, names)))
        return
    attached = AttachmentSpec(**state.require(EntryKey("attachment", spec.project, watched)))
    if attached.shadow and spec.when not in RUN_CONDITIONS:
        yield Problem(("watch",), f"'{watched}' is in shadow, so its scores are not counted")
    with suppress(InvalidCatalogError):  # The attachment's own check reports that.
        resolved = resolve_evaluator(attached.evaluator, attached.output, state, backends)
        if spec.when == "over_budget" and resolved.prompt is None:
            yield Problem(("when",), f"only an LLM judge has a budget, and '{watched}' is not one")
        outputs = resolved.outputs(watched)
        if spec.watch in outputs:
            if spec.when in SCORE_CONDITIONS:
                yield from _output_mismatches(spec, outputs[spec.watch])
        elif resolved.evaluator.criteria and not (
            spec.when in RUN_CONDITIONS and spec.watch == watched
        ):
            yield Problem(("watch",), name_a_criterion(watched, outputs))


def alert_warnings(spec: AlertSpec, state: CatalogState, backends: Backends) -> Iterator[Problem]:
    if spec.traffic:
        return
    declared = [METADATA_PREFIX + key for key in backends.metadata_keys.get(spec.project, ())]
    for dimension in spec.where or ():
        if dimension.startswith(METADATA_PREFIX) and dimension not in declared:
            advice = "add its key to the project's metadata_keys in the topology"
            yield Problem(("where", dimension), f"no new score will have this dimension; {advice}")
    names = state.names("attachment", spec.project)
    if watched_attachment(spec, state):
        return
    hint = None
    if spec.watch.startswith(TRAFFIC_PREFIX) or spec.watch in TRAFFIC_METRICS:
        figures = [TRAFFIC_PREFIX + each for each in TRAFFIC_METRICS]
        hint = did_you_mean(TRAFFIC_PREFIX + spec.watch.removeprefix(TRAFFIC_PREFIX), figures)
    elif close := get_close_matches(spec.watch, names):
        hint = f"did you mean the attachment '{close[0]}'?"
    if hint:
        yield Problem(("watch",), f"'{spec.watch}' is taken to be feedback; {hint}")


def _output_mismatches(spec: AlertSpec, output: Output) -> Iterator[Problem]:
    labels = [each.label for each in output.choices]
    scores = [each.score for each in output.choices if each.score is not None]
    if spec.label is not None:
        if labels and spec.label.casefold() not in map(str.casefold, labels):
            hint = did_you_mean(spec.label, labels)
            yield Problem(("label",), f"'{spec.watch}' never gives this label; {hint}")
    elif labels and not scores:
        yield Problem(("watch",), f"'{spec.watch}' gives no scores; name a label to watch")
    elif spec.threshold is not None:
        low, high = (min(scores), max(scores)) if scores else (output.min, output.max)
        is_too_low = low is not None and spec.threshold < low
        if is_too_low or (high is not None and spec.threshold > high):
            yield Problem(("threshold",), f"it is outside the scores that '{spec.watch}' can give")
