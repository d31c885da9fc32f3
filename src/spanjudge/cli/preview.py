"""The `preview` command, which prints what an attachment would judge, say and cost."""

import decimal
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spanjudge.catalog import Attachment, InvalidCatalogError, read_catalog
from spanjudge.catalog.attachments import describe_budget
from spanjudge.catalog.models import BudgetSpec
from spanjudge.cli.attachment_names import attachment_named
from spanjudge.cli.editing import build_sandbox_for, warn_of_unknown_projects
from spanjudge.cli.execution import FAILED
from spanjudge.cli.terminal import print_json, printable, warn
from spanjudge.config import ConfigError, load_topology
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.evals.json_values import as_text
from spanjudge.features.preview import preview as previewing
from spanjudge.features.preview.estimate import CostEstimate
from spanjudge.features.preview.examples import Preview, PreviewExample
from spanjudge.features.preview.preview import attachment_to_preview
from spanjudge.runtime.context import Context, open_context

_FIELD_WIDTH = 100
_PARAMETER_WIDTH = 400
_ROUNDED_DOWN = decimal.Context(prec=2, rounding=decimal.ROUND_DOWN)


class PreviewArguments(NamedTuple):
    ids: list[str]
    limit: int
    evaluate: bool
    as_json: bool


async def preview(
    text: str, name: str | None, options: PreviewArguments, topology: Path | None
) -> int:
    any_failed = False
    async with open_context(load_topology(topology)) as context:
        attachments = await _attachments(context, text, name)
        await warn_of_unknown_projects(context, [each.spec for each in attachments])
        budgets = BudgetAccounts(context.database)
        for attachment in attachments:
            shown = await previewing.preview(
                context,
                budgets,
                attachment,
                ids=options.ids,
                limit=options.limit,
                evaluate=options.evaluate,
            )
            any_failed |= any(each.outcome == "failed" for each in shown.examples)
            for warning in shown.warnings:
                warn(warning)
            if options.as_json:
                print_json(
                    {"project": attachment.spec.project, "name": attachment.spec.name} | vars(shown)
                )
            else:
                print("\n".join(map(printable, _describe(attachment, shown, options))), flush=True)
    return FAILED if any_failed else 0


async def _attachments(context: Context, text: str, name: str | None) -> list[Attachment]:
    if not text.endswith((".yaml", ".yml", ".json")):
        key = attachment_named(text, await context.editor.state())
        return [await attachment_to_preview(context, key.scope, key.name)]
    file = read_catalog(Path(text))
    specs = [each for each in file.catalog.attachments if name in (None, each.name)]
    if not specs:
        raise ConfigError(f"{text} has no attachment" + (f" named '{name}'" if name else ""))
    await build_sandbox_for(context, file)
    try:
        return [
            await attachment_to_preview(context, x.project, x.name, file.catalog) for x in specs
        ]
    except InvalidCatalogError as error:
        raise file.document.error_for(error.problems) from None


def describe_estimate(estimate: CostEstimate, target: str) -> str:
    text = f"about {_count(estimate.matches)} matching {target}s"
    text += f" and {_count(estimate.evaluations)} evaluations"
    if estimate.tokens:
        cost = "at no known price" if estimate.usd is None else f"for {dollars(estimate.usd)}"
        text += f", with {_count(estimate.tokens)} tokens {cost}"
    return f"{text}, among what was kept ({estimate.not_kept})" if estimate.not_kept else text


def _describe(attachment: Attachment, shown: Preview, options: PreviewArguments) -> Iterator[str]:
    """The figures come last, where a terminal leaves them in view."""
    spec, estimate = attachment.spec, shown.per_day
    title = f"{spec.project}/{spec.name}"
    for place, example in enumerate(sorted(shown.examples, key=lambda x: x.outcome == "skipped")):
        yield from _example(title, example, in_full=place == 0 or bool(options.ids))
        yield ""
    yield title
    if not estimate.examined and not shown.examples:
        yield f"  No {spec.target} of project {spec.project!r} is stored; see `spanjudge status`."
        return
    yield f"  {estimate.matched:,} of {estimate.examined:,} recent {spec.target}s pass the filter."
    for name, share in estimate.resolved.items():
        yield f"  Parameter {name!r} has a value in {share:.0%} of those."
    observed = f"{(estimate.seconds_observed or 0) / 60:,.0f} min of traffic"
    yield f"  A day, scaled from {observed}: {describe_estimate(estimate, spec.target)}."
    if estimate.accuracy:
        yield f"  {estimate.accuracy}"
    if attachment.budget:
        yield f"  Its budget is {describe_budget(attachment.budget)}."
        if (share := _share_paid_for(attachment.budget, estimate)) < 1:
            rate = _ROUNDED_DOWN.create_decimal(repr(share * spec.sampling_rate))
            yield f"  That is too little for all of them: a sampling_rate of {rate:f} would fit."
    if estimate.matched and options.limit and not shown.examples:
        yield "  No recent match is sampled in; choose one with --id."
    yield ""


def _share_paid_for(budget: BudgetSpec, day: CostEstimate) -> float:
    pairs = (
        (budget.usd_per_day, day.usd),
        (budget.tokens_per_day, day.tokens),
        (budget.calls_per_day, day.evaluations),
    )
    return min((limit / need for limit, need in pairs if limit is not None and need), default=1)


def _example(title: str, example: PreviewExample, *, in_full: bool) -> Iterator[str]:
    yield f"{title} on {example.target_type} {getattr(example, f'{example.target_type}_id')}"
    if example.left_out:
        yield f"  Live traffic would not judge it, since it is {example.left_out}"
    if in_full:
        yield "  payload (whole with --json):"
        for name, value in example.payload.items():
            if value not in (None, [], {}):
                yield f"    {name}: {_shortened(value, _FIELD_WIDTH - len(name))}"
    if example.parameters is not None:
        yield "  parameters:"
        for name, value in example.parameters.items():
            yield f"    {name}: {_shortened(value, _PARAMETER_WIDTH)}"
    for message in (example.messages or ()) if in_full else ():
        yield f"  prompt, as {message['role']}:"
        yield from (f"    {line}" for line in message["content"].splitlines())
    if example.reason:
        yield from (f"  {line}" for line in f"{example.outcome}: {example.reason}".splitlines())
    for annotation in example.annotations:
        result = {key: getattr(annotation, key) for key in ("label", "score", "explanation")}
        yield f"  annotation {annotation.name}:"
        yield from (f"    {key}: {value}" for key, value in result.items() if value is not None)


def _shortened(value: Any, width: int) -> str:
    text = as_text(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def _count(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.01 or not usd else "under $0.01"
