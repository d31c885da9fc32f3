"""How is it said that sampling or a filter left a target out?"""

import math
from collections.abc import Sequence

from spanjudge.catalog import Selector
from spanjudge.engine.targets.annotations import awaits_trigger, by_name
from spanjudge.extraction import Payload, TracePayload
from spanjudge.selection import FilterWorkError, rho
from spanjudge.store.engine.annotations import Annotation


def why_sampled_out(selector: Selector, sampling_id: str) -> str | None:
    """None if it is sampled in."""
    drawn, rate = rho(selector.spec.cohort, sampling_id), selector.spec.sampling_rate
    if drawn < rate:
        return None
    needed = (math.floor(drawn * 1000) + 1) / 10
    return f"sampled out: not in the {rate * 100:g}% sample; it would be at a rate of {needed:g}%"


def why_filtered_out(
    selector: Selector,
    payload: Payload,
    trace: TracePayload | None,
    annotations: Sequence[Annotation],
) -> str | None:
    """None if it passes."""
    if awaits_trigger(selector, annotations):
        spec = selector.spec
        return f"it awaits its trigger: {spec.trigger} on the {spec.target} itself"
    try:
        mismatch = selector.filter and selector.filter.explain(payload, trace, by_name(annotations))
    except FilterWorkError as error:
        return f"the filter could not be evaluated: {error}"
    return f"filtered out: {mismatch}" if mismatch else None
