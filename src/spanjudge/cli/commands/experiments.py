"""Arguments of the `experiment` commands."""

from typing import Annotated

import typer

from spanjudge.cli.commands.options import (
    AsJson,
    DatasetName,
    DryRun,
    JsonLiterals,
    Literals,
    Pairs,
    TopologyFile,
    Wait,
    Yes,
)

app = typer.Typer(help="Try prompts and evaluators on a dataset.")

Number = Annotated[
    int, typer.Argument(metavar="EXPERIMENT", min=0, max=2**63 - 1, help="Its number, from `list`.")
]
Usd = Annotated[
    float | None,
    typer.Option(metavar="N", help="A budget of its own, in place of the one that all share."),
]
Tokens = Annotated[int | None, typer.Option(metavar="N", help="The same, in tokens.")]


@app.command()
def run(
    dataset: DatasetName,
    prompt: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Makes the outputs. With none, stored ones are used."),
    ] = None,
    version: Annotated[
        int | None, typer.Option(metavar="N", help="Of the prompt.  [default: the newest]")
    ] = None,
    paths: Annotated[
        Pairs, typer.Option("--map", metavar="VARIABLE=PATH", help="For the prompt.")
    ] = None,
    literals: Literals = None,
    json_literals: JsonLiterals = None,
    evaluators: Annotated[
        list[str] | None,
        typer.Option(
            "--evaluator", metavar="NAME", help="May be repeated.  [default: the dataset's]"
        ),
    ] = None,
    usd_per_day: Usd = None,
    tokens_per_day: Tokens = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    topology: TopologyFile = None,
) -> None:
    """Start an experiment, after saying its cost. It keeps to a budget, behind live traffic."""
    from spanjudge.cli import execution, experiments
    from spanjudge.cli.datasets import MappingOptions

    mapping = MappingOptions(paths, literals, json_literals)
    if not prompt and (version or any(mapping)):
        raise typer.BadParameter("--version, --map and literals need --prompt")
    spec = {
        "evaluators": evaluators or None,
        "budget": experiments.budget(usd_per_day, tokens_per_day),
    }
    task = {"prompt": prompt, "version": version} if prompt else None
    options = experiments.ExperimentOptions(dry_run, yes, wait)
    execution.run_in_context(topology, experiments.run, dataset, spec, task, mapping, options)


@app.command("list")
def list_experiments(dataset: DatasetName, topology: TopologyFile = None) -> None:
    """Show a dataset's newest experiments."""
    from spanjudge.cli import execution, experiments

    execution.run_in_context(topology, experiments.list_experiments, dataset)


@app.command()
def show(
    number: Number,
    results: Annotated[
        bool, typer.Option("--results", help="Print each example's, as JSON Lines.")
    ] = False,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Show an experiment's progress and scores."""
    from spanjudge.cli import execution, experiments

    if results:
        execution.run_in_context(topology, experiments.print_results, number)
    execution.run_in_context(topology, experiments.show, number, as_json)


@app.command()
def cancel(number: Number, topology: TopologyFile = None) -> None:
    """Stop an experiment. Its results so far are kept."""
    from spanjudge.cli import execution, experiments

    execution.run_in_context(topology, experiments.cancel, number)


@app.command()
def remove(number: Number, yes: Yes = False, topology: TopologyFile = None) -> None:
    """Remove an experiment that has stopped, with its results."""
    from spanjudge.cli import execution, experiments

    execution.run_in_context(topology, experiments.remove, number, yes)


@app.command()
def resume(
    number: Number,
    usd_per_day: Usd = None,
    tokens_per_day: Tokens = None,
    wait: Wait = True,
    topology: TopologyFile = None,
) -> None:
    """Go on with what is left, and try again what failed."""
    from spanjudge.cli import execution, experiments

    budget = experiments.budget(usd_per_day, tokens_per_day)
    execution.run_in_context(topology, experiments.resume, number, budget, wait)
