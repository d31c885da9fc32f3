"""Is this target one that the attachment should judge?"""

import logging
from collections.abc import Sequence

from spanjudge.catalog import Attachment, AttachmentGroup, Selector
from spanjudge.engine.targets.annotations import awaits_trigger, by_name
from spanjudge.engine.targets.decisions import Decision
from spanjudge.engine.targets.payloads import PayloadCutError
from spanjudge.extraction import Payload, TracePayload
from spanjudge.selection import FilterWorkError, rho
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.runs import NewRun
from spanjudge.store.engine.targets import Target

logger = logging.getLogger(__name__)


class Sampler:
    """Samples one trace or session for any number of attachments, hashing once for each cohort."""

    __slots__ = ("_by_cohort", "_id")

    def __init__(self, sampling_id: str) -> None:
        self._id = sampling_id
        self._by_cohort: dict[str, float] = {}

    def is_in(self, attachment: Selector) -> bool:
        return self._rho(attachment.spec.cohort) < attachment.spec.sampling_rate

    def is_in_any(self, group: AttachmentGroup) -> bool:
        for cohort, rate in group.highest_rates.items():  # noqa: SIM110 A generator is slower.
            if self._rho(cohort) < rate:
                return True
        return False

    def _rho(self, cohort: str) -> float:
        if cohort not in self._by_cohort:
            self._by_cohort[cohort] = rho(cohort, self._id)
        return self._by_cohort[cohort]


def filter_decision(
    attachment: Selector,
    payload: Payload,
    trace: TracePayload | None = None,
    annotations: Sequence[Annotation] = (),
    *,
    is_cut: bool = False,
) -> Decision:
    """RUN, or why not. It never raises, so one odd span stops no other.

    `is_cut` says that spans of the trace or session were left out, to stay within the limits.
    """
    if attachment.reads and awaits_trigger(attachment, annotations):
        return Decision.FILTERED_OUT
    if (condition := attachment.filter) is None:
        return Decision.RUN
    if is_cut and (condition.target != "span" or condition.needs_trace):
        return Decision.TOO_LARGE
    try:
        if condition.matches(payload, trace, by_name(annotations)):
            return Decision.RUN
    except PayloadCutError:
        return Decision.TOO_LARGE
    except FilterWorkError:
        return Decision.FILTER_FAILED
    except Exception as error:
        logger.error("the filter of %r raised %s", attachment.spec.name, type(error).__name__)
        return Decision.FILTER_FAILED
    return Decision.FILTERED_OUT


def new_run(attachment: Attachment, target: Target, backfill_id: int = 0) -> NewRun:
    spec = attachment.spec
    drawn = (spec.sampling_rate, rho(spec.cohort, target.sampling_id))
    return NewRun(attachment.id, attachment.version, *drawn, target, backfill_id)


def manual_run(attachment: Attachment, target: Target, whole: Target) -> NewRun:
    """For a target that someone asked for, which stands for no others."""
    readable = target._replace(parts=target.parts or whole.parts)
    return new_run(attachment, readable)._replace(sampling_rate=1, rho=1)
