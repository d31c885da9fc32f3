"""How does stored traffic become examples?"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from spanjudge.config import Topology
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.evals.json_values import TooDeepError, plain_json
from spanjudge.extraction import Payload, SessionPayload
from spanjudge.features.datasets.editing import (
    MAX_DATASET_BYTES,
    MAX_EXAMPLE_BYTES,
    AddedExamples,
    add_examples,
    too_much,
)
from spanjudge.features.lookup import UnknownIdError, find_id, whole_of
from spanjudge.runtime.context import Context
from spanjudge.selection import FilterWorkError
from spanjudge.store import Transaction
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.features.datasets import Example, ExampleSource

# What ready-made judges read, besides the input and the output.
_KEPT_FIELDS = ("context", "conversation", "tool_calls", "available_tools")

Adjust = Callable[[Example, LocatedTarget, PayloadReader, Payload], Example]


async def add_by_id(
    context: Context,
    dataset: str,
    ids: Sequence[str],
    project: str | None,
    kind: TargetType | None,
    *,
    must_exist: bool = True,
) -> AddedExamples:
    """Spans, traces or sessions. Raises UnknownIdError, or else counts the id as left out."""
    ids, targets = list(dict.fromkeys(ids)), []
    async with context.database.read() as tx:
        for each in ids:
            try:
                targets.append(await _target(tx, each, project, kind))
            except UnknownIdError:
                if must_exist:
                    raise
    added = await add_targets(context, dataset, targets)
    return replace(added, left_out=added.left_out + len(ids) - len(targets))


async def _target(
    tx: Transaction, text: str, project: str | None, kind: TargetType | None
) -> Target:
    found = min(await find_id(tx, text, project), key=lambda each: each.type != kind)
    whole = await whole_of(tx, found.row)
    return whole._replace(type="span", span_id=found.id) if found.span_id else whole


async def add_targets(
    context: Context, dataset: str, targets: Sequence[Target], adjust: Adjust | None = None
) -> AddedExamples:
    async with context.database.read() as tx:
        examples = await _capture(tx, context.topology, targets, adjust)
    return await add_examples(context.database, dataset, examples, len(targets) - len(examples))


async def _capture(
    tx: Transaction, topology: Topology, targets: Sequence[Target], adjust: Adjust | None
) -> list[Example]:
    def examples_in(group: Sequence[LocatedTarget], contents: PayloadReader) -> list[Example]:
        whole = (x for x in group if x.is_whole and not x.cut and not x.target.is_too_long)
        found = (_example(each, contents, adjust) for each in whole)
        return [each for each in found if each and each.size <= MAX_EXAMPLE_BYTES]

    examples, size = [], 0
    for group in await locate_fragments(tx, targets, topology.limits):
        found = await asyncio.to_thread(
            examples_in, group, await PayloadReader.read(tx, group, topology)
        )
        examples += found
        if (size := size + sum(each.size for each in found)) > MAX_DATASET_BYTES:
            raise too_much()
    return examples


def _example(
    located: LocatedTarget, contents: PayloadReader, adjust: Adjust | None
) -> Example | None:
    target = located.target
    try:
        payload = contents.payload(located)
        traces = payload["traces"] if isinstance(payload, SessionPayload) else ()
        ids = (target.trace_id, target.span_id, target.session_id or payload["session_id"])
        source = ExampleSource(target.project, target.type, *ids, [x["trace_id"] for x in traces])
        kept = {name: payload[name] for name in _KEPT_FIELDS if payload.get(name)}
        content = plain_json([payload["input"], payload["output"], {**payload["metadata"], **kept}])
        example = Example(content[0], content[1], content[2], source=source)
        return adjust(example, located, contents, payload) if adjust else example
    except (TooDeepError, FilterWorkError):
        return None
