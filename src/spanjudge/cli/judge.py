"""Finds the judge that a `judge` command names, and prints its agreement with people."""

from typing import NamedTuple

from spanjudge.catalog import Attachment
from spanjudge.cli.arguments import attachment_named
from spanjudge.cli.terminal import console, printable, table
from spanjudge.config import ConfigError
from spanjudge.features.experiments.agreement import Agreement, NumericAgreement
from spanjudge.features.review.agreement_report import AgreementReport
from spanjudge.features.review.aligning import AlignedVersion
from spanjudge.features.review.corrected_scores import MIN_LABELS, CorrectedScore
from spanjudge.features.review.labels import judge_named
from spanjudge.runtime.context import Context

_DISAGREEMENTS_SHOWN = 20


class JudgeName(NamedTuple):
    project: str
    name: str
    """An attachment's name, or ATTACHMENT.CRITERION."""


async def find_name(context: Context, text: str) -> JudgeName:
    catalog = await context.current_catalog()
    names = (JudgeName(x.spec.project, name) for x in catalog.by_id.values() for name in x.outputs)
    matches = [each for each in names if text in (each.name, "/".join(each))]
    if len(matches) == 1:
        return matches[0]
    if matches:
        paths = ", ".join(map("/".join, matches))
        raise ConfigError(f"several attachments are named '{text}'; give one of: {paths}")
    key = attachment_named(text, catalog.state)
    return JudgeName(key.scope, key.name)


async def find_judge(context: Context, text: str) -> Attachment:
    return judge_named(await context.current_catalog(), *await find_name(context, text))


def print_aligned(made: AlignedVersion) -> None:
    print(f"Saved version {made.version}, with {made.examples} examples. It is not live.")
    for each in made.guidelines:
        print(printable(f"- {each}"))
    if made.left_out:
        print(f"Guidelines left out for quoting a case: {made.left_out}.")
    print(f"Started experiment {made.experiment_id}.", flush=True)


def print_report(report: AgreementReport) -> None:
    if not report.labelled:
        print("Nobody has labelled a verdict yet. Do that on the attachment's review page.")
        return
    comparison, out = report.comparison, console()
    print(f"{report.labelled:,} labels, {report.drawn:,} of them on verdicts drawn at random.")
    if report.corrected:
        _print_corrected(report.corrected)
    else:
        print(f"A corrected score needs {MIN_LABELS} drawn labels on verdicts of one version.")
    if comparison.held_out is not None:
        print(f"An aligned version is compared only on the {comparison.held_out:,} held out.")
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
        if isinstance(each, Agreement):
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


def _print_corrected(found: CorrectedScore) -> None:
    print(
        f"\nCorrected by {found.drawn:,} drawn labels. It holds for the {found.verdicts:,} "
        f"verdicts of version {found.prompt_version} on traffic from "
        f"{found.since:%Y-%m-%d %H:%M} to {found.until:%Y-%m-%d %H:%M} UTC."
    )
    figures = [("mean score", found.score, ".3g")] if found.score else []
    figures += [(f"share of {printable(x)}", each, ".1%") for x, each in found.labels.items()]
    rows = [
        (
            name,
            *(f"{x:{form}}" for x in (each.judge, own.value)),
            f"{own.low:{form}} to {own.high:{form}}",
        )
        for name, each, form in figures
        for own in [each.corrected]
    ]
    console().print(table(["", "judge", "corrected", "95% interval"], rows))


def _describe_agreement(each: Agreement | NumericAgreement) -> str:
    if isinstance(each, NumericAgreement):
        ranks = "undefined" if each.rank_correlation is None else f"{each.rank_correlation:.2f}"
        return (
            f"rank correlation {ranks} on {each.labelled:,}; "
            f"mean error {each.mean_error:.3g}, bias {each.bias:+.3g}"
        )
    kappa = "undefined" if each.kappa is None else f"{each.kappa:.2f}"
    low, high = each.interval
    return (
        f"agrees on {each.agreed:,} of {each.labelled:,}, {each.rate:.0%} "
        f"({low:.0%} to {high:.0%}); kappa {kappa}"
    )
