"""How do an evaluator's scores become annotations?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from spanjudge.catalog import Attachment
from spanjudge.engine.targets.fragments import LocatedTarget
from spanjudge.evals import EvaluationError, Score
from spanjudge.evals.score import MAX_EXPLANATION
from spanjudge.extraction import Payload
from spanjudge.store.columns import to_json, traffic_time
from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX, Annotation, AnnotatorKind, Verdict

_KINDS: Mapping[str, AnnotatorKind] = {"llm": "LLM", "code": "CODE", "human": "HUMAN"}
_SAID_BY_THE_CALL = ("details", "direction", "judge_trace_id")

_LONGEST = 200


class SampleInfo(NamedTuple):
    """How a target came to be judged."""

    run_id: int | None
    sampling_rate: float
    queued_at: datetime


@dataclass(frozen=True, slots=True)
class AnnotationTemplate:
    """A verdict that still lacks what the evaluator says."""

    key: str
    fingerprint: bytes
    annotation: Annotation

    def filled(self, scores: Sequence[Score], **metadata: Any) -> Verdict:
        if not scores:
            raise EvaluationError("the evaluator gave no score")
        if len(scores) > 1 and len({score.name for score in scores}) < len(scores):
            raise EvaluationError("the evaluator gave two scores of the same name")
        blank, annotations = self.annotation, []
        for score in scores:
            said = {"details": dict(score.metadata), "direction": score.direction} | metadata
            annotations.append(
                replace(
                    blank,
                    name=blank.name if len(scores) == 1 else f"{blank.name}.{score.name}",
                    label=score.label,
                    score=score.score,
                    explanation=_shortened(score.explanation),
                    annotator_kind=_KINDS[score.kind],
                    metadata=blank.metadata | {key: value for key, value in said.items() if value},
                )
            )
        return Verdict(self.key, self.fingerprint, annotations)

    def renewed(self, current: Verdict, *, keep_rate: bool) -> Verdict:
        """What the current verdict says, for the target as it is now."""
        kept = (*_SAID_BY_THE_CALL, "sampling_rate") if keep_rate else _SAID_BY_THE_CALL
        annotations = [
            replace(
                self.annotation,
                name=old.name,
                label=old.label,
                score=old.score,
                explanation=old.explanation,
                annotator_kind=old.annotator_kind,
                metadata=self.annotation.metadata
                | {key: old.metadata[key] for key in kept if key in old.metadata},
            )
            for old in current.annotations
        ]
        return Verdict(self.key, self.fingerprint, annotations)


def template_for(
    attachment: Attachment,
    located: LocatedTarget,
    payload: Payload,
    draw: SampleInfo,
    keys: Sequence[str],
    fingerprint: bytes,
) -> AnnotationTemplate:
    target, level, evaluator = located.target, attachment.annotates, attachment.evaluator
    # A lifted verdict names where it came from, so that several can stand on one trace or session.
    lifted_from = {
        "trace_id": target.trace_id if level == "session" else None,
        "span_id": target.span_id if level != "span" else None,
    }
    sources = {f"source_{key}": value for key, value in lifted_from.items() if value}
    optional = {
        "prompt": attachment.resolved.prompt,
        "prompt_version": attachment.resolved.prompt_version,
        "root_inferred": target.type == "trace" and payload["root_inferred"],
        "cut": located.cut,
    }
    metadata: dict[str, Any] = {
        "attachment_version": attachment.version,
        "evaluator": evaluator.name,
        "evaluator_version": evaluator.version,
        "sampling_rate": float(draw.sampling_rate),
        **sources,
        **{key: value for key, value in optional.items() if value},
    }
    annotation = Annotation(
        project=target.project,
        name=attachment.spec.name,
        target_type=level,
        trace_id=None if level == "session" else target.trace_id,
        span_id=target.span_id if level == "span" else None,
        session_id=target.session_id if level == "session" else None,
        annotator_kind=_KINDS[evaluator.kind],
        identifier=IDENTIFIER_PREFIX + ":".join([attachment.spec.name, *sources.values()]),
        metadata=metadata,
        shadow=attachment.spec.shadow,
        **dimension_fields(payload, keys),
        run_id=draw.run_id,
        traffic_time=traffic_time(payload.start_ns, draw.queued_at),
    )
    return AnnotationTemplate(target.verdict_key(attachment.id), fingerprint, annotation)


def _shortened(explanation: str | None) -> str | None:
    if explanation is None or len(explanation) <= MAX_EXPLANATION:
        return explanation
    ending = f"… [cut from {len(explanation):,} characters]"
    return explanation[: MAX_EXPLANATION - len(ending)] + ending


def dimension_fields(payload: Payload, keys: Sequence[str]) -> dict[str, Any]:
    """Fields of an annotation. `keys` are the metadata keys that the project has declared."""
    declared = {key: _as_text(payload["metadata"].get(key)) for key in keys}
    built_in = {key: _as_text(value) for key, value in payload.dimensions.items()}
    return built_in | {"dimensions": {key: x for key, x in declared.items() if x is not None}}


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else to_json(value))[:_LONGEST]
