"""Binds a target's payload to its evaluator's parameters, for runs, inline runs and previews."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from spanjudge.catalog import Attachment
from spanjudge.catalog.attachments import ANNOTATIONS, is_written_by
from spanjudge.catalog.shadows import live_name
from spanjudge.engine.annotations.verdicts import AnnotationTemplate, SampleInfo, template_for
from spanjudge.engine.targets.decisions import EXPIRED_REASON, TOO_MANY_TURNS_REASON
from spanjudge.engine.targets.loading import LoadedTarget
from spanjudge.engine.targets.payloads import TOO_LARGE_REASON, PayloadCutError
from spanjudge.engine.targets.selection import annotations_by_name
from spanjudge.evals import Missing
from spanjudge.evals.judges.images import IMAGES, images_argument
from spanjudge.extraction import Payload
from spanjudge.extraction.images import images_of
from spanjudge.runtime.outcomes import Failed, NoResult, Skipped, outcome_of
from spanjudge.selection import FilterWorkError
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.projects import JUDGE_PREFIX


class BoundTarget(NamedTuple):
    payload: Payload
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class PreparedCall:
    """Everything that is needed from a payload, so that its spans can be freed before the call."""

    attachment: Attachment
    arguments: dict[str, Any]
    template: AnnotationTemplate


def bind_target(
    attachment: Attachment, loaded: LoadedTarget, annotations: Sequence[Annotation]
) -> BoundTarget | NoResult:
    """Returns the evaluator's masked arguments, or the reason why the target cannot be judged."""
    target = loaded.target
    if not loaded.is_whole:
        return Skipped(EXPIRED_REASON)
    if target.is_too_long:
        return Skipped(TOO_MANY_TURNS_REASON)
    # A judge's text is cut to its model's size anyway, but its images are all sent or none.
    if loaded.cut and (attachment.sends_images or not attachment.judge):
        return Skipped(TOO_LARGE_REASON)
    if attachment.annotation_level == "session" and target.session_id is None:
        return Skipped("its trace has no session to annotate")
    try:
        judge = None if target.project.startswith(JUDGE_PREFIX) else attachment.judge
        if judge and loaded.reader.holds_marker(loaded, judge.marker):
            return Skipped("it is a judge's own call, which a gateway sent back as traffic")
        payload = loaded.payload()
        bound = masked_arguments(
            attachment, fields_of_target(attachment, loaded, payload, annotations)
        )
        if isinstance(bound, Missing):
            return Skipped(_why_missing(bound, payload))
        return BoundTarget(payload, bound)
    except Exception as error:
        return _outcome_of_reading(error)


def masked_arguments(attachment: Attachment, fields: Mapping[str, Any]) -> dict[str, Any] | Missing:
    bound = attachment.mapping.bind(fields)
    if isinstance(bound, Missing) or not attachment.mask:
        return bound
    return attachment.mask.apply(bound)


def prepare(
    attachment: Attachment,
    loaded: LoadedTarget,
    annotations: Sequence[Annotation],
    sample: SampleInfo,
    dimension_keys: Sequence[str],
) -> PreparedCall | NoResult:
    """Binds the target, and also reads from its payload what its annotations will need."""
    bound = bind_target(attachment, loaded, annotations)
    if not isinstance(bound, BoundTarget):
        return bound
    try:
        template = template_for(
            attachment, loaded.target, *bound, sample, dimension_keys, loaded.cut
        )
    except Exception as error:
        return _outcome_of_reading(error)
    return PreparedCall(attachment, bound.arguments, template)


def fields_of_target(
    attachment: Attachment,
    loaded: LoadedTarget,
    payload: Payload,
    annotations: Sequence[Annotation],
) -> Mapping[str, Any]:
    """The payload, with the target's annotations and images, and the fields of `extraction`."""
    added: dict[str, Any] = {}
    # An evaluator must see neither its own verdict nor a person's correction of it.
    own_name = live_name(attachment.spec.name)
    if others := [each for each in annotations if not is_written_by(each.name, own_name)]:
        added[ANNOTATIONS] = annotations_by_name(others)
    if attachment.sends_images:
        added[IMAGES] = images_argument(images_of(payload))
    if searches := attachment.span_searches:
        trace = loaded.reader.trace(loaded) if loaded.target.span_id else None
        added |= {name: search.find(payload, trace) for name, search in searches.items()}
    return ChainMap(added, payload) if added else payload  # type: ignore[arg-type]


def _why_missing(missing: Missing, payload: Payload) -> str:
    if not payload.dropped_attributes:
        return missing.reason
    return (
        f"{missing.reason}; the app's SDK dropped attributes at its limit, "
        "so raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
    )


def _outcome_of_reading(error: Exception) -> NoResult:
    if isinstance(error, PayloadCutError):
        return Skipped(TOO_LARGE_REASON)
    if isinstance(error, FilterWorkError):
        return Failed("an extraction field could not be evaluated", str(error))
    return outcome_of(error)
