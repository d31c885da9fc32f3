"""The sentences that say why sampling or a filter left a target out, in explain and preview."""

import math
from collections.abc import Sequence

from spanjudge.catalog import TargetSelector
from spanjudge.engine.targets.selection import annotations_by_name, awaits_trigger
from spanjudge.extraction import Payload, TracePayload
from spanjudge.selection import FilterWorkError, rho
from spanjudge.store.engine.annotations import Annotation


def why_sampled_out(selector: TargetSelector, sampling_id: str) -> str | None:
    """Returns None for a target that is in the sample."""
    drawn, rate = rho(selector.spec.cohort, sampling_id), selector.spec.sampling_rate
    if drawn < rate:
        return None
    needed = (math.floor(drawn * 1000) + 1) / 10
    return f"sampled out: not in the {rate * 100:g}% sample; it would be at a rate of {needed:g}%"


def why_filtered_out(
    selector: TargetSelector,
    payload: Payload,
    container: Payload | None,
    annotations: Sequence[Annotation],
) -> str | None:
    """Returns None for a target that passes."""
    if awaits_trigger(selector, annotations):
        spec = selector.spec
        return f"it awaits its trigger: {spec.trigger} on the {spec.target} itself"
    trace = container if isinstance(container, TracePayload) else None
    named = annotations_by_name(annotations)
    try:
        mismatch = selector.filter and selector.filter.explain(payload, trace, named)
    except FilterWorkError as error:
        return f"the filter could not be evaluated: {error}"
    return f"filtered out: {mismatch}" if mismatch else None
