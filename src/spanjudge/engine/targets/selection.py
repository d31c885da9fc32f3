"""Whether an attachment judges a target: its sample, then its trigger, then its filter."""

import logging
from collections.abc import Iterable, Sequence

from spanjudge.catalog import Attachment, AttachmentGroup, TargetSelector
from spanjudge.engine.targets.decisions import Decision
from spanjudge.engine.targets.kinds import KINDS, TargetKind
from spanjudge.engine.targets.payloads import PayloadCutError
from spanjudge.extraction import Payload, TracePayload
from spanjudge.selection import FilterWorkError, rho
from spanjudge.selection.scope import Annotations
from spanjudge.store import Transaction
from spanjudge.store.engine import revisits, traffic
from spanjudge.store.engine.annotations import Annotation, Verdict
from spanjudge.store.engine.runs import NewRun
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.engine.traffic import TraceRow

logger = logging.getLogger(__name__)


class Sampler:
    """Samples one trace or session for any number of attachments, hashing once for each cohort.

    The hash, `rho`, is the target's position between 0 and 1. It is sampled at any higher rate.
    """

    __slots__ = ("_by_cohort", "_id")

    def __init__(self, sampling_id: str) -> None:
        self._id = sampling_id
        self._by_cohort: dict[str, float] = {}

    def is_in(self, attachment: TargetSelector) -> bool:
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
    attachment: TargetSelector,
    payload: Payload,
    container: Payload | None = None,
    annotations: Sequence[Annotation] = (),
    *,
    is_cut: bool = False,
) -> Decision:
    """Returns RUN, or why not. It never raises, so one odd span stops no other.

    `is_cut` says that spans of the container were left out, to stay within the limits.
    """
    if attachment.annotations_read and awaits_trigger(attachment, annotations):
        return Decision.FILTERED_OUT
    if (condition := attachment.filter) is None:
        return Decision.RUN
    if is_cut and (KINDS[attachment.spec.target].is_container or condition.needs_trace):
        return Decision.TOO_LARGE
    trace = container if isinstance(container, TracePayload) else None
    try:
        if condition.matches(payload, trace, annotations_by_name(annotations)):
            return Decision.RUN
    except PayloadCutError:
        return Decision.TOO_LARGE
    except FilterWorkError:
        return Decision.FILTER_FAILED
    except Exception as error:
        logger.error("the filter of %r raised %s", attachment.spec.name, type(error).__name__)
        return Decision.FILTER_FAILED
    return Decision.FILTERED_OUT


def awaits_trigger(attachment: TargetSelector, annotations: Iterable[Annotation]) -> bool:
    """Of several annotations with the trigger's name, any one can meet it."""
    trigger = attachment.spec.trigger
    return trigger is not None and not any(
        trigger.is_met_by(each.name, each.label, each.score) for each in annotations
    )


def annotations_by_name(annotations: Sequence[Annotation]) -> Annotations | None:
    """Returns what filters and paths see. Of several with one name, a person's, then the latest.

    An annotation that is only an explanation hides no label or score.
    """
    if not annotations:
        return None

    def rank(x: Annotation) -> tuple[object, ...]:
        return (x.label, x.score) != (None, None), x.annotator_kind == "HUMAN", x.updated_at, x.id

    return {
        each.name: {"label": each.label, "score": each.score, "explanation": each.explanation}
        for each in sorted(annotations, key=rank)
    }


class TargetAnnotations:
    """The annotations that triggers, filters and evaluators read, by target."""

    def __init__(self, annotations: Iterable[Annotation] = ()) -> None:
        self._by_target: dict[tuple[str, str], list[Annotation]] = {}
        for each in annotations:
            self._by_target.setdefault((each.project, each.target_key), []).append(each)

    @classmethod
    async def read(
        cls, tx: Transaction, readers: Iterable[tuple[TargetSelector, Iterable[Target]]]
    ) -> "TargetAnnotations":
        """Runs no statement for attachments that read no annotation."""
        wanted: dict[TargetType, tuple[set[str], set[str]]] = {}
        for attachment, targets in readers:
            if attachment.annotations_read:
                keys, names = wanted.setdefault(attachment.spec.target, (set(), set()))
                keys.update(each.key for each in targets)
                names.update(attachment.annotations_read)
        found = [await revisits.annotations_on(tx, kind, *each) for kind, each in wanted.items()]
        return cls(each for some in found for each in some)

    @classmethod
    async def read_all(cls, tx: Transaction, targets: Sequence[Target]) -> "TargetAnnotations":
        """Reads those of any name. The targets are all of one kind."""
        keys = (each.key for each in targets)
        return cls(
            await revisits.annotations_on(tx, targets[0].type, keys, None) if targets else ()
        )

    @classmethod
    async def read_passed(
        cls, tx: Transaction, attachment: Attachment, targets: Sequence[Target]
    ) -> "TargetAnnotations":
        """Runs no statement unless the attachment's evaluator is given annotations."""
        return await cls.read_all(tx, targets if attachment.passes_annotations else ())

    @classmethod
    async def read_within(
        cls, tx: Transaction, kind: TargetKind, containers: Sequence[Target]
    ) -> "TargetAnnotations":
        """Reads all those on the targets of `kind` in these traces or sessions."""
        if kind.is_container:
            return await cls.read_all(tx, containers)
        ids = (part.trace_row for each in containers for part in each.parts)
        rows = await traffic.load(tx, TraceRow, ids)
        return await cls.read_all(tx, [each for row in rows for each in kind.targets_in(row)])

    def on(self, target: Target) -> Sequence[Annotation]:
        return self._by_target.get((target.project, target.key), ()) if self._by_target else ()

    def read_by(self, attachment: Attachment, target: Target) -> list[Annotation]:
        own = (each for each in self.on(target) if each.name in attachment.annotations_read)
        return sorted(own, key=lambda each: each.id)


def new_run(
    attachment: Attachment, target: Target, backfill_id: int = 0, verdict: Verdict | None = None
) -> NewRun:
    spec = attachment.spec
    drawn = (spec.sampling_rate, rho(spec.cohort, target.sampling_id))
    return NewRun(attachment.id, attachment.version, *drawn, target, backfill_id, verdict)


def manual_run(attachment: Attachment, target: Target) -> NewRun:
    """A target that someone asked for was not sampled, so its weight is 1."""
    return new_run(attachment, target)._replace(sampling_rate=1, rho=1)
