"""Finds the judge that a `judge` command names, and prints its agreement with people."""

from spanjudge.catalog import Attachment
from spanjudge.cli.arguments import attachment_named
from spanjudge.cli.terminal import console, printable, table
from spanjudge.features.experiments.agreement import Agreement
from spanjudge.features.review.agreement_report import AgreementReport
from spanjudge.features.review.labels import judge_named
from spanjudge.runtime.context import Context

_DISAGREEMENTS_SHOWN = 20


async def find_judge(context: Context, text: str) -> Attachment:
    catalog = await context.current_catalog()
    key = attachment_named(text, catalog.state)
    return judge_named(catalog, key.scope, key.name)


def print_report(report: AgreementReport) -> None:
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
