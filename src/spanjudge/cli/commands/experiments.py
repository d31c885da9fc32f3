"""The `experiment` commands."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import (
    AllowSkipped,
    AsJson,
    DatasetName,
    DryRun,
    GiveUpAfter,
    JsonLiterals,
    JunitFile,
    Literals,
    MarkdownFile,
    MinScored,
    Pairs,
    Require,
    TopologyFile,
    Wait,
    Yes,
)

if TYPE_CHECKING:
    from spanjudge.runtime.context import Context

app = typer.Typer(help="Try prompts and evaluators on a dataset.")

Number = Annotated[
    int,
    typer.Argument(
        metavar="EXPERIMENT", min=0, max=2**63 - 1, help="The experiment's number, from `list`."
    ),
]
Usd = Annotated[
    float | None,
    typer.Option(metavar="N", help="Give the experiment its own daily budget, in dollars."),
]
Tokens = Annotated[
    int | None,
    typer.Option(metavar="N", help="Give the experiment its own daily budget, in tokens."),
]
Baseline = Annotated[
    str | None,
    typer.Option(
        metavar="N|FILE",
        help="Exit with status 3 if a score is worse than in this experiment, or in this output "
        "of `show --results`.",
    ),
]


@app.command()
async def run(
    dataset: DatasetName,
    prompt: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The prompt to run. Without one, the stored outputs are scored."
        ),
    ] = None,
    version: Annotated[
        int | None,
        typer.Option(metavar="N", help="The version of the prompt.  [default: the newest]"),
    ] = None,
    paths: Annotated[
        Pairs,
        typer.Option(
            "--map",
            metavar="VARIABLE=PATH",
            help="Read a prompt's variable from a path. May be repeated.",
        ),
    ] = None,
    literals: Literals = None,
    json_literals: JsonLiterals = None,
    evaluators: Annotated[
        list[str] | None,
        typer.Option(
            "--evaluator",
            metavar="NAME",
            help="Use this evaluator. May be repeated.  [default: the dataset's]",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A name for the experiment.")
    ] = None,
    project: Annotated[
        str | None,
        typer.Option(
            "--project",
            metavar="PROJECT",
            help="The project that owns the experiment, if the dataset is shared.",
        ),
    ] = None,
    usd_per_day: Usd = None,
    tokens_per_day: Tokens = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    require: Require = None,
    baseline: Baseline = None,
    allow_skipped: AllowSkipped = None,
    min_scored: MinScored = None,
    give_up_after: GiveUpAfter = None,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
    topology: TopologyFile = None,
) -> int:
    """Estimate an experiment's cost, and then run it."""
    from spanjudge.cli.arguments import parse_mapping, validate_fields
    from spanjudge.cli.execution import FAILED
    from spanjudge.cli.experiments import (
        apply_gate,
        follow,
        print_errors,
        print_summary,
        rules_of,
        start_if_confirmed,
    )
    from spanjudge.cli.gate import GateOptions, failing_if_stdout_closes
    from spanjudge.features.experiments.planning import plan_experiment
    from spanjudge.features.experiments.specs import ExperimentSpec
    from spanjudge.features.gate.of_experiments import scores_of_steps

    if not prompt and (version or paths or literals or json_literals):
        raise typer.BadParameter("--version, --map and literals need --prompt")
    gate = GateOptions(require, baseline, allow_skipped, junit, markdown, min_scored, give_up_after)
    if gate.is_used and not wait:
        raise typer.BadParameter("a gate needs the results; leave out --no-wait, or gate `show`")
    gate.clear_reports([topology])
    mapping = parse_mapping(paths, literals, json_literals)
    task = {"prompt": prompt, "version": version, "input_mapping": mapping} if prompt else None
    budget = _budget(usd_per_day, tokens_per_day)
    fields = {"evaluators": evaluators or None, "budget": budget, "task": task, "name": name}
    fields["project"] = project
    async with _opened(topology) as context:
        plan = await plan_experiment(context, dataset, validate_fields(ExperimentSpec, fields))
        rules = await rules_of(context, gate, dataset)
        rules.check_names(scores_of_steps(context, (step for step, _ in plan.work)))
        with failing_if_stdout_closes(gate.has_rules):
            number = await start_if_confirmed(context, plan, dry_run=dry_run, yes=yes)
            if number is None or not wait:
                return FAILED if rules and not dry_run else 0
            summary = await follow(context, number, gate)
            print_summary(summary, with_means=False)
            if not rules:
                await print_errors(context, summary)
            return await apply_gate(context, number, gate, rules)


