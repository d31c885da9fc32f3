"""Extracts what only a trace's spans can tell: its tokens, its cost, its model and its metadata."""

import logging
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

from spanjudge.engine.annotations.verdicts import dimension_fields
from spanjudge.engine.targets.loading import LoadedTarget, load_targets
from spanjudge.runtime.batching import map_in_thread, rest_if_busy
from spanjudge.runtime.context import Context
from spanjudge.store.engine import fragments
from spanjudge.store.engine.series import METADATA_PREFIX
from spanjudge.store.engine.targets import Part, Target
from spanjudge.store.features.traffic_metrics import TraceOutline

logger = logging.getLogger(__name__)

MAX_BYTES = 256 * 2**20
"""The most bytes of spans that one sample may stand on, so that huge traces give a smaller one."""

_FEWEST_TRACES = 100
_TRACES_PER_READ = 100
_MAX_CACHED = 40_000


class TraceUsage(NamedTuple):
    tokens: int | None = None
    cost: float | None = None
    dimensions: Mapping[str, str | None] = {}


_Key = tuple[int, int, tuple[str, ...]]
"""A trace's row and revision, and the metadata keys that were read."""

_caches: WeakKeyDictionary[Context, OrderedDict[_Key, TraceUsage]] = WeakKeyDictionary()


async def read_usage(
    context: Context,
    project: str,
    traces: Sequence[TraceOutline],
    dimensions: Sequence[str],
    *,
    in_background: bool,
) -> list[TraceUsage]:
    """Returns the usage of the first traces, as many as fit in MAX_BYTES."""
    asked = (x.removeprefix(METADATA_PREFIX) for x in dimensions if x.startswith(METADATA_PREFIX))
    keys = tuple(sorted({*context.topology.of_project(project).metadata_keys, *asked}))
    cache = _caches.setdefault(context, OrderedDict())
    fitting = await _first_that_fit(context, traces)
    found: dict[int, TraceUsage] = {}
    for start in range(0, len(fitting), _TRACES_PER_READ):
        batch = {(x.id, x.revision, keys): x for x in fitting[start : start + _TRACES_PER_READ]}
        usages = {key: cache.pop(key) for key in batch if key in cache}
        if new := {key: each for key, each in batch.items() if key not in usages}:
            extracted = await _extract(context, project, list(new.values()), keys)
            usages |= zip(new, extracted, strict=True)
        cache.update(usages)
        if new and in_background and len(batch) == _TRACES_PER_READ:
            await rest_if_busy()
        found |= {each.id: usages[key] for key, each in batch.items()}
    while len(cache) > _MAX_CACHED:
        cache.popitem(last=False)
    return [found[each.id] for each in traces[: len(fitting)]]


async def _first_that_fit(context: Context, traces: Sequence[TraceOutline]) -> list[TraceOutline]:
    """Returns them by segment. In the sample's order, each trace would open a segment anew."""
    async with context.database.scan() as tx:
        stored = await fragments.of_traces(tx, (each.id for each in traces))
    most = context.topology.limits.payload_bytes
    sizes = (min(sum(x.size for x in stored.get(each.id, ())), most) for each in traces)
    count = max(bisect_right(list(accumulate(sizes)), MAX_BYTES), _FEWEST_TRACES)
    return sorted(traces[:count], key=lambda each: [x.segment for x in stored.get(each.id, ())])


async def _extract(
    context: Context, project: str, traces: Sequence[TraceOutline], keys: Sequence[str]
) -> list[TraceUsage]:
    targets = [
        Target(project, "trace", x.trace_id.hex(), parts=(Part(x.id, 1, x.revision),))
        for x in traces
    ]
    found: list[TraceUsage] = []
    async with context.database.scan() as tx:
        async for group in load_targets(tx, targets, context.topology):
            found += await map_in_thread(partial(_usage_of, keys=keys), group)
    return found


def _usage_of(loaded: LoadedTarget, keys: Sequence[str]) -> TraceUsage:
    if not (loaded.is_whole and loaded.fragments):
        return TraceUsage()
    try:
        payload = loaded.payload()
        fields = dimension_fields(payload, keys)
        declared = {METADATA_PREFIX + key: x for key, x in fields["dimensions"].items()}
        # The sum of a trace that was cut to fit the limits would be too low.
        tokens, cost = (
            (None, None) if loaded.cut else (payload.token_count_total, payload["total_cost"])
        )
        return TraceUsage(tokens, cost, {"model": fields["model"], **declared})
    except Exception as error:  # One odd trace must not blank the charts.
        logger.warning("reading the usage of a trace raised %s", type(error).__name__)
        return TraceUsage()
