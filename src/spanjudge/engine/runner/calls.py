"""What does an evaluator get for one target? Extracting and mapping, for runs and previews."""

import hashlib
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanjudge.catalog import Attachment
from spanjudge.engine.annotations.verdicts import AnnotationTemplate, SampleInfo, template_for
from spanjudge.engine.runner.tracing import is_judge_project
from spanjudge.engine.targets.contents import PayloadCutError, PayloadReader
from spanjudge.engine.targets.ledger import EXPIRED_REASON, TOO_LARGE_REASON, TOO_LONG_REASON
from spanjudge.engine.targets.locating import LocatedTarget
from spanjudge.evals import Missing
from spanjudge.extraction import Payload
from spanjudge.runtime.outcomes import Failed, Outcome, Skipped, outcome_of
from spanjudge.selection import FilterWorkError
from spanjudge.store.columns import to_json

_LOOP = "it is a judge's own call, which a gateway sent back as traffic"


@dataclass(frozen=True, slots=True)
class Call:
    """All that is needed from a payload, so that the spans can be let go."""

    attachment: Attachment
    arguments: dict[str, Any]
    blank: AnnotationTemplate


def prepare(
    attachment: Attachment,
    located: LocatedTarget,
    contents: PayloadReader,
    draw: SampleInfo,
    keys: Sequence[str],
) -> Call | Outcome:
    """`keys` are the metadata keys that the project has declared as dimensions."""
    target = located.target
    if not located.is_whole:
        return Skipped(EXPIRED_REASON)
    if target.is_too_long:
        return Skipped(TOO_LONG_REASON)
    if located.cut and not attachment.judge:  # A judge's input is cut to its model's size anyway.
        return Skipped(TOO_LARGE_REASON)
    if attachment.annotates == "session" and target.session_id is None:
        return Skipped("its trace has no session to annotate")
    try:
        judge = None if is_judge_project(target.project) else attachment.judge
        if judge and contents.holds_marker(located, judge.marker):
            return Skipped(_LOOP)
        payload = contents.payload(located)
        arguments = attachment.mapping.bind(fields_of(attachment, located, contents, payload))
        if isinstance(arguments, Missing):
            return Skipped(_why_missing(arguments, payload))
        if attachment.mask:
            arguments = attachment.mask.apply(arguments)
        fingerprint = _fingerprint(attachment, arguments)
        blank = template_for(attachment, located, payload, draw, keys, fingerprint)
        return Call(attachment, arguments, blank)
    except PayloadCutError:
        return Skipped(TOO_LARGE_REASON)
    except FilterWorkError as error:
        return Failed("an extraction field could not be evaluated", str(error))
    except Exception as error:
        return outcome_of(error)


def fields_of(
    attachment: Attachment, located: LocatedTarget, contents: PayloadReader, payload: Payload
) -> Mapping[str, Any]:
    """The payload, with the attachment's own fields."""
    if not attachment.searches:
        return payload
    trace = contents.trace(located) if located.target.type == "span" else None
    own = {name: search.find(payload, trace) for name, search in attachment.searches.items()}
    return ChainMap(own, payload)  # type: ignore[arg-type]


def _why_missing(missing: Missing, payload: Payload) -> str:
    if not payload.dropped_attributes:
        return missing.reason
    return (
        f"{missing.reason}; the app's SDK dropped attributes at its limit, "
        "so raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
    )


def _fingerprint(attachment: Attachment, arguments: Mapping[str, Any]) -> bytes:
    inputs = [attachment.resolved.identity, arguments]
    return hashlib.sha256(to_json(inputs).encode()).digest()[:16]
