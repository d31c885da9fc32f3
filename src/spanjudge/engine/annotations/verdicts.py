"""Makes annotations from an evaluator's scores, by a template that is read from the target."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from spanjudge.catalog import Attachment
from spanjudge.conventions.dimensions import MAX_DIMENSION_LENGTH
from spanjudge.engine.targets.kinds import KINDS
from spanjudge.evals import Scores
from spanjudge.evals.score import MAX_EXPLANATION
from spanjudge.extraction import Payload
from spanjudge.store.columns import to_json, traffic_time
from spanjudge.store.engine.annotations import (
    FAILED_CRITERIA,
    IDENTIFIER_PREFIX,
    SKIPPED_CRITERIA,
    Annotation,
    AnnotatorKind,
    Verdict,
)
from spanjudge.store.engine.series import FIELD_OF_DIMENSION
from spanjudge.store.engine.targets import Target

_KINDS: Mapping[str, AnnotatorKind] = {"llm": "LLM", "code": "CODE", "human": "HUMAN"}
_METADATA_OF_THE_CALL = (
    "details",
    "direction",
    "judge_trace_id",
    FAILED_CRITERIA,
    SKIPPED_CRITERIA,
)


class SampleInfo(NamedTuple):
    """How a target came to be judged."""

    run_id: int | None
    sampling_rate: float
    queued_at: datetime


class AnnotationTemplate(NamedTuple):
    """A verdict that still lacks its scores. `fingerprint` identifies the evaluator and input."""

    key: str
    fingerprint: bytes
    name: str
    metadata: dict[str, Any]
    fields: dict[str, Any]
    """The other fields of its annotations that do not depend on the scores."""
    earlier_fingerprints: Sequence[bytes]
    """Those that the same input had before the judge got a tag, or its template an upgrade."""

    def can_reuse(self, current: Verdict) -> bool:
        return current.fingerprint in (self.fingerprint, *self.earlier_fingerprints)

    def blank(self) -> Annotation:
        return Annotation(name=self.name, annotator_kind="CODE", **self.fields)

    def filled(
        self, scores: Scores, paced_rate: float | None = None, trace_id: str | None = None
    ) -> Verdict:
        """Makes one annotation of each score. `trace_id` names the judge's own trace."""
        annotations = []
        for score in scores:
            added = {
                "details": score.metadata and dict(score.metadata),
                "direction": score.direction,
                "sampling_rate": paced_rate,
                "judge_trace_id": trace_id,
                FAILED_CRITERIA: {name: str(error) for name, error in scores.failures.items()},
                SKIPPED_CRITERIA: scores.skipped and dict(scores.skipped),
            }
            annotations.append(
                Annotation(
                    **self.fields,
                    name=scores.full_name(self.name, score.name),
                    label=score.label,
                    score=score.score,
                    explanation=_shortened(score.explanation),
                    annotator_kind=_KINDS[score.kind],
                    metadata=self.metadata | {key: value for key, value in added.items() if value},
                )
            )
        return Verdict(self.key, self.fingerprint, annotations)

    def renewed(self, current: Verdict, *, keep_rate: bool) -> Verdict:
        """Keeps the current verdict's scores, and takes all else from the target as it is now."""
        kept = [*_METADATA_OF_THE_CALL, "evaluator_version", "prompt_version"]
        kept += ["sampling_rate"] if keep_rate else []
        annotations = [
            Annotation(
                **self.fields,
                name=old.name,
                label=old.label,
                score=old.score,
                explanation=old.explanation,
                annotator_kind=old.annotator_kind,
                metadata=self.metadata
                | {key: old.metadata[key] for key in kept if key in old.metadata},
            )
            for old in current.annotations
        ]
        return Verdict(self.key, current.fingerprint, annotations)


def template_for(
    attachment: Attachment,
    target: Target,
    payload: Payload,
    arguments: Mapping[str, Any],
    sample: SampleInfo,
    dimension_keys: Sequence[str],
    cut: Mapping[str, int] | None = None,
) -> AnnotationTemplate:
    spec, evaluator, resolved = attachment.spec, attachment.evaluator, attachment.resolved
    metadata: dict[str, Any] = {
        "attachment_version": attachment.version,
        "evaluator": evaluator.name,
        "evaluator_version": evaluator.version,
        "sampling_rate": float(sample.sampling_rate),
    }
    annotated = KINDS[attachment.annotation_level].enclosing(target)
    identifier = IDENTIFIER_PREFIX + spec.name
    # A lifted verdict names where it came from, so that several can stand on one trace or session.
    for name in ("trace_id", "span_id") if annotated.type != target.type else ():
        if (value := getattr(target, name)) and not getattr(annotated, name):
            metadata[f"source_{name}"] = value
            identifier += f":{value}"
    if resolved.prompt:
        metadata["prompt"] = resolved.prompt
    if resolved.prompt_version:
        metadata["prompt_version"] = resolved.prompt_version
    if target.type == "trace" and payload["root_inferred"]:
        metadata["root_inferred"] = True
    if cut:
        metadata["cut"] = cut
    fields = {
        "project": target.project,
        "target_type": annotated.type,
        "trace_id": annotated.trace_id,
        "span_id": annotated.span_id,
        "session_id": annotated.session_id,
        "identifier": identifier,
        "shadow": spec.shadow,
        "run_id": sample.run_id,
        "traffic_time": traffic_time(payload.start_ns, sample.queued_at),
        **dimension_fields(payload, dimension_keys),
    }
    earlier = [
        _fingerprint(identity, {k: x for k, x in arguments.items() if k not in lacked})
        for identity, lacked in resolved.earlier_identities
    ]
    key, fingerprint = target.verdict_key(attachment.id), _fingerprint(resolved.identity, arguments)
    return AnnotationTemplate(key, fingerprint, spec.name, metadata, fields, earlier)


def _fingerprint(identity: Sequence[Any], arguments: Mapping[str, Any]) -> bytes:
    return hashlib.sha256(to_json([identity, arguments]).encode()).digest()[:16]


def _shortened(explanation: str | None) -> str | None:
    if explanation is None or len(explanation) <= MAX_EXPLANATION:
        return explanation
    ending = f"… [cut from {len(explanation):,} characters]"
    return explanation[: MAX_EXPLANATION - len(ending)] + ending


def dimension_fields(payload: Payload, keys: Sequence[str]) -> dict[str, Any]:
    """An annotation's dimensions. `keys` are the project's `metadata_keys`."""
    fields: dict[str, Any] = {"dimensions": declared_dimensions(payload, keys) if keys else {}}
    for key, value in payload.dimensions.items():
        fields[FIELD_OF_DIMENSION[key]] = value and value[:MAX_DIMENSION_LENGTH]
    return fields


def declared_dimensions(payload: Payload, keys: Sequence[str]) -> dict[str, str]:
    """Each key is looked for in the metadata, and then among the attributes."""
    found = {}
    for key in keys:
        value = payload["metadata"].get(key)
        if (text := dimension_text(payload.attribute(key) if value is None else value)) is not None:
            found[key] = text
    return found


def dimension_text(value: Any) -> str | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else to_json(value))[:MAX_DIMENSION_LENGTH]