@app.command("list")
async def list_experiments(dataset: DatasetName, topology: TopologyFile = None) -> None:
    """Show a dataset's newest experiments."""
    from spanjudge.cli.experiments import headline
    from spanjudge.cli.terminal import print_table
    from spanjudge.features.experiments import results

    async with _opened(topology) as context:
        found = await results.read_summaries(context.database, dataset)
    headings = ["id", "name", "status", "started (UTC)", "steps"]
    rows = [
        [x.id, x.name or "", x.status, f"{x.created_at:%F %T}", "; ".join(map(headline, x.steps))]
        for x in found
    ]
    if any(each.project for each in found):
        headings.append("project")
        rows = [[*row, each.project or ""] for row, each in zip(rows, found, strict=True)]
    print_table(headings, rows, "It has no experiments.")


@app.command()
async def show(
    number: Number,
    results: Annotated[
        bool, typer.Option("--results", help="Print each example's results as JSON Lines.")
    ] = False,
    as_json: AsJson = False,
    wait: Wait = False,
    require: Require = None,
    baseline: Baseline = None,
    allow_skipped: AllowSkipped = None,
    min_scored: MinScored = None,
    give_up_after: GiveUpAfter = None,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
    topology: TopologyFile = None,
) -> int:
    """Show an experiment's progress and scores, or gate on them."""
    from spanjudge.cli.experiments import apply_gate, follow, print_errors, print_summary, rules_of
    from spanjudge.cli.gate import GateOptions, failing_if_stdout_closes
    from spanjudge.cli.terminal import print_json
    from spanjudge.features.experiments.results import all_results, read_summary

    gate = GateOptions(require, baseline, allow_skipped, junit, markdown, min_scored, give_up_after)
    gate.clear_reports([topology])
    async with _opened(topology) as context:
        summary = await read_summary(context.database, number)
        rules = await rules_of(context, gate, summary.dataset, number)
        with failing_if_stdout_closes(gate.has_rules):
            if wait:
                summary = await follow(context, number, gate)
            if results:
                async with aclosing(all_results(context.database, number)) as found:
                    async for each in found:
                        print_json(each)
            elif as_json:
                print_json(summary)
            else:
                print_summary(summary, with_means=False)
                if not rules:
                    await print_errors(context, summary)
            if (results or as_json) and not gate.is_used:
                return 0
            status = await apply_gate(context, number, gate, rules, stderr=results or as_json)
    return status if gate.is_used else 0


@app.command()
async def cancel(number: Number, topology: TopologyFile = None) -> None:
    """Stop an experiment. Its results so far are kept."""
    from spanjudge.cli.experiments import print_summary
    from spanjudge.features.experiments import results

    async with _opened(topology) as context:
        print_summary(await results.cancel(context, number))


@app.command()
async def remove(number: Number, yes: Yes = False, topology: TopologyFile = None) -> None:
    """Remove an experiment that has stopped, with its results."""
    from spanjudge.cli.terminal import confirm_removal, printable
    from spanjudge.features.experiments import results

    async with _opened(topology) as context:
        summary = await results.read_summary(context.database, number)
        what = printable(f"experiment {number} on '{summary.dataset}', with its results")
        if confirm_removal(what, yes):
            await results.remove(context.database, number)
            print(f"Removed {what}.")


@app.command()
async def resume(
    number: Number,
    usd_per_day: Usd = None,
    tokens_per_day: Tokens = None,
    wait: Wait = True,
    topology: TopologyFile = None,
) -> int:
    """Continue an experiment, and retry what failed."""
    from spanjudge.catalog import BudgetSpec
    from spanjudge.cli.arguments import validate_fields
    from spanjudge.cli.experiments import watch
    from spanjudge.features.experiments import results

    fields = _budget(usd_per_day, tokens_per_day)
    budget = validate_fields(BudgetSpec, fields) if fields else None
    async with _opened(topology) as context:
        summary = await results.resume(context, number, budget)
        print(f"Resumed experiment {number}, with {summary.pending:,} trials left.", flush=True)
        return await watch(context, number) if wait else 0


@asynccontextmanager
async def _opened(topology: Path | None) -> AsyncIterator["Context"]:
    """Points to the client in an error, since its SPANJUDGE_URL does not choose the database."""
    from spanjudge.runtime.errors import NotFoundError

    try:
        async with open_context_for(topology) as context:
            yield context
    except NotFoundError as error:
        error.add_note("for a server that you reach only over HTTP, use spanjudge.client")
        raise


def _budget(usd: float | None, tokens: int | None) -> dict[str, float | None] | None:
    if usd is None and tokens is None:
        return None
    return {"usd_per_day": usd, "tokens_per_day": tokens}
