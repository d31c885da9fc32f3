"""The `judge` commands."""

from typing import Annotated

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import AsJson, AttachmentName, DryRun, TopologyFile, Yes

app = typer.Typer(help="Test a judge against people's labels, and promote it.")

Version = Annotated[
    int,
    typer.Argument(
        metavar="VERSION", min=1, max=2**31 - 1, help="The version of the judge's prompt."
    ),
]
Versions = Annotated[
    list[int] | None,
    typer.Argument(
        metavar="VERSION",
        min=1,
        max=2**31 - 1,
        help="Versions of the judge's prompt.  [default: the live one and the newest]",
    ),
]


@app.command()
async def agreement(
    attachment: AttachmentName,
    versions: Versions = None,
    only_drawn: Annotated[
        bool, typer.Option("--only-drawn", help="Count only labels from the review page.")
    ] = False,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Show how well a judge's prompt versions agree with people. Calls no model."""
    from spanjudge.cli.judge import find_name, print_report
    from spanjudge.cli.terminal import print_json
    from spanjudge.features.review.agreement_report import read_report

    async with open_context_for(topology) as context:
        named = await find_name(context, attachment)
        report = await read_report(context, *named, versions or [], only_drawn)
    return print_json(report) if as_json else print_report(report)


@app.command("test")
async def try_versions(
    attachment: AttachmentName,
    versions: Versions = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    topology: TopologyFile = None,
) -> int:
    """Run prompt versions on the labelled examples, and compare them."""
    from spanjudge.cli.experiments import run_plan
    from spanjudge.cli.judge import find_name, print_report
    from spanjudge.features.review.agreement_report import read_report
    from spanjudge.features.review.prompt_testing import plan_test

    async with open_context_for(topology) as context:
        named, status = await find_name(context, attachment), 0
        before = (await read_report(context, *named, versions or [])).comparison
        if before.lacking:
            plan = await plan_test(context, *named, list(before.versions))
            status = await run_plan(context, plan, dry_run=dry_run, yes=yes)
            print()
        print_report(await read_report(context, *named, versions or []))
    return status


@app.command()
async def align(
    attachment: AttachmentName,
    dry_run: DryRun = False,
    yes: Yes = False,
    topology: TopologyFile = None,
) -> int:
    """Make a prompt version from people's labels, and test it. It does not go live."""
    from spanjudge.cli.experiments import confirm_cost, watch
    from spanjudge.cli.judge import find_name, print_aligned, print_report
    from spanjudge.features.review import aligning
    from spanjudge.features.review.agreement_report import read_report

    async with open_context_for(topology) as context:
        named = await find_name(context, attachment)
        plan = await aligning.plan_alignment(context, *named)
        expected = await aligning.forecast_alignment(context, plan)
        if not confirm_cost(expected, dry_run=dry_run, yes=yes):
            return 0
        print_aligned(made := await aligning.align(context, plan))
        status = await watch(context, made.experiment_id)
        print()
        print_report(await read_report(context, *named, [made.based_on, made.version]))
    return status


@app.command()
async def dataset(
    attachment: AttachmentName,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="DATASET", help="The dataset's name.  [default: PROJECT.NAME.labels]"
        ),
    ] = None,
    topology: TopologyFile = None,
) -> None:
    """Save the labelled verdicts as a dataset. It outlasts their spans."""
    from spanjudge.cli.judge import find_name
    from spanjudge.features.review.prompt_testing import save_labels_as_dataset

    async with open_context_for(topology) as context:
        named = await find_name(context, attachment)
        print(await save_labels_as_dataset(context, *named, name))


@app.command()
async def promote(
    attachment: AttachmentName, version: Version, topology: TopologyFile = None
) -> None:
    """Make a prompt version live, for every attachment of the judge."""
    await _move_live_version(attachment, version, topology)


@app.command()
async def back(attachment: AttachmentName, topology: TopologyFile = None) -> None:
    """Move back to the prompt version that was live before."""
    await _move_live_version(attachment, None, topology)


async def _move_live_version(attachment: str, version: int | None, topology: TopologyFile) -> None:
    """Without a version, moves back to the previous one."""
    from spanjudge.catalog import promotion
    from spanjudge.cli.judge import find_judge

    async with open_context_for(topology) as context:
        evaluator = (await find_judge(context, attachment)).spec.evaluator
        if version is None:
            await promotion.move_back(context.editor, context.database, evaluator)
        else:
            await promotion.promote(context.editor, evaluator, version)
        live = (await find_judge(context, attachment)).resolved
    print(f"'{evaluator}' now follows version {live.prompt_version} of the prompt '{live.prompt}'.")


@app.command()
async def shadow(
    attachment: AttachmentName,
    version: Annotated[
        int | None,
        typer.Argument(metavar="VERSION", min=1, help="The version of the judge's prompt."),
    ] = None,
    end: Annotated[
        bool, typer.Option("--end", help="Stop the version that runs in shadow.")
    ] = False,
    topology: TopologyFile = None,
) -> None:
    """Run a prompt version beside the live one. Its verdicts are hidden."""
    from spanjudge.catalog import promotion
    from spanjudge.catalog.attachments import describe_budget
    from spanjudge.cli.judge import find_judge

    if end == (version is not None):
        raise typer.BadParameter("give either a version or --end")
    async with open_context_for(topology) as context:
        live = await find_judge(context, attachment)
        if version is None:
            await promotion.end_shadow(context.editor, live.spec.project, live.spec.name)
            print("The shadow has ended.")
            return
        await promotion.start_shadow(context.editor, live.spec.project, live.spec.name, version)
    assert live.budget
    print(f"Version {version} runs in shadow, within the same {describe_budget(live.budget)}.")
