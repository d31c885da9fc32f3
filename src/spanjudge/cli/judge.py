"""Implements the `spanjudge judge` commands."""

from spanjudge.catalog import Attachment, promotion
from spanjudge.catalog.attachments import describe_budget
from spanjudge.cli.attachment_names import attachment_named
from spanjudge.cli.experiments import ExperimentOptions, run_plan
from spanjudge.cli.terminal import console, print_json, printable, table
from spanjudge.features.experiments.agreement import Agreement
from spanjudge.features.review import prompt_testing
from spanjudge.features.review.agreement_report import AgreementReport, read_report
from spanjudge.features.review.labels import judge_named
from spanjudge.runtime.context import Context

_DISAGREEMENTS_SHOWN = 20


async def _find_judge(context: Context, text: str) -> Attachment:
    catalog = await context.current_catalog()
    key = attachment_named(text, catalog.state)
    return judge_named(catalog, key.scope, key.name)


async def agreement(
    context: Context, attachment: str, versions: list[int], only_drawn: bool, as_json: bool
) -> None:
    spec = (await _find_judge(context, attachment)).spec
    report = await read_report(context, spec.project, spec.name, versions, only_drawn)
    return print_json(report) if as_json else _print_report(report)


async def test(
    context: Context, attachment: str, versions: list[int], dry_run: bool, yes: bool
) -> int:
    spec, status = (await _find_judge(context, attachment)).spec, 0
    comparison = (await read_report(context, spec.project, spec.name, versions)).comparison
    if comparison.lacking:
        plan = await prompt_testing.plan_test(
            context, spec.project, spec.name, list(comparison.versions)
        )
        status = await run_plan(context, plan, ExperimentOptions(dry_run, yes, wait=True))
        print()
    _print_report(await read_report(context, spec.project, spec.name, versions))
    return status


async def dataset(context: Context, attachment: str, name: str | None) -> None:
    spec = (await _find_judge(context, attachment)).spec
    print(await prompt_testing.save_labels_as_dataset(context, spec.project, spec.name, name))


async def promote(context: Context, attachment: str, version: int | None) -> None:
    """Without a version, moves back to the previous one."""
    evaluator = (await _find_judge(context, attachment)).spec.evaluator
    if version is None:
        await promotion.move_back(context.editor, context.database, evaluator)
    else:
        await promotion.promote(context.editor, evaluator, version)
    live = (await _find_judge(context, attachment)).resolved
    print(f"'{evaluator}' now follows version {live.prompt_version} of the prompt '{live.prompt}'.")


async def shadow(context: Context, attachment: str, version: int | None) -> None:
    live = await _find_judge(context, attachment)
    if version is None:
        await promotion.end_shadow(context.editor, live.spec.project, live.spec.name)
        print("The shadow has ended.")
        return
    await promotion.start_shadow(context.editor, live.spec.project, live.spec.name, version)
    assert live.budget
    print(f"Version {version} runs in shadow, within the same {describe_budget(live.budget)}.")


def _print_report(report: AgreementReport) -> None:
    if not report.labelled:
        print("Nobody has labelled a verdict yet. Do that on the attachment's review page.")
        return
    comparison, out = report.comparison, console()
    print(f"{report.labelled:,} labels, {report.drawn:,} of them on verdicts drawn at random.")
    for old, new in report.renamed.items():
        print(printable(f"'{old}' was renamed, and counts as '{new}'."))
    for label, count in report.not_choices.items():
        print(printable(f"{count:,} say '{label}', which is no longer a choice."))
    if comparison.lacking:
        named = " or ".join(map(str, comparison.versions))
        print(f"{comparison.lacking:,} lack a verdict of version {named}; `judge test` adds them.")
    for version, each in comparison.versions.items():
        if each:
            live = " (live)" if version == report.live else ""
            print(f"\nVersion {version}{live}: {_describe_agreement(each)}")
            rows = [(label, *row.values()) for label, row in each.matrix.items()]
            out.print(table(["person \\ judge", *map(printable, each.matrix)], rows))
    if len(comparison.versions) > 1 and all(comparison.versions.values()):
        print(
            f"\nVersion {list(comparison.versions)[-1]} fixes {comparison.fixed:,} and breaks "
            f"{comparison.broken:,} (p = {comparison.p_value:.2g})."
        )
    if wrong := comparison.disagreements[:_DISAGREEMENTS_SHOWN]:
        ids = (x.span_id or x.trace_id or x.session_id or f"example {x.example_id}" for x in wrong)
        lines = [(key, x.human, *x.labels.values()) for key, x in zip(ids, wrong, strict=True)]
        print()
        out.print(table(["disagreement", "person", *(f"v{n}" for n in wrong[0].labels)], lines))


def _describe_agreement(each: Agreement) -> str:
    kappa = "undefined" if each.kappa is None else f"{each.kappa:.2f}"
    low, high = each.interval
    return (
        f"agrees on {each.agreed:,} of {each.labelled:,}, {each.rate:.0%} "
        f"({low:.0%} to {high:.0%}); kappa {kappa}"
    )
