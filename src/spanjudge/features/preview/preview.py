"""Which stored targets is an attachment previewed on? No annotation or run is stored."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from itertools import islice
from typing import Any

from spanjudge.catalog import (
    Attachment,
    AttachmentSpec,
    Catalog,
    compile_attachment,
)
from spanjudge.engine.runner.budgets.accounts import BudgetAccounts
from spanjudge.engine.runner.evaluation import fields_of
from spanjudge.engine.targets.decisions import Decision
from spanjudge.engine.targets.selection import Sampler
from spanjudge.extraction import plain_copy
from spanjudge.features.explain.reasons import why_filtered_out, why_sampled_out
from spanjudge.features.lookup import UnknownIdError, find_id, session_of, traces_of
from spanjudge.features.preview.estimate import estimate_day, wholes_of
from spanjudge.features.preview.showing import Preview, Previewed, Step, finish, step_of
from spanjudge.features.preview.targets import PreviewTarget, survey
from spanjudge.runtime.context import Context
from spanjudge.selection import FilterWorkError
from spanjudge.store import Transaction
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine import traffic
from spanjudge.store.engine.targets import Target

MAX_EXAMPLES = 100

_TRACES_SEARCHED = 2000
_TRACES_AT_ONCE = 50
_END_OF_TIME = 2**63 - 1


async def attachment_to_preview(
    context: Context, project: str, name: str, draft: Catalog | None = None
) -> Attachment:
    """As it is saved, or as it would be with `draft` applied."""
    state = await context.editor.draft(draft or Catalog())
    definition = state.require(EntryKey("attachment", project, name))
    attachment = compile_attachment(AttachmentSpec(**definition), state, context.backends)
    await asyncio.to_thread(attachment.warm_up)
    return attachment


async def preview(
    context: Context,
    budgets: BudgetAccounts,
    attachment: Attachment,
    *,
    ids: Sequence[str] = (),
    limit: int = 3,
    evaluate: bool = True,
) -> Preview:
    """On the chosen ids, or else on the newest targets that it would choose itself."""
    async with context.database.read() as tx:
        per_day = await estimate_day(tx, attachment, context.topology)
        if ids:
            steps = [x for each in ids for x in await _chosen(tx, context, attachment, each)]
        else:
            steps = await _newest(tx, context, attachment, limit)
    return await finish(
        context, budgets, attachment, steps[:MAX_EXAMPLES], per_day, evaluate=evaluate
    )


async def _newest(
    tx: Transaction, context: Context, attachment: Attachment, limit: int
) -> list[Step]:
    newest = await traffic.newest_traces(
        tx, attachment.spec.project, 0, _END_OF_TIME, _TRACES_SEARCHED
    )
    steps: list[Step] = []

    def look(candidates: Iterator[PreviewTarget]) -> list[Step]:
        matching = (each for each in candidates if each.by_filter is Decision.RUN)
        return [_step(context, each) for each in islice(matching, limit - len(steps))]

    for start in range(0, len(newest), _TRACES_AT_ONCE):
        rows = [row for row, _ in newest[start : start + _TRACES_AT_ONCE]]
        wholes = await wholes_of(tx, attachment, rows)
        sampled = [each for each in wholes if Sampler(each.sampling_id).is_in(attachment)]
        async with aclosing(survey(tx, attachment, sampled, context.topology, look)) as groups:
            async for found in groups:
                steps += found
                if len(steps) >= limit:
                    return steps
    return steps


async def _chosen(
    tx: Transaction, context: Context, attachment: Attachment, text: str
) -> list[Step]:
    """An id wider than the attachment's target stands for those within it that pass the filter."""
    found, target = (await find_id(tx, text, attachment.spec.project))[0], attachment.spec.target
    wholes: list[Target] = [trace.target() for trace in await traces_of(tx, found)]
    if target == "session":
        if not (session := await session_of(tx, found)):
            raise UnknownIdError(f"the {found.type} {found.id} has no session")
        wholes = await traffic.session_targets(tx, [session])

    def is_meant(each: PreviewTarget) -> bool:
        if found.type == "span" or target == "session" or found.type == target:
            return each.located.target.span_id in (None, found.id)
        return each.by_filter is Decision.RUN

    def look(candidates: Iterator[PreviewTarget]) -> list[Step]:
        return [_step(context, each) for each in islice(filter(is_meant, candidates), MAX_EXAMPLES)]

    groups = survey(tx, attachment, wholes[-MAX_EXAMPLES:], context.topology, look)
    return [step async for group in groups for step in group]


def _step(context: Context, candidate: PreviewTarget) -> Step:
    attachment, target = candidate.attachment, candidate.located.target
    left_out = None
    if not candidate.is_sampled:
        left_out = why_sampled_out(attachment, target.sampling_id)
    elif candidate.by_filter is not Decision.RUN:
        left_out = why_filtered_out(
            attachment, candidate.payload, candidate.trace, candidate.annotations
        )
    ids = (target.trace_id, target.span_id, target.session_id)
    example = Previewed(target.type, *ids, left_out, _shown_payload(candidate))
    keys = context.topology.of_project(target.project).metadata_keys
    return step_of(example, candidate.prepare(keys))


def _shown_payload(candidate: PreviewTarget) -> dict[str, Any]:
    fields: Mapping[str, Any] = candidate.payload
    with suppress(FilterWorkError):
        fields = fields_of(
            candidate.attachment, candidate.located, candidate.contents, candidate.payload
        )
    # All the spans of a large target would be gigabytes of JSON, and one shows their shape.
    shortened = ("traces", "spans") if candidate.contents.is_huge(candidate.located) else ()
    return {
        name: plain_copy(value[:1] if name in shortened else value)
        for name, value in fields.items()
    }
